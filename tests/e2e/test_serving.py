"""Nothing stops outside a plan, and nothing that does not serve the live stack is verified."""

import json
import time

import pytest

from lab.drift import Watch, as_one_change, kinds, tune_agent
from lab.model import APP, SITE
from lab.programs import wait_until
from lab.reports import answers, check, errors, finding, ids, says, summaries
from lab.serve import Serving
from lab.stacks import Venv, unit
from lab.webhook import Webhook

NO_PORT = f"{APP}/bin/python -m app"


@pytest.mark.parametrize(
    ("start", "variables", "test"),
    [
        (f"{NO_PORT} --port 30000", {}, "listens on port 30000"),
        (NO_PORT, {"LISTEN": "30000"}, "listens again"),
    ],
)
def test_a_server_with_no_ready_request_is_awaited_at_its_port(model, start, variables, test):
    model.unit(start=start)
    model.apply(model.stack(1, environment=variables))
    slow = variables | {"LOADS_FOR": "5"}
    report = model.apply(model.stack(2, environment=slow | {"DIES": "1"}), expect=1)
    assert report["outcome"] == "rolled_back" and "no weights" in says(report, "service.down")
    assert test in summaries(report) and model.answer() == "1"
    model.apply(model.stack(2, environment=slow))
    assert model.answer() == "2"


def test_a_worker_with_no_port_is_watched_for_a_stated_time(model, node):
    model.unit(start=NO_PORT)
    model.apply(model.stack(1))
    # The lab shortens that time, but not here.
    tune_agent(node, WATCH_SECONDS="")
    playbook = model.gpuform.playbook(model.stack(2, environment={"LOADS_FOR": "12", "DIES": "1"}))
    assert "has stayed up for 30 s" in summaries(model.gpuform.host("plan", playbook))
    assert model.gpuform.host("apply", playbook, "--yes", expect=1)["outcome"] == "rolled_back"


def test_a_port_that_a_worker_connects_to_is_not_its_own(model, node):
    unit(node, "ExecStart=/usr/bin/python3 -m http.server -b 127.0.0.1 6379", "head", start=True)
    client = (
        "import socket, time; s = socket.create_connection(('127.0.0.1', 6379)); time.sleep(1e6)"
    )
    model.unit(start=f'{APP}/bin/python -c "{client}" --port 6379')
    assert model.apply(model.stack())["state"] == "verified"


def test_every_kind_of_unit_that_stops_with_a_service_runs_again(model, node):
    model.apply(model.stack(1))
    needs = "[Unit]\nRequires=model.service\n"
    node.write("/etc/systemd/system/serving.target", needs)
    node.write(
        "/etc/systemd/system/front.socket", f"{needs}[Socket]\nListenStream=127.0.0.1:8080\n"
    )
    unit(node, "ExecStart=/bin/sleep infinity\n[Unit]\nRequires=model.service", "front")
    unit(node, "ExecStart=/bin/sleep infinity\n[Unit]\nPartOf=serving.target", "router")
    unit(node, f"ExecStart=/bin/sleep infinity\n{needs}", "resting")
    # It names the port of the server, which it asks only now and then.
    unit(
        node,
        "ExecStart=/usr/bin/python3 -c 'import time; time.sleep(1e6)' --port 30000\n[Unit]\nPartOf=model.service",
        "exporter",
    )
    units = [
        "exporter.service",
        "front.service",
        "front.socket",
        "router.service",
        "serving.target",
    ]
    node.sh(f"systemctl start front.socket; systemctl start {' '.join(units)}")
    for stack, status in ((model.stack(2), 0), (model.stack(3, environment={"DIES": "1"}), 1)):
        report = model.apply(stack, expect=status)
        assert sorted(report["plan"]["restarts"]) == sorted([*units, "model.service"])
        assert node.sh(f"systemctl is-active {' '.join(units)}").split() == ["active"] * 5
    assert model.run("resting") == ""

    node.sh("systemd-run -q -u batch -p Requires=model.service sleep infinity")
    before = model.run()
    assert "batch.service" in says(model.apply(model.stack(4), expect=1), "service.unit")
    assert model.run() == before


def test_a_node_by_itself_restarts_only_a_service_that_is_down(model, node):
    def repairs():
        return kinds(model("drift", expect=None)).count("repaired")

    model.apply(model.stack(), drift={"action": "repair", "restart": True})
    first = model.run()
    node.sh(f"rm {SITE}/app/__main__.py")
    wait_until(lambda: repairs() == 1)
    assert model.run() == first and model("status", expect=3)["state"] == "pending"
    assert model("repair")["state"] == "verified" and model.run() != first

    node.sh(as_one_change(f"rm {SITE}/app/__main__.py; systemctl kill --signal KILL model"))
    wait_until(lambda: repairs() == 2)
    assert model.answer() == "1" and model("status")["state"] == "verified"


def test_what_other_hosts_share_is_left_alone(model, node):
    node.write("/srv/sftp", "#!/bin/sh\nexec /usr/lib/openssh/sftp-server\n", 0o755)
    node.sh(f"""
        mkdir -p /srv/export/home/.triton/cache/{"Q" * 52} /shared; cd /srv/export
        touch home/.triton/cache/{"Q" * 52}/k.cubin; chown -R serve home
        python3 -m venv --without-pip app; mknod /dev/fuse c 10 229
        sshfs -o ssh_command=/srv/sftp,allow_other localhost:/srv/export /shared </dev/null >/dev/null 2>&1""")
    before = node.sh("find /srv/export | sort")
    report = model.apply({"python": model.stack(path="/shared/app")["python"]}, expect=1)
    assert errors(report) == ["path.shared"] and "fuse.sshfs" in says(report, "path.shared")

    model.unit("Environment=HOME=/shared/home")
    assert "other hosts" in says(model.apply(model.stack()), "cache.stale")
    model("gc")
    assert node.sh("find /srv/export | sort") == before


def test_an_environment_is_not_taken_from_a_unit_that_runs_from_it(model, node, toolkit):
    Venv(node, APP)
    model.apply(model.stack())
    first = model.run()
    node.sh("rm -r /opt/venvs/.app.kept-by-gpuform-1")
    other = {"toolkits": [toolkit("13.0")]}
    for report in (
        model("rollback", expect=1),
        model.apply(other, expect=1),
        model.apply(other | {"services": [{"unit": "model"}]}, expect=1),
    ):
        assert (report["outcome"], errors(report)) == ("refused", ["python.in_use"])
    assert model.run() == first
    node.sh("systemctl stop model")
    assert model.apply(other)["state"] == "verified" and not node.has(APP)


@pytest.mark.parametrize("start", [NO_PORT, f"{NO_PORT} --port 30000"])
def test_a_crash_loop_is_failed_at_every_look(model, gpuform, node, start):
    def restarts():
        return int(node.sh("systemctl show -P NRestarts model"))

    model.unit("Restart=always\n[Unit]\nStartLimitIntervalSec=0", start)
    model.apply(model.stack(environment={"LOADS_FOR": "6"}))
    # One crash is no loop.
    node.sh("systemctl kill --signal KILL model")
    wait_until(lambda: restarts() == 1 and model("status", expect=None)["state"] == "verified")

    quick = ["--alert-wait", "2s", "--alert-interval", "1s"]
    with Watch(gpuform) as watch, Webhook() as hook, Serving(gpuform, *quick, env=hook.env):
        node.sh("rmdir /srv/model; systemctl restart model")
        wait_until(lambda: restarts() >= 2)
        # A scan during the restart by hand can say "failed" before there is any loop.
        watch.taken = max(len(watch.states) - 1, 0)
        watch.next(lambda state: state["state"] == "failed")
        since = watch.taken
        while restarts() < 4:
            report = model("status", expect=1)
            assert report["state"] == "failed" and "service.down" in errors(report)
            time.sleep(0.7)
        assert {state["state"] for state in watch.states[since - 1 :]} == {"failed"}
        assert answers(model("doctor", expect=None), "model.service")[0] == "no"
        alert = hook.next()
        assert (alert["status"], alert["names"]) == ("firing", ["node1"])
        node.sh("mkdir /srv/model")
        watch.verified()


def test_a_job_that_has_ended_is_no_fault(model):
    model.unit("Type=oneshot", f"{APP}/bin/python -c pass")
    assert check(model.apply(model.stack()), "service.active")["result"] == "skipped"
    assert model("status")["state"] == "verified"


def test_units_that_start_while_a_change_is_staged(model, node):
    def apply_while(stack, command):
        # The build of an environment stalls at its bytecode.
        compiler = "/usr/lib/python3.11/compileall.py"
        node.write(
            compiler,
            "import os, time\nos.mkdir('/run/stalled')\nwhile os.path.isdir('/run/stalled'): time.sleep(0.05)\n",
        )
        with model.gpuform.start(
            "apply", model.gpuform.playbook(stack), "--yes", "--json"
        ) as applying:
            node.wait_for_stall()
            node.sh(f"{command}; : > {compiler}; rmdir /run/stalled")
            return json.loads(applying.communicate()[0])["hosts"][0]

    model.apply(model.stack(1))
    unit(node, "ExecStart=/bin/sleep infinity\n[Unit]\nRequires=model.service", "router")
    assert "router.service" in says(
        apply_while(model.stack(2), "systemctl start router"), "plan.stale"
    )
    report = apply_while(model.stack(3, restart="never"), "systemctl restart model")
    assert report["state"] == "pending"


def test_a_stopped_unit_says_so(model, node):
    model.apply(model.stack())
    node.sh("systemctl stop model")
    report = model("status", expect=1)
    assert (
        report["state"] == "failed" and finding(report, "service.down")["cause"] == "it is stopped"
    )


def test_a_service_that_was_not_restarted_is_pending(model):
    model.apply(model.stack(1))
    first = model.run()
    report = model.apply(model.stack(2, restart="never"), expect=3)
    assert (report["outcome"], report["state"]) == ("changed", "pending")
    assert check(model("status", expect=3), "service.current")["subject"] == "model.service"
    assert "service.stale" in ids(model("doctor", expect=None)) and model.run() == first
    # Taking the key out restarts it.
    assert model.apply(model.stack(2))["state"] == "verified" and model.run() != first

    model.apply(model.stack(2, restart="never"))
    model.apply(model.stack(3, restart="never"), expect=3)
    # That is what it runs.
    assert model("rollback")["state"] == "verified"
    model.apply(model.stack(3, restart="never"), expect=3)
    model.restart_by_hand()
    assert model("status")["state"] == "verified"


def test_a_unit_outside_the_playbook_that_runs_from_its_environment(model, node):
    def apply(version, expect):
        return model.apply({"python": model.stack(version)["python"]}, expect=expect)

    apply(1, 0)
    model.restart_by_hand()
    unit(node, "ExecStart=/usr/bin/python3 -c 'import time; time.sleep(1e6)'", "other", start=True)
    report = apply(2, 3)
    assert "leave model.service running on its old environment" in summaries(report)
    assert "other.service" not in json.dumps(report) and report["plan"]["restarts"] == []
    assert model("status", expect=3)["state"] == "pending"
    model.restart_by_hand()
    assert model("status")["state"] == "verified"


def test_bytecode_that_is_cut_short_is_seen_and_mended(model, node):
    model.apply(model.stack())
    cache = f"{SITE}/app/__pycache__"
    # Python's own rewriting is no damage.
    node.sh(f"rm -r {cache}; {APP}/bin/python -c 'import app.late'")
    assert model("status")["state"] == "verified"
    for mend in (lambda: model.apply(model.stack()), lambda: model("repair")):
        node.sh(f"truncate -s 40 {cache}/late.cpython-311.pyc")
        assert "late.cpython-311.pyc" in says(model("status", expect=1), "drift.python")
        assert mend()["state"] == "verified" and model.answer() == "1"


def test_a_variable_that_cannot_reach_a_container_is_refused(model, node):
    # Only its name matters: the engine's manual says what it passes on.
    node.write("/usr/bin/podman", "#!/bin/sh\nexec sleep infinity\n", 0o755)
    stack = {"services": [{"unit": "model", "environment": {"NCCL_DEBUG": "INFO"}}]}
    accept = [{"id": "container.image", "reason": "this podman has no store"}]
    model.unit(start="/usr/bin/podman run --rm example.com/server --port 8000")
    report = model.apply(stack, accept=accept, expect=1)
    assert "NCCL_DEBUG cannot reach" in says(report, "service.environment") and model.run() == ""
    model.unit(start="/usr/bin/podman run --rm -e NCCL_DEBUG example.com/server --port 8000")
    assert model.apply(stack, accept=accept)["state"] == "verified"


def test_only_root_and_the_service_can_read_its_variables(model, node):
    model.apply(model.stack(environment={"HF_TOKEN": "hf_sesame"}))
    look = "systemctl show model; systemctl cat model; grep -rs sesame /etc /opt /var /run; cat /proc/*/environ"
    assert "hf_sesame" not in node.sh(
        f"setpriv --reuid 4242 --regid 4242 --clear-groups sh -c '{look}' 2>&1 || true"
    )
    assert "HF_TOKEN=hf_sesame" in node.sh("cat /proc/$(systemctl show -P MainPID model)/environ")
