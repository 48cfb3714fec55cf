"""The drain commands of deploy/, against the real schedulers."""

import json

import pytest

from lab.programs import TOP, run, wait_until
from lab.schedulers import Slurm, kubernetes


@pytest.mark.parametrize(
    "command", ["slurm-drain", "slurm-resume", "kubectl-drain", "kubectl-resume"]
)
def test_a_name_is_one_node_and_stays_text(command, tmp_path):
    for name in ("", "ALL", "gpu[1-3]", "a,b", "--all", "a State=DOWN", "$(touch made)", "a\nb"):
        refused = run(TOP / "deploy" / command, name, expect=1, cwd=tmp_path)
        assert "is not the name of one node" in refused.stderr
    assert list(tmp_path.iterdir()) == []


def test_slurm(node, tmp_path):
    slurm = Slurm(node, tmp_path / "bin")
    other = slurm.state("other")
    assert "not found" in slurm("slurm-drain", "node9", expect=1)

    # It waits for a job, even a suspended one, and takes up its own drain after a kill.
    job = slurm.run_job()
    with slurm.start("slurm-drain", "node1") as draining:
        assert draining.stdout.readline() == f"node1: waiting for job {job}\n"
        draining.kill()
    assert slurm.state() == "draining gpuform: rollout by hand"
    node.sh(f"scontrol suspend {job}")
    with slurm.start("slurm-drain", "node1.example.com") as draining:
        assert draining.stdout.readline() == f"node1: waiting for job {job}\n"
        node.sh(f"scontrol resume {job}")
        slurm.end_job()
        assert draining.wait() == 0
    assert node.sh("cat /run/jobs") == "finished"
    assert slurm.state() == "drained gpuform: rollout by hand"
    assert "back in service" in slurm("slurm-resume", "node1.example.com")
    wait_until(lambda: slurm.state() == "idle none")
    assert "not drained by gpuform" in slurm("slurm-resume", "node1")

    # An administrator's word stands, whether it came before gpuform's or after.
    slurm("slurm-drain", "node1")
    assert slurm.state() == "drained gpuform: rollout r1"
    node.sh("scontrol update NodeName=node1 State=DRAIN Reason='bad fan'")
    assert "bad fan" in slurm("slurm-resume", "node1")
    assert "bad fan" in slurm("slurm-drain", "node1", expect=10)
    assert slurm.state() == "drained bad fan"
    node.sh("scontrol update NodeName=node1 State=UNDRAIN")
    slurm.run_job()
    with slurm.start("slurm-drain", "node1") as draining:
        draining.stdout.readline()
        node.sh("scontrol update NodeName=node1 State=UNDRAIN")
        assert draining.wait() == 1 and "someone returned" in draining.stdout.read()
    slurm.end_job()
    node.sh("scontrol update NodeName=node1 State=DOWN Reason='no power'")
    slurm("slurm-drain", "node1", expect=10)
    slurm("slurm-resume", "node1")
    assert slurm.state() == "down no power"
    assert slurm.state("other").split()[1:] == other.split()[1:]


@pytest.mark.heavy
def test_kubernetes(tmp_path):
    with kubernetes(tmp_path) as cluster:

        def create(kind, name, version="v1", spec=None, **metadata):
            made = {"apiVersion": version, "kind": kind, "metadata": {"name": name} | metadata}
            cluster("kubectl", "create", "-f-", input=json.dumps(made | {"spec": spec or {}}))

        def pod(name, owned=True, **more):
            spec = {"nodeName": "gpu01", "terminationGracePeriodSeconds": 0} | more
            spec["containers"] = [{"name": "main", "image": "example.com/server"}]
            owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "1"}
            owners = [owner | {"controller": True}] * owned
            create("Pod", name, spec=spec, ownerReferences=owners, labels={"app": name})
            running = '{"status": {"phase": "Running"}}'
            cluster("kubectl", "patch", "pod", name, "--subresource=status", "-p", running)

        def pods():
            return cluster("kubectl", "get", "pods", "-o", "name").split()

        def state():
            shown = "jsonpath={.spec.unschedulable} {.metadata.annotations.gpuform/drained-by}"
            return cluster("kubectl", "get", "node", "gpu01", "-o", shown).strip()

        create("Node", "gpu01", labels={"rack": "b2"})
        assert "not found" in cluster("kubectl-drain", "gpu02", expect=1)
        pod("bare", owned=False)
        pod("scratch", volumes=[{"name": "data", "emptyDir": {}}])
        assert "still has pods" in cluster("kubectl-drain", "gpu01", expect=1)
        assert pods() == ["pod/bare", "pod/scratch"] and state() == "true rollout r1"
        cluster("kubectl", "delete", "pod", "bare", "scratch")

        pod("server")
        budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "server"}}}
        create("PodDisruptionBudget", "budget", "policy/v1", budget)
        with cluster.start("kubectl-drain", "gpu01") as draining:
            assert any("disruption budget" in line for line in draining.stdout)
            assert pods() == ["pod/server"]
            cluster("kubectl", "delete", "pdb", "budget")
            assert draining.wait() == 0 and pods() == []
        assert "back in service" in cluster("kubectl-resume", "gpu01") and state() == ""

        # Someone else's cordon stands, even where gpuform's annotation was left behind.
        for left_behind in (False, True):
            if left_behind:
                cluster("kubectl-drain", "gpu01")
                cluster("kubectl", "uncordon", "gpu01")
            cluster("kubectl", "cordon", "gpu01")
            pod("server")
            cluster("kubectl-drain", "gpu01", expect=10)
            assert "not cordoned by gpuform" in cluster("kubectl-resume", "gpu01")
            assert pods() == [] and state().startswith("true")
            cluster("kubectl", "uncordon", "gpu01")
