"""Both programs on systems as a cloud has them."""

import json

import pytest

from lab.dist import controller_libraries, dist, running_program, send, shown
from lab.fixtures import HUB
from lab.model import APP, SERVER
from lab.programs import wait_until
from lab.reports import answers, check, errors, finding, summaries
from lab.server import Server
from lab.stacks import doctor, unit
from lab.wheels import Index

PYTHONS = {"debian12": "3.11", "debian13": "3.13"}


@pytest.mark.parametrize("system", PYTHONS)
def test_a_stock_node_lacks_what_compiles_and_its_apt_offers_that(stock_node, system):
    node = stock_node(system)
    assert node.sh('. /etc/os-release; echo "$ID$VERSION_ID"') == system
    assert not node.sh("command -v cc g++ python3.12; find /usr -name Python.h", expect=None)
    offered = node.sh("apt-get install --simulate g++ python3-dev libnuma1")
    assert f"Inst python{PYTHONS[system]}-dev " in offered and "Inst libc6-dev " in offered


@pytest.fixture
def app_index(tmp_path):
    """Two versions of a server, in an index that nodes reach too."""
    with Index(tmp_path / "index", address=HUB) as index:
        for version in "12":
            files = {
                "app/__init__.py": SERVER,
                "app/__main__.py": "from app import main\nmain()\n",
                "app/late.py": f"VERSION = '{version}'\n",
            }
            index.add("app", version, files)
        yield index


def app_environment(index, version):
    python = {"name": "app", "path": APP, "version": "3.13", "index": index.simple}
    return python | {"packages": [f"app=={version}"], "imports": ["app"]}


def test_the_agent_on_debian_13(gpuform, stock_node, toolkit, app_index, heavy):
    """With --heavy, apt also installs g++ 14, and nvcc compiles with it."""
    node = stock_node("debian13", agent=False)
    node.simulate_gpus()
    node.sh("useradd -m serve; mkdir -p /srv/model")
    unit(node, f"User=serve\nExecStart={APP}/bin/python -m app --port 30000", "model")
    assert gpuform.host("enroll", "--yes")["outcome"] == "changed"
    if heavy:
        gpuform.apply({"packages": ["g++"]})

    def stack(version):
        service = {"unit": "model", "python": "app", "toolkit": "13.0"}
        return {
            "toolkits": [toolkit("13.0.1", "nvcc" if heavy else "cudart")],
            "default_toolkit": "13.0",
            "packages": ["libnuma1"],
            "libraries": ["libcudart.so.13", "libnuma.so.1"],
            "python": [app_environment(app_index, version)],
            "services": [service | {"ready": {"get": "http://127.0.0.1:30000/"}}],
        }

    report = gpuform.apply(stack(1))
    assert report["state"] == "verified" and "install libnuma1" in summaries(report)
    assert not heavy or check(report, "toolkit.compile")["result"] == "pass"
    gpuform.apply(stack(2))
    assert node.get(30000) == "2"
    diagnosis = doctor(node)
    assert errors(diagnosis) == [] and answers(diagnosis, "model.service") == ["yes"] * 3

    node.sh("apt-get remove --yes libnuma1; rm /usr/local/cuda")
    drifted = gpuform.host("status", expect=1)
    assert finding(drifted, "drift.packages")
    assert gpuform.host("repair", "node1", "--yes")["state"] == "verified"
    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    assert node.get(30000) == "1"

    node.cut_power()
    node.boot()
    wait_until(lambda: node.get(30000) == "1")


@pytest.mark.unsanitized
def test_the_controllers_package_on_debian_13(stock_node, redist, app_index):
    libraries = [one.split()[0] for one in controller_libraries()]
    node = stock_node("debian13", *libraries, agent=False)
    debs = send(node, dist("gpuform_*.deb"), dist("gpuform-*.deb"))
    node.sh(f"apt-get install --yes --no-install-recommends {debs}")
    assert node.sh("gpuform --version 2>&1 >/dev/null") == ""

    # It enrolls its own host, so both SSH and mutual TLS run on Debian 13's libraries.
    node.write("/etc/gpuform/inventory.yaml", "hosts: {node1: {address: 127.0.0.1}}")
    node.sh("""cd /etc/gpuform; ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519
        cat ~/.ssh/id_ed25519.pub >> ~/.ssh/authorized_keys
        gpuform init; gpuform enroll --accept-new-host-keys --yes""")
    assert running_program(node) == "/usr/bin/gpuform-agent"
    with Server(redist, address=HUB) as mirror:
        toolkit = {"version": "13.0.1", "mirror": mirror.url, "components": ["cudart"]}
        stack = {"toolkits": [toolkit], "python": [app_environment(app_index, 1)]}
        node.write("/etc/gpuform/play.yaml", json.dumps({"name": "test", "stack": stack}))
        node.sh("cd /etc/gpuform; gpuform lock play.yaml; gpuform apply play.yaml --locked --yes")
    node.sh(f"{APP}/bin/python -c 'import app'; systemctl start gpuform-serve")
    wait_until(lambda: 'gpuform_hosts{state="verified"} 1' in (node.get(7448, "/metrics") or ""))
    assert shown(node, "NRestarts", "gpuform-serve") == "0"
