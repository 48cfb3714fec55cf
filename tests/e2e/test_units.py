"""Units that gpuform writes, instances that restart in turn, and fields of a smoke answer."""

import json

from lab.drift import kinds
from lab.programs import wait_until
from lab.reports import check, errors, says, summaries
from lab.units import UNITS, answer, entry, environment, install_server, show, unit_files

# Notes which of the three instances answer, 20 times a second.
POLLER = """
import time, urllib.request
def answers(port):
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=10).status == 200
    except OSError:
        return False
while True:
    with open("/run/polls", "a") as log:
        print(sum(answers(port) for port in (8002, 8001, 8000)), file=log)
    time.sleep(0.05)
"""
OLD = "[Service]\nExecStart=/bin/sleep 1001\n[Install]\nWantedBy=multi-user.target\n"


def test_a_command_becomes_a_unit_that_outlives_gpuform_and_goes_with_a_rollback(
    gpuform, node, index
):
    before = unit_files(node)
    words = [
        "a b",
        "",
        "it's",
        '"q"',
        "$HOME",
        "$$",
        "%n 5%",
        ";",
        "a\\",
        "x\ny\t",
        "-v",
        "@f",
        "é",
    ]
    service = entry(python="app", command=["serve", *words, "$${PORT}"])
    stack = {"python": [environment(index)], "services": [service]}

    strangers = [entry(user="ghost"), entry("other", group="phantoms")]
    refused = gpuform.host("plan", gpuform.playbook({"services": strangers}), expect=1)
    assert "no group phantoms" in says(refused, "service.user")
    assert "no user ghost" in says(refused, "service.user")
    refused = gpuform.apply(stack | {"services": [service | {"command": ["srve"]}]}, expect=1)
    assert refused["outcome"] == "refused" and "no program srve" in says(refused, "service.unit")
    node.write("/etc/gpuform/policy.yaml", "version: 1\nunits: [web]\n")
    assert errors(gpuform.apply(stack, expect=1)) == ["policy.denied"]
    assert unit_files(node) == before

    node.write("/etc/gpuform/policy.yaml", "version: 1\nunits: [web]\ncommand_users: [nobody]\n")
    assert gpuform.apply(stack)["state"] == "verified"
    seen = answer(node)
    assert seen["argv"] == [*words, "${PORT}"] and seen["uid"] == 65534
    assert seen["cwd"] == "/var/lib/gpuform-home/nobody"
    complaints = node.sh(f"systemd-analyze verify {UNITS}/web.service 2>&1").splitlines()
    assert [line for line in complaints if "Special user nobody" not in line] == []
    assert gpuform.apply(stack)["outcome"] == "unchanged"

    node.sh("systemctl disable gpuform-agent; mv /var/lib/gpuform /var/lib/purged; sync")
    node.cut_power()
    node.boot()
    wait_until(lambda: answer(node) == seen)
    node.sh("mv /var/lib/purged /var/lib/gpuform; systemctl enable --now gpuform-agent")

    assert "stop web.service" in summaries(gpuform.host("rollback", "node1", "--yes"))
    assert unit_files(node) == before and not answer(node)
    assert node.sh("systemctl list-units --all --plain --no-legend 'web*'") == ""


def test_the_operators_unit_is_set_aside_and_comes_back(gpuform, node):
    install_server(node)
    node.write("/lib/systemd/system/web.service", OLD)
    node.write("/lib/systemd/system/web.service.d/user.conf", "[Service]\nUser=daemon\n")
    override = "[Service]\nExecStart=\nExecStart=/bin/sleep 1002\nEnvironment=PATH=/own:/bin\n"
    node.write(f"{UNITS}/web.service.d/override.conf", override, 0o640)
    node.sh("systemctl daemon-reload; systemctl enable -q --now web")
    before = unit_files(node)

    def is_as_before():
        running = node.sh(f"tr '\\0' ' ' </proc/{show(node, 'MainPID')}/cmdline")
        return unit_files(node) == before and running == "/bin/sleep 1002"

    undone = gpuform.apply({"services": [entry(mark="bad")]}, expect=1)
    assert undone["outcome"] == "rolled_back" and is_as_before()
    assert 'choices[0].text = "Friday", which lacks "Thursday"' in says(undone, "service.down")

    report = gpuform.apply({"services": [entry(group="daemon", working_directory="/srv")]})
    for named in ("/lib/systemd/system/web.service", "user.conf", "override.conf"):
        assert named in summaries(report)
    assert [answer(node)[key] for key in ("uid", "gid", "cwd")] == [65534, 1, "/srv"]
    gpuform.apply({"services": [entry(mark="2")]})
    assert gpuform.apply({})["state"] == "verified" and is_as_before()

    # One that was stopped comes back stopped.
    node.sh(f"systemctl disable -q --now web; cp /lib/systemd/system/web.service {UNITS}")
    before = unit_files(node)
    gpuform.apply({"services": [entry()]})
    gpuform.host("rollback", "node1", "--yes")
    assert unit_files(node) == before and show(node, "ActiveState") == "inactive"


def test_a_unit_that_is_edited_disabled_masked_or_overridden_is_repaired(gpuform, node):
    install_server(node)
    playbook = {"name": "test", "stack": {"services": [entry()]}, "drift": {"action": "repair"}}
    gpuform.host("apply", gpuform.write("play.yaml", json.dumps(playbook)), "--yes")
    written = node.sh(f"cat {UNITS}/web.service"), show(node, "InvocationID")
    for count, (damage, summary) in enumerate(
        [
            (f"sed -i s/=nobody/=root/ {UNITS}/web.service", "web.service was edited"),
            (f"ln -sf /dev/null {UNITS}/web.service", "is masked"),
            (f"printf '[Service]\\nUser=root\\n' >{UNITS}/web.service.d/z.conf", "z.conf"),
        ],
        start=1,
    ):
        node.sh(damage)
        wait_until(
            lambda n=count: (
                kinds(gpuform.host("drift", "node1", expect=None)).count("repaired") == n
            )
        )
        assert summary in json.dumps(gpuform.host("drift", "node1"))
    assert (node.sh(f"cat {UNITS}/web.service"), show(node, "InvocationID")) == written
    # After three repairs of one service, the daemon backs off.
    node.sh("systemctl disable -q --no-reload web")
    assert "is disabled" in json.dumps(gpuform.host("drift", "node1", expect=1))
    gpuform.host("repair", "node1", "--yes")
    assert (show(node, "User"), show(node, "UnitFileState")) == ("nobody", "enabled")
    assert gpuform.host("status", "node1")["state"] == "verified"


def test_a_crash_is_undone_at_boot(gpuform, node):
    node.write(f"{UNITS}/web.service", OLD)
    before = unit_files(node)
    playbook = gpuform.playbook({"services": [entry(command=["sleep", "infinity"])]})
    with gpuform.start("apply", playbook, "--yes") as apply:
        wait_until(lambda: show(node, "ActiveState") == "active")
        node.cut_power()
        apply.kill()
    node.boot()
    wait_until(lambda: unit_files(node) == before)
    assert show(node, "ActiveState") == "inactive"


def test_instances_restart_one_at_a_time_and_a_failure_undoes_them_all(gpuform, node, index):
    def stack(mark, version=1, instances="[0-2]"):
        service = entry(f"web@{instances}", "800${instance}", mark, python="app", command=["serve"])
        return {"python": [environment(index, version)], "services": [service]}

    def marks():
        return [answer(node, port).get("mark") for port in (8000, 8001, 8002)]

    gpuform.apply(stack("1"))
    node.write("/srv/poller.py", POLLER)
    node.sh("systemd-run -q -u poller python3 /srv/poller.py")
    report = gpuform.apply(stack("2", version=2))
    assert "one at a time, each" in summaries(report) and marks() == ["2"] * 3
    assert "choices[0].text" in check(report, "service.smoke", "web@1.service")["evidence"]

    node.write("/run/bad", "8001")
    last = show(node, "InvocationID", "web@2")
    assert gpuform.apply(stack("bad", version=2), expect=1)["outcome"] == "rolled_back"
    assert marks() == ["2"] * 3 and show(node, "InvocationID", "web@2") == last
    polls = node.sh("systemctl stop poller; cat /run/polls").split()
    assert "2" in polls and "0" not in polls and "1" not in "".join(polls).replace("212", "")
    assert gpuform.host("status", "node1")["state"] == "verified"

    kernel = f"/var/lib/gpuform-home/nobody/.triton/cache/{'Q' * 52}"
    node.sh(f"runuser -u nobody -- sh -c 'mkdir -p {kernel}; touch {kernel}/k.cubin'")
    plan = summaries(gpuform.host("plan", gpuform.playbook(stack("2", version=3))))
    assert "not one at a time, since the JIT cache" in plan
    assert gpuform.apply(stack("2", 2, "[0-1]"))["plan"]["restarts"] == ["web@2.service"]
    assert marks() == ["2", "2", None] and node.has(f"{kernel}/k.cubin")
