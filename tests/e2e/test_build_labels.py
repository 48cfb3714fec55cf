"""sgl-kernel's wheel for CUDA 13 has the +cu130 only in its file's name."""

import zipfile

import pytest

from lab.drift import pip_command
from lab.reports import says
from lab.wheels import NATIVE, Index, build_wheel, library, uv_wheel

PYTHON = {"name": "env", "path": "/opt/env", "version": "3.11"}


def kernel_wheel(folder, major):
    runtime = f"libcudart.so.{major}"
    files = {
        "sgl_kernel/__init__.py": "",
        "sgl_kernel/common_ops.abi3.so": library(needs=(runtime,), flags=("-Wl,-rpath,$ORIGIN",)),
        f"sgl_kernel/{runtime}": library(soname=runtime),
    }
    return build_wheel(folder, "sgl-kernel", "0.3.21", files, tag=NATIVE)


@pytest.fixture
def builds(tmp_path):
    """The wheels for CUDA 12 and for CUDA 13."""
    plain = kernel_wheel(tmp_path / "index", 12)
    renamed = plain.with_name(plain.name.replace("0.3.21", "0.3.21+cu130"))
    return plain, kernel_wheel(tmp_path, 13).rename(renamed)


def test_adopt_names_the_build_whoever_installed_it(gpuform, node, builds):
    plain, labelled = builds
    with zipfile.ZipFile(uv_wheel()) as wheel:
        (program,) = [name for name in wheel.namelist() if name.endswith("/scripts/uv")]
        node.write("/srv/uv", wheel.read(program), 0o755)
    node.copy_in(plain.parent, "/srv/index")
    uv = "/srv/uv pip install -q --no-index --no-cache --python /opt/{}/bin/python"
    commands = {
        "a": pip_command(node, "/opt/a", labelled),
        "b": f"{uv.format('b')} /srv/index/{labelled.name}",
        "c": f"{uv.format('c')} -f /srv/index sgl-kernel==0.3.21+cu130",
        "d": f"rm /srv/index/{labelled.name}; {uv.format('d')} -f /srv/index sgl-kernel",
    }
    for name, command in commands.items():
        node.sh(f"/srv/uv venv -q --offline --python /usr/bin/python3 /opt/{name}; {command}")
    gpuform("adopt", "node1")
    stack = gpuform.json("plan", "adopted.yaml", "--explain", "node1")["stack"]
    versions = [one["packages"]["sgl-kernel"] for one in stack["python"]]
    assert versions == ["0.3.21+cu130"] * 3 + ["0.3.21"]

    # Release 0.1.0 adopted them without the label.
    text = (gpuform.folder / "adopted.yaml").read_text()
    assert gpuform.host("plan", "adopted.yaml", "--check")["changes"] == []
    gpuform.write("adopted.yaml", text.replace("==0.3.21+cu130", "==0.3.21"))
    assert gpuform.host("apply", "adopted.yaml", "--yes")["state"] == "verified"

    node.sh(pip_command(node, "/opt/d", labelled) + " --force-reinstall")
    assert "0.3.21 became 0.3.21+cu130" in says(gpuform.host("status", expect=1), "drift.python")


def test_drift_names_the_build_that_gpuform_installed(gpuform, node, builds):
    plain, _ = builds
    with Index(plain.parent) as index:
        python = PYTHON | {"index": index.simple, "packages": ["sgl-kernel==0.3.21+cu130"]}
        gpuform.apply({"python": [python]})

    def summary():
        (drift,) = gpuform.host("drift", expect=1)["drifts"]
        return drift["summary"]

    node.sh("echo '# edited' >> /opt/env/lib/python3.11/site-packages/sgl_kernel/__init__.py")
    assert summary() == "in /opt/env, sgl_kernel/__init__.py has other content"
    node.sh(pip_command(node, "/opt/env", plain) + " --force-reinstall")
    assert summary() == "sgl-kernel 0.3.21+cu130 became 0.3.21"
