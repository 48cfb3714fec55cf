"""Changes behind gpuform's back on a node that serves: each is reported by the running watch, and
repaired by the node itself where gpuform owns it."""

import json

import pytest

from lab.drift import Watch, as_one_change, kinds, pip_command, playbook
from lab.programs import wait_until
from lab.reports import finding
from lab.stacks import CHECK, unit
from lab.wheels import NATIVE, Index, library

CONF = "/etc/ld.so.conf.d/00-gpuform.conf"
DROP_IN = "/etc/systemd/system/sglang.service.d/90-gpuform.conf"
VARIABLES = DROP_IN.replace(".conf", ".env")
SURVIVES = "sglang.service still serves but will not survive a restart"
LOAD = "import ctypes, os\n{}ctypes.CDLL(os.path.dirname(__file__) + '/{}')\n"


@pytest.fixture
def index(tmp_path):
    """A torch whose 2.10 has thousands of files, and breaks an extension as the real one does."""
    with Index(tmp_path / "index") as started:
        for version, line, count in (("2.9.1+cu130", "int", 0), ("2.10.0", "unsigned", 2000)):
            files = {f"torch/part{n // 50}/file{n}.py": f"n = {n}" for n in range(count)}
            files["torch/__init__.py"] = LOAD.format("", "lib/libc10_cuda.so")
            files["torch/version.py"] = "cuda = '13.0'\n"
            source = CHECK.format(line) + " {} }"
            files["torch/lib/libc10_cuda.so"] = library(source, "libc10_cuda.so")
            started.add("torch", version, files, tag=NATIVE)
        source = CHECK.format("int") + "; } auto use = c10::cuda::c10_cuda_check_implementation;"
        needs = ("libc10_cuda.so", "libcudart.so.13")
        files = {
            "sgl_kernel/__init__.py": LOAD.format("import torch\n", "common_ops.abi3.so"),
            "sgl_kernel/common_ops.abi3.so": library(source, needs=needs),
        }
        started.add("sgl-kernel", "0.3.21", files, tag=NATIVE)
        started.add("sglang", "0.5.9", {"sglang.py": "import sgl_kernel, time; time.sleep(9999)"})
        started.add("my-tool", "1.0")
        yield started


def run_of(node):
    return node.sh("systemctl show -P InvocationID sglang")


def only(state):
    (drift,) = state["drifts"]
    return drift


def test_nine_changes_are_reported_and_repaired(gpuform, node, toolkit, index):
    node.simulate_gpus()
    unit(node, "ExecStart=/opt/sglang/bin/python -m sglang", "sglang")
    python = {"name": "sglang", "path": "/opt/sglang", "version": "3.11", "index": index.simple}
    python |= {"packages": ["sglang", "sgl-kernel", "torch==2.9.1"], "imports": ["sgl_kernel"]}
    stack = {
        "toolkits": [toolkit("12.8.1", "cudart", "curand"), toolkit("13.0.1", "cudart", "crt")],
        "default_toolkit": "13.0",
        "libraries": ["libcudart.so.13"],
        "headers": [{"toolkit": "13.0", "need": ["curand.h"], "via": "bridge"}],
        "python": [python],
        "services": [{"unit": "sglang", "python": "sglang", "environment": {"NCCL_DEBUG": "WARN"}}],
    }
    accept = [{"id": "service.stale", "reason": "it goes on with what it has loaded"}]
    gpuform("apply", playbook(gpuform, stack, drift={"action": "repair"}, accept=accept), "--yes")
    first_run = run_of(node)
    index.shutdown()

    with Watch(gpuform) as watch:
        assert watch.verified()["events"] == []

        def repaired(command):
            node.sh(command)
            drifted = watch.diagnosed()
            assert drifted["state"] == "drifted" and all(d["repairable"] for d in drifted["drifts"])
            assert kinds(watch.verified())[-1] == "repaired"
            return drifted

        def left(command):
            node.sh(as_one_change(command))
            drift = only(watch.diagnosed())
            assert not drift["repairable"] and drift["breaks"]
            status = gpuform.host("status", expect=1)
            assert status["state"] == "drifted" and finding(status, drift["id"])
            return drift

        drift = only(repaired(as_one_change(f"rm {CONF}; ldconfig")))
        assert (drift["id"], drift["summary"]) == ("drift.loader", f"{CONF} was removed")
        assert (
            drift["consequence"].startswith(SURVIVES) and "libcudart.so.13" in drift["consequence"]
        )
        assert drift["affects"] == ["sglang.service"] and drift["changed_at"] <= drift["noticed_at"]
        assert node.loader_gives("libcudart.so.13")

        drift = only(repaired("rm /usr/local/cuda/include/curand.h"))
        assert drift["id"] == "drift.headers" and "curand.h is missing" in drift["summary"]
        assert drift["breaks"] and node.has("/usr/local/cuda/include/curand.h")

        donor, bridge = repaired(
            as_one_change("rm -r $(readlink /usr/local/cuda-12.8) /usr/local/cuda-12.8")
        )["drifts"][-2:]
        assert "/usr/local/cuda-12.8 w" in donor["summary"] and "nowhere" in bridge["summary"]
        assert "curandGenerate" in node.sh("cat /usr/local/cuda/include/curand.h")

        drift = only(repaired("ln -sfn /usr/local/cuda-12.8 /usr/local/cuda"))
        assert (drift["from"], drift["to"]) == ("/usr/local/cuda-13.0", "/usr/local/cuda-12.8")
        assert node.sh("readlink /usr/local/cuda") == "/usr/local/cuda-13.0"

        before, events = watch.taken, len(watch.states[-1]["events"])
        wheels = [*index.folder.glob("torch-2.10*"), *index.folder.glob("my_tool*")]
        drift = only(repaired(pip_command(node, "/opt/sglang", *wheels)))
        assert drift["summary"] == "torch 2.9.1+cu130 became 2.10.0, my-tool 1.0 was added"
        assert drift["consequence"].startswith(SURVIVES) and "sgl-kernel" in drift["consequence"]
        assert drift["by"] == "pip" and drift["path_count"] > 2000
        noticed = next(only(state) for state in watch.states[before:] if state["drifts"])
        assert not noticed["diagnosed"] and noticed["noticed_at"] == drift["noticed_at"]
        assert kinds(watch.states[-1])[events:] == ["drifted", "repaired"]
        assert "my-tool 1.0" in watch.states[-1]["events"][-1]["summary"]
        assert node.sh("ls -d /opt/gpuform/trees/*/lib/*/site-packages/my_tool")
        node.sh("/opt/sglang/bin/python -c 'import sgl_kernel'")

        edit = "s/WARN/INFO/; $aHF_TOKEN=hunter2"
        drift = only(repaired(f"sed -i '{edit}' {VARIABLES}"))
        assert drift["from"] == "NCCL_DEBUG=WARN" and drift["to"].startswith("NCCL_DEBUG=INFO")
        assert "HF_TOKEN was added" in drift["summary"] and "hunter2" not in json.dumps(
            watch.states
        )
        assert "WARN" in node.sh(f"cat {VARIABLES}")

        file = "/usr/local/cuda/lib64/libcudart.so.13.0.88"
        good = node.sh(f"sha256sum {file}")
        overwrite = f"printf X | dd of={file} conv=notrunc; touch -r /tmp/t {file}"
        drift = only(repaired(f"touch -r {file} /tmp/t; {overwrite}"))
        assert "libcudart.so.13.0.88 has other content" in drift["summary"]
        assert drift["consequence"].startswith(SURVIVES)
        assert node.sh(f"sha256sum {file}") == good

        other = "/etc/ld.so.conf.d/00-first.conf"
        drift = left(f"mkdir /srv/lib; cp {file} /srv/lib; echo /srv/lib > {other}; ldconfig")
        assert drift["summary"] == f"libcudart.so.13 now comes from /srv/lib, which {other} names"
        node.sh(f"rm {other}; ldconfig")
        assert kinds(watch.verified())[-1] == "cleared"

        drift = left(
            "cd /usr/lib; for l in libcuda libnvidia-ml; do mv $l.so.580.105.08 $l.so.590.44.01; done; ldconfig"
        )
        assert (drift["id"], drift["from"], drift["to"]) == (
            "drift.driver",
            "580.105.08",
            "590.44.01",
        )
        assert drift["consequence"] == SURVIVES
    assert run_of(node) == first_run, "the playbook allows no restart"


def test_holds_and_backing_off(gpuform, node):
    unit(node, "ExecStart=/bin/sleep 9999", "sglang")
    stack = {"services": [{"unit": "sglang", "environment": {"MODE": "fast"}}]}
    gpuform("apply", playbook(gpuform, stack, drift={"action": "repair", "restart": True}), "--yes")
    first_run, undo = run_of(node), f"sed -i s/fast/slow/ {VARIABLES}"

    gpuform("hold", "node1", "--for", "2h")
    node.sh(f"systemctl restart gpuform-agent; {undo}")
    with Watch(gpuform) as watch:
        held = watch.diagnosed()
        assert held["hold"]["until"] and not only(held)["breaks"]
        # A shorter hold takes its place, and the repair waits for its end.
        gpuform("hold", "node1", "--for", "2s")
        assert kinds(watch.verified()) == ["held", "drifted", "held", "released", "repaired"]
        assert run_of(node) == first_run, "it serves"

        gpuform("apply", playbook(gpuform, stack, drift={"action": "repair"}), "--yes")
        for _ in range(2):
            node.sh(undo)
            watch.diagnosed()
            watch.verified()
        node.sh(undo)
        given_up = watch.event("backed_off")
        assert "keeps undoing" in given_up["repair_trouble"] and given_up["state"] == "drifted"
        assert "keeps undoing" in gpuform.host("drift", expect=1)["repair_trouble"]
        assert "slow" in node.sh(f"cat {VARIABLES}")
        gpuform("hold", "node1", "--release")
        assert watch.verified()["repair_trouble"] is None


def test_a_repair_needs_the_nodes_own_archives(gpuform, node, toolkit):
    stack = {"toolkits": [toolkit("13.0.1")]}
    gpuform("apply", playbook(gpuform, stack, drift={"action": "repair"}), "--yes")
    with Watch(gpuform) as watch:
        node.sh("rm /var/lib/gpuform/blobs/* /usr/local/cuda-13.0/include/cuda.h")
        assert "no intact archive" in watch.event("repair_failed")["repair_trouble"]
        gpuform("repair", "node1", "--yes")
        assert watch.verified()["repair_trouble"] is None


def test_a_repair_waits_for_a_rollout(gpuform, node):
    unit(node, "ExecStart=/bin/sleep 9999", "sglang", start=True)
    service = {"unit": "sglang", "environment": {"MODE": "fast"}}
    gpuform("apply", playbook(gpuform, {"services": [service]}, drift={"action": "repair"}), "-y")
    wait = ["sh", "-c", "touch draining; until [ -e drained ]; do sleep 0.05; done; exit 1"]
    hosts = {"node1": {"address": node.address, "drain": {"before": wait, "after": ["true"]}}}
    gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
    stack = {"services": [{"unit": "sglang", "environment": {"MODE": "new"}}]}
    rollout = gpuform.start("apply", playbook(gpuform, stack, drift={"action": "repair"}), "-y")
    wait_until((gpuform.folder / "draining").exists)
    with Watch(gpuform) as watch:
        node.sh(f"rm {DROP_IN}")
        watch.diagnosed()
        # A repair has been tried, and has ended.
        wait_until(lambda: node.has("/var/lib/gpuform/drift.lock"))
        wait_until(lambda: not node.sh("pgrep -f '[w]atch-job' || true"))
        assert kinds(gpuform.host("drift", expect=1)) == ["drifted"]
        (gpuform.folder / "drained").touch()
        rollout.communicate()
        assert kinds(watch.verified()) == ["drifted", "repaired"]


def test_an_adopted_host(gpuform, node, runfile):
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    runfile(node, "13.0.1", "cuda_cudart", "cuda_crt", "cuda_cccl")
    node.sh("ln -s /usr/local/cuda-12.8/include/curand*.h /usr/local/cuda-13.0/include/")
    gpuform("adopt", "node1")
    adopted = (gpuform.folder / "adopted.yaml").read_text()
    gpuform("apply", gpuform.write("adopted.yaml", adopted + "drift: {action: repair}\n"), "--yes")
    with Watch(gpuform) as watch:
        watch.verified()
        node.sh("rm /etc/ld.so.conf.d/cuda-13-0.conf; ldconfig")
        assert "no longer names /usr/local/cuda-13.0/lib64" in only(watch.diagnosed())["summary"]
        assert kinds(watch.verified())[-1] == "repaired" and node.loader_gives("libcudart.so.13")

        node.sh("rm /usr/local/cuda-13.0/include/curand_kernel.h")
        assert only(watch.diagnosed())["id"] == "drift.headers"
        watch.verified()
        assert node.has("/usr/local/cuda-13.0/include/curand_kernel.h")

        node.sh("rm -r /usr/local/cuda-12.8")
        donor = watch.diagnosed()["drifts"][0]
        assert donor["summary"] == "/usr/local/cuda-12.8 was removed" and not donor["repairable"]
        assert "curand.h" in donor["consequence"]


def test_a_repair_leaves_a_sick_service_alone_and_the_watch_knows_that_it_is_sick(gpuform, node):
    node.write("/srv/site/health", "")
    node.write("/srv/site/smoke", "")
    command = "/usr/bin/python3 -m http.server 30000 --bind 127.0.0.1 --directory /srv/site"
    unit(node, f"ExecStart={command}", "sglang")
    service = {"unit": "sglang", "environment": {"MODE": "fast"}}
    service["ready"] = {"get": "http://127.0.0.1:30000/health"}
    service["smoke"] = {"get": "http://127.0.0.1:30000/smoke"}
    gpuform("apply", playbook(gpuform, {"services": [service]}, drift={"action": "repair"}), "-y")

    def smoke_requests():
        return node.sh("journalctl --sync; journalctl -u sglang").count("GET /smoke")

    node.sh("rm /srv/site/smoke")
    gpuform("status", "--verify", expect=1)
    assert gpuform.host("drift", expect=1)["state"] == "failed"

    node.sh("rm /srv/site/health; systemctl restart sglang")
    first_run, sent = run_of(node), smoke_requests()
    with Watch(gpuform) as watch:
        node.sh(f"rm {DROP_IN}")
        watch.event("repaired")
    assert node.has(DROP_IN) and (run_of(node), smoke_requests()) == (first_run, sent)
