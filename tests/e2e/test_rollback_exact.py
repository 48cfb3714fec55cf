"""A rollback returns to just what its generation had."""

from lab.model import APP
from lab.programs import wait_until
from lab.stacks import Venv


def test_drop_ins_waivers_and_the_drift_policy_come_back(model, gpuform, node, runfile, toolkit):
    runfile(node, "12.8.1", "cuda_cudart")
    Venv(node, APP).torch("2.9.1", "12.8")
    model.unit(
        "Environment=CUDA_HOME=/usr/local/cuda-12.8",
        f"{APP}/bin/python -c 'import time; time.sleep(1e6)'",
    )
    node.sh("systemctl start model")
    wait_until(model.run)
    gpuform("adopt", "all")
    assert gpuform.host("apply", "adopted.yaml", "--yes")["generation"] == 1
    look = "find /etc/systemd/system /etc/ld.so.conf.d -not -name '*gpuform-*' -not -name 'sysinit*' | sort; readlink /usr/local/cuda"
    as_adopted = node.sh(look)

    stack = model.stack(toolkit="13.0", environment={"MODE": "new"})
    stack |= {"toolkits": [toolkit("13.0")], "default_toolkit": "13.0"}
    accept = [{"id": "python.files", "reason": "a later patch"}]
    model.apply(stack, "--replace", "--discard-local", accept=accept, drift={"action": "repair"})
    assert model("rollback")["state"] == "verified"
    assert node.sh(look) == as_adopted
    assert gpuform.host("plan", "adopted.yaml", "--check")["changes"] == []

    model("rollback", "--to", "2")
    assert model.apply(stack, accept=accept, drift={"action": "repair"})["outcome"] == "unchanged"
