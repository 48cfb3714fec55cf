"""Installing, upgrading and removing agents, and the life of certificates."""

import json
import shutil

from lab.controller import Controller
from lab.programs import BIN, run
from lab.reports import finding, summaries
from lab.simulated import Simulated

RECORDS_MARK = "/var/lib/gpuform/records-mark"
PROGRAM = "/usr/local/bin/gpuform-agent"


def process(node):
    return node.sh("systemctl show -P MainPID gpuform-agent")


def lasts_a_year(certificate):
    return (
        run(
            "openssl", "x509", "-checkend", str(365 * 86400), input=certificate, expect=None
        ).returncode
        == 0
    )


def test_a_bare_node_is_enrolled_provisioned_and_unenrolled(gpuform, ssh, bare, toolkit):
    first, second = nodes = bare(2)
    ssh.add_user(second, "ops", password="word", sudo="ALL")
    ssh.config(f"Host node2\n HostName {second.address}\n User ops")
    gpuform.write(
        "inventory.yaml", f"hosts: {{node1: {{address: {first.address}}}, node2: {{port: 7500}}}}"
    )
    gpuform.env["GPUFORM_SUDO_PASSWORD"] = "word"
    asked = gpuform("enroll", input="n\n", expect=1).stdout
    assert "make a key on the host" in asked and "listen on port 7500" in asked
    assert not first.sh("find / -xdev -name '*gpuform*'")

    for report in gpuform.hosts("enroll", "--yes"):
        assert report["outcome"] == "changed" and "mutual TLS" in report["checks"][0]["evidence"]
    keys = [node.sh("cat /etc/gpuform/tls/key.pem").splitlines()[1] for node in nodes]
    assert keys[0] != keys[1] and first.sh("stat -c '%U %a' /etc/gpuform/tls/key.pem") == "root 600"
    run("grep", "-rqF", keys[0], gpuform.folder, expect=1)

    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"})
    assert [r["state"] for r in gpuform.hosts("apply", playbook, "--yes")] == ["verified"] * 2
    before, running = set(first.every_inode().splitlines()), process(first)
    assert [r["outcome"] for r in gpuform.hosts("enroll")] == ["unchanged"] * 2
    written = {line.split()[0] for line in set(first.every_inode().splitlines()) ^ before}
    # A login writes in /run.
    assert written <= {"/run"} and process(first) == running
    second.cut_power()
    second.boot()
    assert gpuform.host("status", "node2")["state"] == "verified"

    stack = second.stack()
    second.write(RECORDS_MARK, "format 1\n")
    assert gpuform.host("unenroll", "node2", "--yes")["outcome"] == "changed"
    assert not second.has(RECORDS_MARK)
    assert not second.sh("find /etc /usr/local/bin /var/cache -name '*gpuform*' -not -name '00-*'")
    assert not second.sh("pgrep gpuform || true") and second.stack() == stack
    assert gpuform.host("unenroll", "node2")["outcome"] == "unchanged"
    assert gpuform.host("status", "node2", "--ssh", "--verify")["state"] == "verified"


def test_an_upgrade_falls_back_if_the_new_agent_does_not_work(gpuform, bare):
    (node,) = bare(1)

    def enroll(program, expect, *flags):
        (gpuform.folder / "agent").write_bytes(program)
        return gpuform.host("enroll", "--yes", "--agent", "agent", *flags, expect=expect)

    real = (BIN / "gpuform-agent").read_bytes()
    with_port_taken = "systemd-run -q -u squatter -p Type=notify python3 -c \"import socket, os, time; s = socket.create_server(('', 7447), family=socket.AF_INET6, dualstack_ipv6=True); n = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); n.sendto(b'READY=1', os.environ['NOTIFY_SOCKET']); time.sleep(999)\""
    node.sh(with_port_taken)
    assert enroll(real, 1)["outcome"] == "rolled_back"
    assert not node.sh("find /etc /usr/local -name '*gpuform*'")
    node.sh("systemctl stop squatter")

    enroll(real, 0)
    key, first = node.sh("cat /etc/gpuform/tls/key.pem"), process(node)
    assert "replace gpuform-agent" in summaries(enroll(real + b"newer", 0))
    good = node.sh(f"sha256sum < {PROGRAM}")
    assert process(node) != first and node.sh(f"tail -c 5 /proc/{process(node)}/exe") == "newer"

    script = b'#!/bin/sh\n[ "$1" = --version ] && exit\n'
    deaf = b"exec python3 -c \"import os, socket, time; socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'READY=1', os.environ['NOTIFY_SOCKET']); time.sleep(999)\""
    for program, outcome, words in [
        (real[:100000], "refused", "does not run there"),
        (script + b"echo out of order; sleep 0.2; exit 1", "rolled_back", "out of order"),
        (script + deaf, "rolled_back", "does not work"),
    ]:
        report = enroll(program, 1)
        assert report["outcome"] == outcome and words in report["findings"][0]["summary"]
        assert node.sh(f"sha256sum < {PROGRAM}") == good
        assert gpuform.host("status")["state"] == "unmanaged"
    assert node.sh("cat /etc/gpuform/tls/key.pem") == key
    assert node.sh("ls -A /usr/local/bin") == "gpuform-agent"

    # A new key is undone with the rest.
    shutil.rmtree(gpuform.folder / "state")
    gpuform("init")
    fails_once = "[Service]\nExecStartPre=/bin/sh -c '! mkdir /run/failed'\n"
    node.write("/etc/systemd/system/gpuform-agent.service.d/fail.conf", fails_once)
    node.sh("systemctl daemon-reload")
    assert enroll(real, 1, "--take-over")["outcome"] == "rolled_back"
    assert node.sh("cat /etc/gpuform/tls/key.pem") == key


def test_a_second_operator_does_not_lock_the_first_out(gpuform, bare):
    (node,) = bare(1)
    gpuform("enroll", "--yes")
    key = node.sh("cat /etc/gpuform/tls/key.pem")
    second = Controller(gpuform.folder, gpuform.env["XDG_CACHE_HOME"])
    second.env = gpuform.env | {"GPUFORM_STATE": str(gpuform.folder / "second")}
    ask = "ask whoever holds its authority for a certificate"
    assert ask in second.json("status", expect=2)["fix"]

    assert "ask them for a certificate" in second("init").stdout
    advice = finding(second.host("status", expect=3), "tls.authority")["fix"]
    assert ask in advice and "gpuform enroll" not in advice
    assert ask in finding(second.host("enroll", "--yes", expect=1), "tls.authority")["fix"]
    assert "gpuform enroll" not in second("repair", "node1", "--yes", expect=None).stdout
    assert node.sh("cat /etc/gpuform/tls/key.pem") == key
    # With its files gone, the agent still serves the first operator.
    node.sh("mv /etc/gpuform/tls /root")
    second("repair", "node1", "--yes", expect=None)
    node.sh("mv -T /root/tls /etc/gpuform/tls")
    assert gpuform.host("status")["state"] == "unmanaged"

    gpuform("cert", "issue", "bob", "--role", "operator")
    shutil.copytree(gpuform.folder / "certs/bob", gpuform.folder / "bob/tls")
    gpuform("status", env={"GPUFORM_STATE": "bob"})

    node.write(RECORDS_MARK, "format 1\n")
    assert "lock out" in summaries(second.host("enroll", "--yes", "--take-over"))
    assert not node.has(RECORDS_MARK)
    assert second.host("status")["state"] == "unmanaged"
    finding(gpuform.host("status", expect=3), "tls.authority")


def test_a_host_that_is_to_have_no_daemon_gets_one_only_by_name(gpuform, ssh, bare):
    (node,) = bare(1)
    ssh.inventory([node], transport="ssh")
    assert "transport: ssh" in gpuform("enroll", "--yes", expect=2).stderr
    assert not node.has(PROGRAM)
    assert gpuform.host("enroll", "node1", "--yes")["outcome"] == "changed"


def test_enrolling_says_so_if_the_agent_cannot_be_reached(gpuform, ssh, bare):
    jump, hidden = bare(2)
    ssh.behind(jump, hidden)
    report = gpuform.host("enroll", "node2", "--yes", expect=3)
    assert "transport: ssh" in finding(report, "node.unreachable")["fix"]
    assert hidden.sh("systemctl is-active gpuform-agent") == "active"
    ssh.forget_fleet()
    assert "gpuform init" in gpuform.json("enroll", expect=2)["fix"]


def test_certificates_are_renewed_before_they_expire(gpuform, bare):
    (node,) = bare(1)
    own = gpuform.folder / "state/tls"
    for renewing in [["status"], ["enroll", "--yes"]]:
        node.sh("rm -rf /etc/gpuform")
        gpuform("enroll", "--yes", "--days", "10")
        gpuform("cert", "issue", "me", "--role", "operator", "--days", "10", "--yes")
        shutil.copytree(gpuform.folder / "certs/me", own, dirs_exist_ok=True)
        shutil.copytree(own, gpuform.folder / "elsewhere/tls", dirs_exist_ok=True)
        warned = gpuform("status", env={"GPUFORM_STATE": "elsewhere"}).stderr
        assert (
            "node1's certificate expires" in warned and "controller's certificate expires" in warned
        )

        running = process(node)
        gpuform(*renewing)
        shown = run(
            "openssl",
            "s_client",
            "-tls1_2",
            "-alpn",
            "h2",
            "-connect",
            f"{node.address}:7447",
            expect=None,
        ).stdout
        assert lasts_a_year(shown) and lasts_a_year((own / "cert.pem").read_text())
        assert process(node) == running and gpuform("status").stderr == ""


def test_a_revoked_person_is_refused_by_each_node_that_has_heard(gpuform, boot):
    _, late = boot(2)
    gpuform("cert", "issue", "alice", "bob", "--role", "operator")
    for name in ["alice", "bob"]:
        shutil.copytree(gpuform.folder / "certs" / name, gpuform.folder / name / "tls")
    alice, bob = {"GPUFORM_STATE": "alice"}, {"GPUFORM_STATE": "bob"}
    assert (
        "Did you mean 'alice'?" in gpuform.json("cert", "revoke", "alcie", "--yes", expect=2)["fix"]
    )
    # As an authority of an earlier release, which kept no record.
    (gpuform.folder / "state/authority/issued").unlink()

    late.sh("systemctl stop gpuform-agent")
    told = gpuform.hosts("cert", "revoke", "alice", "--yes", expect=3)
    assert [(one["host"], one["heard"]) for one in told] == [("node1", True), ("node2", False)]
    late.sh("systemctl start gpuform-agent")
    refused, admitted = gpuform.hosts("status", env=alice, expect=1)
    assert finding(refused, "tls.revoked") and admitted["state"] == "unmanaged"

    # Any controller carries the news, also one with no authority.
    gpuform("status", "node1", env=bob)
    gpuform("status", "node2", env=bob)
    late.sh("systemctl restart gpuform-agent")
    assert finding(gpuform.host("status", "node2", env=alice, expect=1), "tls.revoked")

    (gpuform.folder / "bob/revoked").write_text("gpuform-revocations 1\nnode1 node 4000000000 00\n")
    gpuform("status", "node2", env=bob)
    assert "node1" not in late.sh("cat /etc/gpuform/tls/revoked")

    gpuform("cert", "issue", "alice", "--role", "operator", "--yes")
    shutil.copytree(
        gpuform.folder / "certs/alice", gpuform.folder / "alice/tls", dirs_exist_ok=True
    )
    gpuform("status", env=alice)


def test_an_agent_that_is_too_old_is_told_and_diagnosed_over_ssh(gpuform, ssh, node):
    """A simulated agent gives the old one's answer over TLS, and SSH leads to a real node."""
    gpuform("cert", "issue", "alice", "--role", "operator")
    with Simulated(gpuform, 1) as old:
        old.mode("gpu01", "old")
        hosts = {"gpu01": old.hosts["gpu01"] | {"user": "root"}}
        gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
        ssh.config(f"Host *\n  ProxyCommand socat - TCP:{node.address}:22\n")
        ssh.know(node, "127.0.0.1")
        unheard = gpuform("cert", "revoke", "alice", "--yes", expect=3)
        assert "gpuform enroll" in unheard.stdout + unheard.stderr
        ssh.admit(node)
        assert gpuform.host("cert", "revoke", "alice", "--yes")["heard"]
        diagnosed = gpuform("repair", "gpu01", "--dry-run", expect=None)
        assert "its agent is too old; run `gpuform enroll gpu01`" in diagnosed.stderr
    assert "alice" in node.sh("cat /etc/gpuform/tls/revoked")


def test_a_revoked_node_is_refused_until_it_is_enrolled_again(gpuform, ssh, node):
    ssh.admit(node)
    key = node.sh("cat /etc/gpuform/tls/key.pem")
    own = run("openssl", "x509", "-noout", "-subject", "-in", gpuform.folder / "state/tls/cert.pem")
    revoked = gpuform("cert", "revoke", "node1", own.stdout.split()[-1], "--yes")
    assert "it has a new one" in revoked.stdout
    assert "gpuform enroll node1" in finding(gpuform.host("status", expect=3), "tls.revoked")["fix"]
    assert "is revoked" in summaries(gpuform.host("enroll", "--yes"))
    assert gpuform.host("status")["state"] == "unmanaged"
    assert node.sh("cat /etc/gpuform/tls/key.pem") != key

    node.sh("echo damage > /etc/gpuform/tls/revoked")
    assert "gpuform enroll" in finding(gpuform.host("status", expect=1), "tls.rejected")["fix"]
    gpuform("enroll", "--yes")
    assert "node1" in node.sh("cat /etc/gpuform/tls/revoked")
