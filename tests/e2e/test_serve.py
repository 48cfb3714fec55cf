"""`gpuform serve` with simulated agents: its streams, history, metrics and input."""

import json
import re
import resource
import shutil
import socket
import sqlite3
import subprocess
import urllib.parse
import urllib.request
from contextlib import closing

from lab.programs import DEV_CACHE, TOP, run, wait_until
from lab.serve import Serving
from lab.simulated import Simulated, drift, node_state, now
from lab.wheels import library

PROMETHEUS = DEV_CACHE / "prometheus/usr/bin"
RULES = TOP / "deploy/gpuform-alerts.yml"
HOUR = 3600 * 1000
# Lets a program's other threads run on for a second after its main function is done.
SLOW_EXIT = """#include <sys/syscall.h>
#include <unistd.h>
extern "C" void _exit(int status) { sleep(1); for (;;) syscall(SYS_exit_group, status); }
"""


def history(serve, host=""):
    events = serve.api(f"history?n=1000&host={host}")["history"]
    return [(event["kind"], event["summary"]) for event in events]


def test_every_kind_of_loss_is_explained_once_and_mended(gpuform):
    with Simulated(gpuform, 4) as fleet, Serving(gpuform, "--heartbeat", "3s") as serve:
        serve.wait_for(verified=4)
        for host, mode in {"gpu01": "down", "gpu02": "silent", "gpu03": "old"}.items():
            fleet.mode(host, mode)
        serve.wait_for(verified=1, unreachable=3)
        why = {one["host"]: one["why"] for one in serve.api("fleet")["hosts"]}
        assert "the node is down" in why["gpu01"]
        assert "missed 3 heartbeats" in why["gpu02"]
        # Its stream ends first, and the next attempt to connect finds the reason.
        wait_until(lambda: "too old for this controller" in serve.api("hosts/gpu03")["why"], 30)
        assert len(serve.api("hosts/gpu01")["report"]["checks"]) == 30

        fleet.mode("*", "up")
        serve.wait_for(verified=4)
        wait_until(lambda: len(history(serve)) >= 6, 30)
        for host in fleet.names[:3]:
            assert [kind for kind, _ in history(serve, host)] == ["reachable", "unreachable"]
        assert history(serve, "gpu04") == []


def test_hung_hosts_keep_no_other_waiting(gpuform):
    with Simulated(gpuform, 3) as fleet:
        fleet.mode("gpu0[1-2]", "hung")
        with Serving(gpuform, "--parallel", "2") as serve:
            # The last is heard while all the attempts before it are still waiting.
            serve.wait_for(verified=1)
            assert serve.metric('gpuform_hosts{state="connecting"}') == 2


def test_a_nodes_events_are_stored_once_and_forgotten_in_time(gpuform):
    start = now()
    events = [
        {"number": number, "at": start - hours * HOUR, "kind": kind, "summary": f"event {number}"}
        for number, (hours, kind) in enumerate(
            [(80, "DRIFTED"), (30, "REPAIRED"), (3, "HELD"), (2, "RELEASED"), (1, "BACKED_OFF")], 1
        )
    ]

    def stored(serve, *numbers):
        wanted = [(events[n - 1]["kind"].lower(), f"event {n}") for n in numbers]
        wait_until(lambda: history(serve, "gpu01") == wanted, 30)

    with Simulated(gpuform, 1) as fleet:
        with Serving(gpuform, "--keep", "3d") as serve:
            for count in (2, 3):
                fleet.tell("gpu01", node_state(events=events[:count]))
            stored(serve, 3, 2)
            serve.kill()

        fleet.tell("gpu01", node_state(events=events[:4]))
        with Serving(gpuform, "--keep", "3d") as serve:
            stored(serve, 4, 3, 2)
        with Serving(gpuform, "--keep", "1d") as serve:
            stored(serve, 4, 3)
        with Serving(gpuform, "--keep-events", "1") as serve:
            fleet.tell("gpu01", node_state(events=events))
            stored(serve, 5, 4)

        fleet.mode("gpu01", "down")
        with Serving(gpuform) as serve:
            serve.wait_for(unreachable=1)
            host = serve.api("hosts/gpu01")
            assert host["heard_at"] and host["playbook"] == "blackwell-cuda13" and host["report"]


def test_certificates_are_renewed_and_revoked_while_it_runs(gpuform):
    with Simulated(gpuform, 2), Serving(gpuform, "--reconnect", "1s") as serve:
        serve.wait_for(verified=2)
        gpuform("cert", "issue", "me", "--role", "operator", "--days", "10")
        own = gpuform.folder / "state/tls"
        # The key first, and each by rename, as an operator's tool would.
        for name in ("key.pem", "cert.pem"):
            shutil.move(gpuform.folder / "certs/me" / name, own / name)
        wait_until(lambda: "renewed this controller's certificate" in serve.log(), 30)
        run("openssl", "x509", "-in", own / "cert.pem", "-checkend", str(365 * 24 * 3600))
        serve.wait_for(verified=2)

        gpuform("cert", "revoke", "gpu02", "--yes", expect=None)
        wait_until(lambda: "revoked" in (serve.api("hosts/gpu02")["why"] or ""), 30)
        serve.wait_for(verified=1, unreachable=1)


def test_what_it_cannot_work_with_is_refused(gpuform):
    def refusal(*arguments, expect=2, **options):
        return gpuform("serve", "--listen", "127.0.0.1:0", *arguments, expect=expect, **options)

    with Simulated(gpuform, 1):
        with Serving(gpuform) as serve:
            second = refusal(expect=1).stderr
            assert f"another `gpuform serve`, process {serve.process.pid}," in second
        for time in ["90", "0s", "1w", "-1d", "", "99999999999999999999d"]:
            assert "--keep: expected a time" in refusal("--keep", time).stderr
        assert "gpu99" in refusal("gpu99").stderr
        assert "absent" in refusal("--webhook-file", "absent").stderr
        for secret in ["s3cr3t", "ftp://127.0.0.1/s3cr3t", "http://127.0.0.1/a\ns3cr3t"]:
            said = refusal("--webhook-file", gpuform.write("hook", secret)).stderr
            assert "hook does not hold a webhook's URL" in said and "s3cr3t" not in said
        said = refusal("--webhook-file", "http://127.0.0.1/s3cr3t").stderr
        assert "not the URL itself" in said and "s3cr3t" not in said
        few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))}
        assert "and the limit is 64" in refusal(expect=1, **few).stderr

        store = gpuform.folder / "state/serve.db"
        with closing(sqlite3.connect(store)) as database:
            database.execute("PRAGMA user_version = 2")
        before = store.read_bytes()
        assert "state.newer" in refusal(expect=1).stderr and store.read_bytes() == before
        store.write_text("not a database" * 100)
        assert "Move that file away" in refusal(expect=1).stderr


def test_the_alert_rules_pass_their_own_tests():
    run(PROMETHEUS / "promtool", "check", "rules", RULES)
    run(PROMETHEUS / "promtool", "test", "rules", TOP / "tests/e2e/alert_rules.yml")


def test_prometheus_scrapes_it_and_sees_one_cause_on_forty_hosts(gpuform):
    summary = 'the link "lib64\\" became <nothing> ✗'
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(query):
        url = f"http://{address}/api/v1/query?" + urllib.parse.urlencode({"query": query})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
                return json.load(answer)["data"]["result"]
        except OSError:
            return []

    hook = {"GPUFORM_WEBHOOK_URL": f"http://{address}/absent"}
    with Simulated(gpuform, 41) as fleet, Serving(gpuform, "--alert-wait", "1h", env=hook) as serve:
        gone = drift("drift.toolkit", "/usr/local/cuda", summary, consequence="nvcc fails")
        fleet.tell(fleet.names[:40], node_state(gone))
        serve.wait_for(drifted=40, verified=1)
        metrics = serve.get("metrics")
        run(PROMETHEUS / "promtool", "check", "metrics", input=metrics)
        named = set(re.findall(r"\bgpuform_\w+", RULES.read_text()))
        assert named <= set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))

        target = urllib.parse.urlsplit(serve.url).netloc
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "gpuform", "static_configs": [{"targets": [target]}]}],
        }
        gpuform.write("prometheus.yml", json.dumps(settings))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        command = [PROMETHEUS / "prometheus", *flags, f"--web.listen-address={address}"]
        with subprocess.Popen(command, cwd=gpuform.folder, env={}) as prometheus:
            try:
                alerts = 'ALERTS{alertname="GpuformDriftBreaksStack"}'
                # A scrape that times out empties every answer until the next one.
                wait_until(
                    lambda: [one["metric"]["summary"] for one in ask(alerts)] == [summary], 60
                )
                wait_until(lambda: ask("sum(gpuform_host_broken) == 40"), 60)
                fleet.tell("*", node_state())
                wait_until(lambda: ask('gpuform_hosts{state="verified"} == 41'), 60)
                wait_until(lambda: not ask(alerts), 60)
            finally:
                prometheus.kill()


def test_it_stops_cleanly_while_it_is_still_connecting(gpuform):
    preload = gpuform.folder / "slow_exit.so"
    preload.write_bytes(library(SLOW_EXIT))
    # Each attempt prints a warning from its own thread, since these agents take no revocations.
    gpuform("cert", "issue", "gone", "--role", "viewer")
    gpuform("cert", "revoke", "gone", "--yes")
    with (
        Simulated(gpuform, 300),
        Serving(gpuform, "--parallel", "300", env={"LD_PRELOAD": str(preload)}) as serve,
    ):
        wait_until(lambda: "may still accept" in serve.log())
    assert serve.process.returncode == 0 and "stopping" in serve.log()
