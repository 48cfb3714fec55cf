"""Who gets to talk to an agent, and what the user is told when someone does not."""

import json
import shutil
import socket
import ssl
import subprocess

import pytest

from lab.controller import Controller
from lab.programs import run, wait_until
from lab.reports import finding

HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
HTTP2_SETTINGS = 4


@pytest.fixture
def stranger(tmp_path):
    """The controller of another fleet."""
    (tmp_path / "other").mkdir()
    controller = Controller(tmp_path / "other", tmp_path / "cache")
    controller("init")
    return controller


def expired_copy(gpuform, folder):
    """The same key and names, signed by the fleet's authority, but out of date."""
    copy = shutil.copytree(folder, gpuform.folder / f"expired-{folder.name}")
    authority = gpuform.folder / "state/authority"
    signer = ["-CA", authority / "cert.pem", "-CAkey", authority / "key.pem"]
    keep = ["-copy_extensions", "copy"]
    request = run(
        "openssl",
        "x509",
        "-x509toreq",
        "-in",
        folder / "cert.pem",
        "-key",
        folder / "key.pem",
        *keep,
    )
    run(
        "openssl",
        "x509",
        "-req",
        *signer,
        *keep,
        "-days",
        "-1",
        "-out",
        copy / "cert.pem",
        input=request.stdout,
    )
    return copy


def gets_an_answer(node, folder):
    """Whether the agent starts HTTP/2 with a client that shows the certificate in `folder`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if folder:
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    try:
        with context.wrap_socket(socket.create_connection((node.address, 7447), 30)) as tls:
            tls.sendall(HTTP2_GREETING)
            return tls.recv(9)[3:4] == bytes([HTTP2_SETTINGS])
    except (ssl.SSLError, ConnectionError):
        return False


def test_only_a_valid_client_certificate_of_this_fleet_gets_an_answer(gpuform, node, stranger):
    own = gpuform.folder / "state/tls"
    gpuform("cert", "issue", "node2")
    assert gets_an_answer(node, own)
    for folder in [
        None,
        stranger.folder / "state/tls",
        expired_copy(gpuform, own),
        gpuform.folder / "certs/node2",
    ]:
        assert not gets_an_answer(node, folder), folder

    with socket.create_connection((node.address, 7447), 30) as plain:
        plain.sendall(HTTP2_GREETING)
        assert plain.recv(9)[3:4] != bytes([HTTP2_SETTINGS])
    assert node.sh("ss -Hlntup | grep -c gpuform") == "1"


def test_the_user_is_told_what_is_wrong_with_the_nodes_certificate(gpuform, node, stranger):
    gpuform("cert", "issue", "node2")
    stranger("cert", "issue", "node1")
    good = gpuform.folder / "certs/node1"
    distrustful = shutil.copytree(good, gpuform.folder / "distrustful")
    shutil.copy(stranger.folder / "state/tls/ca.pem", distrustful)
    for folder, expected, words in [
        (stranger.folder / "certs/node1", "tls.authority", "another certificate authority"),
        (expired_copy(gpuform, good), "tls.expired", "expired at"),
        (gpuform.folder / "certs/node2", "tls.name", "'node2', not of the node 'node1'"),
        (distrustful, "tls.rejected", "refuses this controller's certificate"),
    ]:
        for file in folder.iterdir():
            node.write(f"/etc/gpuform/tls/{file.name}", file.read_bytes(), 0o600)
        node.sh("systemctl reset-failed; systemctl restart gpuform-agent")
        told = finding(gpuform.host("status", expect=3), expected)
        whose = "NAME" if expected == "tls.authority" else "node1"
        assert words in told["summary"] and f"gpuform cert issue {whose}" in told["fix"]

    assert "gpuform cert issue" in node.sh("rm -r /etc/gpuform; gpuform-agent serve 2>&1", expect=1)


def test_the_user_is_told_what_is_wrong_with_their_own_certificate(gpuform, node, stranger):
    own = gpuform.folder / "state/tls"
    for folder, words in [
        (expired_copy(gpuform, own), "expired at"),
        (stranger.folder / "state/tls", "another certificate authority"),
        (gpuform.folder / "certs/node1", "a node's cannot command others"),
    ]:
        for name in ["cert.pem", "key.pem"]:
            shutil.copy(folder / name, own)
        assert words in gpuform.json("status", expect=2)["error"]
    shutil.rmtree(own)
    assert "has no certificate" in gpuform.json("status", expect=2)["error"]
    gpuform("init")
    assert gpuform.host("status")["state"] == "unmanaged"


def test_a_viewer_can_look_but_not_change(gpuform, node, toolkit):
    gpuform("cert", "issue", "tls", "--role", "viewer", "--out", "viewer")
    env = {"GPUFORM_STATE": "viewer"}
    before = node.every_inode()
    for stack in [{"toolkits": [toolkit("13.0.1")]}, {"libraries": ["libc.so.6"]}]:
        assert gpuform.host("plan", gpuform.playbook(stack), env=env)["changes"]
        assert (
            "role 'viewer'"
            in finding(gpuform.apply(stack, env=env, expect=1), "tls.role")["summary"]
        )
    assert node.every_inode() == before


def test_other_nodes_report_when_some_do_not_answer(gpuform, boot, toolkit):
    _, stopped, hung = boot(3)
    stopped.sh("systemctl stop gpuform-agent")
    hung.sh("systemctl kill --signal STOP gpuform-agent")
    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1")]})
    reports = gpuform.hosts("apply", playbook, "--yes", expect=3)
    assert [report["state"] for report in reports] == ["verified", "unreachable", "unreachable"]
    assert "systemctl start gpuform-agent" in finding(reports[1], "node.unreachable")["fix"]
    assert "hung" in finding(reports[2], "node.unreachable")["fix"]
    assert gpuform.host("apply", playbook, "--limit", "node1")["outcome"] == "unchanged"


def test_one_lost_connection_does_not_make_a_healthy_host_unreachable(gpuform, node):
    relay = f"mkdir dropped 2>/dev/null || exec socat - TCP:{node.address}:7447\n"
    gpuform.write("relay", relay)
    gpuform.write("inventory.yaml", json.dumps({"hosts": {"node1": {"address": "127.0.0.1"}}}))
    listen = ["socat", "TCP-LISTEN:7447,bind=127.0.0.1,fork,reuseaddr", "EXEC:sh relay"]
    with subprocess.Popen(listen, cwd=gpuform.folder) as relaying:
        try:
            wait_until(lambda: run("ss", "-Hltn", "src", "127.0.0.1:7447").stdout)
            assert gpuform.host("status")["state"] == "unmanaged"
        finally:
            relaying.terminate()
    assert (gpuform.folder / "dropped").exists()
