"""pytest's fixtures. Each process has a lab of its own, and its tests run in that lab's network."""

import ctypes
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab.caches import DOWNLOADS, cached, fetch
from lab.controller import Controller
from lab.mirror import build_redist
from lab.nodes import COMPILING, Node, StockNode, boot_with_agents, lab
from lab.nvidia_wheels import fetch_wheels
from lab.packages import build_apt_repository, build_runfile
from lab.programs import TOP
from lab.server import Server
from lab.workers import run_folder

HUB = "10.77.0.1"
CLONE_NEWNET = 0x40000000
# Decompressing a larger archive would take seconds in each test that installs it.
LARGEST_COMPRESSED_ARCHIVE = 10 << 20
WHEELS = {
    "12.8.1": ["cudart", "nvrtc", "curand"],
    "13.0.1": ["nvcc", "nvrtc", "curand"],
    "13.0.2": ["cudart"],
}


def pytest_addoption(parser):
    parser.addoption("--heavy", action="store_true", help="also run the tests that need gigabytes")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--heavy"):
        items[:] = [item for item in items if not item.get_closest_marker("heavy")]


@pytest.fixture
def heavy(request):
    """Whether --heavy was given, for a test that has a short form and a whole one."""
    return request.config.getoption("--heavy")


@pytest.fixture(scope="session", autouse=True)
def network():
    """Makes this process's lab and joins its network, where no other worker's ports clash."""
    # The lab is removed with the run's folder.
    os.environ["LAB"] = tempfile.mkdtemp(dir=run_folder(), prefix="lab-")
    # For memoized-nvcc, which runs as any user. Each run of the tests compiles anew.
    objects = run_folder() / "shared/objects"
    objects.mkdir(parents=True, exist_ok=True)
    objects.chmod(0o777)
    os.environ["LAB_SHARED"] = str(objects.parent)
    with open(lab("hub").stdout.strip()) as hub:
        assert ctypes.CDLL(None).setns(hub.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="session")
def wheels():
    return fetch_wheels(WHEELS)


@pytest.fixture(scope="session")
def plain_redist(wheels):
    """A folder in the layout of NVIDIA's server."""
    return cached("mirror", build_redist, wheels, LARGEST_COMPRESSED_ARCHIVE)


@pytest.fixture
def redist(request, wheels, plain_redist, heavy):
    """`plain_redist`, or a copy with tests/lab/memoized-nvcc for a test that has that mark."""
    if heavy or not request.node.get_closest_marker("memoized_nvcc"):
        return plain_redist
    script = (TOP / "tests/lab/memoized-nvcc").read_text()
    return cached("mirror", build_redist, wheels, LARGEST_COMPRESSED_ARCHIVE, script)


@pytest.fixture
def apt(redist):
    """Gives a node an apt repository in NVIDIA's image, and installs packages from it."""
    folder = cached("apt", build_apt_repository, redist)
    stanzas = json.loads((folder / "stanzas.json").read_text())
    with Server(folder, address=HUB) as repository:

        def offer(node, *install, without=()):
            offered = [stanza for name, stanza in stanzas.items() if name not in without]
            repository.pages["/Packages"] = "\n".join(offered).encode()
            node.write("/etc/apt/sources.list", f"deb [trusted=yes] {repository.url} ./\n")
            node.sh(f"apt-get update && apt-get install --yes {' '.join(install)}")

        yield offer


@pytest.fixture
def runfile(redist):
    """Installs a toolkit on a node as NVIDIA's runfile would."""

    def install(node, release, *keys):
        version = release.rpartition(".")[0]
        root = f"/usr/local/cuda-{version}"
        node.copy_in(cached("runfile", build_runfile, redist, release, keys) / "toolkit", root)
        node.write(f"/etc/ld.so.conf.d/cuda-{version.replace('.', '-')}.conf", f"{root}/lib64\n")
        node.sh(f"ln -sfn {root}/ /usr/local/cuda; ldconfig")

    return install


@pytest.fixture
def server(redist):
    with Server(redist) as started:
        yield started


@pytest.fixture
def toolkit(server):
    """Makes a playbook's entry for a toolkit from the loopback mirror."""

    def entry(version, *components, **more):
        return {
            "version": version,
            "mirror": server.url,
            "components": components or ["cudart"],
        } | more

    return entry


@pytest.fixture
def gpuform(tmp_path):
    controller = Controller(tmp_path, DOWNLOADS)
    controller("init")
    return controller


@pytest.fixture
def cold_cache(gpuform):
    """Gives the controller an empty download cache."""
    gpuform.env["XDG_CACHE_HOME"] = str(gpuform.folder / "cache")
    return gpuform.folder / "cache/gpuform/v1"


@pytest.fixture
def boot(gpuform):
    """Boots fresh nodes with running agents, and lists them in the inventory."""
    nodes = []

    def start(count):
        nodes.extend(Node(number) for number in range(1, count + 1))
        boot_with_agents(gpuform, nodes)
        hosts = {node.name: {"address": node.address} for node in nodes}
        gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
        return nodes

    yield start
    for node in nodes:
        node.wipe()


@pytest.fixture
def node(boot):
    return boot(1)[0]


@pytest.fixture
def stock_node(gpuform, ssh):
    """Boots a node of "debian12" or "debian13" as a cloud has it, and adds it to the inventory.

    Its apt can install COMPILING and `packages`. With `agent=False` it has only sshd, which admits
    the controller.
    """
    nodes = []

    def start(system, *packages, agent=True):
        number = next(one for one in itertools.count(1) if not Node(one).home.exists())
        node = StockNode(number, system)
        nodes.append(node)
        if agent:
            boot_with_agents(gpuform, [node])
        else:
            node.boot()
            ssh.admit(node)
        node.offer(*COMPILING)
        if packages:
            node.offer(*packages)
        running = [Node(one) for one in range(1, number + 1)]
        ssh.inventory(running)
        return node

    yield start
    for node in nodes:
        node.wipe()


@pytest.fixture
def demo_playbook(gpuform):
    playbook = Path(shutil.copy(TOP / "playbooks/side-by-side.yaml", gpuform.folder))
    fetch(playbook)
    return playbook.name
