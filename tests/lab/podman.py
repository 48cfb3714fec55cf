"""The real Podman in a stock node, with small images and a CDI spec for the simulated driver."""

import functools
import io
import json
import tarfile
import tempfile
from pathlib import Path

from lab.programs import TOP, run

PACKAGES = ("podman", "crun")
# Podman's defaults need an overlay on an overlay, cgroup controllers and a writable /proc/sys.
CONTAINERS_CONF = """[containers]
cgroups = "disabled"
default_sysctls = []
default_ulimits = []
netns = "host"
"""
STORAGE_CONF = """[storage]
driver = "vfs"
runroot = "/run/containers/storage"
graphroot = "/var/lib/containers/storage"
"""
SPEC = """---
cdiVersion: {version}
kind: nvidia.com/gpu
devices:
    - name: all
      containerEdits:
        env:
            - NVIDIA_VISIBLE_DEVICES=void
containerEdits:
    mounts:
        - hostPath: {libraries}/libcuda.so.{driver}
          containerPath: /usr/lib/libcuda.so.1
          options: [ro, nosuid, nodev, bind]
"""


@functools.cache
def root_archive():
    """Only the server, libc and the loader, which is in none of the folders that it searches."""
    with tempfile.TemporaryDirectory() as folder:
        server = Path(folder, "server")
        run("cc", TOP / "tests/lab/container_server.c", "-o", server)
        libraries = [word for word in run("ldd", server).stdout.split() if word.startswith("/")]
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            tar.add(server, "server")
            for library in libraries:
                tar.add(library, library.lstrip("/"))
        return archive.getvalue()


def install_podman(node):
    """`node` must have been offered PACKAGES."""
    node.sh(f"apt-get install --yes --no-install-recommends {' '.join(PACKAGES)}")
    node.write("/etc/containers/containers.conf", CONTAINERS_CONF)
    node.write("/etc/containers/storage.conf", STORAGE_CONF)
    node.write("/srv/root.tar", root_archive())


def import_image(node, name, **variables):
    changes = [f"ENV {key}={value}" for key, value in variables.items()]
    changes.append(f"ENTRYPOINT {json.dumps(['/server'])}")
    node.run("podman", "import", *(f"--change={one}" for one in changes), "/srv/root.tar", name)


def write_spec(node, driver, folder="/etc/cdi", version="0.5.0", libraries="/usr/lib"):
    text = SPEC.format(driver=driver, version=version, libraries=libraries)
    node.write(f"{folder}/nvidia.yaml", text)
