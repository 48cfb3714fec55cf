"""Clocks that are set, forward and back. Those of `serve` are in test_conditions_network.py."""

import json
import shutil
import ssl
import time
from datetime import datetime

import pytest

from lab.clock import DAY, HOUR, Clock
from lab.conditions import result_of
from lab.drift import Watch, playbook
from lab.programs import run
from lab.reports import check, finding

pytestmark = pytest.mark.unsanitized


def test_a_soak_lasts_as_long_as_it_should(gpuform, node, toolkit):
    clock = Clock(gpuform.folder)
    gpuform.env |= clock.env
    drain = {"before": ["true"], "after": ["true"]}
    hosts = {node.name: {"address": node.address, "drain": drain}}
    gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))

    def soak(version, length, step):
        clock.set(0)
        book = playbook(gpuform, {"toolkits": [toolkit(version)]}, rollout={"soak": length})
        applying = gpuform.start("apply", book, "--yes", "--json")
        assert any("soaking" in line for line in applying.stderr)
        clock.set(step)
        return applying

    assert result_of(soak("12.8.1", "1s", -12 * HOUR), 0)["outcome"] == "changed"

    applying = soak("13.0.1", "1h", 12 * HOUR)
    # A chance to end it wrongly.
    time.sleep(1)
    gpuform("rollout", "pause")
    result_of(applying, 3)
    assert gpuform.json("rollout", "status")["rollout"]["state"] == "paused"


def test_a_nodes_hold_and_evidence_outlast_its_clock(gpuform, node, toolkit):
    clock = Clock.of_agent(node)
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    gpuform("apply", playbook(gpuform, stack, drift={"action": "repair"}), "--yes")
    gpuform("hold", "node1", "--for", "2h")

    def held_until(**options):
        return datetime.fromisoformat(gpuform.host("drift", **options)["hold"]["until"]).timestamp()

    until = held_until()
    for step in (30 * DAY, -12 * HOUR):
        clock.set(step)
        assert round((held_until() - until) / HOUR) == step / HOUR
        assert check(gpuform.host("status"), "toolkit.library")["cached"]

    with Watch(gpuform) as watch:
        watch.verified()
        clock.set(30 * DAY)
        node.sh("rm /usr/local/cuda")
        assert watch.diagnosed()["hold"] and not node.has("/usr/local/cuda")
        clock.set(0)
        gpuform("hold", "node1", "--release")
        watch.event("repaired")

    clock.set(-3 * DAY)
    assert "the node's clock" in finding(gpuform.host("status", expect=3), "tls.rejected")["fix"]


def test_a_wrong_clock_on_the_controller_does_no_lasting_harm(gpuform, node):
    clock = Clock(gpuform.folder)
    own = gpuform.folder / "state/tls/cert.pem"
    end = run("openssl", "x509", "-in", own, "-noout", "-enddate").stdout.strip().partition("=")[2]
    left = ssl.cert_time_to_seconds(end) - time.time()
    for step in (-3 * DAY, left + DAY):
        clock.set(step)
        assert "this machine's clock" in gpuform.json("status", env=clock.env, expect=2)["fix"]

    clock.set(left - 10 * DAY)
    early = gpuform("status", env=clock.env, expect=3)
    assert "renewed this controller's" in early.stderr and "clock" in early.stdout
    assert gpuform.host("status")["state"] == "unmanaged"

    # A revocation covers what was issued before the clock was set back, or says that it cannot.
    clock.set(HOUR)
    gpuform("cert", "issue", "guest", "--role", "viewer", env=clock.env)
    shutil.copytree(gpuform.folder / "certs/guest", gpuform.folder / "guest/tls")
    guest = {"GPUFORM_STATE": "guest"}
    gpuform("status", env=guest)
    gpuform("cert", "revoke", "guest", "--yes")
    assert finding(gpuform.host("status", env=guest, expect=1), "tls.revoked")
    clock.set(30 * DAY)
    gpuform("cert", "issue", "later", "--role", "viewer", env=clock.env)
    told = gpuform.json("cert", "revoke", "later", "--yes", expect=1)["error"]
    assert "only the older ones were revoked" in told
