"""Nodes that fetch their archives from a store, and what happens when that fails or lies."""

import hashlib
import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.bad_mirror import BadMirror
from lab.fixtures import HUB
from lab.programs import run, wait_until
from lab.reports import errors, ids, says
from lab.rollouts import kill
from lab.rpc import OK, call
from lab.server import Server
from lab.stores import PASSWORD, USER, Nginx, SeaweedFs

BLOBS = "/var/lib/gpuform/blobs"


def use_stores(gpuform, stores):
    """`stores` maps each node to its store's URL."""
    hosts = {node.name: {"address": node.address, "artifacts": url} for node, url in stores.items()}
    gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))


def blobs(node):
    return sorted(node.sh(f"ls -A {BLOBS}").split())


def lose_archives(node):
    """Afterwards the node needs its archives again to mend its toolkit."""
    node.sh(f"rm {BLOBS}/*; rm /usr/local/cuda-13.0/include/cuda_runtime.h")


def stored_bytes(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_each_site_gets_an_archive_once_and_its_nodes_get_no_login(
    gpuform, boot, toolkit, tmp_path
):
    one, two, three = boot(3)
    with Nginx(tmp_path / "paris", tls=True) as paris, Nginx(tmp_path / "oslo") as oslo:
        use_stores(gpuform, {one: paris.url_with_login, two: paris.url_with_login, three: oslo.url})
        gpuform.write(".netrc", f"machine {HUB} login {USER} password {PASSWORD}\n")
        # Only the controller has been told of the store's authority.
        gpuform.env["GPUFORM_CA_BUNDLE"] = str(paris.certificate)
        playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1")]})
        gpuform("plan", playbook, expect=None)
        assert paris.requests("HEAD") == []

        done = gpuform("apply", playbook, "--yes", "--json")
        for report in json.loads(done.stdout)["hosts"]:
            assert report["state"] == "verified" and "artifact.store" not in ids(report)
        paths = [f"/gpuform/{blob}" for blob in blobs(one)]
        for store, nodes in [(paris, [one, two]), (oslo, [three])]:
            assert sorted((put.path, put.status) for put in store.requests("PUT")) == [
                (path, 201) for path in paths
            ]
            assert sorted(store.requests("GET")) == [
                (node.address, "-", "GET", path, 200) for node in nodes for path in paths
            ]
        assert PASSWORD not in done.stdout + done.stderr
        assert PASSWORD.encode() not in stored_bytes(tmp_path / "state")

        # The store has it all, so a controller with an empty cache can mend a node.
        lose_archives(one)
        empty = {"XDG_CACHE_HOME": str(tmp_path / "empty")}
        assert gpuform.host("repair", one.name, "--yes", env=empty)["state"] == "verified"
        assert len(paris.requests("PUT")) == len(paths)


def test_a_store_that_lies_is_mended_and_one_that_fails_is_passed_by(
    gpuform, node, toolkit, tmp_path
):
    stack = {"toolkits": [toolkit("13.0.1")]}

    def apply_from(url, **options):
        use_stores(gpuform, {node: url})
        report = gpuform.apply(stack, **options)
        assert report["state"] == "verified"
        lose_archives(node)
        return says(report, "artifact.store") if "artifact.store" in ids(report) else None

    with Nginx(tmp_path / "store") as store:
        assert apply_from(store.url_with_login) is None
        right = {file: file.read_bytes() for file in store.archives.iterdir()}
        for file, content in right.items():
            file.write_bytes(bytes(len(content)))
        said = apply_from(store.url)
        assert "do not match the hash" in said and "HTTP 401" in said and ".netrc" in said

        use_stores(gpuform, {node: store.url})
        empty = {"XDG_CACHE_HOME": str(tmp_path / "empty")}
        report = gpuform.host("repair", node.name, "--yes", env=empty, expect=1)
        assert "artifact.missing" in errors(report)
        assert "do not match the hash" in says(report, "artifact.missing")
        assert blobs(node) == []

        assert apply_from(store.url_with_login) is None
        assert {file: file.read_bytes() for file in right} == right

        node.write("/etc/gpuform/policy.yaml", "version: 1\nartifacts: []\n")
        fetched = store.requests("GET")
        for file in right:
            node.write(f"{BLOBS}/.{file.name}.download", "the start")
        assert "policy.yaml:2 allows none" in apply_from(store.url)
        assert store.requests("GET") == fetched and blobs(node) == []
        node.sh("rm /etc/gpuform/policy.yaml")

    # It accepts connections, and never answers.
    with socket.create_server((HUB, 0)) as silent:
        url = f"http://{HUB}:{silent.getsockname()[1]}/gpuform"
        said = apply_from(url, env={"GPUFORM_STORE_TIMEOUT": "1"})
        assert "next to nothing for 1 s" in said
        wait_until(lambda: node.sh("pgrep -fc 'exe [d]ownload' || true") == "0")


def test_a_rollout_is_resumed_from_the_store_by_a_controller_with_no_archives(
    gpuform, node, toolkit, cold_cache, ssh, tmp_path
):
    ssh.admit(node)
    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1")]})
    gpuform("lock", playbook, "--fetch", "linux-x86_64")
    with Nginx(tmp_path / "mirror") as mirror:
        use_stores(gpuform, {node: mirror.url})
        mirror.process.send_signal(signal.SIGSTOP)
        first = gpuform.start("apply", playbook, "--yes", "--ssh")
        wait_until(lambda: gpuform("rollout", "status", expect=None).stdout.count("staging") > 0)
        kill(first)
        mirror.process.send_signal(signal.SIGCONT)
        for file in cold_cache.glob("?" * 64):
            file.rename(mirror.archives / file.name)

        assert gpuform.host("rollout", "resume")["state"] == "verified"
        assert sorted(get.path for get in mirror.requests("GET")) == [
            f"/gpuform/{blob}" for blob in blobs(node)
        ]
        assert list(cold_cache.glob("?" * 64)) == []


def test_a_node_resumes_and_keeps_only_what_matches_its_hash(gpuform, node, tmp_path):
    content = os.urandom(300_000)
    sha256 = hashlib.sha256(content).hexdigest()
    (tmp_path / "a.xz").write_bytes(content)
    partial = f"{BLOBS}/.{sha256}.download"

    def fetch(url):
        request = f'sha256: "{sha256}" url: "{url}?signature=sesame" size: {len(content)}'
        answer = call(node, tmp_path / "state/tls", "gpuform.v1.Agent/FetchBlob", request)
        assert "sesame" not in answer.complaint
        if answer.status != OK:
            return answer.complaint
        assert blobs(node) == [sha256] and sha256 in node.sh(f"sha256sum < {BLOBS}/{sha256}")
        node.sh(f"rm {BLOBS}/{sha256}")
        return "ok"

    with Server(tmp_path, address=HUB) as store:
        url = f"{store.url}/a.xz"

        def offsets():
            asked = [start for _, start in store.requests]
            store.requests.clear()
            return asked

        store.cut_after = 200_000
        assert "partial" in fetch(url)
        node.sh("systemctl restart gpuform-agent")
        assert fetch(url) == "ok" and offsets() == [0, 200_000]

        # A part that is wrong, or that the server cannot go on from, costs only a fresh start.
        store.cut_after = None
        node.write(partial, b"wrong")
        assert fetch(url) == "ok" and offsets() == [5, 0]
        store.ranges = False
        node.write(partial, content[:5])
        assert fetch(url) == "ok" and len(offsets()) == 2

        proxy = f"[Service]\nEnvironment=http_proxy={store.url} no_proxy={HUB}\n"
        node.write("/etc/systemd/system/gpuform-agent.service.d/proxy.conf", proxy)
        node.sh("systemctl daemon-reload; systemctl restart gpuform-agent")
        assert fetch("http://store.example.com/a.xz") == "ok"

        assert "HTTP 404" in fetch(f"{store.url}/none")
        assert "not a valid http" in fetch(f"file://{tmp_path}/a.xz")

    with BadMirror(tmp_path, address=HUB) as store:
        complaints = {
            "short": "do not match the hash",
            "portal": "do not match the hash",
            "endless": "more than the archive's",
            "looping": "more than 5 times",
            "local": "less safe URL",
        }
        store.affected_suffix = dict.fromkeys([*complaints, "moved", "silent"], "sesame")
        for fault, complaint in complaints.items():
            assert complaint in fetch(f"{store.url}/{fault}/a.xz"), fault
            assert blobs(node) == []

        assert fetch(f"{store.url}/moved/a.xz") == "ok"
        node.write("/etc/gpuform/policy.yaml", f"version: 1\nartifacts: [{store.url}/moved]\n")
        store.requests.clear()
        assert f"follow a redirect to {store.url}/sound/a.xz" in fetch(f"{store.url}/moved/a.xz")
        assert store.requests == []
        node.sh("rm /etc/gpuform/policy.yaml")

        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(fetch, f"{store.url}/silent/a.xz")
            try:
                wait_until(lambda: node.sh("pgrep -u nobody -fc 'exe download' || true") == "1")
                assert "sesame" not in node.sh("ps -eo args")
            finally:
                store.closing.set()
            assert waiting.result() != "ok"
    assert "sesame" not in node.sh("journalctl -u gpuform-agent")

    node.write(partial, content[:5])
    gpuform("gc", "--yes")
    assert blobs(node) == []


def bytes_from_controller(work, *servers):
    """All that leaves this network's own programs while `work` runs, but for those ports' servers."""
    rules = f"""table inet sent {{ chain out {{
        type filter hook output priority 0
        tcp sport {{ {", ".join(map(str, servers))} }} accept
        counter
    }}; }}\n"""
    run("nft", "-f", "-", input=rules)
    try:
        work()
        return int(re.search(r"bytes (\d+)", run("nft", "list", "table", "inet", "sent").stdout)[1])
    finally:
        run("nft", "delete", "table", "inet", "sent")


@pytest.mark.heavy
def test_as_many_bytes_leave_the_controller_for_eight_nodes_as_for_one(
    gpuform, boot, toolkit, server, tmp_path
):
    nodes = boot(10)
    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1", "cudart", "curand")]})
    gpuform("lock", playbook, "--fetch", "linux-x86_64")

    def measure(name, some, uses_store):
        with Nginx(tmp_path / name) as store:
            use_stores(gpuform, dict.fromkeys(some, store.url_with_login if uses_store else "none"))
            return bytes_from_controller(
                lambda: gpuform("apply", playbook, "--yes"), store.port, server.server_port
            )

    streamed = measure("unused", nodes[:1], False)
    one, eight = measure("one", nodes[1:2], True), measure("eight", nodes[2:], True)
    print(f"\nbytes: {streamed} with no store, {one} for 1 node, {eight} for 8 nodes")
    for name, node in [("streamed", nodes[0]), ("fetched", nodes[1])]:
        print(name, {field: node.agent_memory_kib(field) for field in ("VmRSS", "VmHWM")})
    assert one == pytest.approx(streamed, rel=0.05)
    assert eight == pytest.approx(one, rel=0.05)


@pytest.mark.heavy
def test_nodes_fetch_from_a_private_bucket_with_signed_urls(gpuform, boot, toolkit, tmp_path):
    nodes = boot(2)
    # cuRAND is large enough to be uploaded in parts.
    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1", "cudart", "curand")]})
    with SeaweedFs(tmp_path / "s3") as store:
        use_stores(gpuform, dict.fromkeys(nodes, store.url))
        done = gpuform("apply", playbook, "--yes", "--json", env=store.keys)
        for report in json.loads(done.stdout)["hosts"]:
            assert report["state"] == "verified" and "artifact.store" not in ids(report)
        assert done.stderr.count("to the store") == len(blobs(nodes[0]))

        etags = []
        for blob in blobs(nodes[0]):
            path = f"/some%3Dprefix/{blob}"
            headers = store.curl(path, "-D", "-", "-o", tmp_path / "got").stdout
            assert hashlib.sha256((tmp_path / "got").read_bytes()).hexdigest() == blob
            etags += re.findall(r'(?i)etag: "(.*)"', headers)
            unsigned = ["curl", "-qfsS", "--noproxy", "*", f"{store.endpoint}/fleet{path}"]
            assert "403" in run(*unsigned, expect=22).stderr
        assert any("-" in etag for etag in etags) and not all("-" in etag for etag in etags)

        secret = store.keys["AWS_SECRET_ACCESS_KEY"]
        kept = done.stdout + done.stderr + nodes[0].sh("journalctl -u gpuform-agent")
        assert secret not in kept and "X-Amz" not in kept
        assert secret.encode() not in stored_bytes(tmp_path / "state")

        lose_archives(nodes[0])
        (tmp_path / ".aws").mkdir()
        lines = [f"{name.lower()} = {value}" for name, value in store.keys.items()]
        gpuform.write(".aws/credentials", "\n".join(["[paris]", *lines]))
        use_stores(gpuform, {nodes[0]: store.url + "&profile=paris"})
        empty = {"XDG_CACHE_HOME": str(tmp_path / "empty")}
        assert gpuform.host("repair", nodes[0].name, "--yes", env=empty)["state"] == "verified"

        lose_archives(nodes[1])
        use_stores(gpuform, {nodes[1]: store.url})
        wrong = store.keys | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        report = gpuform.host("apply", playbook, "--yes", env=wrong)
        assert report["state"] == "verified"
        assert "SignatureDoesNotMatch" in says(report, "artifact.store")
