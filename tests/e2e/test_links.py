"""A user of the node plants links, before a change and in the middle of one. Root must not follow."""

import pytest

from lab.reports import errors, finding, ids, says
from lab.stacks import unit
from lab.tenant import CACHE, HOME, MODULE, add_tenant, as_user, environment, listing, on_toolkit
from lab.wheels import Index

# Root's, with every name in it that the agent would look for in the user's folders.
VICTIM = "/srv/victim"
KEPT = ".flashinfer.kept-by-gpuform-"
STEER = f"mv .cache .cache.real; ln -s {VICTIM} .cache"
RESTORE = "rm .cache; mv .cache.real .cache"
# It says where it has been, and leaves links for whoever clears up.
TOOL = f"""import os
for name, target in (("folder", "{VICTIM}"), ("file", "{VICTIM}/shadow")):
    os.symlink(target, os.path.join(os.environ["TMPDIR"], name))
open("/tmp/imported", "w").write(os.environ["TMPDIR"])
"""


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index") as started:
        started.add("tool", "1.0", {"tool.py": TOOL})
        yield started


@pytest.fixture
def victim(node):
    add_tenant(node)
    for name in ["flashinfer/lock", f"{KEPT}0/lock", f"{KEPT}stale/lock", "env/pyvenv.cfg"]:
        node.write(f"{VICTIM}/{name}", "")
    node.write(f"{VICTIM}/shadow", "root:only-for-root\n", 0o600)
    before = listing(node, VICTIM)
    yield
    assert listing(node, VICTIM) == before


def once(node, hook, script):
    """The service runs this when it next starts or stops."""
    as_user(node, f"echo 'cd {HOME}; : > {hook}; {script}' > {hook}")


def test_links_in_a_jit_cache(gpuform, node, toolkit, victim):
    stack = on_toolkit(toolkit, "13.0.1")
    as_user(node, STEER)
    report = gpuform.host("plan", gpuform.playbook(stack))
    assert f"controls the link {HOME}/.cache" in says(report, "cache.stale")
    assert "cache" not in [change["resource"] for change in report["changes"]]
    as_user(node, RESTORE)

    # Between the plan and the switch; and between the switch and its undo.
    once(node, "on-stop", STEER)
    report = gpuform.apply(stack, expect=1)
    assert (report["outcome"], errors(report)) == ("rolled_back", ["path.link"])
    as_user(node, RESTORE)
    once(node, "on-start", f"{STEER}; exit 1")
    assert gpuform.apply(stack, expect=1)["outcome"] == "rolled_back"

    # A link to the user's own disk is followed, and links inside a cache stay where they are.
    node.sh("install -d -o serve /srv/disk")
    as_user(node, "rm .cache; ln -s /srv/disk .cache; mkdir .cache/flashinfer")
    as_user(node, ": > on-start")
    gpuform.apply(on_toolkit(toolkit, "13.0.1"))
    as_user(node, f"mkdir -p {CACHE}/{MODULE}; touch {CACHE}/{MODULE}/new.so")
    as_user(node, f"ln -s {VICTIM} {CACHE}/0.6.8; ln -s {VICTIM} .cache/{KEPT}planted")
    gpuform.apply(on_toolkit(toolkit, "13.0.2"))
    assert node.sh("ls /srv/disk/flashinfer") == "0.6.8" and node.sh("find /srv/disk -name new.so")
    gpuform("gc", "--keep", "0", "--yes", "--discard-local")
    assert node.sh("ls -A /srv/disk").split() == [f"{KEPT}0", f"{KEPT}planted", "flashinfer"]


def test_gc_does_not_follow_a_link_where_a_cache_was(gpuform, node, toolkit, victim):
    gpuform.apply(on_toolkit(toolkit, "13.0.1"))
    as_user(node, STEER)
    assert gpuform.host("gc", "--keep", "0", "--yes")["outcome"] == "unchanged"


def test_a_cache_of_roots_in_the_temporary_folder(gpuform, node, toolkit, victim):
    cache, kept = "/tmp/torchinductor_root", "/tmp/.torchinductor_root.kept-by-gpuform-0"
    unit(node, "ExecStart=/bin/sleep infinity", "model")
    stack = on_toolkit(toolkit, "13.0.1")
    as_user(node, f"ln -s {VICTIM} {cache}")
    assert cache not in str(gpuform.host("plan", gpuform.playbook(stack))["changes"])
    assert VICTIM not in str(gpuform.apply(stack)["changes"])

    node.sh(f"rm {cache}; mkdir {cache}")
    as_user(node, f"mkdir {kept}; touch {kept}/planted.so")
    gpuform("rollback", "node1", "--yes", expect=None)
    assert gpuform.host("status")["generation"] == 0
    assert node.sh(f"stat -c %U {cache}; ls {cache}") == "root"


def test_links_on_the_way_to_an_environment(gpuform, node, index, victim):
    stack = environment(index, f"{HOME}/envs/env", imports=["tool"])
    as_user(node, f"ln -s {VICTIM} envs")
    said = says(gpuform.host("plan", gpuform.playbook(stack), expect=1), "path.link")
    assert f"controls the link {HOME}/envs, and it leads to {VICTIM}" in said

    as_user(node, "rm envs; mkdir envs")
    once(node, "on-stop", f"rmdir envs; ln -s {VICTIM} envs")
    served = stack | {"services": [{"unit": "model", "environment": {"A": "1"}}]}
    report = gpuform.apply(served, expect=1)
    assert report["outcome"] == "rolled_back" and "path.link" in errors(report)
    assert not node.has(node.sh("cat /tmp/imported"))

    as_user(node, f"rm envs; mkdir checkout; ln -s {VICTIM}/shadow checkout/pyproject.toml")
    editable = environment(index, f"{HOME}/envs/env", editable=[f"{HOME}/checkout"])
    assert errors(gpuform.apply(editable, expect=1)) == ["path.link"]

    # Root would run this interpreter's standard library.
    node.sh("install -D /usr/bin/python3 /opt/py/bin/python3; mkdir -p /opt/py/lib/python3.11")
    node.sh("install -d -o serve /opt/py/lib/python3.11/site-packages")
    own = environment(index, "/opt/env", interpreter="/opt/py/bin/python3")
    assert "site-packages" in says(gpuform.apply(own, expect=1), "python.interpreter")


def test_a_file_of_headers_that_becomes_a_link(gpuform, node, victim):
    server = "import socket; s = socket.create_server(('127.0.0.1', 30000))\nwhile True:\n"
    server += " c = s.accept()[0]; open('heard', 'ab').write(c.recv(9999))\n"
    server += " c.send(b'HTTP/1.0 200 OK\\r\\n\\r\\n'); c.close()\n"
    node.write("/opt/server.py", server)
    as_user(node, "echo 'Key: mine' > headers; echo 'cd; exec python3 /opt/server.py' > on-start")
    node.sh("systemctl restart model")
    ready = {"get": "http://127.0.0.1:30000", "headers_file": f"{HOME}/headers"}
    stack = {"services": [{"unit": "model", "ready": ready, "environment": {"A": "1"}}]}
    gpuform.apply(stack)

    as_user(node, f"ln -sf {VICTIM}/shadow headers")
    report = gpuform.host("status", expect=1)
    assert "controls the link" in finding(report, "service.down")["cause"]
    stack["services"][0]["environment"] = {"A": "2"}
    assert "path.link" in ids(gpuform.apply(stack, expect=1))
    heard = node.sh(f"cat {HOME}/heard")
    assert "Key: mine" in heard and "only-for-root" not in heard
