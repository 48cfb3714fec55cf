"""The node's own policy, and what no playbook may touch even without one."""

import hashlib
import re

from lab.drift import Watch, playbook
from lab.reports import errors, finding, says, summaries
from lab.rpc import ask, call
from lab.stacks import unit
from lab.tenant import CACHE, add_tenant, environment, listing, on_toolkit

POLICY = "/etc/gpuform/policy.yaml"
CONF = "/etc/ld.so.conf.d/00-gpuform.conf"
AGENT = "gpuform.v1.Agent/"


def limit(node, rules):
    node.write(POLICY, f"version: 1\n{rules}\n")


def refusal(gpuform, stack, *arguments, why="policy.denied"):
    report = gpuform.host("plan", gpuform.playbook(stack), *arguments, expect=1)
    assert errors(report) == [why]
    return finding(report, why)["summary"]


def test_a_read_only_node_refuses_every_way_of_changing_it(gpuform, node, toolkit, ssh):
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    gpuform.apply({"libraries": ["libc.so.6"]})
    gpuform("apply", playbook(gpuform, stack, drift={"action": "repair"}), "--yes")
    operator, rollback = gpuform.folder / "state/tls", "rollback {}"
    token = re.search(r'token: "\w+"', ask(node, operator, AGENT + "Plan", rollback))[0]

    limit(node, "read_only: yes")
    rule = f"{POLICY}:2 has `read_only: true`"
    assert gpuform.host("apply", "play.yaml", "--yes")["outcome"] == "unchanged"
    with Watch(gpuform) as watch:
        watch.verified()
        node.sh(f"rm {CONF}")
        assert rule in watch.event("repair_failed")["repair_trouble"]
    before = node.stack(), listing(node, "/var/lib/gpuform/blobs")

    plan = gpuform("plan", "play.yaml", expect=1).stdout
    assert "register /usr/local/cuda-13.0/lib64" in plan and "policy.denied" in plan
    ssh.admit(node)
    for command in [
        ["apply", "play.yaml"],
        ["apply", "play.yaml", "--ssh"],
        ["rollback", "node1"],
        ["repair", "node1"],
        ["gc", "--keep", "0"],
    ]:
        report = gpuform.host(*command, "--yes", expect=1)
        assert rule in says(report, "policy.denied"), command
        assert report["outcome"] == ("unchanged" if command[0] == "repair" else "refused")
        assert "must be installed" not in says(report, "policy.denied")
    # A client that does not ask for a plan first, or that has one from before.
    for method, request in [("Apply", rollback), ("Stage", rollback), ("Apply", "collect {}")]:
        assert rule in ask(node, operator, AGENT + method, f"request {{ {request} }} {token}")
    blob = f'sha256: "{hashlib.sha256(b"x").hexdigest()}" data: "x"'
    assert "read_only" in call(node, operator, AGENT + "PutBlob", blob).complaint
    assert (node.stack(), listing(node, "/var/lib/gpuform/blobs")) == before

    written = listing(node, POLICY)
    gpuform("unenroll", "node1", "--yes")
    gpuform("enroll", "node1", "--yes")
    assert listing(node, POLICY) == written
    limit(node, "read_only: no")
    assert gpuform.apply(stack)["state"] == "verified"


def test_units_and_folders_are_judged_by_the_steps_that_would_be_taken(
    gpuform, node, toolkit, index
):
    add_tenant(node)
    unit(node, "ExecStart=/bin/sleep infinity\n[Unit]\nRequires=model.service", "router", True)
    node.sh("mkdir -p /srv/envs /srv/private; ln -s ../private /srv/envs/out; ln -s srv /data")
    stack = on_toolkit(toolkit, "13.0.1")
    quiet = on_toolkit(toolkit, "13.0.1", restart="never")
    cuda = "/usr/local/cuda*"
    asks = {"get": "http://127.0.0.1:30000", "headers_file": "/srv/envs/out/key"}
    for rules, wanted, words in [
        ("units: [other]", stack, "restart model.service: `units` at"),
        ("units: [model]", stack, "restart router.service"),
        ("units: []", quiet, "change the drop-in of model.service"),
        ("folders: /srv", quiet, "change /usr/local/cuda-13.0: `folders` at"),
        (f"folders: {cuda}", quiet, f"cache must be set aside: .* change {CACHE}"),
        (f"folders: {cuda}", {"toolkits": [toolkit("13.0.1", ldconfig=True)]}, "ld.so.conf.d"),
        (
            "folders: /srv/envs",
            {"services": [{"unit": "model", "ready": asks}]},
            "read /srv/envs/out/key, which is /srv/private/key",
        ),
        ("folders: /srv/envs", environment(index, "/srv/envs/out/a"), "which is /srv/private/a"),
        ("folders: /srv/envs", environment(index, "/srv/envs2"), "change /srv/envs2"),
        (
            "folders: /srv/envs",
            environment(index, "/srv/envs/a", interpreter="/usr/bin/python3"),
            "run /usr/bin/python3",
        ),
    ]:
        limit(node, rules)
        said = refusal(gpuform, wanted)
        assert re.search(words, said) and f"{POLICY}:2" in said, said
    limit(node, "folders: /data/envs")
    assert gpuform.host("plan", gpuform.playbook(environment(index, "/srv/envs/a")))["changes"]

    # The caches that the service does not have need no leave.
    limit(node, f"units: [mod*]\nfolders: [{cuda}, {CACHE}]")
    assert "set aside the JIT caches" in summaries(gpuform.apply(quiet, expect=3))
    gpuform.apply(on_toolkit(toolkit, "13.0.2", restart="never"), expect=3)
    limit(node, f"folders: {cuda}")
    assert CACHE in says(gpuform.host("rollback", "node1", "--yes", expect=1), "policy.denied")
    report = gpuform.host("gc", "--keep", "0", "--yes", expect=1)
    assert "delete /home/serve/.cache/.flashinfer.kept" in says(report, "policy.denied")


def test_packages_are_judged_with_all_that_they_bring(gpuform, node, apt):
    apt(node)
    before = node.packages()
    limit(node, "packages: [cuda-cudart-13-0]")
    report = gpuform.apply({"packages": ["cuda-cudart-13-0"]}, expect=1)
    assert "install the package cuda-toolkit-" in says(report, "policy.denied")
    assert node.packages() == before
    limit(node, "packages: [cuda-*]")
    assert gpuform.host("plan", "play.yaml")["changes"]


def test_a_policy_in_doubt_forbids_every_change_but_not_recovery(gpuform, node, toolkit):
    as_found = node.stack()
    node.stall("ldconfig")
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    with gpuform.start("apply", gpuform.playbook(stack), "--yes") as applying:
        node.wait_for_stall()
        limit(node, "read_onyl: true")
        node.sh("systemctl kill --signal KILL gpuform-agent")
        applying.kill()
    node.sh("systemctl restart gpuform-agent")
    assert node.stack() == as_found

    warning = finding(gpuform.host("status"), "policy.invalid")
    assert warning["severity"] == "warning" and "Did you mean 'read_only'?" in warning["summary"]
    for fault, words in [
        (f"echo 'version: 2' > {POLICY}", "it has version 2"),
        (f"echo 'version: 1' > {POLICY}; chmod 666 {POLICY}", f"can write {POLICY}"),
        (f"chmod 644 {POLICY}; chown nobody /etc/gpuform", "can write /etc/gpuform, and so"),
        (f"chown root /etc/gpuform; ln -sf /mnt/none {POLICY}", "No such file"),
        (f"rm {POLICY}; mkfifo {POLICY}", "not a regular file"),
    ]:
        node.sh(fault)
        assert words in refusal(gpuform, stack, why="policy.invalid")
    assert errors(gpuform.apply(stack, expect=1)) == ["policy.invalid"]


def test_no_playbook_reaches_gpuforms_own_files(gpuform, node, toolkit, index):
    node.sh("ln -s /etc /srv/etc; ln -s /var/lib/gpuform /srv/state")
    for path in [
        POLICY,
        "/srv/etc/gpuform/policy.yaml",
        "/srv/state/blobs",
        "/etc/systemd/system/gpuform-agent.service.d",
    ]:
        assert path in refusal(gpuform, environment(index, path), why="path.reserved")

    # A cache is set aside, and a variable says where it is.
    limit(node, "units: [model]")
    caches = "TRITON_CACHE_DIR=/srv/etc/gpuform TORCH_EXTENSIONS_DIR=/var/lib/gpuform/blobs"
    unit(node, f"ExecStart=/bin/sleep infinity\nEnvironment={caches}", "model", start=True)
    before = listing(node, "/etc/gpuform")
    said = says(gpuform.apply(on_toolkit(toolkit, "13.0.1")), "cache.stale")
    assert "/etc/gpuform stays as it is" in said and "/blobs stays as it is" in said
    assert listing(node, "/etc/gpuform") == before
