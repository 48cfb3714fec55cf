"""python.* and cache.*."""

from lab.nodes import wait_until
from lab.stacks import Venv, doctor, errors, ids, library, says

ENV = "--python /opt/env --static"


def test_packages_for_two_cudas(node):
    env = Venv(node)
    env.torch(cuda="13.0")
    torch = f"-L{env.site}/torch/lib -lc10"
    env.module("torchaudio/ops", flags=f"{torch} {env.runtime(13)}")
    env.package("torchaudio", "2.9.1")
    report = doctor(node, ENV)
    assert ids(report) == []
    assert {"name": "torchaudio", "version": "2.9.1", "cuda": "13"} in report["environments"][0][
        "packages"
    ]

    # Its version says 13, and its binary says 12.
    env.module("torchaudio/ops", flags=f"{torch} {library(node, '/root/libcudart.so.12')}")
    env.package("torchaudio", "2.9.1+cu130")
    report = doctor(node, ENV)
    assert errors(report) == ["python.cuda", "loader.missing"]
    assert report["findings"][1]["caused_by"] == ["python.cuda"]
    assert "ops.abi3.so needs libcudart.so.12" in says(report, "python.cuda")

    node.sh(f"rm -r {env.site}/torchaudio*")
    env.torch(cuda="12.8")
    report = doctor(node, ENV)
    assert ids(report) == ["python.cuda"] and "replaced torch's build" in says(
        report, "python.cuda"
    )


def test_files_against_their_record(node):
    env = Venv(node)
    for name in ("a.py", "b, with a comma.py", "__pycache__/a.cpython-311.pyc"):
        env.write(f"tool/{name}", "one")
    ops = env.module("tool/ops")
    env.package("tool", "1.0")
    env.write("edit/main.py", "one")
    env.package("edit", "1.0")
    env.write("edit-1.0.dist-info/direct_url.json", '{"dir_info": {"editable": true}}')
    env.write("edit/main.py", "another")
    node.sh(f"rm {env.site}/tool/__pycache__/*")
    assert ids(doctor(node, ENV + " --deep")) == []

    env.write("tool/a.py", "two")
    assert "tool/a.py has other content" in says(doctor(node, ENV), "python.files")
    node.sh(f"touch -d 2020-01-01 {env.site}/tool/a.py")
    assert ids(doctor(node, ENV)) == []
    assert "tool 1.0" in says(doctor(node, ENV + " --deep"), "python.files")
    node.sh(f"rm {ops}")
    assert errors(doctor(node, ENV)) == ["python.files"]

    node.sh("ln -sf /usr/bin/python3.9 /opt/env/bin/python3")
    assert "interpreter of /opt/env is gone" in says(doctor(node, ENV), "python.files")


def test_two_owners_of_one_file(node):
    env = Venv(node)
    env.torch(cuda="13.0")
    env.write("nvidia/nccl/__init__.py")
    env.record("nvidia-nccl-cu12", "2.27.5", "nvidia/nccl")
    env.record("nvidia-nccl-cu13", "2.27.7", "nvidia/nccl")
    assert "python.overlap" not in ids(doctor(node, ENV))
    for major in (13, 12):
        library(node, f"{env.site}/nvidia/nccl/lib/libnccl.so.2", f"int cuda = {major};")
        env.record(f"nvidia-nccl-cu{major}", "2.27.7", "nvidia/nccl")
    report = doctor(node, ENV)
    assert errors(report) == ["python.overlap"] and "python.files" not in ids(report)
    for part in ("nvidia-nccl-cu13", "those of nvidia-nccl-cu12", "Uninstalling either"):
        assert part in says(report, "python.overlap")


def test_companions_must_agree(node):
    env = Venv(node)
    env.flashinfer("0.6.14")
    env.package("flashinfer-jit-cache", "0.6.14+cu130")
    env.package("flashinfer-cubin", "0.6.14")
    assert errors(doctor(node, ENV)) == []
    env.package("flashinfer-cubin", "0.6.13")
    report = doctor(node, ENV)
    assert errors(report) == ["python.companion"]
    assert "flashinfer-cubin==0.6.14" in says(report, "python.companion")


def test_conda_and_system_environments_are_read(node):
    node.sh(
        "mkdir -p /opt/conda/bin /opt/conda/conda-meta; cp /usr/bin/python3.11 /opt/conda/bin; ln -s python3.11 /opt/conda/bin/python"
    )
    gone = library(node, "/root/libnuma.so.1")
    for python, site, kind in (
        ("/opt/conda", "/opt/conda/lib/python3.11/site-packages", "conda"),
        ("/usr/bin/python3", "/usr/local/lib/python3.11/dist-packages", "system"),
    ):
        library(node, f"{site}/tool/ops.cpython-311-x86_64-linux-gnu.so", flags=gone)
        library(
            node, f"{site}/tool/ops.cpython-38-x86_64-linux-gnu.so", "void old(); void* p = old;"
        )
        report = doctor(node, f"--python {python}")
        assert errors(report) == ["loader.missing"] and report["environments"][0]["kind"] == kind


def test_caches(node, runfile):
    runfile(node, "13.0.1", "cuda_cudart")
    env = Venv(node)
    env.flashinfer()
    module = "/root/.cache/flashinfer/0.6.7/120f/cached_ops/sampling"
    node.write(
        f"{module}/build.ninja", "ninja_required_version = 1.3\ncuda_home = /usr/local/cuda\n"
    )
    library(node, f"{module}/sampling.so", flags="/usr/local/cuda/lib64/libcudart.so")
    assert "cache.stale" not in ids(doctor(node, ENV))
    assert "same folder" in says(doctor(node, ENV, "CUDA_HOME=/usr/local/cuda-13.0"), "cache.stale")
    library(node, f"{module}/sampling.so", flags=library(node, "/root/libcudart.so.12"))
    assert "when /usr/local/cuda was CUDA 12" in says(doctor(node, ENV), "cache.stale")

    lock = "/root/.cache/torch_extensions/py311_cu130/fused_adam/lock"
    node.write(lock, "")
    assert "wait for ever" in says(doctor(node, ENV), "cache.lock")
    node.sh(f"systemd-run -q sh -c 'exec 3< {lock}; touch /run/building; exec sleep 600'")
    wait_until(lambda: node.has("/run/building"))
    assert "cache.lock" not in ids(doctor(node, ENV))
