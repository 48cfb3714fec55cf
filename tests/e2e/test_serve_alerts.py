"""What `gpuform serve` sends to a webhook. Messages come in order, so the next one proves that no
other came before it."""

from contextlib import suppress

import pytest

from lab.programs import wait_until
from lab.serve import Serving
from lab.simulated import Simulated, drift, node_state, now
from lab.webhook import Webhook

QUICK = ["--alert-wait", "1s", "--alert-interval", "1s", "--heartbeat", "5s"]
QUICK += ["--silent-after", "1s"]
TORCH = ("drift.python", "/opt/venvs/sglang", "torch 2.9.1+cu130 became 2.10.0")
BREAKS = "sglang.service still serves but will not survive a restart"


@pytest.fixture
def hook():
    with Webhook() as started:
        yield started


def gist(message):
    return message["status"], message["kind"], message["names"]


def block(journal):
    """Puts a folder where SQLite needs a file, unless it is writing just now."""
    with suppress(FileExistsError):
        journal.mkdir()
    return journal.is_dir()


def test_one_cause_on_forty_hosts_is_one_alert(gpuform, hook):
    flags = ["--webhook-file", gpuform.write("hook", hook.url + "\n"), "--alert-wait", "5s"]
    with Simulated(gpuform, 41) as fleet, Serving(gpuform, *flags) as serve:
        forty = fleet.names[:40]
        serve.wait_for(verified=41)
        fleet.tell(forty, node_state(drift(*TORCH[:2], "files are changing", diagnosed=False)))
        serve.wait_for(drifted=40)
        for some in (forty[:20], forty[20:]):
            fleet.tell(some, node_state(drift(*TORCH)))
        first = hook.next()
        assert gist(first) == ("firing", "drift", forty) and first["severity"] == "warning"

        # A change of hosts would wait for --alert-interval, but this is worse.
        fleet.tell(forty, node_state(drift(*TORCH, consequence=BREAKS)))
        worse = hook.next()
        assert (worse["status"], worse["severity"]) == ("updated", "error")
        listed = ", ".join(forty[:8])
        assert worse["text"] == f"Error on 40 hosts ({listed} and 32 more): {TORCH[2]}\n{BREAKS}"

        fleet.tell("gpu01", node_state())
        fleet.tell("gpu41", node_state(drift("drift.loader", "x.conf", "<!channel> & co")))
        other = hook.next()
        assert other["text"] == "Drift on gpu41: &lt;!channel&gt; &amp; co"
        assert other["summary"] == "<!channel> & co" and other["alert"] != first["alert"]

        fleet.tell(forty, node_state())
        last = hook.next()
        assert gist(last) == ("resolved", "drift", []) and last["resolved"] == forty
        assert (last["alert"], last["sequence"]) == (first["alert"], 3)


def test_silence_and_a_backed_off_repair_are_alerts(gpuform, hook):
    flags = [*QUICK[:-1], "20s"]
    with Simulated(gpuform, 3) as fleet, Serving(gpuform, *flags, env=hook.env) as serve:
        serve.wait_for(verified=3)
        fleet.tell("gpu01", node_state(drift(*TORCH)))
        assert gist(hook.next()) == ("firing", "drift", ["gpu01"])

        # gpu02 is back within its grace, and gpu01's drift is not resolved by its silence.
        fleet.mode(["gpu01", "gpu02"], "down")
        serve.wait_for(unreachable=2)
        fleet.mode("gpu02", "up")
        silent = hook.next()
        assert gist(silent) == ("firing", "silent", ["gpu01"])
        assert "the node is down" in silent["text"]
        fleet.mode("gpu01", "up")
        assert gist(hook.next()) == ("resolved", "silent", [])

        for count, host in enumerate(["gpu02", "gpu03"], 3):
            fleet.tell(host, node_state(repair_trouble=f"it was undone {count} times"))
            repair = hook.next()
            assert (repair["kind"], repair["added"]) == ("repair", [host])
            assert repair["hosts"][-1]["detail"] == f"it was undone {count} times"
        assert gist(repair) == ("updated", "repair", ["gpu02", "gpu03"])

        failed = {"state": "FAILED", "findings": [{"id": "gpu.health", "summary": "GPU 3 is lost"}]}
        fleet.tell("gpu01", node_state(report=failed))
        texts = {hook.next()["text"], hook.next()["text"]}
        assert "Error on gpu01: the stack does not verify\nGPU 3 is lost" in texts


def test_nothing_is_lost_or_repeated_by_a_failing_webhook_or_a_restart(gpuform, hook):
    with Simulated(gpuform, 3) as fleet:
        hook.status = 503
        with Serving(gpuform, *QUICK, env=hook.env) as serve:
            fleet.tell("gpu01", node_state(drift(*TORCH)))
            wait_until(lambda: len(hook.refused) >= 2, 30)
            assert serve.metric("gpuform_webhook_waiting") == 1
            serve.kill()

        hook.status = 200
        with Serving(gpuform, *QUICK, env=hook.env) as serve:
            first = hook.next()
            assert first == hook.refused[0] | {"names": ["gpu01"]}
            fleet.mode("gpu02", "down")
            silent = hook.next()
            assert gist(silent) == ("firing", "silent", ["gpu02"])
            assert "the node is down" in silent["text"]

        fleet.tell("gpu01", node_state())
        with Serving(gpuform, *QUICK, env=hook.env) as serve:
            resolved = hook.next()
            assert (resolved["status"], resolved["alert"]) == ("resolved", first["alert"])

            # A body that will never be taken does not hold up those behind it.
            hook.status = 400
            fleet.tell("gpu03", node_state(drift(*TORCH)))
            wait_until(lambda: serve.metric("gpuform_webhook_dropped_total") == 1, 30)
            hook.status = 200
            fleet.mode("gpu02", "up")
            assert gist(hook.next()) == ("resolved", "silent", [])

        assert hook.taken.empty()
        assert "HTTP 503" in serve.log() and "s3cr3t" not in serve.log()
        assert b"s3cr3t" not in (gpuform.folder / "state/serve.db").read_bytes()


def test_alerts_go_on_while_the_history_cannot_be_written(gpuform, hook):
    event = {"number": 1, "at": now(), "kind": "DRIFTED", "summary": TORCH[2]}
    journal = gpuform.folder / "state/serve.db-journal"
    with Simulated(gpuform, 1) as fleet, Serving(gpuform, *QUICK, env=hook.env) as serve:
        wait_until(lambda: block(journal), 30)
        fleet.tell("gpu01", node_state(drift(*TORCH), events=[event]))
        assert gist(hook.next()) == ("firing", "drift", ["gpu01"])
        assert serve.metric("gpuform_store_failing") == 1 and "serve.db" in serve.log()
        journal.rmdir()
        wait_until(lambda: serve.metric("gpuform_store_failing") == 0, 30)
        assert [one["summary"] for one in serve.api("history")["history"]] == [TORCH[2]]


def test_no_fault_is_hidden_or_called_resolved(gpuform, hook):
    down = [{"id": "service.down", "summary": "sglang.service does not serve"}]
    with Simulated(gpuform, 3) as fleet:
        with Serving(gpuform, *QUICK, env=hook.env) as serve:
            fleet.tell("gpu01", node_state(drift(*TORCH)))
            assert gist(hook.next()) == ("firing", "drift", ["gpu01"])
            fleet.tell("gpu01", node_state(drift(*TORCH), report={"findings": down}))
            assert gist(hook.next()) == ("firing", "failed", ["gpu01"])
            serve.wait_for(failed=1)

            unread = [{"id": "state.corrupt", "summary": "state.db is damaged"}]
            blind = {"state": "FAILED", "checks": [], "findings": unread}
            fleet.tell("gpu01", node_state(report=blind))
            assert hook.next()["id"] == "state.corrupt"
            fleet.tell("gpu02", node_state(report={"state": "PENDING"}))
            assert hook.next()["id"] == "node.pending"

        with Serving(gpuform, "gpu03", *QUICK, env=hook.env):
            fleet.tell("gpu03", node_state(repair_trouble="it was undone"))
            assert gist(hook.next()) == ("firing", "repair", ["gpu03"])
