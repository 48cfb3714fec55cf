"""Each guide in docs/ is followed to the letter, on hosts that are as it describes them."""

import pytest
from test_story import LOAD, add_gpu_wheels

from lab.drift import pip_command
from lab.manual import Step, Terminal
from lab.programs import wait_until
from lab.stacks import Venv, link_stub, unit
from lab.wheels import Index

pytestmark = pytest.mark.memoized_nvcc

COMPILER = ("cuda_nvcc", "cuda_crt", "libnvvm", "cuda_cudart", "cuda_cccl")
# A stand-in for SGLang. It answers a request with the CUDA that it was given.
SERVER = """
import http.server, os, sgl_kernel
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ.get("CUDA_HOME", "").encode())
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"text": " Thursday"}')
http.server.HTTPServer(("127.0.0.1", 30000), Handler).serve_forever()
"""
ENV = "/opt/venvs/sglang"


def answer(node):
    ask = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:30000').read().decode())"
    return node.sh(f'python3 -c "{ask}" 2>/dev/null || echo down')


def serve_by_hand(node, cuda, kernel_flags=""):
    node.simulate_gpus()
    env = Venv(node, ENV)
    env.torch("2.9.1", cuda)
    env.kernel(kernel_flags)
    env.write("sglang/launch_server.py", SERVER)
    env.package("sglang", "0.5.9")
    node.sh("useradd -m serve")
    variables = f"CUDA_HOME=/usr/local/cuda-{cuda} PATH={ENV}/bin:/usr/bin"
    start = f"{ENV}/bin/python -m sglang.launch_server"
    unit(node, f"User=serve\nEnvironment={variables}\nExecStart={start}", "sglang")
    return env


def start(node):
    node.sh("systemctl start sglang")
    wait_until(lambda: answer(node) != "down")


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index") as started:
        add_gpu_wheels(started)
        yield started


def test_rolling_cuda_13_out(gpuform, ssh, bare, runfile, server, index):
    nodes = bare(2)
    for node in nodes:
        runfile(node, "12.8.1", "cuda_cudart")
        serve_by_hand(node, "12.8")
        # The node reaches no repository, and SGLang's compilers need Python.h.
        node.copy_in("/usr/include/python3.11", "/usr/include/python3.11")
        start(node)
    ssh.forget_fleet()
    for starter in ("inventory.yaml", "playbook.yaml"):
        (gpuform.folder / starter).unlink()
    files = {"sglang/__init__.py": "", "sglang/launch_server.py": SERVER}
    index.add(
        "sglang", "0.5.9", files, requires=["torch==2.9.1", "sgl-kernel", "flashinfer-python"]
    )
    gpuform.env["PIP_INDEX_URL"] = index.simple
    gpuform.env["no_proxy"] = "*"
    substitutes = {
        "source: nvidia": f"mirror: {server.url}",
        "version: 3.12": "version: 3.11",
        "https://wheels.example.com/cu130": index.simple,
        "soak: 10m": "soak: 1s",
    }
    faults = Terminal(ssh, nodes).follow("rollouts.md", substitutes)
    assert not faults, faults
    assert [answer(node) for node in nodes] == ["/usr/local/cuda-13.0", "/usr/local/cuda-12.8"]


def test_detecting_drift(gpuform, ssh, bare, runfile, index):
    nodes = bare(2)
    wheels = [*index.folder.glob("torch-2.9.1+*"), *index.folder.glob("sgl_kernel-*")]
    for node in nodes:
        runfile(node, "13.0.1", "cuda_cudart", "cuda_nvrtc")
        serve_by_hand(node, "13.0")
        site = f"{ENV}/lib/python3.11/site-packages"
        node.sh(f"rm -r {site}/torch* {site}/sgl_kernel*; {pip_command(node, ENV, *wheels)}")
        start(node)
    pip = pip_command(nodes[1], ENV, *index.folder.glob("torch-2.10*")).partition(" install")[0]
    script = f'#!/bin/sh\nPIP_NO_INDEX=1 PIP_FIND_LINKS=/srv PIP_ROOT_USER_ACTION=ignore exec {pip} "$@"\n'
    nodes[1].write(f"{ENV}/bin/pip", script, 0o755)
    terminal = Terminal(ssh, nodes)
    gpuform.write("inventory.yaml", 'groups: {blackwell: {hosts: ["gpu[01-02]"]}}')
    assert terminal.attempt(Step("gpuform enroll --yes", "...\n")) is None
    faults = terminal.follow("drift.md")
    assert not faults, faults


def test_repairing_one_host(gpuform, ssh, bare, runfile):
    (node,) = bare(1)
    ssh.forget_fleet()
    (gpuform.folder / "inventory.yaml").unlink()
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    runfile(node, "13.0.1", *COMPILER, "cuda_nvrtc")
    link_stub(node, "/usr/local/cuda-13.0")
    node.sh("rm /etc/ld.so.conf.d/cuda-13-0.conf; ldconfig")
    env = serve_by_hand(node, "13.0", "/usr/local/cuda-13.0/lib64/libnvrtc.so.13")
    env.flashinfer()
    env.write(
        "sgl_kernel/__init__.py",
        LOAD.format(
            "ctypes.CDLL(os.path.dirname(__file__) + '/../torch/_C.abi3.so')\n",
            "sm100/common_ops.abi3.so",
        ),
    )
    env.record("sgl-kernel", "0.3.21", "sgl_kernel")
    node.sh("systemctl start sglang")
    wait_until(lambda: node.sh("systemctl show -P ActiveState sglang") == "failed")
    faults = Terminal(ssh, [node]).follow("repair.md")
    assert not faults, faults
    assert answer(node) == "/usr/local/cuda-13.0"
