"""Two `gpuform serve` on one PostgreSQL. Messages come in order, so the next one proves that no
other came before it."""

import signal

import pytest

from lab.postgres import CLIENTS, Postgres
from lab.programs import DEV_CACHE, TOP, run, wait_until
from lab.serve import Serving
from lab.simulated import Simulated, drift, node_state, now
from lab.webhook import Webhook

QUICK = ["--alert-wait", "1s", "--alert-interval", "1s"]


@pytest.fixture
def server():
    with Postgres() as started:
        yield started


@pytest.fixture
def hook():
    with Webhook() as started:
        yield started


def drifted(summary):
    event = {"number": 1, "at": now(), "kind": "DRIFTED", "summary": summary}
    return node_state(drift("drift.loader", "x.conf", summary), events=[event])


def gist(message):
    return message["status"], message["summary"]


def history(serve):
    return sorted((one["host"], one["kind"]) for one in serve.api("history")["history"])


def add_login(server, login):
    """Runs deploy/postgresql.sql, and returns that login's URL."""
    psql = [CLIENTS / "psql", "-Xq", "-h", server.folder, "-U", "admin", "-d", "postgres"]
    run(*psql, "-v", f"login={login}", input=(TOP / "deploy/postgresql.sql").read_text())
    return server.url.replace("gpuform@", f"{login}@")


def test_each_alert_is_sent_once_through_a_restart_of_the_database_and_a_kill(
    gpuform, server, hook
):
    psql = [CLIENTS / "psql", "-h", server.folder, "-U", "admin", "-d", "postgres"]
    run(*psql, "-c", "DROP DATABASE gpuform", "-c", "DROP ROLE gpuform")
    one, two = (hook.env | {"GPUFORM_DATABASE": add_login(server, name)} for name in ("one", "two"))
    with (
        Simulated(gpuform, 3) as fleet,
        Serving(gpuform, *QUICK, env=one) as first,
        Serving(gpuform, *QUICK, env=two) as second,
    ):
        for serve in (first, second):
            serve.wait_for(verified=3)
            wait_until(lambda serve=serve: serve.metric("gpuform_serve_peers") == 1, 60)
        fleet.tell("gpu01", drifted("one"))
        fired = hook.next()
        assert gist(fired) == ("firing", "one")
        assert second.metric("gpuform_webhook_sending") == 0 and "stands by" in second.log()

        server.crash()
        wait_until(lambda: all(s.metric("gpuform_store_failing") for s in (first, second)), 60)
        fleet.tell("gpu02", drifted("two"))
        second.wait_for(drifted=2)
        assert history(second) == [("", "error")]
        server.start()
        delayed = hook.next()
        assert gist(delayed) == ("firing", "two") and "may_repeat" not in delayed
        wait_until(lambda: first.metric("gpuform_webhook_waiting") == 0, 60)

        first.kill()
        fleet.mode("gpu03", "down")
        fleet.tell("gpu01", node_state())
        resolved = hook.next()
        assert (resolved["status"], resolved["alert"]) == ("resolved", fired["alert"])
        events = [("gpu01", "drifted"), ("gpu02", "drifted"), ("gpu03", "unreachable")]
        wait_until(lambda: history(second) == events, 60)

    assert hook.taken.empty() and server.sql("SELECT count(*) FROM serve_roster") == "0"
    dump = server.dump()
    assert "s3cr3t" not in dump and b"s3cr3t".hex() not in dump
    assert not (gpuform.folder / "state/serve.db").exists()
    # The login that made the tables owns none of them.
    server.sql("DROP ROLE one")


def test_it_watches_and_alerts_from_a_start_without_its_database(gpuform, server, hook):
    env = hook.env | {"GPUFORM_DATABASE": server.url, "GPUFORM_DATABASE_WAIT": "1"}
    with Simulated(gpuform, 1) as fleet:
        wrong = env | {"GPUFORM_DATABASE": server.url.replace("gpuform@", "nobody@")}
        refused = gpuform("serve", "--listen", "127.0.0.1:0", env=wrong, expect=None)
        assert refused.returncode != 0 and "records.unusable" in refused.stderr

        server.stop()
        with Serving(gpuform, *QUICK, env=env) as serve:
            fleet.tell("gpu01", drifted("one"))
            alone = hook.next()
            assert alone["may_repeat"] and "database is out of reach" in alone["text"]
            server.start()
            wait_until(lambda: history(serve) == [("gpu01", "drifted")], 60)
            fleet.tell("gpu01", node_state())
            resolved = hook.next()
            assert (resolved["status"], resolved["alert"]) == ("resolved", alone["alert"])


def test_an_import_keeps_the_history_and_the_alerts(gpuform, server, hook):
    env = hook.env | {"GPUFORM_DATABASE": server.url}
    with Simulated(gpuform, 1) as fleet:
        fleet.tell("gpu01", drifted("one"))
        with Serving(gpuform, *QUICK, env=hook.env):
            fired = hook.next()
        assert gpuform.json("records", "import", env=env)["imported"]["events"] == 1

        fleet.mode("gpu01", "down")
        with Serving(gpuform, *QUICK, env=env) as serve:
            assert ("gpu01", "drifted") in history(serve) and serve.api("hosts/gpu01")["report"]
            fleet.tell("gpu01", node_state())
            fleet.mode("gpu01", "up")
            resolved = hook.next()
            assert (resolved["status"], resolved["alert"]) == ("resolved", fired["alert"])
    assert b"libcudart".hex() not in server.dump()


@pytest.mark.heavy
def test_neither_a_suspended_process_nor_a_silent_database_repeats_an_alert(gpuform, server, hook):
    env = hook.env | {"GPUFORM_DATABASE": server.url}
    with (
        Simulated(gpuform, 3) as fleet,
        Serving(gpuform, *QUICK, env=env) as first,
        Serving(gpuform, *QUICK, env=env) as second,
    ):
        wait_until(lambda: first.metric("gpuform_serve_peers") == 1, 60)
        first.process.send_signal(signal.SIGSTOP)
        try:
            fleet.tell("gpu01", drifted("one"))
            assert gist(hook.next()) == ("firing", "one")
        finally:
            first.process.send_signal(signal.SIGCONT)
        wait_until(lambda: second.metric("gpuform_serve_peers") == 1, 60)
        first.wait_for(drifted=1)

        server.freeze()
        try:
            wait_until(lambda: second.metric("gpuform_store_failing") == 1, 60)
            fleet.tell("gpu02", drifted("two"))
            wait_until(lambda: history(second) == [("", "error")], 60)
            alone = hook.taken.get(timeout=120)
            assert gist(alone) == ("firing", "two") and alone["may_repeat"]
        finally:
            server.thaw()
        wait_until(lambda: history(first) == [("gpu01", "drifted"), ("gpu02", "drifted")], 60)
        fleet.tell("gpu03", drifted("three"))
        assert gist(hook.next()) == ("firing", "three")
        assert first.metric("gpuform_webhook_sent_total") == 0
    assert hook.taken.empty()


def test_prometheus_takes_the_example_settings():
    promtool = DEV_CACHE / "prometheus/usr/bin/promtool"
    run(promtool, "check", "config", "--syntax-only", TOP / "deploy/prometheus.yml")
