"""The packages that tools/package makes, and Debian's packages for nodes, which have no mirror."""

import json
import os
import shutil

from lab.caches import cached, fill_once, online
from lab.programs import TOP, run
from lab.workers import run_folder

UNIT = "gpuform-agent"
PACKAGED = "/usr/bin/gpuform-agent"


def pack(folder):
    run(TOP / "tools/package", folder)


def dist(pattern):
    """The one file of `./run package` that matches. They are made once for all tests of a run."""
    (found,) = fill_once(run_folder() / "dist", pack).glob(pattern)
    return found


def send(node, *files):
    """Copies files to the node, and returns their paths there as words for its shell."""
    for file in files:
        node.copy_in(file, f"/srv/{file.name}")
    return " ".join(f"/srv/{file.name}" for file in files)


def download(folder, base, relations):
    (folder / "partial").mkdir(parents=True)
    online(
        "apt-get",
        f"-oDir::State::status={base}/var/lib/dpkg/status",
        f"-oDir::Cache::archives={folder}",
        "-oDir::Cache::pkgcache=",
        "-oDebug::NoLocking=1",
        *("satisfy", "--yes", "--download-only", "--no-install-recommends", relations),
    )


def from_debian(name, relations):
    """A folder of the packages that a node needs to meet `relations`, as Depends has them."""
    return cached(f"debian-{name}", download, os.environ["LAB_BASE"], relations)


def controller_libraries():
    """What the controller's package says that it needs of Debian."""
    needs = run("dpkg-deb", "--field", dist("gpuform_*.deb"), "Depends").stdout.strip().split(", ")
    return [one for one in needs if not one.startswith("gpuform")]


def add_libraries(node):
    """Installs those on a node of the lab's own base, and nothing else."""
    debs = list(from_debian("libraries", ", ".join(controller_libraries())).glob("*.deb"))
    if debs:
        node.sh(f"dpkg --force-unsafe-io --install {send(node, *debs)}")


def certify(gpuform, node):
    gpuform("cert", "issue", node.name)
    node.sh("mkdir -p /etc/gpuform")
    node.copy_in(gpuform.folder / "certs" / node.name, "/etc/gpuform/tls")


def newer(deb, folder):
    """The agent's package as a later release, with a program that differs."""
    run("dpkg-deb", "--raw-extract", deb, folder / "newer")
    run("sed", "-i", "/^Version:/s/$/.1/", folder / "newer/DEBIAN/control")
    with (folder / "newer/usr/bin/gpuform-agent").open("ab") as program:
        program.write(b"newer")
    run("dpkg-deb", "-Znone", "--build", folder / "newer", folder / "newer.deb")
    shutil.rmtree(folder / "newer")
    return folder / "newer.deb"


def shown(node, name, unit=UNIT):
    return node.sh(f"systemctl show -P {name} {unit}")


def running_program(node):
    """None unless the daemon is up."""
    if shown(node, "ActiveState") != "active":
        return None
    return node.sh(f"readlink /proc/{shown(node, 'MainPID')}/exe", expect=None)


def apply_locally(node, stack):
    """The main job, by the node's own `gpuform`, in a folder that has nothing else."""
    node.write("/root/job/play.yaml", json.dumps({"name": "test", "stack": stack}))
    said = node.sh("cd /root/job; gpuform apply play.yaml --local --yes --json")
    return json.loads(said)["hosts"][0]
