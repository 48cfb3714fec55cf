"""The agent at the far end of SSH: how it gets there, and what a lost connection does to it."""

import hashlib
import json

import pytest

from lab.programs import BIN, wait_until
from lab.reports import finding

AGENT_SHA256 = hashlib.sha256((BIN / "gpuform-agent").read_bytes()).hexdigest()


@pytest.fixture
def host(ssh, bare):
    (node,) = bare(1)
    ssh.forget_fleet()
    ssh.add_user(node, "ops")
    ssh.inventory([node], transport="ssh", user="ops")
    return node


def stack(toolkit, version):
    return {"toolkits": [toolkit(version)], "default_toolkit": version[:4]}


def test_every_command_works_with_no_daemon_and_no_certificates(gpuform, ssh, host, toolkit):
    host.sh("mount -t tmpfs -o noexec tmpfs /tmp")
    # Few algorithms, and new keys in the middle of every transfer.
    ssh.sshd(host, "LogLevel VERBOSE\nRekeyLimit 1M\nCiphers chacha20-poly1305@openssh.com")
    assert gpuform.host("status")["state"] == "unmanaged"
    copy = f"/var/cache/gpuform/agent-{AGENT_SHA256[:16]}"
    assert (
        host.sh("find / -xdev -path '*gpuform*' -type f -printf '%p %u %m'") == f"{copy} root 755"
    )
    sent = host.sh(f"stat -c '%i %Y' {copy}")

    assert gpuform.host("plan", gpuform.playbook(stack(toolkit, "12.8.1")))["changes"]
    for version in ["12.8.1", "13.0.1"]:
        assert gpuform.apply(stack(toolkit, version))["state"] == "verified"
    assert host.loader_gives("libcudart.so.13")

    def logged(words):
        return host.sh("journalctl --sync; journalctl -u ssh").count(words)

    before = logged("Accepted publickey"), logged("Starting session")
    assert gpuform.apply(stack(toolkit, "13.0.1"))["outcome"] == "unchanged"
    assert (logged("Accepted publickey"), logged("Starting session")) == (
        before[0] + 1,
        before[1] + 1,
    )

    assert gpuform.host("doctor", expect=None)["checks"]
    assert gpuform.host("rollback", "all", "--yes")["generation"] == 1
    assert len(gpuform.host("generations")["generations"]) >= 2
    assert gpuform.host("gc", "--keep", "0", "--yes")["outcome"] == "changed"
    assert host.sh(f"stat -c '%i %Y' {copy}") == sent
    wait_until(lambda: not host.sh("pgrep -f 'agent-[0-9a-f]* stdio' || true"))

    host.sh(f"echo damage >> {copy}")
    assert gpuform.host("status")["state"] == "verified"
    assert host.sh(f"sha256sum < {copy}").startswith(AGENT_SHA256)


def test_the_agent_goes_where_it_can_run_or_the_user_is_told_why_not(gpuform, host):
    for program, answer, words in [
        ("uname", "aarch64", "gpuform-agent-aarch64"),
        ("getconf", "glibc 2.31", "22.04"),
    ]:
        host.write(f"/usr/local/bin/{program}", f"#!/bin/sh\necho {answer}\n", 0o755)
        told = finding(gpuform.host("status", expect=1), "agent.platform")
        assert answer in told["summary"] and words in told["fix"]
        host.sh(f"rm /usr/local/bin/{program}")

    host.sh("""
        mount -t tmpfs -o noexec tmpfs /var/cache
        mount -o remount,noexec /run
        mkdir -p /usr/local/libexec; mount -t tmpfs -o size=1m tmpfs /usr/local/libexec""")
    told = finding(gpuform.host("status", expect=1), "agent.upload")["summary"]
    assert "/var/cache/gpuform is mounted noexec" in told and "libexec/gpuform is full" in told
    host.sh("umount /usr/local/libexec")
    assert gpuform.host("status")["state"] == "unmanaged"
    assert host.sh("ls /usr/local/libexec/gpuform") and not host.has("/var/cache/gpuform")


@pytest.mark.parametrize("cut", ["sshd is killed", "the session is ended", "silence"])
def test_a_change_ends_after_its_connection_and_the_next_command_says_how(
    gpuform, ssh, host, toolkit, cut
):
    gpuform.apply(stack(toolkit, "12.8.1"))
    ssh.config("ServerAliveInterval 2\nServerAliveCountMax 3" if cut == "silence" else "")
    if cut == "the session is ended":
        # As logind does under KillUserProcesses: a login has a scope, which is stopped.
        host.sh(
            "systemctl stop ssh; mkdir -p /run/sshd; systemd-run -q --scope -u session-7 /usr/sbin/sshd"
        )
        wait_until(lambda: host.sh("ss -Hltn sport 22"))
    host.stall("ldconfig")
    applying = gpuform.start("apply", gpuform.playbook(stack(toolkit, "13.0.1")), "--yes", "--json")
    host.wait_for_stall()
    relay = host.sh("pgrep -u ops -x sshd")
    # No sshd is left to log in to again.
    host.sh(
        {
            "sshd is killed": f"systemctl stop ssh; kill -KILL {relay}",
            "the session is ended": "systemctl stop session-7.scope",
            "silence": f"systemctl stop ssh; kill -STOP {relay}",
        }[cut]
    )
    (lost,) = json.loads(applying.communicate(timeout=60)[0])["hosts"]
    assert applying.returncode == 3 and "outcome" not in lost
    host.sh(f"kill -KILL {relay} 2>/dev/null || true; systemctl start ssh")
    wait_until(lambda: host.has("/var/lib/gpuform/change.unattended"))
    host.release()
    wait_until(lambda: not host.sh("pgrep -f 'agent-[0-9a-f]* stdio' || true"))

    assert host.sh("readlink /usr/local/cuda") == "/usr/local/cuda-13.0"
    report = gpuform.host("status")
    assert (report["state"], report["generation"]) == ("verified", 2)
    assert "applying 'test'" in json.dumps(finding(report, "change.unheard"))


def test_a_command_that_can_log_in_again_sees_its_change_to_the_end(gpuform, host, toolkit):
    host.stall("ldconfig")
    applying = gpuform.start("apply", gpuform.playbook(stack(toolkit, "13.0.1")), "--yes", "--json")
    host.wait_for_stall()
    host.sh("pkill -KILL -u ops -x sshd")
    while "waiting, since" not in applying.stderr.readline():
        assert applying.poll() is None
    host.release()
    (report,) = json.loads(applying.communicate(timeout=60)[0])["hosts"]
    assert (applying.returncode, report["outcome"], report["generation"]) == (0, "changed", 1)
