"""Playbooks from hosts that were built by hand."""

import json

import pytest

from lab.programs import wait_until
from lab.reports import finding, ids
from lab.stacks import Venv, library, unit


def inodes_of(node):
    """Probes make scratch folders in /tmp, and remove them."""
    return [line for line in node.every_inode().splitlines() if not line.startswith("/tmp ")]


@pytest.mark.memoized_nvcc
def test_a_hand_built_host_is_adopted_as_it_is(gpuform, node, runfile):
    node.simulate_gpus()
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    runfile(node, "13.0.1", "cuda_cudart", "cuda_nvcc", "cuda_crt", "cuda_cccl", "libnvvm")
    node.sh("""
        mv /etc/ld.so.conf.d/cuda-13-0.conf /etc/ld.so.conf.d/mine.conf; ldconfig
        ln -s /usr/local/cuda-12.8/include/curand*.h /usr/local/cuda-13.0/include/""")
    env = Venv(node, "/opt/serve")
    env.torch("2.9.1+cu130")
    env.package("numpy", "1.20")
    env.write("serve/__main__.py", "import time\ntime.sleep(9999)\n")
    env.package("serve", "1.0")
    start = "ExecStart=/opt/serve/bin/python -m serve"
    unit(node, f"Environment=CUDA_HOME=/usr/local/cuda-13.0 HF_TOKEN=hunter2\n{start}", start=True)
    # The server writes its bytecode as it starts, which must not count as a write of gpuform's.
    wait_until(lambda: node.has(f"{env.site}/serve/__pycache__/__main__.cpython-311.pyc"))
    first_run = node.sh("systemctl show -P InvocationID server")
    inodes, before = inodes_of(node), node.stack()

    said = gpuform("adopt", "node1").stdout
    text = (gpuform.folder / "adopted.yaml").read_text()
    assert inodes_of(node) == inodes and "hunter2" not in said + text
    assert "CUDA 13.0.1, the default" in said and "with torch 2.9.1+cu130" in said
    stack = gpuform.json("plan", "adopted.yaml", "--explain", "node1")["stack"]
    assert [(one["version"], one["as_found"], one["ldconfig"]) for one in stack["toolkits"]] == [
        ("12.8.1", True, True),
        ("13.0.1", True, True),
    ]
    assert stack["headers"][0]["from"] == "12.8" and "curand.h" in stack["headers"][0]["need"]
    assert stack["python"][0]["packages"]["numpy"] == "1.20"
    assert "imports: [torch]" in text
    assert [one["unit"] for one in stack["services"]] == ["server.service"]

    assert gpuform.host("plan", "adopted.yaml", "--check")["changes"] == []
    assert gpuform.host("apply", "adopted.yaml", "--yes")["state"] == "verified"
    assert node.sh("systemctl show -P InvocationID server") == first_run and node.stack() == before
    assert gpuform.host("status")["playbook"] == "adopted"
    assert gpuform.json("bundle", "adopted.yaml", "--locked")["artifacts"] == []
    assert "adopt.managed" in ids(gpuform.host("adopt", "-o", "again.yaml"))

    env.package("numpy", "2.0")
    report = gpuform.host("status", expect=1)
    assert report["state"] == "drifted" and "numpy" in json.dumps(report["findings"])


def test_a_file_that_conda_has_recorded_is_no_edit(gpuform, node):
    env = Venv(node)
    env.torch()
    env.write("README.txt")
    record = {
        "name": "python",
        "version": "3.11",
        "files": ["lib/python3.11/site-packages/README.txt"],
    }
    node.write("/opt/env/conda-meta/python-3.11-0.json", json.dumps(record))
    node.sh("rm /opt/env/pyvenv.cfg")
    text = gpuform("adopt", "node1", "-o", "-").stdout
    assert "/opt/env" in text and "changed by hand" not in text
    env.write("notes.txt")
    assert "changed by hand" in gpuform("adopt", "node1", "-o", "-").stdout


def test_look_alikes_share_a_playbook(gpuform, boot):
    nodes = boot(4)
    awkward = '/opt/it\'s a "venv" #1: ${x} $(id)'
    for node in nodes[:3]:
        library(node, "/usr/local/cuda-12.10/lib64/libcudart.so.12")
        node.write("/usr/local/cuda-12.10/include/cuda.h", "#define CUDA_VERSION 12100\n")
        node.write("/usr/local/cuda-12.10/include/cuda_runtime.h", "")
        env = Venv(node)
        env.torch("2.10.0" if node is nodes[0] else "2.9.1", "12.8")
        if node is nodes[0]:
            env.package("my-tool", "1.0")
        node.sh('mv /opt/env "$(cat)"', input=awkward)
    nodes[3].sh("systemctl stop gpuform-agent")

    said = gpuform("adopt", "all", "-o", "fleet.yml", expect=3).stdout
    assert "node2, node3: wrote fleet.yml" in said and "node1: wrote fleet-2.yml" in said
    adopted = gpuform.json("adopt", "-o", "fleet.yml", expect=3)
    assert adopted["playbooks"][1]["differences"] == [
        f"torch in {awkward} is 2.10.0, not 2.9.1",
        f"also has my-tool in {awkward} (1.0)",
    ]
    assert adopted["hosts"][3]["state"] == "unreachable"
    for name, hosts in (("fleet.yml", ["node2", "node3"]), ("fleet-2.yml", ["node1"])):
        assert [one["host"] for one in gpuform.hosts("plan", name, "--check")] == hosts
    stack = gpuform.json("plan", "fleet.yml", "--explain", "node2")["stack"]
    assert (stack["python"][0]["path"], stack["toolkits"][0]["version"]) == (awkward, "12.10")

    # Nothing is replaced unasked, and not one of several files either.
    gpuform.write("fleet-2.yml", "mine")
    (gpuform.folder / "fleet.yml").unlink()
    assert gpuform.json("adopt", "-o", "fleet.yml", expect=1)["id"] == "adopt.exists"
    assert not (gpuform.folder / "fleet.yml").exists()
    printed = gpuform("adopt", "node2,node3", "-o", "-").stdout
    assert printed == adopted["playbooks"][0]["text"].replace("name: fleet", "name: adopted")
    gpuform("adopt", "-o", "fleet.yml", input="y\n", expect=3)
    assert (gpuform.folder / "fleet-2.yml").read_text() == adopted["playbooks"][1]["text"]


def test_what_cannot_be_rebuilt_is_flagged(gpuform, node):
    env = Venv(node)
    env.torch()
    env.package("patched", "1.0")
    env.write("patched/__init__.py", "# A local edit.\n")
    flag = finding(gpuform.host("adopt"), "adopt.unrebuildable")
    comments = " ".join((gpuform.folder / "adopted.yaml").read_text().replace("#", "").split())
    assert "patched" in json.dumps(flag) and flag["summary"] in comments


def test_a_conda_installation_is_adopted_with_the_environments_inside_it(gpuform, node):
    for path in ("/opt/conda", "/opt/conda/envs/train"):
        Venv(node, path).torch()
        node.sh(f"rm {path}/pyvenv.cfg; mkdir {path}/conda-meta")
    gpuform("adopt", "node1")
    stack = gpuform.json("plan", "adopted.yaml", "--explain", "node1")["stack"]
    assert sorted(one["path"] for one in stack["python"]) == ["/opt/conda", "/opt/conda/envs/train"]
    assert gpuform.host("plan", "adopted.yaml", "--check")["changes"] == []
