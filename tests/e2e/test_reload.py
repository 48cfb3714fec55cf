"""No reload of systemd that gpuform causes takes the GPUs from a container."""

import json

import pytest

from lab.containers import Container
from lab.dist import dist, running_program, send, shown
from lab.fixtures import HUB
from lab.packages import Repository
from lab.programs import wait_until
from lab.reports import finding, says
from lab.server import Server
from lab.stacks import doctor, unit

UNMARKED = {"services": [{"unit": "model"}]}
SLEEPS = "ExecStart=/bin/sleep 999"


def marked(mark):
    return {"services": [{"unit": "model", "environment": {"MARK": mark}}]}


def run_commands_in(node, fix):
    node.sh("\n".join(line for line in fix.splitlines() if line.startswith("systemctl ")))


def test_only_a_container_that_would_lose_its_gpus_stops_a_reload(node):
    safe = {given: Container(node, given) for given in ("cdi", "privileged", "none", "host-dev")}
    node.sh("gpuform-agent reload-systemd")
    assert safe["cdi"].has_gpus() and safe["privileged"].has_gpus()

    hooked = Container(node)
    said = node.sh("gpuform-agent reload-systemd 2>&1", expect=4)
    assert "1 container" in said and hooked.scope in said and hooked.has_gpus()
    # What the guard is there for.
    node.sh("systemctl daemon-reload")
    wait_until(lambda: not hooked.has_gpus(), 10)


def test_a_change_is_refused_before_anything_stops_and_the_fix_works(gpuform, node):
    unit(node, SLEEPS, "model", start=True)
    gpuform.apply(marked("one"))
    container, first_run = Container(node), shown(node, "InvocationID", "model")
    assert gpuform.apply(marked("one"))["outcome"] == "unchanged"
    finding(gpuform.host("rollback", "node1", "--yes", expect=1), "service.reload")
    refusal = finding(gpuform.apply(UNMARKED, expect=1), "service.reload")
    assert container.has_gpus() and shown(node, "InvocationID", "model") == first_run
    # systemd reads a file of variables at each start, with no reload.
    assert gpuform.apply(marked("two"))["outcome"] == "changed" and container.has_gpus()

    run_commands_in(node, refusal["fix"])
    assert container.has_gpus()
    assert gpuform.apply(UNMARKED)["outcome"] == "changed" and container.has_gpus()


@pytest.mark.parametrize("given", ["hook", "mknod"])
def test_an_undo_spares_a_container_that_started_during_the_change(gpuform, node, given):
    node.write(
        "/opt/gate", '[ "$MARK" = bad ] || exit 0\ntouch /run/held; read _ < /run/go; exit 1'
    )
    node.sh("mkfifo /run/go")
    unit(node, f"ExecStartPre=/bin/sh /opt/gate\n{SLEEPS}", "model", start=True)
    gpuform.apply(UNMARKED)
    applying = gpuform.start("apply", gpuform.playbook(marked("bad")), "--yes", "--json")
    wait_until(lambda: node.has("/run/held"))
    container = Container(node, given)
    node.sh("echo 'exit 0' > /opt/gate.new; mv /opt/gate.new /opt/gate; echo > /run/go")
    (report,) = json.loads(applying.communicate()[0])["hosts"]
    assert report["outcome"] == "rolled_back" and shown(node, "ActiveState", "model") == "active"
    # Nodes that a container has made for itself win it no GPU, so systemd is not reloaded.
    assert container.has_gpus() == (given == "hook")
    assert shown(node, "NeedDaemonReload", "model") == ("no" if given == "hook" else "yes")


def test_a_package_whose_script_reloads_spares_a_container(gpuform, node, tmp_path):
    repository = Repository(tmp_path / "repository")
    repository.pack("reloads", scripts={"postinst": "#!/bin/sh\nsystemctl daemon-reload\n"})
    hooked, self_made = Container(node), Container(node, "mknod")
    with Server(repository.folder, address=HUB) as server:
        server.pages["/Packages"] = repository.stanzas["reloads"].encode()
        node.write("/etc/apt/sources.list", f"deb [trusted=yes] {server.url} ./\n")
        node.sh("apt-get update")
        finding(
            gpuform.host("plan", gpuform.playbook({"packages": ["reloads"]}), expect=1),
            "service.reload",
        )
        refused = gpuform.apply({"packages": ["reloads"]}, expect=1)
        assert self_made.scope in says(refused, "service.reload")
        assert refused["outcome"] == "refused" and "reloads" not in node.packages()
        self_made.stop()
        assert gpuform.apply({"packages": ["reloads"]})["outcome"] == "changed"
    assert "reloads" in node.packages() and hooked.has_gpus()


def test_enrolling_and_unenrolling_spare_a_container(gpuform, ssh, bare):
    (node,) = bare(1)
    container = Container(node)

    def enroll(port, expect=0):
        hosts = {"node1": {"address": node.address, "port": port}}
        gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
        return gpuform.host("enroll", "--yes", expect=expect)

    assert enroll(7500)["outcome"] == "changed" and container.has_gpus()
    first_run = shown(node, "InvocationID")
    assert "set-property" in says(enroll(7501, expect=1), "service.reload")
    assert shown(node, "InvocationID") == first_run
    gpuform("unenroll", "node1", "--yes")
    assert not running_program(node)
    assert enroll(7500)["outcome"] == "changed" and container.has_gpus()

    container.stop()
    assert enroll(7501)["outcome"] == "changed"


def test_a_running_agent_gets_its_first_drop_in(gpuform, bare):
    (node,) = bare(1)
    gpuform("enroll", "--yes")
    gpuform.write("inventory.yaml", f"hosts: {{node1: {{address: {node.address}, port: 7500}}}}")
    assert gpuform.host("enroll", "--yes")["outcome"] == "changed"


@pytest.mark.unsanitized
def test_the_packages_hooks_spare_a_container(gpuform, bare):
    (node,) = bare(1)
    container = Container(node)
    gpuform("cert", "issue", node.name)
    node.sh("mkdir /etc/gpuform")
    node.copy_in(gpuform.folder / "certs" / node.name, "/etc/gpuform/tls")
    install = f"dpkg --install {send(node, dist('gpuform-*.deb'))}"
    own = "/etc/systemd/system/gpuform-agent.service.d/own.conf"
    node.write(own, "[Service]\n")
    node.sh(install)
    assert running_program(node) and container.has_gpus()
    node.write(own, "[Service]\nNice=1\n")
    assert "was not reloaded" in node.sh(install)
    node.sh("dpkg --purge gpuform-agent")
    assert not running_program(node) and container.has_gpus()


def test_the_doctor_advises_no_unguarded_reload(node):
    unit(node, f"Environment=CUDA_HOME=/usr/local/cuda\n{SLEEPS}", "model", start=True)
    node.sh("echo '# edited' >> /etc/systemd/system/model.service")
    advice = says(doctor(node, "--unit model --static"), "service.environment")
    assert "gpuform-agent reload-systemd" in advice and "daemon-reload" not in advice
    node.sh("gpuform-agent reload-systemd")
    assert shown(node, "NeedDaemonReload", "model") == "no"
