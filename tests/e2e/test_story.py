"""Python environments and services, with real systemd, uv and nvcc. The model server is a stand-in."""

import json
import re
import shutil

import pytest

from lab.programs import wait_until
from lab.reports import check, errors, finding, ids, says, summaries
from lab.stacks import CHECK, Venv, unit
from lab.tenant import CACHE, MODULE, listing
from lab.wheels import NATIVE, Index, library

pytestmark = pytest.mark.memoized_nvcc

# It compiles a cuRAND kernel at its first request, as FlashInfer does, and dies if it cannot.
SERVER = """
import http.server, os, pathlib, subprocess, sys, time
cache = pathlib.Path.home() / ".cache/flashinfer/0.6.7/120f/cached_ops/sampling"
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if os.environ.get("DIE") == "asked":
            print("out of luck, with api_key=['a', 'hunter2-key']", flush=True)
            os._exit(1)
        if "NO_COMPILER" not in os.environ and not (cache / "sampling.cubin").exists():
            cache.mkdir(parents=True, exist_ok=True)
            (cache / "sampling.cu").write_text("#include <curand_kernel.h>\\n__global__ void k(curandState* s) { curand(s); }")
            if subprocess.run(["nvcc", "-cubin", "-arch=sm_120f", "sampling.cu"], cwd=cache).returncode:
                os._exit(1)
        self.send_response(200 if self.headers["Authorization"] == "Bearer sesame" else 401)
        self.end_headers()
        self.wfile.write(b"4" if b"2 + 2" in body else b"?")
if os.environ.get("DIE") == "at once":
    sys.exit("no weights")
time.sleep(float(os.environ.get("SLOW", 0)))
http.server.HTTPServer(("127.0.0.1", 30000), Handler).serve_forever()
"""
COMPILED = f"{CACHE}/{MODULE}"
LOAD = "import ctypes, os\n{}ctypes.CDLL(os.path.dirname(__file__) + '/{}')\n"
SERVICE = {
    "unit": "sglang",
    "python": "sglang",
    "ready": {"get": "http://127.0.0.1:30000/health", "timeout": "2m"},
    "smoke": {
        "post": "http://127.0.0.1:30000/generate",
        "json": {"text": "2 + 2 ="},
        "headers_file": "/etc/smoke-headers",
        "expect": {"contains": "4"},
    },
}


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index") as started:
        for version in ("0.5.8", "0.5.9"):
            files = {"sglang/__init__.py": "", "sglang/launch_server.py": SERVER}
            started.add("sglang", version, files)
        yield started


@pytest.fixture
def serving(node):
    """A server that someone set up by hand."""
    env = Venv(node, "/opt/sglang")
    env.write("sglang/launch_server.py", SERVER)
    env.package("sglang", "0.5.8")
    node.write("/etc/smoke-headers", "Authorization: Bearer sesame\n", 0o600)
    node.sh(f"useradd -m serve; su serve -c 'mkdir -p {COMPILED}; touch {COMPILED}/old.so'")
    start = "ExecStart=/opt/sglang/bin/python -m sglang.launch_server"
    unit(node, f"User=serve\nRestart=always\nRestartSec=1\n{start}", "sglang", start=True)
    return env


def run_of(node):
    return node.sh("systemctl show -P InvocationID sglang")


def small_stack(index, version="0.5.9", **variables):
    python = {"name": "sglang", "path": "/opt/sglang", "version": "3.11", "index": index.simple}
    python |= {"packages": [f"sglang=={version}"], "imports": ["sglang"]}
    return {
        "python": [python],
        "services": [SERVICE | {"environment": {"NO_COMPILER": "1"} | variables}],
    }


def add_gpu_wheels(index):
    for version, cuda, line in (
        ("2.9.1", "12.8", "int"),
        ("2.9.1+cu130", "13.0", "int"),
        ("2.10.0+cu130", "13.0", "unsigned"),
    ):
        files = {
            "torch/__init__.py": LOAD.format("", "lib/libc10_cuda.so"),
            "torch/version.py": f"cuda = '{cuda}'\n",
            "torch/lib/libc10_cuda.so": library(CHECK.format(line) + " {} }", "libc10_cuda.so"),
        }
        index.add("torch", version, files, tag=NATIVE)
    source = CHECK.format("int") + "; } auto use = c10::cuda::c10_cuda_check_implementation;"
    files = {
        "sgl_kernel/__init__.py": LOAD.format("import torch\n", "common_ops.abi3.so"),
        "sgl_kernel/common_ops.abi3.so": library(
            source, needs=("libc10_cuda.so", "libnvrtc.so.13")
        ),
    }
    index.add("sgl-kernel", "0.3.21", files, tag=NATIVE)
    index.add("ninja", "1.0", {"ninja-1.0.data/scripts/ninja": "#!/bin/sh\n"})
    index.add("flashinfer-python", "0.6.7", {"flashinfer/__init__.py": ""}, requires=["ninja"])


def test_the_story(gpuform, node, runfile, toolkit, server, index, serving, cold_cache):
    node.simulate_gpus(count=1)
    # The node reaches no repository, and SGLang's compilers need Python.h.
    node.copy_in("/usr/include/python3.11", "/usr/include/python3.11")
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    add_gpu_wheels(index)
    toolkits = [{"version": "12.8", "source": "existing"}, toolkit("13.0.1", "nvcc", "nvrtc")]
    gpuform.apply({"toolkits": toolkits})
    serving.write("sglang/launch_server.py", SERVER + "# A local patch.\n")
    serving.package("my-tool", "1.0")
    first_run, as_found = run_of(node), node.stack()

    def playbook(torch="2.9.1+cu130", compiler="13.0", die="", without=None):
        stack = small_stack(index) | {
            "toolkits": toolkits,
            "libraries": ["libnvrtc.so.13", "libcudart.so.13"],
        }
        stack["headers"] = [{"toolkit": "13.0", "need": ["curand_kernel.h"], "via": "bridge"}]
        stack["services"] = [SERVICE | {"toolkit": compiler, "environment": {"DIE": die}}]
        packages = ["sglang==0.5.9", "sgl-kernel", "flashinfer-python", f"torch==={torch}"]
        stack["python"][0] |= {
            "cuda": "13.0",
            "packages": packages,
            "imports": ["torch", "sgl_kernel"],
        }
        stack.pop(without, None)
        return stack

    plan = gpuform.host("plan", gpuform.playbook(playbook()))["plan"]
    assert plan["restarts"] == ["sglang.service"]
    assert [loss.split(": ")[1] for loss in plan["losses"]] == [
        "my-tool 1.0, which the playbook does not have",
        "an edit to sglang/launch_server.py of sglang 0.5.8",
    ]
    assert errors(gpuform.apply(playbook(), expect=1)) == ["python.losses"]

    said = gpuform("apply", gpuform.playbook(playbook(torch="2.9.1")), "--yes", expect=1)
    assert "CUDA 12" in said.stdout + said.stderr
    for bad, expected, words in (
        (playbook(compiler="12.8"), "toolkit.incomplete", "finds no nvcc"),
        (playbook(torch="2.10.0+cu130"), "abi.symbol", "Parameter 4"),
        (playbook(without="libraries"), "loader.unreachable", "libnvrtc.so.13"),
        (playbook(without="headers"), "header.missing", "curand.h"),
    ):
        report = gpuform.apply(bad, "--discard-local", expect=1)
        assert report["outcome"] == "refused" and words in says(report, expected)
    assert run_of(node) == first_run and node.stack() == as_found

    report = gpuform.apply(playbook(die="asked"), "--discard-local", expect=1)
    assert report["outcome"] == "rolled_back" and "service.restored" in ids(report)
    assert "out of luck" in says(report, "service.down") and "hunter2" not in json.dumps(report)
    assert node.stack() == as_found and node.has(f"{COMPILED}/old.so")
    assert not node.has("/etc/systemd/system/sglang.service.d")

    report = gpuform.apply(playbook(), "--discard-local")
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    assert check(report, "service.smoke")["result"] == "pass"
    assert node.sh(f"ls {COMPILED}").split() == ["sampling.cu", "sampling.cubin"]
    good_run = run_of(node)
    report = gpuform.apply(playbook())
    assert report["outcome"] == "unchanged" and check(report, "service.smoke")["cached"]
    assert run_of(node) == good_run

    for source in (server, index):
        source.shutdown()
    shutil.rmtree(cold_cache)
    assert gpuform.host("rollback", "node1", "--yes")["outcome"] == "changed"
    assert "A local patch" in node.sh(f"cat {serving.site}/sglang/launch_server.py")
    assert node.sh(f"ls {COMPILED}") == "old.so" and run_of(node) != good_run
    # Going forward again finds the new cache warm.
    built = node.sh(f"stat -c %i /home/serve/.cache/.flashinfer.kept*/{MODULE}/sampling.cubin")
    assert gpuform.host("rollback", "node1", "--to", "2", "--yes")["state"] == "verified"
    assert node.sh(f"stat -c %i {COMPILED}/sampling.cubin") == built


def test_slow_is_not_dead_and_text_stays_text(gpuform, node, index, serving):
    awkward = 'a "b" \\n 100% $HOME %h\nsecond line; é'
    applied = gpuform(
        "apply", gpuform.playbook(small_stack(index, SLOW="17", TEXT=awkward)), "--yes"
    )
    assert "waiting for sglang.service" in applied.stderr
    assert re.search(r"size +\d+ B to download", applied.stdout)
    variables = node.sh("cat /proc/$(systemctl show -P MainPID sglang)/environ").split("\0")
    assert f"TEXT={awkward}" in variables

    # It would wait for an hour, if it could not tell a restart loop from a slow start.
    stack = small_stack(index, DIE="at once")
    stack["services"][0]["ready"] = SERVICE["ready"] | {"timeout": "1h"}
    report = gpuform.apply(stack, expect=1)
    assert report["outcome"] == "rolled_back" and "no weights" in says(report, "service.down")


def test_a_unit_that_would_not_follow_the_playbook(gpuform, node, index, serving):
    first_run = run_of(node)
    folder = "/etc/systemd/system/sglang.service.d"
    node.write("/etc/default/sglang", "NO_COMPILER=0\n")
    node.write("/opt/start", "#!/bin/sh\nexec /usr/bin/python3 -m sglang.launch_server\n", 0o755)
    for line, words in (
        ("EnvironmentFile=/etc/default/sglang", "/etc/default/sglang:1"),
        ("Environment=NO_COMPILER=0", "override.conf:2"),
        ("ExecStart=\nExecStart=/opt/start", "runs /usr/bin/python3"),
    ):
        node.write(f"{folder}/override.conf", f"[Service]\n{line}\n")
        report = gpuform.apply(small_stack(index), expect=1)
        assert report["outcome"] == "refused" and words in says(report, "service.environment")
    node.sh(f"rm -r {folder}")

    node.simulate_gpus(count=1)
    node.sh(
        "systemd-run -q -u training sleep 600; systemctl show -P MainPID training > /run/gpu-pid"
    )
    assert "(sleep) of training.service" in says(
        gpuform.apply(small_stack(index), expect=1), "gpu.busy"
    )
    assert run_of(node) == first_run

    for key, value, expected in (
        ("version", "3.12", "python.interpreter"),
        ("path", "/var/run", "python.path"),
    ):
        stack = small_stack(index)
        stack["python"][0][key] = value
        assert errors(gpuform.apply(stack, expect=1)) == [expected]


def test_only_what_a_service_uses_restarts_it(gpuform, node, toolkit, index, serving):
    stack = small_stack(index)
    gpuform.apply(stack)
    first_run = run_of(node)
    stack["toolkits"] = [toolkit("13.0")]
    stack["services"][0]["ready"] = SERVICE["ready"] | {"timeout": "9m"}
    assert gpuform.apply(stack)["outcome"] == "changed" and run_of(node) == first_run

    node.sh(f"echo '# by hand' >> {serving.site}/sglang/__init__.py")
    assert (
        "sglang/__init__.py" in finding(gpuform.host("status", expect=1), "drift.python")["cause"]
    )
    assert errors(gpuform.apply(stack, expect=1)) == ["python.losses"]
    report = gpuform.apply(stack, "--discard-local")
    assert "rebuild the environment" in summaries(report) and run_of(node) != first_run

    second_run = run_of(node)
    stack["python"][0]["packages"] = ["sglang==0.5.8"]
    stack["services"][0]["restart"] = "never"
    assert "service.stale" in ids(gpuform.apply(stack, expect=3)) and run_of(node) == second_run

    # gc keeps what a rollback needs to build a damaged environment again.
    gpuform("gc", "--keep", "1", "--yes", expect=3)
    node.sh(
        "rm /opt/gpuform/trees/python-*/lib/python3.11/site-packages/sglang-0.5.9.dist-info/RECORD"
    )
    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    assert node.has(f"{serving.site}/sglang-0.5.9.dist-info/RECORD")


def test_a_node_that_goes_down_in_mid_change_serves_its_old_stack(gpuform, node, index, serving):
    applying = gpuform.start("apply", gpuform.playbook(small_stack(index, SLOW="600")), "--yes")
    wait_until(lambda: node.sh("readlink /opt/sglang || true") and run_of(node))
    node.cut_power()
    applying.kill()
    applying.communicate()
    node.boot()
    assert node.sh("systemctl is-active sglang") == "active"
    assert "SLOW" not in node.sh("cat /proc/$(systemctl show -P MainPID sglang)/environ")
    assert node.has(f"{serving.site}/sglang-0.5.8.dist-info") and node.has(f"{COMPILED}/old.so")


def test_an_agent_killed_while_it_builds_an_environment_has_touched_nothing(
    gpuform, node, index, serving
):
    # The build stalls at its bytecode, with the wheels installed.
    compiler = "/usr/lib/python3.11/compileall.py"
    node.sh(f"mv {compiler} /root")
    node.write(compiler, "import os, time\nos.mkdir('/run/stalled')\ntime.sleep(600)\n")
    before = run_of(node), listing(node, "/opt/sglang")
    applying = gpuform.start("apply", gpuform.playbook(small_stack(index)), "--yes")
    node.wait_for_stall()
    assert node.sh("ls /opt/gpuform/trees")
    node.sh(f"systemctl kill --signal KILL gpuform-agent; mv /root/compileall.py {compiler}")
    applying.kill()
    applying.communicate()
    node.sh("systemctl restart gpuform-agent")
    wait_until(lambda: node.sh("ls -A /opt/gpuform/trees 2>/dev/null || true") == "")
    assert (run_of(node), listing(node, "/opt/sglang")) == before
    assert gpuform.apply(small_stack(index))["state"] == "verified"


def test_dependent_units_and_stray_scripts_are_in_the_plan(gpuform, node, index, serving):
    unit(node, "ExecStart=/bin/sleep 600\n[Unit]\nRequires=sglang.service", "router", start=True)
    node.write("/opt/sglang/bin/start.sh", "#!/bin/sh\n")
    report = gpuform.apply(small_stack(index), "--discard-local")
    assert report["plan"]["restarts"] == ["sglang.service", "router.service"]
    assert report["plan"]["losses"] == ["/opt/sglang: bin/start.sh, which belongs to no package"]
    assert node.sh("systemctl is-active router") == "active"


def test_an_editable_checkout(gpuform, node, index):
    node.write("/srv/tool/src/tool/__init__.py", "def main(): print('from the checkout')\n")
    node.write(
        "/srv/tool/pyproject.toml",
        '[project]\nname = "tool"\nversion = "1.2"\n[project.scripts]\ntool = "tool:main"\n',
    )
    python = small_stack(index)["python"][0] | {"editable": ["/srv/tool"], "imports": ["tool"]}
    assert gpuform.apply({"python": [python]})["state"] == "verified"
    assert node.sh("/opt/sglang/bin/tool") == "from the checkout"
    node.write("/srv/tool/src/tool/__init__.py", "import nothing\n")
    assert "No module named 'nothing'" in says(gpuform.host("status", expect=1), "python.import")
