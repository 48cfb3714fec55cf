"""pytest's fixtures. Once NVIDIA's wheels are fetched, the tests move into the lab's own network."""

import ctypes
import fcntl
import hashlib
import inspect
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab.mirror import build_redist
from lab.nodes import BIN, DEV_CACHE, TOP, Controller, Node, lab, run
from lab.packages import build_apt_repository, build_runfile_tree
from lab.server import Server

DOWNLOADS = DEV_CACHE / "downloads"
HUB = "10.77.0.1"
CLONE_NEWNET = 0x40000000
MACHINE_NETWORK = os.open("/proc/self/ns/net", os.O_RDONLY)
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


def online(*command):
    """Runs a command that needs the user's package index."""
    network = f"/proc/{os.getpid()}/fd/{MACHINE_NETWORK}"
    env = os.environ | {"XDG_CACHE_HOME": str(DOWNLOADS)}
    return run("nsenter", f"--net={network}", *command, env=env)


def fetch(playbook):
    """Locks a playbook against the real index, and fills the shared download cache."""
    online(BIN / "gpuform", "lock", playbook, "--fetch", "linux-x86_64")
    return json.loads(playbook.with_suffix(".lock").read_text())


@pytest.fixture(scope="session", autouse=True)
def network():
    with tempfile.TemporaryDirectory(dir=DEV_CACHE, prefix="lab-") as folder:
        os.environ["LAB"] = folder
        try:
            with open(lab("hub").stdout.strip()) as hub:
                assert ctypes.CDLL(None).setns(hub.fileno(), CLONE_NEWNET) == 0
            yield
        finally:
            lab("clean")


def fetch_wheels(folder, wanted):
    """Release to component to (version, file name, path)."""
    found = {}
    for release, components in wanted.items():
        playbook = folder / f"wheels-{release}.yaml"
        toolkit = {"version": release, "source": "pypi", "components": components}
        playbook.write_text(json.dumps({"stack": {"toolkits": [toolkit]}}))
        found[release] = {
            one["component"]: (
                one["version"],
                one["file"],
                DOWNLOADS / "gpuform/v1" / one["sha256"],
            )
            for one in fetch(playbook)["toolkits"][0]["platforms"][0]["artifacts"]
        }
    return found


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    return fetch_wheels(tmp_path_factory.mktemp("wheels"), WHEELS)


def cached(name, build, *inputs):
    """A folder that `build` fills, kept until its module or its inputs change. Do not change it."""
    recipe = Path(inspect.getfile(build)).read_bytes() + repr(inputs).encode()
    folder = DEV_CACHE / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    with open(DEV_CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            for stale in DEV_CACHE.glob(f"{name}-*"):
                shutil.rmtree(stale)
            build(folder, *inputs)
            (folder / ".complete").touch()
    return folder


@pytest.fixture(scope="session")
def redist(wheels):
    """A folder in the layout of NVIDIA's server."""
    return cached("redist", build_redist, wheels)


@pytest.fixture
def apt(redist):
    """Gives a node an apt repository in NVIDIA's image, and installs packages from it."""
    folder = cached("debs", build_apt_repository, redist)
    stanzas = json.loads((folder / "stanzas.json").read_text())
    with Server(folder, address=HUB) as repository:

        def offer(node, *install, without=()):
            offered = [stanza for name, stanza in stanzas.items() if name not in without]
            repository.pages["/Packages"] = "\n".join(offered).encode()
            node.write("/etc/apt/sources.list", f"deb [trusted=yes] {repository.url} ./\n")
            node.sh(f"apt-get update && apt-get install --yes {' '.join(install)}")

        yield offer


@pytest.fixture
def runfile(redist, tmp_path):
    """Installs a toolkit on a node as NVIDIA's runfile would."""

    def install(node, release, *keys):
        version = release.rpartition(".")[0]
        root = f"/usr/local/cuda-{version}"
        build_runfile_tree(tmp_path / "runfile", redist, release, keys)
        node.copy_in(tmp_path / "runfile", root)
        shutil.rmtree(tmp_path / "runfile")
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
        lab("up", *(node.number for node in nodes))
        for node in nodes:
            gpuform("cert", "issue", node.name)
            lab("agent", node.number, BIN / "gpuform-agent", gpuform.folder / "certs" / node.name)
        hosts = {node.name: {"address": node.address} for node in nodes}
        gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
        return nodes

    yield start
    for node in nodes:
        lab("wipe", node.number)


@pytest.fixture
def node(boot):
    return boot(1)[0]


@pytest.fixture
def demo_playbook(gpuform):
    playbook = Path(shutil.copy(TOP / "playbooks/side-by-side.yaml", gpuform.folder))
    fetch(playbook)
    return playbook.name
