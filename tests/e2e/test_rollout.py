"""Rollouts on 8 nodes that each simulate 8 Blackwell GPUs. The tests share the nodes."""

import json
import signal

import pytest
from test_terminal import on_a_terminal

from lab.caches import DOWNLOADS
from lab.controller import Controller
from lab.nodes import Node, finding, run, wait_until
from lab.server import Server
from lab.serving import ServingFleet

pytestmark = pytest.mark.xdist_group("rollout")


@pytest.fixture(scope="module")
def booted(tmp_path_factory, redist):
    controller = Controller(tmp_path_factory.mktemp("rollout"), DOWNLOADS)
    controller("init")
    with Server(redist) as mirror:
        try:
            fleet = ServingFleet(controller, mirror.url)
            fleet.inventory()
            controller("apply", fleet.playbook("old", "12.8.1", canary=0, max_unavailable=8), "-y")
            yield fleet
        finally:
            for number in range(1, 9):
                Node(number).wipe()


@pytest.fixture
def fleet(booted):
    booted.reset()
    return booted


@pytest.fixture
def gpuform(fleet):
    return fleet.gpuform


def outcomes(result):
    return [host.get("outcome") for host in result["hosts"]]


def names(*numbers):
    return [f"node{number}" for number in numbers]


def read_until(process, words):
    while words not in process.stderr.readline():
        assert process.poll() is None, process.communicate()


def kill(process):
    process.kill()
    process.communicate()


def result_of(process, status):
    output, errors = process.communicate()
    assert process.returncode == status, output + errors
    return json.loads(output)


@pytest.fixture
def odd_drivers(fleet):
    """The other tests need 8 equal nodes, however this one ends."""
    fleet[7].simulate_gpus("580.126.09")
    fleet[8].simulate_gpus("570.124.06")
    yield
    for number in (7, 8):
        fleet[number].simulate_gpus()


def test_12_8_to_13_0_within_the_budget(fleet, gpuform, odd_drivers):
    gpuform("apply", fleet.playbook("old", "12.8.1", canary=0, max_unavailable=8), "-y")
    assert fleet.answers() == ["CUDA 12 old"] * 8
    fleet.reset()
    policy = {"wave": "50%", "max_unavailable": 3, "max_unavailable_per": {"rack": 2}, "soak": "2s"}
    playbook = fleet.playbook("new", **policy)
    plan = gpuform("plan", playbook, expect=1).stdout
    assert "node1, node2, node3, node4, node5, node6, node7: to change" in plan
    assert "canary   node7 (NVIDIA RTX PRO 6000" in plan and "wave 2   node6\n" in plan

    untouched = fleet[8].stack()
    # Held, so that they are out together however the processors are shared.
    for number in (2, 3, 5):
        fleet.hold("after", number)
    applying = gpuform.start("apply", playbook, "-y", "--json")
    for number in (2, 3, 5):
        fleet.wait_for_hold("after", number)
    # Were node5 back first, node6 would take the place in the wave that node4 waits for.
    fleet.release("after", 2)
    wait_until(lambda: "node4" in fleet.hosts_with("drain"))
    for number in (3, 5):
        fleet.release("after", number)
    result = result_of(applying, 1)
    assert outcomes(result) == ["changed"] * 7 + ["refused"]
    assert "570.124.06" in finding(result["hosts"][7], "driver.old")["summary"]
    assert fleet[8].stack() == untouched
    assert fleet.answers() == ["CUDA 13 new"] * 7 + ["CUDA 12 old"]

    outages = fleet.outages()
    assert fleet.most_out() == 3 and outages[-1] == set()
    assert max(len(out & set(names(1, 2, 3, 4))) for out in outages) == 2
    assert [out for out in outages if out & {"node1", "node7"} and len(out) > 1] == []
    drained = fleet.hosts_with("drain")
    assert drained[:2] == names(1, 7) and drained[-1] == "node6" and len(drained) == 7
    for host in names(1, 7):
        own = [event for _, event, name in fleet.events() if name == host]
        assert own[:6] == ["drain", "stop", "start:new", "serve", "smoke", "return"]
        assert set(own[6:]) == {"smoke"}

    (entry,) = gpuform.json("history", "node2")["history"]
    assert (entry["command"], entry["outcome"]) == ("apply", "changed")
    assert entry["generation"] > entry["from_generation"] and entry["actor"].startswith("root@")
    for key, file in [("playbook_sha256", "play.yaml"), ("lock_sha256", "play.lock")]:
        assert run("sha256sum", gpuform.folder / file).stdout.startswith(entry[key])
    assert "refused: " in gpuform("history", "node8").stdout

    for number in (7, 8):
        fleet[number].simulate_gpus()
    fleet.reset()
    again = gpuform.json("apply", fleet.playbook("new", wave=1), "-y")
    assert outcomes(again) == ["unchanged"] * 7 + ["changed"]
    assert fleet.hosts_with("stop") == fleet.hosts_with("drain") == ["node8"]


def test_a_bad_playbook_stops_at_the_canary(fleet, gpuform):
    before = fleet.answers()
    result = gpuform.json("apply", fleet.playbook("bad", max_unavailable=4), "-y", expect=1)
    assert outcomes(result) == ["rolled_back"] + ["refused"] * 7
    assert "failed on node1" in finding(result["hosts"][7], "change.halted")["summary"]
    assert fleet.answers() == before and fleet.outages()[-1] == set()
    assert {host for _, _, host in fleet.events()} == {"node1"}
    assert gpuform.json("history")["history"][-1]["outcome"] == "rolled_back"


def test_a_canary_that_sickens_in_its_soak_is_rolled_back(fleet, gpuform):
    before = fleet.answers()
    applying = gpuform.start("apply", fleet.playbook("sick", hosts="rack=a", soak="1h"), "-y")
    read_until(applying, "node1: soaking")
    applying.send_signal(signal.SIGINT)
    assert "gpuform rollout resume 1" in applying.communicate()[0] and applying.returncode == 3
    assert fleet.rollout()["state"] == "paused"

    # A corrected playbook takes over, and has a canary of its own.
    playbook = fleet.playbook("sick", hosts="rack=a", soak="10s")
    fleet.hold("after", 2)
    applying = gpuform.start("apply", playbook, "-y", "--json")
    fleet.wait_for_hold("after", 2)
    fleet[2].write("/run/ills/sick", "sick")
    wait_until(lambda: fleet.turn(2)["state"] == "returning")
    fleet.release("after", 2)
    result = result_of(applying, 1)
    assert outcomes(result) == ["unchanged", "rolled_back", "refused", "refused"]
    assert finding(result["hosts"][1], "rollout.soak") and fleet.answers()[1:] == before[1:]
    assert gpuform.json("rollout", "status", "1")["rollout"]["state"] == "superseded"
    assert fleet.outages()[-1] == set()


def test_a_controller_killed_in_each_phase_restarts_no_host_twice(fleet, gpuform):
    playbook = fleet.playbook("killed", "13.0.2", max_unavailable=3, soak="2s")
    fleet.hold("before", 1)
    fleet.hold("after", 1)
    for number in (1, 2):
        fleet[number].write("/run/ills/slow", "killed")

    controller = gpuform.start("apply", playbook, "-y")
    read_until(controller, "unpacking")
    kill(controller)
    assert fleet.rollout()["state"] == "interrupted"
    (gpuform.folder / playbook).unlink()
    (gpuform.folder / "inventory.yaml").unlink()

    controller = gpuform.start("rollout", "resume")
    fleet.wait_for_hold("before", 1)
    kill(controller)
    assert fleet.turn(1)["drained"]
    fleet.release("before", 1)

    # This switch ends unheard.
    controller = gpuform.start("rollout", "resume")
    wait_until(lambda: fleet.hosts_with("start:killed"))
    kill(controller)
    fleet[1].sh("rm /run/ills/slow")
    wait_until(lambda: fleet[1].has("/var/lib/gpuform/change.report"))

    controller = gpuform.start("rollout", "resume")
    fleet.wait_for_hold("after", 1)
    kill(controller)
    fleet.release("after", 1)

    controller = gpuform.start("rollout", "resume")
    read_until(controller, "node1: soaking")
    kill(controller)

    # This one is still running when the next controller comes.
    controller = gpuform.start("rollout", "resume")
    wait_until(lambda: "node2" in fleet.hosts_with("start:killed"))
    kill(controller)
    controller = gpuform.start("rollout", "resume", "--json")
    read_until(controller, "node2: waiting, since")
    fleet[2].sh("rm /run/ills/slow")

    result = result_of(controller, 0)
    assert outcomes(result) == ["changed"] * 8 and result["rollout"]["state"] == "finished"
    assert sorted(fleet.hosts_with("stop")) == names(*range(1, 9))
    assert fleet.most_out() <= 3 and fleet.outages()[-1] == set()
    assert [entry["outcome"] for entry in gpuform.json("history")["history"]] == ["changed"] * 8


def test_a_node_cut_off_in_mid_wave(fleet, gpuform):
    fleet[3].write("/run/ills/slow", "cut")
    playbook = fleet.playbook("cut", hosts="rack=a", wave=2, max_unavailable=2)
    applying = gpuform.start("apply", playbook, "-y", "--json")
    wait_until(lambda: "node3" in fleet.hosts_with("start:cut"))
    fleet[3].sh("ip link set eth0 down; rm /run/ills/slow")
    try:
        result = result_of(applying, 1)
    finally:
        fleet[3].sh("ip link set eth0 up")
    assert outcomes(result) == ["changed", "changed", None, "refused"]
    assert (fleet.turn(3)["state"], fleet.turn(3)["drained"]) == ("unknown", True)

    assert outcomes(gpuform.json("rollout", "resume")) == ["changed"] * 4
    assert sorted(fleet.hosts_with("stop")) == names(1, 2, 3, 4)
    assert fleet.most_out() == 2 and fleet.outages()[-1] == set()


def test_after_a_failure_the_user_skips_or_rolls_back(fleet, gpuform):
    before = fleet.answers()
    for number in (2, 4):
        fleet[number].write("/run/ills/dies", "picky")
    stopped = gpuform("apply", fleet.playbook("picky"), "-y", expect=1).stdout
    assert "gpuform rollout resume 1 --skip node2" in stopped
    result = gpuform.json("rollout", "resume", "1", "--skip", "node2", expect=1)
    assert outcomes(result)[:5] == ["changed", "rolled_back", "changed", "rolled_back", "refused"]

    gpuform("rollout", "abort", "--rollback", expect=2)
    result = gpuform.json("rollout", "abort", "--rollback", "-y")
    assert outcomes(result) == ["rolled_back"] * 4 + ["refused"] * 4
    assert result["rollout"]["state"] == "rolled_back" and fleet.answers() == before
    assert fleet.most_out() == 1 and fleet.outages()[-1] == set()
    assert gpuform.json("rollout", "resume", expect=2)["id"] == "rollout.none"


def test_steering_from_another_terminal(fleet, gpuform, tmp_path):
    playbook = fleet.playbook("steered", hosts="node[1-3]")
    fleet.hold("before", 2)
    applying = gpuform.start("apply", playbook, "-y", "--json")
    fleet.wait_for_hold("before", 2)
    wait_until(lambda: fleet.turn(3)["why"] == "max_unavailable is 1, and node2 is out of service")
    assert (
        "rollout 1" in finding(gpuform.host("rollback", "node3", expect=1), "node.busy")["summary"]
    )
    run("cp", "-r", gpuform.folder / "state/tls", tmp_path)
    another_controller = {"GPUFORM_STATE": str(tmp_path)}
    finding(gpuform.host("rollback", "node3", "-y", env=another_controller, expect=1), "node.busy")

    assert gpuform.json("rollout", "pause")["rollout"]["state"] == "paused"
    assert outcomes(result_of(applying, 3)) == ["changed", None, None]
    assert fleet.outages()[-1] == set()
    fleet.release("before", 2)
    finding(gpuform.hosts("apply", playbook, "-y", expect=1)[1], "rollout.held")
    assert gpuform.host("rollback", "node1", "-y")["outcome"] == "changed"
    assert fleet.hosts_with("return") == names(1, 2, 1)

    fleet.hold("before", 3)
    resuming = gpuform.start("rollout", "resume", "--json")
    fleet.wait_for_hold("before", 3)
    assert gpuform.json("rollout", "abort")["rollout"]["state"] == "aborted"
    assert outcomes(result_of(resuming, 1))[1:] == ["changed", "refused"]
    assert "node3" not in fleet.hosts_with("stop") and fleet.outages()[-1] == set()


def test_hosts_that_are_down_count_and_go_first(fleet, gpuform):
    fleet[8].sh("systemctl stop model")
    playbook = fleet.playbook("short", max_unavailable=1)
    result = gpuform.json("apply", playbook, "-y", "--limit", "node1,node2", expect=1)
    assert "node8 is out" in finding(result["hosts"][0], "rollout.budget")["summary"]
    finding(gpuform.host("rollback", "node3", "-y", expect=1), "rollout.budget")
    assert fleet.hosts_with("drain") == []

    gpuform("apply", playbook, "-y", "--limit", "node1,node8")
    assert fleet.hosts_with("drain") == names(8, 1) and fleet.most_out() == 1


def test_with_no_budget_the_last_host_that_serves_is_not_taken(fleet, gpuform):
    fleet[2].sh("systemctl stop model")
    playbook = fleet.playbook("last", hosts="node[1-2]")
    order = gpuform.json("plan", playbook)["order"]
    assert [one["host"] for one in order] == names(2, 1)
    assert "stops    node1 is the last host" in gpuform("plan", playbook, "--limit", "node1").stdout
    for command in (["apply", playbook, "--limit"], ["rollback"]):
        refused = gpuform.host(*command, "node1", "-y", expect=1)
        assert "--max-unavailable 2" in finding(refused, "rollout.budget")["fix"]
    assert fleet.hosts_with("drain") == []

    gpuform("apply", playbook, "-y")
    assert fleet.hosts_with("drain") == names(2, 1) and fleet.most_out() == 1

    fleet[2].sh("systemctl stop model")
    fleet[1].sh("rm /etc/systemd/system/model.service.d/90-gpuform.conf; systemctl daemon-reload")
    fleet[1].sh("systemctl restart model")
    wait_until(lambda: fleet.answer(fleet[1]))
    repair = ["repair", "node1", "--restart", "-y"]
    finding(gpuform.host(*repair, expect=1), "rollout.budget")
    assert gpuform.host(*repair, "--max-unavailable", "2")["outcome"] == "changed"


def test_a_rollout_that_stopped_for_its_budget_goes_on_once_there_is_room(fleet, gpuform):
    fleet[8].sh("systemctl stop model")
    playbook = fleet.playbook("room", max_unavailable=1)
    finding(gpuform.host("apply", playbook, "-y", "--limit", "node1", expect=1), "rollout.budget")
    fleet[8].sh("systemctl start model")
    wait_until(lambda: fleet.answer(fleet[8]))
    assert gpuform.host("rollout", "resume")["outcome"] == "changed"


def test_a_job_on_the_gpus_is_drained_and_not_a_reason_to_refuse(fleet, gpuform):
    fleet[1].sh("systemd-run -q -u job sleep 600; systemctl show -P MainPID job > /run/gpu-pid")
    playbook = fleet.playbook("busy", hosts="node1")
    finding(gpuform.host("apply", playbook, "-y", "--no-drain", expect=1), "gpu.busy")
    # This drain says that it is done, but the job is still there.
    finding(gpuform.host("apply", playbook, "-y", expect=1), "gpu.busy")
    assert [event for _, event, _ in fleet.events()] == ["drain", "return"]

    fleet.hold("before", 1)
    applying = gpuform.start("apply", playbook, "-y", "--json")
    fleet.wait_for_hold("before", 1)
    fleet[1].sh("systemctl stop job; rm /run/gpu-pid")
    fleet.release("before", 1)
    assert outcomes(result_of(applying, 0)) == ["changed"]


def test_a_canary_that_someone_rolls_back_proves_nothing(fleet, gpuform):
    playbook = fleet.playbook("undone", hosts="node[1-2]", soak="4s")
    applying = gpuform.start("apply", playbook, "-y")
    read_until(applying, "node1: soaking")
    kill(applying)
    gpuform("rollback", "node1", "-y")
    result = gpuform.json("rollout", "resume", "1", expect=3)
    assert outcomes(result) == [None, "changed"] and result["rollout"]["hosts"][1]["canary"]


def test_a_replica_moves_and_falls_back_together(fleet, gpuform):
    before = fleet.answers()
    playbook = fleet.playbook("paired", hosts="node[1-6]", replica_label="pair")
    refused = gpuform.host("apply", playbook, "-y", "--limit", "node1", expect=1)
    assert "--limit pair=1" in finding(refused, "rollout.replica")["fix"]

    fleet[4].write("/run/ills/dies", "paired")
    result = gpuform.json("apply", playbook, "-y", expect=1)
    assert outcomes(result) == ["changed"] * 2 + ["rolled_back"] * 2 + ["refused"] * 2
    assert fleet.answers()[2:] == before[2:] and fleet.most_out() == 2
    for pair in (names(1, 2), names(3, 4)):
        own = [event for _, event, host in fleet.events() if host in pair and event != "smoke"]
        assert own[:2] == ["drain"] * 2 and own[-2:] == ["return"] * 2


def test_only_a_host_that_gpuform_drained_and_that_verifies_is_returned(fleet, gpuform):
    gpuform.write("exit-before-node1", "10")
    gpuform.write("exit-before-node2", "1")
    playbook = fleet.playbook("drained", hosts="node[1-2]")
    # Someone else has drained node1, so it cannot serve in node2's place.
    finding(gpuform.hosts("apply", playbook, "-y", expect=1)[1], "rollout.budget")
    _, refused = gpuform.hosts("apply", playbook, "-y", "--max-unavailable", "2", expect=1)
    assert "the scheduler says no" in finding(refused, "drain.failed")["summary"]
    assert fleet.hosts_with("stop") == ["node1"] and fleet.hosts_with("return") == ["node2"]

    # Neither stack starts now, so it stays drained until a later command finds it well.
    fleet.reset()
    fleet[2].write("/run/ills/dies", "drained")
    fleet[2].sh("mv /opt/server.py /opt/away")
    finding(gpuform.hosts("apply", playbook, "-y", expect=1)[1], "drain.kept")
    fleet[2].sh("mv /opt/away /opt/server.py; rm /run/ills/dies; systemctl reset-failed")
    assert fleet.hosts_with("return") == []
    gpuform("apply", playbook, "-y")
    assert fleet.hosts_with("return") == ["node2"]


def test_a_terminal_gets_a_table_and_a_restart_with_no_drain_a_warning(fleet, gpuform):
    fleet.inventory(drains=False)
    screen = on_a_terminal(gpuform, "apply", fleet.playbook("seen", hosts="node[1-2]"), "-y")
    assert "model.service will restart with no drain" in screen
    assert "HOST   TURN" in screen and "the canary has not passed: node1" in screen
