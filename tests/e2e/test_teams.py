"""Two operators and a watcher, each with a state folder, on one fleet and one PostgreSQL."""

import json
import shutil
import signal

import pytest

from lab.controller import Controller
from lab.postgres import Postgres
from lab.programs import BIN, run, wait_until
from lab.reports import finding, ids
from lab.rollouts import kill, names, outcomes, read_until, result_of
from lab.serving import serving_fleet

pytestmark = pytest.mark.xdist_group("teams")

NO_DATABASE = {"GPUFORM_DATABASE": ""}


@pytest.fixture(scope="module")
def booted(tmp_path_factory, plain_redist):
    with serving_fleet(tmp_path_factory.mktemp("teams"), plain_redist, 3) as fleet:
        fleet.gpuform("cert", "issue", "bob", "--role", "operator")
        yield fleet


@pytest.fixture
def fleet(booted):
    booted.reset()
    for node in booted.nodes:
        (node.root / "var/lib/gpuform/records-mark").unlink(missing_ok=True)
    return booted


@pytest.fixture
def database():
    with Postgres() as server:
        yield server


@pytest.fixture
def alice(fleet, database):
    """Holds the authority, and the drain command whose log the fleet reads."""
    fleet.gpuform.env |= {"GPUFORM_DATABASE": database.url, "SUDO_USER": "alice"}
    return fleet.gpuform


@pytest.fixture
def bob(alice, tmp_path):
    """Set up as docs/teams.md says, with an empty download cache and a drain command of his own."""
    bob = Controller(tmp_path, tmp_path / "cache")
    bob.env |= {"GPUFORM_DATABASE": alice.env["GPUFORM_DATABASE"], "SUDO_USER": "bob"}
    shutil.copytree(alice.folder / "certs/bob", tmp_path / "state/tls")
    shutil.copy(alice.folder / "inventory.yaml", tmp_path)
    bob.write("hook", f'#!/bin/sh\necho "$@" >>{tmp_path}/ran\nexec {alice.folder}/hook "$@"\n')
    (tmp_path / "hook").chmod(0o755)
    return bob


@pytest.fixture
def watcher(database, tmp_path):
    """Has the database, and no certificate or key."""
    (tmp_path / "watcher").mkdir()
    watcher = Controller(tmp_path / "watcher", tmp_path / "watcher/cache")
    watcher.env["GPUFORM_DATABASE"] = database.url
    return watcher


def shared_playbook(fleet, bob, *arguments, **options):
    playbook = fleet.playbook(*arguments, canary=0, **options)
    shutil.copy(fleet.gpuform.folder / playbook, bob.folder)
    return playbook


def turns(operator, number):
    """The hosts of that rollout, by name. Empty until it has begun."""
    rollout = operator.json("rollout", "status", str(number), expect=None).get("rollout")
    return {host["host"]: host for host in rollout["hosts"]} if rollout else {}


def history(operator):
    entries = operator.json("history")["history"]
    return sorted((one["host"], one["actor"].split("@")[0], one["outcome"]) for one in entries)


def test_two_operators_roll_at_once_within_one_budget(fleet, alice, bob, watcher):
    playbook = shared_playbook(fleet, bob, "both", "12.8.1", max_unavailable=1)
    fleet.hold("before", 1)
    first = alice.start("apply", playbook, "-y", "--json", "--limit", "node1,node2")
    fleet.wait_for_hold("before", 1)
    second = bob.start("apply", playbook, "-y", "--json", "--limit", "node3")
    wait_until(lambda: "node1 is out" in str(turns(watcher, 2).get("node3")))
    assert turns(watcher, 1)["node1"]["drained"] and fleet.hosts_with("drain") == ["node1"]
    assert "alice@" in finding(bob.host("rollback", "node2", expect=1), "node.busy")["summary"]

    fleet.release("before", 1)
    assert outcomes(result_of(first, 0)) + outcomes(result_of(second, 0)) == ["changed"] * 3
    assert fleet.max_out_of_service() == 1 and fleet.outages()[-1] == set()
    assert [(host, actor) for host, actor, outcome in history(watcher) if outcome == "changed"] == [
        ("node1", "alice"),
        ("node2", "alice"),
        ("node3", "bob"),
    ]


def test_a_colleague_resumes_after_a_kill_and_outlasts_a_crash_of_the_database(
    fleet, alice, bob, watcher, database
):
    fleet[1].write("/run/faults/slow", "killed")
    fleet.hold("before", 2)
    applying = alice.start("apply", fleet.playbook("killed", canary=0, max_unavailable=2), "-y")
    fleet.wait_for_hold("before", 2)
    wait_until(lambda: "node1" in fleet.hosts_with("start:killed"))
    wait_until(lambda: turns(watcher, 1)["node3"]["state"] == "waiting")
    kill(applying)
    fleet[1].sh("rm /run/faults/slow")
    fleet.release("before", 2)
    # node3 loses what was staged there, and Bob has neither the playbook nor its archives.
    fleet[3].sh("rm /var/lib/gpuform/blobs/*")
    bob("gc", "node3", "--keep", "0", "-y")

    fleet.hold("before", 3)
    resuming = bob.start("rollout", "resume", "--json")
    read_until(resuming, "for its lease to lapse")
    fleet.wait_for_hold("before", 3)
    database.crash()
    fleet.release("before", 3)
    database.start()
    assert outcomes(result_of(resuming, 0)) == ["changed"] * 3
    assert sorted(fleet.hosts_with("stop")) == names(1, 2, 3)
    assert fleet.max_out_of_service() == 2 and fleet.outages()[-1] == set()
    assert history(watcher) == [(name, "bob", "changed") for name in names(1, 2, 3)]
    assert "after node1" in (bob.folder / "ran").read_text()
    assert list((bob.folder / "cache/gpuform/v1").glob("?" * 64))


def test_a_node_remembers_whose_records_it_is_in(fleet, alice, bob):
    playbook = shared_playbook(fleet, bob, "alone", "12.8.1", hosts="node1")
    alice("apply", playbook, "-y", env=NO_DATABASE)
    moving = bob("rollback", "node1", "-y", "--json", env=NO_DATABASE)
    assert "node1: the host's rollouts are recorded in" in moving.stderr

    restarts = len(fleet.hosts_with("stop"))
    refused = finding(alice.host("apply", playbook, "-y", expect=1), "records.other")
    assert str(bob.folder) in refused["summary"] and "records import" in refused["fix"]
    assert len(fleet.hosts_with("stop")) == restarts
    bob("records", "import")
    assert alice.host("apply", playbook, "-y")["outcome"] == "changed"

    shared_playbook(fleet, bob, "forgot", "12.8.1", hosts="node1")
    for command in (["plan", playbook], ["apply", playbook, "-y"], ["rollback", "node1", "-y"]):
        refused = finding(bob.host(*command, env=NO_DATABASE, expect=1), "records.other")
        assert "GPUFORM_DATABASE" in refused["fix"]

    # After a loss, one apply moves a host to the new database, and restarts nothing.
    fleet.playbook("alone", "12.8.1", hosts="node1", canary=0)
    with Postgres() as empty:
        new = {"GPUFORM_DATABASE": empty.url}
        assert "records.other" in ids(alice.host("plan", playbook, env=new))
        alice("apply", playbook, "-y", "--switch-records", env=new)
        assert "records.other" not in ids(alice.host("plan", playbook, env=new))
    assert len(fleet.hosts_with("stop")) == restarts + 1


@pytest.mark.heavy
def test_two_state_folders_cannot_both_spend_the_budget(fleet, alice, bob):
    alice.env |= NO_DATABASE
    bob.env |= NO_DATABASE
    playbook = shared_playbook(fleet, bob, "folders", "12.8.1", max_unavailable=1)
    fleet.hold("before", 1)
    first = alice.start("apply", playbook, "-y", "--json", "--limit", "node1")
    fleet.wait_for_hold("before", 1)
    assert "node1 is out of service" in bob("plan", playbook, "--limit", "node2").stdout
    stopped = bob.host("apply", playbook, "-y", "--limit", "node2", expect=1)
    assert "node1 is out" in finding(stopped, "rollout.budget")["summary"]
    fleet.release("before", 1)
    result_of(first, 0)
    assert bob.host("rollout", "resume")["outcome"] == "changed"
    assert fleet.max_out_of_service() == 1


def test_with_the_database_down_hosts_can_be_read_but_not_changed(fleet, alice, database):
    playbook = fleet.playbook("down", "12.8.1", hosts="node1")
    database.stop()
    for command in (["apply", playbook], ["rollback", "node1"], ["repair", "node1", "--restart"]):
        error = alice.json(*command, "-y", expect=1)
        assert error["id"] == "records.unreachable" and "--without-database" in error["fix"]
    assert "one host" in alice("repair", "all", "--without-database", expect=2).stderr
    assert fleet.events() == []
    assert "cannot tell whether the hosts are in" in alice("plan", playbook).stderr
    assert alice.host("status", "node1")["state"] == "verified"


@pytest.mark.heavy
def test_one_host_is_repaired_without_the_database(fleet, alice, database):
    playbook = fleet.playbook("down", "12.8.1", hosts="node1")
    alice("apply", playbook, "-y")
    database.stop()
    fleet[1].sh("systemctl stop model")
    repaired = alice("repair", "node1", "--restart", "--without-database", "-y")
    assert "The fleet's budget is not known" in repaired.stderr
    assert fleet.answer(fleet[1]) and fleet.outages()[-1] == set()
    for command in ("doctor", "drift"):
        assert alice.host(command, "node1")["state"] == "verified"

    database.start()
    assert "records.other" not in ids(alice.host("plan", playbook))
    alice("records", "import")
    assert [one["command"] for one in alice.json("history")["history"]] == ["apply", "repair"]


def test_a_machine_with_no_libpq_lacks_only_the_database(fleet, alice):
    def without_libpq(*arguments, **options):
        libpq = next(
            one for one in run("/sbin/ldconfig", "-p").stdout.split() if "/libpq.so.5" in one
        )
        hide = [
            "unshare",
            "--mount",
            "sh",
            "-ec",
            f'mount --bind /dev/null {libpq}; exec "$@"',
            "sh",
        ]
        done = run(*hide, BIN / "gpuform", *arguments, "--json", cwd=alice.folder, **options)
        return json.loads(done.stdout)

    assert without_libpq("status", "node2", env=alice.env)["hosts"][0]["state"] == "verified"
    assert without_libpq("history", env=alice.env | NO_DATABASE)["history"] == []
    error = without_libpq("rollback", "node2", "-y", env=alice.env, expect=1)
    assert error["id"] == "records.unusable" and "libpq" in error["error"]


@pytest.mark.heavy
def test_a_controller_that_was_frozen_past_its_lease_does_nothing_more(fleet, alice, bob, watcher):
    fleet.hold("before", 1)
    playbook = fleet.playbook("frozen", hosts="node[1-2]", canary=0)
    frozen = alice.start("apply", playbook, "-y", "--json")
    fleet.wait_for_hold("before", 1)
    assert bob.json("rollout", "resume", expect=1)["id"] == "rollout.held"
    frozen.send_signal(signal.SIGSTOP)
    try:
        assert watcher.json("rollout", "pause")["rollout"]["state"] == "paused"
        fleet.release("before", 1)
        fleet.hold("before", 2)
        resuming = bob.start("rollout", "resume", "--json")
        fleet.wait_for_hold("before", 2)
        events = fleet.events()
    finally:
        frozen.send_signal(signal.SIGCONT)
    assert result_of(frozen, 1)["id"] == "rollout.lease" and fleet.events() == events
    fleet.release("before", 2)
    assert outcomes(result_of(resuming, 0)) == ["changed"] * 2
    assert fleet.hosts_with("stop") == names(1, 2) and fleet.max_out_of_service() == 1


@pytest.mark.heavy
def test_in_a_long_outage_the_host_under_way_ends_and_no_other_begins(fleet, alice, bob, database):
    alice.env["GPUFORM_DATABASE_WAIT"] = "2"
    fleet[1].write("/run/faults/slow", "outage")
    playbook = fleet.playbook("outage", hosts="node[1-2]", canary=0)
    applying = alice.start("apply", playbook, "-y", "--json")
    del alice.env["GPUFORM_DATABASE_WAIT"]
    wait_until(lambda: "node1" in fleet.hosts_with("start:outage"))
    database.stop()
    fleet[1].sh("rm /run/faults/slow")
    assert result_of(applying, 1)["id"] == "records.unreachable"
    assert fleet.hosts_with("drain") == ["node1"] and fleet.outages()[-1] == set()

    database.start()
    assert outcomes(bob.json("rollout", "resume")) == ["changed"] * 2
    assert fleet.hosts_with("stop") == names(1, 2) and fleet.max_out_of_service() == 1


@pytest.mark.heavy
def test_a_colleague_who_lacks_the_drain_command_is_told_before_anything_starts(fleet, alice, bob):
    fleet.hold("before", 1)
    playbook = fleet.playbook("lacking", hosts="node[1-2]", canary=0)
    applying = alice.start("apply", playbook, "-y", "--json")
    fleet.wait_for_hold("before", 1)
    bob("rollout", "pause")
    result_of(applying, 3)
    fleet.release("before", 1)
    events = fleet.events()
    hook = alice.folder / "hook"
    hook.chmod(0o644)
    (bob.folder / "inventory.yaml").rename(bob.folder / "elsewhere.yaml")
    error = bob.json("rollout", "resume", expect=1)
    hook.chmod(0o755)
    assert error["id"] == "drain.missing" and fleet.events() == events
    assert outcomes(bob.json("rollout", "resume", "-i", "elsewhere.yaml")) == ["changed"] * 2
    assert "before node2" in (bob.folder / "ran").read_text()
