"""Partitions and stalled peers."""

import json
import shutil
import signal
import socket

import pytest

from lab.clock import DAY, HOUR, Clock
from lab.conditions import hung_records, partition, result_of, side_by_side
from lab.drift import Watch
from lab.programs import wait_until
from lab.reports import finding
from lab.serve import Serving
from lab.webhook import Webhook

AGENT = "$(systemctl show -P MainPID gpuform-agent)"


def test_an_agent_that_answers_only_pings_is_given_up(gpuform, node):
    with hung_records(node):
        for command in ["status", "drift"]:
            report = gpuform.host(command, env={"GPUFORM_ANSWER_TIMEOUT": "1"}, expect=3)
            assert report["state"] == "unreachable"
            assert "gave no answer within 1 s" in json.dumps(report)
    assert gpuform.host("status")["state"] == "unmanaged"


def test_serve_tells_of_a_partition_whatever_is_done_to_its_clock(gpuform, node):
    clock = Clock(gpuform.folder)
    quick = ["--heartbeat", "1s", "--silent-after", "2s", "--alert-wait", "1s", "--keep", "3d"]

    def kinds(serve):
        return {event["kind"] for event in serve.api("history")["history"]}

    with Webhook() as hook, Serving(gpuform, *quick, env=hook.env | clock.env) as serve:
        serve.wait_for(unmanaged=1)
        with partition(node):
            serve.wait_for(unreachable=1)
            clock.set(-12 * HOUR)
            assert hook.next()["kind"] == "silent"
        assert hook.next()["status"] == "resolved"
        wait_until(lambda: kinds(serve) == {"unreachable", "reachable"})
        clock.set(30 * DAY)
    with Serving(gpuform) as serve:
        assert kinds(serve) == {"unreachable", "reachable"}


# Each of these waits for a minute of unanswered pings.
@pytest.mark.heavy
def test_silence_at_any_point_ends_the_command_and_loses_nothing(gpuform, boot, toolkit):
    planned, uploaded, switched, deaf, frozen, reserved, watched = boot(7)
    inventory = json.loads((gpuform.folder / "inventory.yaml").read_text())
    hosts = inventory["hosts"]
    wait = "touch drained; until [ -e go ]; do sleep 0.2; done"
    hosts[reserved.name]["drain"] = {"before": ["sh", "-c", wait], "after": ["true"]}
    mute = socket.create_server(("127.0.0.1", 0))
    hosts["mute"] = {"address": "127.0.0.1", "port": mute.getsockname()[1]}
    gpuform.write("inventory.yaml", json.dumps(inventory))
    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"})
    # Larger than the sockets' buffers.
    large = json.dumps({"stack": {"toolkits": [toolkit("13.0.1", "nvrtc")]}})
    for one in [playbook, gpuform.write("large.yaml", large)]:
        gpuform("lock", one, "--fetch", "linux-x86_64")

    def apply(node, book=playbook):
        return gpuform.start("apply", book, "--limit", node.name, "--yes", "--json")

    def is_lost(applying):
        report = result_of(applying, 3)
        assert report["state"] == "unreachable" and "outcome" not in report, report
        assert finding(report, "node.unreachable")["fix"]

    def recovers(node, outcome):
        report = result_of(apply(node), 0)
        assert (report["state"], report["generation"]) == ("verified", 1)
        assert report["outcome"] == outcome

    def cut_in_the_plan():
        with hung_records(planned):
            applying = apply(planned)
            wait_until(lambda: "state.db" in planned.sh(f"ls -l /proc/{AGENT}/fd || true"))
            with partition(planned):
                is_lost(applying)
        recovers(planned, "changed")

    def cut_in_the_upload():
        before = uploaded.stack()
        with partition(uploaded, after_bytes=300_000):
            is_lost(apply(uploaded))
        assert uploaded.has("/var/lib/gpuform/blobs") and uploaded.stack() == before
        # The node lets go of the reservation only when it misses its own pings.
        gpuform("apply", playbook, "--limit", uploaded.name, "--yes", "--wait")
        recovers(uploaded, "unchanged")

    def cut_in_the_switch():
        switched.stall("ldconfig")
        applying = apply(switched)
        switched.wait_for_stall()
        with partition(switched):
            switched.release()
            is_lost(applying)
        recovers(switched, "unchanged")

    def agent_stopped_in_the_upload():
        before = deaf.stack()
        with partition(deaf, after_bytes=300_000) as has_dropped:
            applying = apply(deaf, "large.yaml")
            wait_until(has_dropped, 300)
            deaf.sh(f"kill -STOP {AGENT}")
        is_lost(applying)
        deaf.sh(f"kill -CONT {AGENT}")
        wait_until(lambda: not deaf.sh("ls -A /var/lib/gpuform/blobs"))
        assert deaf.stack() == before

    def agent_stopped_in_the_switch():
        frozen.stall("ldconfig")
        applying = apply(frozen)
        frozen.wait_for_stall()
        frozen.sh(f"kill -STOP {AGENT}")
        frozen.release()
        is_lost(applying)
        frozen.sh(f"kill -CONT {AGENT}")
        wait_until(lambda: frozen.has("/var/lib/gpuform/change.report"))
        # ldconfig's own deadline may have passed meanwhile, and then the change is undone.
        report = result_of(apply(frozen), 0)
        assert (report["state"], report["generation"]) == ("verified", 1)

    def controller_stopped_in_the_drain():
        applying = apply(reserved)
        wait_until((gpuform.folder / "drained").exists, 300)
        applying.send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(gpuform.folder / "state/tls", gpuform.folder / "other/tls")
            other = ["apply", playbook, "--limit", reserved.name, "--yes", "--no-drain", "--wait"]
            done = gpuform(*other, env={"GPUFORM_STATE": "other"})
            assert "the node is held by rollout" in done.stderr
        finally:
            (gpuform.folder / "go").touch()
            applying.send_signal(signal.SIGCONT)
        report = result_of(applying, 0)
        assert (report["outcome"], report["generation"]) == ("unchanged", 1)

    def drift_behind_a_partition():
        recovers(watched, "changed")
        with Watch(gpuform, watched.name) as watch:
            watch.verified()
            with partition(watched):
                watched.sh("rm /usr/local/cuda")
                watch.next(lambda state: state["state"] == "unreachable", 120)
            assert watch.next(lambda one: one["state"] != "unreachable", 120)["state"] == "drifted"

    def listener_that_says_nothing():
        told = finding(gpuform.host("status", "mute", expect=3), "node.unreachable")
        assert "is open, but no TLS handshake" in told["summary"]

    with mute:
        side_by_side(
            cut_in_the_plan,
            cut_in_the_upload,
            cut_in_the_switch,
            agent_stopped_in_the_upload,
            agent_stopped_in_the_switch,
            controller_stopped_in_the_drain,
            drift_behind_a_partition,
            listener_that_says_nothing,
        )
