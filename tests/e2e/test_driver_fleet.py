"""Rollouts that change the driver of nodes that serve. Their kernel and GPUs are simulated."""

import json

import pytest

from lab.driver_layers import NEW, OLD
from lab.programs import wait_until
from lab.reports import check, errors, finding, ids, says, summaries
from lab.rollouts import kill, outcomes, read_until, result_of

CDI_SPEC = "/etc/cdi/nvidia.yaml"
PARAMETERS = {"nvidia": {"NVreg_EnableStreamMemOPs": 1}, "nvidia_uvm": {"uvm_disable_hmm": 1}}


def test_one_playbook_takes_a_fleet_from_570_and_12_8_to_580_and_13_0(
    gpuform, driver_hosts, server, heavy
):
    count = 4 if heavy else 2
    fleet = driver_hosts.fleet(count, server.url, host="hgx-h100")
    for node in fleet.nodes:
        node.sh("apt-get install --yes nvidia-fabricmanager-570")
        node.write_cdi_spec(CDI_SPEC)
    before = [node.driver() for node in fleet.nodes]

    # Without the key, the driver is left alone, even where that blocks the stack.
    gpuform("apply", fleet.playbook("old", "12.8.1", canary=0, max_unavailable=count), "-y")
    refused = gpuform.hosts("apply", fleet.playbook("new"), "-y", expect=1)
    assert [errors(host) for host in refused] == [["driver.old"]] * count
    assert [node.driver() for node in fleet.nodes] == before
    assert fleet.answers() == [f"CUDA 12 old on {OLD}"] * count

    fleet.reset()
    driver = {"version": 580, "parameters": PARAMETERS}
    playbook = fleet.playbook("new", driver=driver, max_unavailable=1)
    planned = gpuform.hosts("plan", playbook)
    assert {host["plan"]["reboot"] for host in planned} == {"possible"}
    assert OLD in summaries(planned[0]) and NEW in summaries(planned[0])
    result = gpuform.json("apply", playbook, "-y")
    assert outcomes(result) == ["changed"] * count
    assert NEW in (gpuform.folder / "play.lock").read_text()
    assert fleet.answers() == [f"CUDA 13 new on {NEW}"] * count
    assert fleet.max_out_of_service() == 1 and fleet.outages()[-1] == set()

    for node, report in zip(fleet.nodes, result["hosts"], strict=True):
        assert report["state"] == "verified" and node.boots() == 1 and node.loaded() == NEW
        for name in ("packages", "module", "parameters", "persistence"):
            assert check(report, f"driver.{name}")["result"] == "pass"
        packages = node.driver_packages()
        assert set(packages.values()) == {NEW} and "nvidia-fabricmanager" in packages
        assert node.sh("systemctl is-active nvidia-fabricmanager") == "active"
        assert node.smi("persistence_mode") == ["Enabled"] * 8
        assert "EnableStreamMemOPs: 1" in node.sh("cat /proc/driver/nvidia/params")
        assert node.sh("cat /sys/module/nvidia_uvm/parameters/uvm_disable_hmm") in ("1", "Y")
        assert "blacklist nouveau" in node.sh("cat /etc/modprobe.d/zz-gpuform.conf")
        assert f"libcuda.so.{NEW}" in node.sh(f"cat {CDI_SPEC}")

    # The repository has a newer Fabric Manager under the same name.
    installed = fleet[1].driver_packages()
    fleet[1].sh("apt-get dist-upgrade --yes")
    assert fleet[1].driver_packages() == installed
    fleet[1].reboot()
    wait_until(lambda: fleet.answer(fleet[1]) == f"CUDA 13 new on {NEW}")
    assert outcomes(gpuform.json("apply", playbook, "-y")) == ["unchanged"] * count

    fleet.reset()
    driver_hosts.withdraw_repository()
    assert outcomes(gpuform.json("rollback", "all", "-y")) == ["changed"] * count
    assert fleet.answers() == [f"CUDA 12 old on {OLD}"] * count and fleet.max_out_of_service() == 1
    assert [node.driver() for node in fleet.nodes] == before


def test_a_rollout_goes_on_across_a_reboot_and_counts_a_host_that_stays_down(
    gpuform, driver_hosts, server
):
    fleet = driver_hosts.fleet(3, server.url)
    for node in fleet.nodes:
        node.give_console_to_driver()
    untouched = fleet[3].driver()
    playbook = fleet.playbook("new", driver={"version": NEW})
    assert gpuform.host("plan", playbook, "--limit", "node1")["plan"]["reboot"] == "expected"

    # The controller dies while node1 is down, and the next one finds it still down.
    fleet[1].stay_down()
    controller = gpuform.start("apply", playbook, "-y", "--limit", "node1")
    fleet[1].wait_until_down(lambda: controller.poll() is None)
    kill(controller)
    assert fleet.rollout()["state"] == "interrupted" and fleet.turn(1)["drained"]
    controller = gpuform.start("rollout", "resume", "--json")
    read_until(controller, "reboot")
    fleet[1].boot()
    assert outcomes(result_of(controller, 0)) == ["changed"]
    assert fleet.answer(fleet[1]) == f"CUDA 13 new on {NEW}" and fleet[1].boots() == 2
    own = [event for _, event, _ in fleet.events()]
    assert own == ["drain", "stop", "start:new", "serve", "smoke", "return"]
    assert fleet[1].sh("cat /proc/sys/kernel/panic") == "0"
    assert "change.unheard" not in ids(gpuform.host("status", "node1"))

    fleet[2].stay_down()
    policy = {"canary": 0, "max_unavailable": 1, "max_failures": 1, "reboot_timeout": "3s"}
    playbook = fleet.playbook("new", driver={"version": NEW}, **policy)
    result = gpuform.json("apply", playbook, "-y", expect=1)
    assert "reboot.lost" in errors(result["hosts"][1])
    assert "node2 is out of service" in says(result["hosts"][2], "change.halted")
    assert "node3" not in fleet.hosts_with("drain") and fleet[3].driver() == untouched

    # With no controller, the node finishes its change by itself.
    fleet[2].wait_until_down()
    fleet[2].boot()
    wait_until(lambda: fleet.answer(fleet[2]) == f"CUDA 13 new on {NEW}")


def test_a_failed_smoke_test_or_a_missing_gpu_brings_the_old_driver_back(
    gpuform, driver_hosts, server
):
    fleet = driver_hosts.fleet(1, server.url)
    (node,) = fleet.nodes
    node.write_cdi_spec(CDI_SPEC)
    before, answer = node.driver(), fleet.answer(node)
    playbook = fleet.playbook("new", driver={"version": NEW, "parameters": PARAMETERS})

    def undone():
        events = len(node.kernel_events())
        report = gpuform.host("apply", playbook, "-y", expect=1)
        assert report["outcome"] == "rolled_back", json.dumps(report, indent=1)
        assert f"load nvidia {NEW}" in node.kernel_events()[events:] and node.boots() == 1
        assert node.driver() == before and not node.has("/usr/local/cuda")
        wait_until(lambda: fleet.answer(node) == answer)
        return report

    node.write("/run/faults/sick", "new")
    assert "answered 500" in says(undone(), "service.down")
    node.sh("rm /run/faults/sick")
    node.set_gpus(NEW, count=7)
    assert "0000:08:00.0" in says(undone(), "driver.start")


@pytest.mark.heavy
@pytest.mark.parametrize("fault", ["none", "does not load", "sick"])
def test_a_driver_that_does_not_unload_is_changed_or_undone_by_rebooting(
    gpuform, driver_hosts, server, fault
):
    fleet = driver_hosts.fleet(1, server.url)
    (node,) = fleet.nodes
    before, answer = node.driver(), fleet.answer(node)
    node.jam_driver()
    node.set_gpus(NEW, load_fails=int(fault == "does not load"))
    # A service that has the mark "bad" never starts.
    playbook = fleet.playbook("bad" if fault == "sick" else "new", driver={"version": NEW})
    assert gpuform.host("plan", playbook)["plan"]["reboot"] == "possible"
    report = gpuform.host("apply", playbook, "-y", expect=int(fault != "none"))
    assert node.boots() == 2
    if fault == "none":
        assert fleet.answer(node) == f"CUDA 13 new on {NEW}"
        return
    assert report["outcome"] == "rolled_back" and node.driver() == before
    assert finding(report, "driver.start" if fault == "does not load" else "service.down")
    wait_until(lambda: fleet.answer(node) == answer)
