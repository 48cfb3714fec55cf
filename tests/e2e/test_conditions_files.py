"""Damaged archives and stored files, newer formats, and a read-only /usr/local.

state.db, serve.db, locks and bundles have tests beside their commands' own.
"""

import json
import sqlite3
from contextlib import closing

from lab.drift import kinds, playbook
from lab.programs import wait_until
from lab.reports import finding
from lab.stacks import unit
from lab.wheels import Index

STATE = "/var/lib/gpuform"
DROP_IN = "/etc/systemd/system/model.service.d/90-gpuform.conf"


def test_a_damaged_archive_or_list_of_files_is_never_used(gpuform, node, toolkit, cold_cache):
    old, new = ({"toolkits": [toolkit(version)]} for version in ("12.8.1", "13.0.1"))
    gpuform("plan", gpuform.playbook(old))
    (listing,) = cold_cache.glob("*.contents-*")
    listing.write_bytes(listing.read_bytes().replace(b"include/cuda.h", b"include/cudo.h"))
    assert gpuform.apply(old)["state"] == "verified"
    sha256 = node.sh(f"ls {STATE}/blobs")
    gpuform.apply(new)

    # The tree to return to is damaged, and so are both copies of its archive.
    node.sh(f"rm /opt/gpuform/trees/cuda-12.8-*/include/cuda.h; echo >> {STATE}/blobs/{sha256}")
    good, before = (cold_cache / sha256).read_bytes(), node.stack()
    (cold_cache / sha256).write_bytes(good[:-1] + b"!")
    told = finding(gpuform.host("rollback", "node1", "--yes", expect=1), "artifact.hash")
    assert "download cache's copy of the archive" in told["summary"]
    assert "fetches it again" in told["fix"] and node.stack() == before

    (cold_cache / sha256).write_bytes(good)
    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    assert node.sh(f"sha256sum < {STATE}/blobs/{sha256}").startswith(sha256)


def test_a_damaged_or_newer_file_is_named_and_left_alone(gpuform, node, tmp_path):
    with Index(tmp_path / "index") as index:
        index.add("tool", "1.0")
        gpuform.env["PIP_INDEX_URL"] = index.simple
        python = {"name": "env", "path": "/opt/env", "version": "3.11", "packages": ["tool"]}
        stack = {"python": [python]}
        gpuform.apply(stack)
        node.sh("echo >> /opt/env/.gpuform-files")
        assert ".gpuform-files" in json.dumps(gpuform.host("status", "--verify", expect=1))
        assert gpuform.apply(stack, "--discard-local")["state"] == "verified"

    with closing(sqlite3.connect(tmp_path / "newer.db")) as database:
        database.execute("PRAGMA user_version = 9")
    for name, content, status, words in [
        ("play.yaml", b"version: 9", 2, "version"),
        ("inventory.yaml", b"version: 9", 2, "version"),
        ("state/format", b"9\n", 2, "Upgrade gpuform"),
        ("state/tls/cert.pem", b"junk", 2, "gpuform init"),
        ("state/revoked", b"gpuform-revocations 9\n", 2, "Upgrade gpuform"),
        ("state/revoked", b"junk", 2, "the nodes have a copy"),
        ("state/rollouts.db", (tmp_path / "newer.db").read_bytes(), 1, "Upgrade gpuform"),
        ("state/rollouts.db", b"junk" * 100, 1, "Move that file away"),
    ]:
        file = gpuform.folder / name
        good = file.read_bytes() if file.exists() else b""
        file.write_bytes(content)
        told = gpuform("apply", "play.yaml", "--yes", "--json", expect=status).stdout
        assert words in told and file.name in told and file.read_bytes() == content, told
        file.write_bytes(good)

    for content, words in [("format 9\n", "upgrade gpuform-agent"), ("junk", "--release")]:
        node.write(f"{STATE}/drift", content)
        assert words in gpuform.host("drift", expect=None)["repair_trouble"]
        assert node.sh(f"cat {STATE}/drift") == content.strip()
    gpuform("hold", "node1", "--release")
    assert gpuform.host("drift")["repair_trouble"] is None

    for content in ["format 9 0\n", "junk"]:
        node.write(f"{STATE}/last-change", content)
        report = gpuform.host("status")
        assert report["state"] == "verified" and "last_change" not in report

    for content, words in [
        ("gpuform-revocations 9\n", "has format 9"),
        ("junk", "is damaged"),
        (f"gpuform-revocations 1\nalice * {2**63} 00\n", "is damaged"),
    ]:
        node.write("/etc/gpuform/tls/revoked", content)
        assert words in finding(gpuform.host("status", expect=1), "tls.rejected")["summary"]


def test_a_read_only_usr_local_is_refused_before_a_service_stops(gpuform, node, toolkit):
    unit(node, "ExecStart=/bin/sleep 9999", "model", start=True)
    stack = {"toolkits": [toolkit("13.0.1")], "services": [{"unit": "model", "toolkit": "13.0"}]}
    node.sh("mount --bind -o ro /usr/local /usr/local")

    def everything():
        return node.stack(), node.sh("systemctl show -P InvocationID model")

    before = everything()
    report = gpuform.apply(stack, expect=1)
    assert "/usr/local" in finding(report, "disk.readonly")["summary"]
    assert report["outcome"] == "refused" and everything() == before

    node.sh("mount -o remount,bind,rw /usr/local")
    gpuform.apply({"toolkits": stack["toolkits"]})
    node.sh("mount -o remount,bind,ro /usr/local")
    assert gpuform.apply({"toolkits": stack["toolkits"]})["outcome"] == "unchanged"
    assert finding(gpuform.host("rollback", "node1", "--yes", expect=1), "disk.readonly")
    assert gpuform.host("status")["state"] == "verified"


def test_an_unheard_switch_is_not_made_again_when_its_note_gives_way(gpuform, node):
    script = "echo $MODE >> /run/starts\nwhile [ -e /run/wait ]; do sleep 0.05; done\n"
    node.write("/opt/before", script + '[ "$MODE" != bad ]\n')
    unit(node, "ExecStartPre=/bin/sh /opt/before\nExecStart=/bin/sleep 9999", "model")

    def apply(mode):
        stack = {"services": [{"unit": "model", "environment": {"MODE": mode}}]}
        return "apply", playbook(gpuform, stack, drift={"action": "repair"}), "--yes"

    def starts():
        return node.sh("cat /run/starts").split()

    def switch_unheard(mode):
        node.sh("touch /run/wait")
        with gpuform.start(*apply(mode)) as applying:
            wait_until(lambda: starts()[-1] == mode)
            applying.kill()
        wait_until(lambda: node.has(f"{STATE}/change.unattended"))
        node.sh("rm /run/wait")
        wait_until(lambda: node.has(f"{STATE}/change.report"))

    gpuform(*apply("old"))
    switch_unheard("bad")
    wait_until(lambda: gpuform.host("status", expect=None)["state"] == "verified")
    node.sh(f"echo '# edited' >> {DROP_IN}")
    wait_until(lambda: "repaired" in node.sh("journalctl -u gpuform-agent"))
    assert "repaired" in kinds(gpuform.host("drift"))
    assert gpuform.host("rollout", "resume", expect=1)["outcome"] == "rolled_back"
    assert starts() == ["old", "bad", "old"]

    # With no note at all, the node's stack tells that there is something to roll back.
    switch_unheard("new")
    wait_until(lambda: gpuform.host("status", expect=None)["state"] == "verified")
    node.write(f"{STATE}/last-change", "junk")
    gpuform("rollout", "abort", "--rollback", "--yes")
    assert starts()[3:] == ["new", "old"]
