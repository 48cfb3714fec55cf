"""`gpuform repair`, with NVIDIA's real compiler and real systemd. The GPUs are simulated."""

import json

import pytest
from test_connections import expired_copy

from lab.programs import wait_until
from lab.reports import errors, finding, ids, summaries
from lab.stacks import LOADS, Venv, link_stub, unit

pytestmark = pytest.mark.memoized_nvcc

ROOT = "/usr/local/cuda-13.0"
COMPILER = ("cuda_nvcc", "cuda_crt", "libnvvm", "cuda_cudart", "cuda_cccl")
# It stands in for a server that loads its extension and compiles a cuRAND kernel as it starts.
SERVER = """
import http.server, os, subprocess, sys
if "--compile" in sys.argv:
    import ctypes
    ctypes.CDLL(os.path.dirname(__file__) + "/../kernels/ops.abi3.so")
    source = "#include <curand_kernel.h>\\n__global__ void k(curandState* s) { curand(s); }"
    nvcc = os.environ["CUDA_HOME"] + "/bin/nvcc"
    subprocess.run([nvcc, "-cubin", "-arch=sm_120f", "-x", "cu", "-o", "/dev/null", "-"], input=source.encode(), check=True)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if os.path.exists(f"/run/hung-{os.getpid()}") else 200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 30000), Handler).serve_forever()
"""


def server(node, settings="", arguments=""):
    env = Venv(node)
    env.write("sglang/launch_server.py", SERVER)
    env.package("sglang", "0.5.9")
    env.flashinfer()
    node.sh("useradd -m serve")
    start = f"ExecStart=/opt/env/bin/python -m sglang.launch_server {arguments}"
    unit(node, f"User=serve\nEnvironment=PATH=/opt/env/bin:/usr/bin {settings}\n{start}")
    return env


def serves(node):
    return node.get(30000, "/health") is not None


def start(node):
    node.sh("systemctl start server")
    wait_until(lambda: serves(node))
    return run_of(node)


def run_of(node):
    return node.sh("systemctl show -P InvocationID server")


def verdict(report, finding_id):
    (text,) = [d["text"] for d in finding(report, finding_id)["details"] if d["label"] == "repair"]
    return text


@pytest.fixture
def host(node, runfile):
    """CUDA 12.8's libraries, and 13.0's compiler and NVRTC without cuRAND."""
    # One GPU, because the doctor compiles a kernel for each.
    node.simulate_gpus(count=1)
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    runfile(node, "13.0.1", *COMPILER, "cuda_nvrtc")
    link_stub(node, ROOT)
    return node


def test_links_and_caches_are_mended_and_a_wheel_is_left(gpuform, host):
    env = server(host)
    first_run = start(host)
    env.torch("2.10.0")
    env.kernel()
    lock = "/home/serve/.cache/torch_extensions/py311_cu130/fused/lock"
    host.sh(f"su serve -c 'mkdir -p $(dirname {lock}); touch {lock}'")
    host.sh(f"ln -sfn /usr/local/cuda-12.4 /usr/local/cuda; rm {ROOT}/lib64")
    host.sh(f"echo {ROOT}/targets/x86_64-linux/lib > /etc/ld.so.conf.d/cuda-13-0.conf; ldconfig")
    as_found = host.stack()

    report = gpuform.host("repair", "node1", "--yes", expect=1)
    assert (report["outcome"], report["state"]) == ("changed", "failed")
    assert set(errors(report)) == {"abi.symbol", "cache.lock"}
    assert "leaves this" in verdict(report, "abi.symbol")
    assert host.sh("realpath /usr/local/cuda") == ROOT and host.has(lock)
    assert host.has(f"{ROOT}/lib64/libcudart.so") and host.has(f"{ROOT}/include/curand.h")
    # With that wheel it would not have come back.
    assert run_of(host) == first_run

    gpuform("rollback", "node1", "--yes")
    assert host.stack() == as_found and run_of(host) == first_run

    # Another job on the GPUs does not stand in the way.
    env.torch("2.9.1")
    host.sh("systemd-run -q -u job sleep 600; systemctl show -P MainPID job > /run/gpu-pid")
    gpuform("repair", "node1", "--yes")
    assert not host.has(lock) and run_of(host) != first_run and serves(host)


def test_a_users_toolkit_is_not_made_to_load_for_root(gpuform, host):
    env = server(host, f"CUDA_HOME={ROOT}")
    host.sh("rm /etc/ld.so.conf.d/cuda-13-0.conf; ldconfig")
    env.module("kernels/ops", flags=f"{ROOT}/lib64/libnvrtc.so.13")
    env.package("kernels", "1.0", code=LOADS.format("ops.abi3.so"))
    host.sh(f"chown serve {ROOT}/targets/x86_64-linux/lib")
    untouched = host.stack()
    report = gpuform.host("repair", "node1", "--yes", expect=1)
    assert "other than root" in verdict(report, "loader.unreachable")
    assert host.stack() == untouched and report["generation"] == 0


def test_a_hung_service_is_restarted_only_when_asked(gpuform, node):
    env = server(node)
    node.sh(f"rm -r {env.site}/flashinfer*")
    env.torch()
    first_run = start(node)
    assert gpuform.host("repair", "node1")["outcome"] == "unchanged"
    node.sh("touch /run/hung-$(systemctl show -P MainPID server)")

    report = gpuform.host("repair", "node1", "--yes", expect=1)
    assert "--restart" in verdict(report, "service.down") and run_of(node) == first_run
    report = gpuform.host("repair", "node1", "--yes", "--restart")
    assert "restart server.service" in summaries(report) and report["generation"] == 0
    assert serves(node) and run_of(node) != first_run


def test_a_managed_host_gets_its_generation_and_its_records_back(gpuform, node, toolkit):
    gpuform.apply({"toolkits": [toolkit("12.8")]})
    gpuform.apply({"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"})
    (gpuform.folder / "play.yaml").unlink()
    node.sh(f"rm {ROOT}/include/cuda.h /etc/ld.so.conf.d/00-gpuform.conf; ldconfig")
    node.write("/var/lib/gpuform/state.db", "not a database, though long enough for one" * 99)
    assert errors(gpuform.host("status", expect=1)) == ["state.corrupt"]

    assert "spare copy" in summaries(gpuform.host("repair", "node1", "--dry-run", expect=1))
    assert not node.has("/var/lib/gpuform/state.db.damaged")
    report = gpuform.host("repair", "node1", "--yes")
    assert (report["state"], report["generation"], errors(report)) == ("verified", 2, [])
    assert node.has(f"{ROOT}/include/cuda.h") and node.loader_gives("libcudart.so.13")
    assert node.has("/var/lib/gpuform/state.db.damaged")

    node.sh("rm /var/lib/gpuform/state.db")
    assert errors(gpuform.apply({"toolkits": [toolkit("12.8")]}, expect=1)) == ["state.corrupt"]
    assert gpuform.host("repair", "node1", "--yes")["generation"] == 2
    assert gpuform.host("rollback", "node1", "--yes")["generation"] == 1


def test_a_repair_neither_runs_a_job_again_nor_restarts_onto_a_broken_driver(
    gpuform, node, toolkit
):
    node.simulate_gpus(count=1)
    env = server(node)
    node.sh(f"rm -r {env.site}/flashinfer*")
    env.torch()
    gpuform.apply(
        {"toolkits": [toolkit("13.0.1")], "services": [{"unit": "server", "toolkit": "13.0"}]}
    )
    node.write("/opt/train.py", "import sys; open('/run/trained', 'a').write('x'); sys.exit(1)")
    unit(node, "ExecStart=/opt/env/bin/python /opt/train.py", "train", start=True)
    wait_until(lambda: node.sh("systemctl show -P ActiveState train") == "failed")
    node.sh(f"rm {ROOT}/include/cuda.h")
    gpuform("repair", "node1", "--yes", expect=None)
    assert node.has(f"{ROOT}/include/cuda.h") and node.sh("cat /run/trained") == "x"

    running = start(node)
    node.simulate_gpus(count=1, nvmlInit_v2=18)
    node.sh("rm -r /etc/systemd/system/server.service.d")
    assert "driver.mismatch" in errors(gpuform.host("repair", "node1", "--yes", expect=1))
    assert run_of(node) == running


def test_a_hand_built_host_is_repaired_with_one_command_and_rolled_back(gpuform, ssh, bare, apt):
    (node,) = bare(1)
    ssh.forget_fleet()
    node.simulate_gpus(count=1)
    apt(node, "cuda-cudart-dev-12-8", "libcurand-dev-12-8", "cuda-nvcc-13-0", "cuda-nvrtc-13-0")
    node.sh("update-alternatives --set cuda /usr/local/cuda-12.8; ldconfig")
    env = server(node, "CUDA_HOME=/usr/local/cuda-12.8", "--compile")
    env.module("kernels/ops", flags=f"{ROOT}/lib64/libnvrtc.so.13")
    env.package("kernels", "1.0", code=LOADS.format("ops.abi3.so"))
    node.sh("systemctl start server")
    wait_until(lambda: node.sh("systemctl show -P ActiveState server") == "failed")
    as_found = node.stack()

    shown = gpuform.host("repair", "node1", "--dry-run", expect=1)
    faults = {"toolkit.incomplete", "loader.unreachable", "header.missing", "service.down"}
    assert set(errors(shown)) == faults
    assert {verdict(shown, one) for one in faults} == {"mends this"}
    assert shown["plan"]["restarts"] == ["server.service"]
    declined = gpuform("repair", "node1", input="n\n", expect=1)
    assert "bridge 17 headers of curand" in declined.stdout and node.stack() == as_found

    report = gpuform.host("repair", "node1", "--yes")
    assert (report["outcome"], report["state"], errors(report)) == ("changed", "verified", [])
    assert serves(node) and node.loader_gives("libcudart.so.13") is None
    assert gpuform.host("repair", "node1")["outcome"] == "unchanged"
    assert "repair" in json.dumps(gpuform.json("history"))

    report = gpuform.host("rollback", "node1", "--ssh", "--yes", expect=None)
    assert report["generation"] == 0 and "service.down" in ids(report)
    assert node.stack() == as_found and not node.has("/etc/systemd/system/server.service.d")


def test_a_node_whose_agent_was_deleted_is_repaired_through_a_jump_host(
    gpuform, ssh, bare, toolkit
):
    jump, node = bare(2)
    gpuform("enroll", "node2", "--yes")
    gpuform.apply({"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}, "-l", "node2")
    node.sh(f"""
        systemctl stop gpuform-agent
        rm -r /usr/local/bin/gpuform-agent /etc/systemd/system/gpuform-agent.service
        rm {ROOT}/include/cuda.h /usr/local/cuda; systemctl daemon-reload""")
    ssh.behind(jump, node)

    assert "agent.down" in errors(gpuform.host("repair", "node2", "--dry-run", expect=1))
    assert not node.has("/usr/local/bin/gpuform-agent")
    report = gpuform.host("repair", "node2", "--yes")
    assert (report["outcome"], report["state"], report["generation"]) == ("changed", "verified", 1)
    assert "install /usr/local/bin/gpuform-agent" in summaries(report)
    assert node.has("/usr/local/cuda/include/cuda.h")
    assert node.sh("systemctl is-active gpuform-agent") == "active"
    assert gpuform.host("repair", "node2")["outcome"] == "unchanged"
    assert not jump.sh("find / -xdev -name '*gpuform*'")


def test_an_agent_that_is_stopped_frozen_or_out_of_date_is_mended(gpuform, ssh, node):
    ssh.admit(node)
    expired = expired_copy(gpuform, gpuform.folder / "certs/node1") / "cert.pem"
    node.write("/root/expired.pem", expired.read_bytes())
    for harm, words in [
        ("cp /root/expired.pem /etc/gpuform/tls/cert.pem; systemctl restart $UNIT", "has expired"),
        ("systemctl disable --now $UNIT", "start gpuform-agent.service"),
        ("systemctl kill --signal STOP $UNIT", "which does not answer"),
        ("systemctl stop $UNIT; rm /etc/gpuform/tls/key.pem", "has lost its key"),
        ("rm /usr/local/bin/gpuform-agent", "install /usr/local/bin/gpuform-agent"),
        ("rm -r /etc/gpuform", "is missing"),
        ("systemctl disable $UNIT", "enable gpuform-agent.service"),
    ]:
        node.sh(f"UNIT=gpuform-agent; systemctl reset-failed; {harm}")
        report = gpuform.host("repair", "node1", "--yes")
        assert report["outcome"] == "changed" and words in summaries(report)
        assert gpuform.host("status")["state"] == "unmanaged"
