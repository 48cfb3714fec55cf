"""What gpuform did not make is compared with what was there when it was verified."""

import json

from lab.drift import Watch, kinds, playbook
from lab.reports import finding, ids, summaries
from lab.stacks import Venv, unit

ROOT = "/usr/local/cuda-12.8"
HEADER = f"{ROOT}/include/cuda_runtime.h"
BASELINES = "/var/lib/gpuform/baselines"
DROP_IN = "/etc/systemd/system/server.service.d/90-gpuform.conf"
EXISTING = {"version": "12.8", "source": "existing", "components": ["cudart"]}


def service(mode="fast"):
    return {"unit": "server", "environment": {"MODE": mode}}


def drifts(gpuform, *arguments):
    """By their subjects."""
    report = gpuform.host("drift", *arguments, expect=None)
    assert report["state"] == ("drifted" if report["drifts"] else "verified")
    return {one["subject"]: one for one in report["drifts"]}


def test_a_file_of_an_existing_toolkit(gpuform, node, runfile):
    runfile(node, "12.8.1", "cuda_cudart")
    unit(node, "ExecStart=/bin/sleep 9999")
    gpuform.apply({"toolkits": [EXISTING], "services": [service("slow")]})
    stack = {"toolkits": [EXISTING], "services": [service()]}
    play = playbook(gpuform, stack, drift={"action": "repair"})
    gpuform("apply", play, "--yes")

    # As on a host made from an image: every inode is new.
    node.sh(f"cp -a {ROOT} /opt/copy; rm -r {ROOT}; mv /opt/copy {ROOT}")
    node.sh(f"touch {HEADER} {ROOT}/include/cudnn.h")
    assert drifts(gpuform) == {}

    with Watch(gpuform) as watch:
        watch.verified()
        node.sh(f"cp {HEADER} /srv; sed -i s/cuda/CUDA/ {HEADER}")
        (drift,) = watch.diagnosed()["drifts"]
        assert drift["id"] == "drift.toolkit" and not drift["repairable"]
        assert "cuda_runtime.h has other content" in drift["summary"]

        # Repairs mend the rest and accept nothing, even with a library that no longer loads.
        node.sh(f"echo junk > {ROOT}/lib64/libcudart.so.12; rm {DROP_IN}")
        watch.next(lambda state: "repaired" in kinds(state))
    gpuform("hold", "node1", "--for", "1h")
    node.sh(f"rm {DROP_IN}")
    gpuform("repair", "node1", "--yes", expect=1)
    assert node.has(DROP_IN)
    assert gpuform.host("rollback", "node1", "--yes", expect=None)["generation"] == 1
    assert gpuform.host("status", expect=1)["state"] == "drifted"

    runfile(node, "12.8.1", "cuda_cudart")
    assert drifts(gpuform) == {}
    node.sh(f"echo >> {HEADER}")
    assert list(drifts(gpuform)) == ["cuda-12.8/files"]
    accepted = gpuform.apply(stack)
    assert f"accept that in {ROOT}, " in summaries(accepted) and accepted["state"] == "verified"
    assert drifts(gpuform, "--deep") == {} and gpuform.apply(stack)["outcome"] == "unchanged"
    assert len(node.sh(f"ls -A {BASELINES}").split()) == 3, "one index, one list and its stamps"


def test_a_file_or_a_conda_package_of_an_environment_that_is_as_found(gpuform, node):
    env = Venv(node, "/opt/found")
    env.write("model/table.json", "{}")
    env.package("model", "1.0")
    record = "/opt/found/conda-meta/mkl-2024.0-h1.json"
    node.write(record, json.dumps({"name": "mkl", "files": ["lib/libmkl.so.2"]}))
    node.write("/opt/found/lib/libmkl.so.2", "mkl")
    node.sh("chown -R nobody /opt/found")
    found = {"name": "found", "path": "/opt/found", "version": "3.11", "as_found": True}
    stack = {"python": [found | {"packages": ["model==1.0"], "imports": ["model"]}]}
    gpuform.apply(stack)

    node.sh("/opt/found/bin/python -c 'import model'")
    env.write("model/server.log", "started")
    # Installing the same packages again changes only these.
    node.sh(f"echo >> {env.site}/model-1.0.dist-info/RECORD; echo >> {record}")
    assert drifts(gpuform) == {}
    with Watch(gpuform) as watch:
        watch.verified()
        node.sh(f"echo 'raise ValueError' > {env.site}/model/__init__.py")
        (drift,) = watch.diagnosed()["drifts"]
        assert "model/__init__.py has other content" in drift["summary"] and drift["breaks"]
        node.sh(f": > {env.site}/model/__init__.py")
        watch.verified()
        node.sh(f"rm {record} /opt/found/lib/libmkl.so.2")
        (drift,) = watch.diagnosed()["drifts"]
        assert "the conda package mkl-2024.0-h1 was removed" in drift["summary"]
    gpuform("repair", "node1", "--yes", expect=1)
    assert "mkl-2024.0-h1 was removed" in summaries(gpuform.apply(stack))
    assert drifts(gpuform) == {}
    node.sh(f"echo '[]' > {env.site}/model/table.json")
    assert "table.json" in finding(gpuform.host("status", expect=1), "drift.python")["cause"]


def test_an_edited_disabled_or_masked_unit(gpuform, node):
    file = "/lib/systemd/system/server.service"
    start = "ExecStart=/bin/sh -c 'exec sleep 9999' ${MODE} --key hunter2"
    node.write(file, f"[Service]\n{start}\n[Install]\nWantedBy=multi-user.target\n")
    node.sh("systemctl daemon-reload")
    gpuform.apply({"services": [service("slow")]})
    stack = {"services": [service()]}
    gpuform.apply(stack)
    running = node.sh("systemctl show -P InvocationID server")
    node.sh(f"sed -i '1i # A comment.' {file}; systemctl daemon-reload")
    assert drifts(gpuform) == {}

    node.sh(f"sed -i s/hunter2/hunter3/ {file}")
    drift = drifts(gpuform)["server.service/command"]
    assert drift["summary"] == f"server.service has another ExecStart ({file}:3)"
    said = [gpuform.host("status", expect=1), drift, gpuform.apply(stack)]
    assert "hunter" not in str(said) and "hunter" not in node.sh(
        f"grep -ra '' {BASELINES} | cat -v"
    )
    assert "accept that server.service has another ExecStart" in summaries(said[-1])

    # It has never started at boot.
    assert finding(gpuform.host("status"), "service.boot")["severity"] == "warning"
    node.sh("systemctl enable -q server")
    assert ids(gpuform.host("status")) == []
    with Watch(gpuform) as watch:
        watch.verified()
        node.sh("systemctl disable -q server")
        (drift,) = watch.diagnosed()["drifts"]
        assert "is disabled" in drift["summary"] and "reboot" in drift["consequence"]
    assert "no longer starts at boot" in summaries(gpuform.apply(stack))
    assert drifts(gpuform) == {}

    node.sh("systemctl mask -q server")
    assert "is masked" in drifts(gpuform)["server.service/boot"]["summary"]
    assert node.sh("systemctl show -P InvocationID server") == running


def test_a_node_that_has_no_baseline_gains_one(gpuform, node, runfile):
    runfile(node, "12.8.1", "cuda_cudart")
    unit(node, "ExecStart=/bin/sleep 9999")
    stack = {"toolkits": [EXISTING], "services": [service()]}
    gpuform.apply(stack)
    running = node.sh("systemctl show -P InvocationID server")
    # Release 0.1.0 writes the same records, and no baselines.
    node.sh(f"rm -rf {BASELINES}")
    assert gpuform.host("plan", "play.yaml", "--check")["changes"] == []
    assert gpuform.host("status")["state"] == "verified"
    node.sh(f"echo >> {HEADER}; systemctl disable -q server")
    assert sorted(drifts(gpuform)) == ["cuda-12.8/files", "server.service/boot"]
    assert node.sh("systemctl show -P InvocationID server") == running

    node.sh(f"truncate -s 9 {BASELINES}/*.files; systemctl enable -q server")
    assert gpuform.host("status", expect=3)["state"] == "pending"
    assert gpuform.apply(stack)["state"] == "verified"

    node.sh(f"sed -i '1s/1/2/' {BASELINES}/change-*")
    assert "has format 2" in finding(gpuform.apply(stack, expect=1), "state.newer")["summary"]


def test_packages_that_gpuform_installs_are_no_drift_and_accept_nothing(gpuform, node, apt):
    apt(node, "cuda-cudart-dev-12-8")
    toolkit = {"version": "12.8", "source": "apt", "components": ["cudart", "curand"]}
    gpuform.apply({"toolkits": [toolkit]})
    assert drifts(gpuform) == {}
    node.sh(f"echo >> {HEADER}; apt-get remove --yes libcurand-dev-12-8")
    gpuform("repair", "node1", "--yes", expect=1)
    assert node.has(f"{ROOT}/include/curand.h")
    (drift,) = drifts(gpuform).values()
    assert drift["path_count"] == 1 and "cuda_runtime.h" in drift["summary"]
