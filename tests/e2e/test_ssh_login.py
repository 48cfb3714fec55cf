"""Logging in as the user's ssh would, against real sshd. No test here has run `init`."""

import contextlib
import os
import pty
import socket
import subprocess

import pytest

from lab.programs import BIN, run, wait_until
from lab.reports import finding


@pytest.fixture(autouse=True)
def no_certificates(ssh):
    ssh.forget_fleet()


@pytest.fixture
def host(bare):
    return bare(1)[0]


def reached(gpuform, *arguments, **env):
    reports = gpuform.hosts("status", "--ssh", *arguments, env=env, start_new_session=True)
    return all(report["state"] == "unmanaged" for report in reports)


def refusal(gpuform, finding_id, *arguments, **env):
    report = gpuform.host("status", "--ssh", *arguments, env=env, expect=3, start_new_session=True)
    told = finding(report, finding_id)
    return f"{told['summary']} {told['fix']}"


def at_a_terminal(gpuform, *answers):
    """Types each answer at its question. Returns the exit status and the screen."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    command = ["timeout", "120", "setsid", "--wait", "--ctty", BIN / "gpuform", "status", "--ssh"]
    waiting, screen, start = list(answers), "", 0
    with subprocess.Popen(command, cwd=gpuform.folder, env=gpuform.env, **streams) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk.decode()
                if waiting and waiting[0][0] in screen[start:]:
                    os.write(ours, waiting.pop(0)[1].encode() + b"\n")
                    start = len(screen)
    os.close(ours)
    return process.returncode, screen


def test_each_kind_of_key_logs_in_from_a_file_and_from_ssh_agent(
    gpuform, ssh, host, tmp_path_factory
):
    keys = [ssh.key(kind, kind) for kind in ["ed25519", "ecdsa", "rsa"]]
    keys.append(ssh.key("pem", "rsa", "", "-m", "PEM", "-b", "2048"))
    for key in keys:
        ssh.authorize(host, key)
        ssh.inventory([host], identity=f".ssh/{key.name}")
        assert reached(gpuform), key

    ssh.inventory([host])
    assert "does not accept" in refusal(gpuform, "ssh.login")
    env = {"SSH_AUTH_SOCK": str(tmp_path_factory.mktemp("agent") / "s")}
    with subprocess.Popen(
        ["ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]], stdout=subprocess.DEVNULL
    ) as agent:
        try:
            wait_until(lambda: os.path.exists(env["SSH_AUTH_SOCK"]))
            run("ssh-add", *reversed(keys), env=env)
            for key in keys:
                key.unlink()
                ssh.authorize(host, key)
                assert reached(gpuform, **env), key
            ssh.config("IdentitiesOnly yes")
            assert "id_ed25519" in refusal(gpuform, "ssh.login", **env)
            ssh.config(
                f"IdentitiesOnly yes\nIdentityFile ~/.ssh/pem.pub\nIdentityAgent {env['SSH_AUTH_SOCK']}"
            )
            assert reached(gpuform)
        finally:
            agent.kill()


def test_a_passphrase_is_needed_only_for_a_key_that_the_host_takes(gpuform, ssh, host):
    for kind, *more in [
        ["ed25519"],
        ["ecdsa"],
        ["rsa", "-b", "2048"],
        ["rsa", "-b", "2048", "-m", "PEM"],
    ]:
        key = ssh.key(f"{kind}{len(more)}", kind, "open sesame", "-a", "1", *more)
        ssh.inventory([host], identity=f"~/.ssh/{key.name}")
        assert "does not accept" in refusal(gpuform, "ssh.login")
        ssh.authorize(host, key)
        assert "GPUFORM_SSH_PASSPHRASE" in refusal(gpuform, "ssh.login")
        assert "is wrong" in refusal(gpuform, "ssh.login", GPUFORM_SSH_PASSPHRASE="guess")
        assert reached(gpuform, GPUFORM_SSH_PASSPHRASE="open sesame"), key
    askpass = gpuform.folder / gpuform.write("askpass", "#!/bin/sh\necho open sesame\n")
    askpass.chmod(0o755)
    assert reached(gpuform, SSH_ASKPASS=str(askpass))


def test_a_certificate_and_a_password_log_in(gpuform, ssh, host):
    signer, key = ssh.key("signer"), ssh.key("signed")
    run("ssh-keygen", "-s", signer, "-I", "me", "-n", "root", f"{key}.pub")
    host.write("/etc/ssh/signer.pub", (ssh.folder / "signer.pub").read_text())
    ssh.sshd(host, "TrustedUserCAKeys /etc/ssh/signer.pub")
    ssh.inventory([host], identity=str(key))
    assert reached(gpuform)

    ssh.add_user(host, "ops", password="pass word")
    ssh.inventory([host], user="ops")
    for methods in ["password", "keyboard-interactive"]:
        ssh.sshd(host, f"KbdInteractiveAuthentication yes\nAuthenticationMethods {methods}")
        assert reached(gpuform, GPUFORM_SSH_PASSWORD="pass word"), methods


def test_a_fleet_asks_each_question_once(gpuform, ssh, bare):
    nodes = bare(3)
    ssh.known_hosts.unlink()
    key = ssh.key("locked", "ed25519", "open sesame")
    for node in nodes:
        ssh.add_user(node, "ops", password="s3cret word", sudo="ALL")
        ssh.authorize(node, key, user="ops")
    ssh.inventory(nodes, user="ops", identity=str(key))
    status, screen = at_a_terminal(
        gpuform,
        ("Trust it?", "all"),
        ("Passphrase", "slip"),
        ("Passphrase", "open sesame"),
        ("sudo password", "s3cret word"),
    )
    assert status == 0, screen
    assert [screen.count(words) for words in ["Trust it?", "Passphrase", "sudo password"]] == [
        1,
        2,
        1,
    ]
    assert "sesame" not in screen and "s3cret" not in screen
    assert len(ssh.known_hosts.read_text().splitlines()) == 3


def test_a_host_key_must_be_known_and_unchanged(gpuform, ssh, host):
    good = ssh.host_key(host)
    other = " ".join((ssh.folder / "id_ed25519.pub").read_text().split()[:2])
    fingerprint = host.sh("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key").split()[1]
    ssh.known_hosts.write_text("# no newline")
    assert fingerprint in refusal(gpuform, "ssh.host_key_unknown")
    agreed = gpuform.host("gc", "--ssh", "--yes", expect=3, input="yes\n", start_new_session=True)
    assert finding(agreed, "ssh.host_key_unknown")
    assert at_a_terminal(gpuform, ("Trust it?", "no"))[0] == 3
    assert ssh.known_hosts.read_text() == "# no newline" and not host.has("/var/cache/gpuform")

    ssh.config("HashKnownHosts yes")
    assert reached(gpuform, "--accept-new-host-keys") and reached(gpuform)
    assert host.address not in ssh.known_hosts.read_text()
    assert good in run("ssh-keygen", "-F", host.address, "-f", ssh.known_hosts).stdout

    for kind in ["ecdsa", "rsa"]:
        ssh.known_hosts.write_text(f"other,10.77.0.* {ssh.host_key(host, kind)}\n")
        assert reached(gpuform), kind

    ssh.config("StrictHostKeyChecking no")
    ssh.known_hosts.write_text(f"\n{host.address} {other}\n")
    run("ssh-keygen", "-H", "-f", ssh.known_hosts)
    assert "known_hosts:2" in refusal(gpuform, "ssh.host_key_changed", "--accept-new-host-keys")
    ssh.known_hosts.write_text(f"{host.address} {good}\n@revoked * {good}\n")
    assert "revoked" in refusal(gpuform, "ssh.host_key_revoked", "--accept-new-host-keys")


def test_an_alias_has_its_port_user_and_files_from_the_config(gpuform, ssh, host):
    ssh.add_user(host, "ops")
    key = ssh.key("key for ops")
    ssh.authorize(host, key, user="ops")
    ssh.sshd(host, "Port 2222\nAllowUsers ops")
    (ssh.folder / "hosts").write_text(f"[{host.address}]:2222 {ssh.host_key(host)}\n")
    (ssh.folder / "site.conf").write_text(
        f'Host gpu_*\n HostName={host.address}\n Port 2222\n IdentityFile "~/.ssh/key for %r"\n'
    )
    text = "Include *.conf\nMatch host 10.*\n User ops\nHost *\n User nobody\n UserKnownHostsFile ~/.ssh/hosts\n"
    gpuform.write("inventory.yaml", "hosts: [gpu_a]")
    assert reached(gpuform, "-F", gpuform.write("named", text))
    ssh.config(text)
    assert reached(gpuform)

    gpuform.write("inventory.yaml", "hosts: {gpu_a: {ssh_port: 22}}")
    assert "refused" in refusal(gpuform, "node.unreachable")
    ssh.config('\nUser "ops')
    assert "config:2: a quote is not closed" in gpuform.json("status", "--ssh", expect=2)["error"]


def test_sudo_works_with_and_without_a_password_behind_noisy_logins(gpuform, ssh, host):
    ssh.add_user(host, "free")
    ssh.add_user(host, "asked", password="it's $(a) secret", sudo="ALL")
    ssh.add_user(host, "plain", password="word", sudo=None)
    for user in ["free", "asked"]:
        host.write(
            f"/home/{user}/.bashrc", "seq 20000; seq 20000 >&2; printf 'Welcome\\0\\377'; set -x\n"
        )
    ssh.sshd(host, "Banner /etc/issue")
    ssh.inventory([host], user="free")
    assert reached(gpuform)
    ssh.inventory([host], user="asked")
    assert "GPUFORM_SUDO_PASSWORD" in refusal(gpuform, "ssh.sudo")
    assert "does not accept" in refusal(gpuform, "ssh.sudo", GPUFORM_SUDO_PASSWORD="guess")
    assert reached(gpuform, GPUFORM_SUDO_PASSWORD="it's $(a) secret")
    assert "secret" not in host.sh("journalctl")
    ssh.inventory([host], user="plain")
    assert "sudoers" in refusal(gpuform, "ssh.sudo", GPUFORM_SUDO_PASSWORD="word")

    ssh.sshd(host, "ForceCommand echo Please log in as the user ubuntu")
    assert "as the user ubuntu" in refusal(gpuform, "ssh.shell")


def test_odd_names_and_paths_stay_text(gpuform, ssh, host):
    odd = "a'b \"c $(touch ran)"
    host.sh("useradd -m -p '*' odd; echo 'ALL ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/all")
    key = ssh.key(f"{odd} %h")
    ssh.authorize(host, key, user="odd")
    for file in ["/etc/passwd", "/etc/shadow"]:
        host.write(file, host.sh(f"cat {file}").replace("\nodd:", f"\n{odd}:") + "\n")
    ssh.inventory([host], user=odd, identity=str(key))
    assert reached(gpuform)
    host.write(f"/srv/{odd}/true", host.sh("cat /etc/hostname"))
    assert odd in gpuform("doctor", "--ssh", "--elf", f"/srv/{odd}/true", expect=None).stdout

    ssh.config("ProxyCommand echo %r")
    assert "cannot stand for %r" in gpuform("status", "--ssh", expect=1).stdout
    for inventory in ["hosts: ['$(touch ran)']", "hosts: {a: {address: -oProxyCommand=touch ran}}"]:
        gpuform.write("inventory.yaml", inventory)
        assert "not a host name" in gpuform.json("status", "--ssh", expect=2)["error"]
    assert not (gpuform.folder / "ran").exists() and not host.sh("find / -xdev -name ran")


def test_jump_hosts_and_proxy_commands_lead_to_hidden_hosts(gpuform, ssh, bare):
    first, second, hidden = bare(3)
    ssh.behind(first, second, hidden)
    ssh.inventory([hidden])
    assert reached(gpuform)
    ssh.add_user(second, "hop", sudo=None)
    ssh.config(
        f"Host node3\n ProxyJump gate,hop@{second.address}:22\nHost gate\n HostName {first.address}\n"
    )
    assert reached(gpuform) and "Accepted publickey for hop" in second.sh("journalctl -u ssh")
    proxy = f"ssh -F none -i {ssh.usual_key} -o UserKnownHostsFile={ssh.known_hosts} -W %h:%p {first.address}"
    ssh.config(f"ProxyCommand {proxy}")
    assert reached(gpuform)
    ssh.config("")
    gpuform.write(
        "hosts.ini",
        f"node3 ansible_host={hidden.address} ansible_ssh_common_args='-o ProxyJump={first.address}'",
    )
    assert reached(gpuform, "-i", "hosts.ini")

    # Twenty names for one node stand for a fleet.
    ssh.config(f"Host gpu*\n HostName {hidden.address}\n ProxyJump {first.address}\n")
    gpuform.write("fleet.yaml", "hosts: ['gpu[01-20]']")
    assert reached(gpuform, "-i", "fleet.yaml")
    assert "MaxStartups" not in first.sh("journalctl -u ssh")
    ssh.sshd(first, "MaxStartups 3")
    assert reached(gpuform, "-i", "fleet.yaml", "gpu0*")

    ssh.config(f"ProxyJump {first.address}")
    assert "circle" in gpuform("status", "--ssh", expect=1).stdout
    ssh.config(f"Host node3\n ProxyJump {first.address}")
    ssh.known_hosts.write_text(f"{hidden.address} {ssh.host_key(hidden)}\n")
    assert "the jump host" in refusal(gpuform, "ssh.host_key_unknown")


def test_a_server_that_says_nothing_times_out(gpuform, ssh):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        gpuform.write(
            "inventory.yaml", f"hosts: {{127.0.0.1: {{ssh_port: {silent.getsockname()[1]}}}}}"
        )
        ssh.config("ConnectTimeout 1")
        assert "timed out" in refusal(gpuform, "node.unreachable")
