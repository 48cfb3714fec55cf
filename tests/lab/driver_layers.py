"""Cached layers over a node's base: a simulated kernel with DKMS, and an installed driver."""

import contextlib
import os
from pathlib import Path

from lab.caches import cached
from lab.driver_packages import apt_repository, rpm_repository
from lab.driver_runfile import driver_runfile
from lab.nodes import Node
from lab.programs import TOP, run
from lab.server import Server
from lab.simulated_kernels import SOURCES, install_simulated_kernel, module_source
from lab.stock import build_repository, stock_root

HUB = "10.77.0.1"
OLD, NEW = "570.172.08", "580.95.05"
# The repositories also have an earlier release of the new branch, and a later branch.
VERSIONS = (OLD, "580.65.06", NEW, "590.48.01")
# A real kernel's headers bring gcc.
BUILDING = ["dkms", "gcc"]
# What an administrator would have installed for the old driver.
INSTALLED = {
    "ubuntu": "nvidia-dkms-570-open nvidia-utils-570 nvidia-compute-utils-570",
    "debian": "nvidia-kernel-open-dkms nvidia-driver-cuda",
    "rpm": "kmod-nvidia-open-dkms nvidia-driver-cuda",
}
# Makes a Debian node one that has only dnf. Debian keeps rpm's database in the caller's home.
BECOME_RPM_HOST = """
    mkdir -p /etc/dnf/vars /etc/rpm
    echo 9 >/etc/dnf/vars/releasever
    echo '%_dbpath /var/lib/rpm' >/etc/rpm/macros
    echo /usr/lib64 >/etc/ld.so.conf.d/lib64.conf
    rm /usr/bin/apt-get"""


def repository(scheme, versions=VERSIONS):
    sources = {version: module_source(version) for version in versions}
    return rpm_repository(sources) if scheme == "rpm" else apt_repository(scheme, sources)


@contextlib.contextmanager
def offered(scheme, *nodes, versions=VERSIONS):
    """Serves the repository of "ubuntu", "debian" or "rpm" to those nodes."""
    with Server(repository(scheme, versions), address=HUB) as server:
        for node in nodes:
            if scheme == "rpm":
                text = f"[nvidia]\nname=nvidia\nbaseurl={server.url}\ngpgcheck=0\n"
                node.write("/etc/yum.repos.d/nvidia.repo", text)
            else:
                source = f"deb [trusted=yes] {server.url} ./\n"
                node.write("/etc/apt/sources.list.d/nvidia.list", source)
                node.sh("apt-get update")
        yield server


def save_layer(folder, lower, change):
    """Boots a node on `lower`, changes it, and keeps its own files as a layer for other nodes."""
    node = Node(99)
    node.home.mkdir()
    (node.home / "base").symlink_to(lower)
    try:
        node.boot()
        change(node)
        node.sh("rm -rf /var/log/* /var/lib/apt/lists/* /var/cache/apt/* /var/cache/dnf")
        node.cut_power()
        folder.mkdir()
        run("cp", "-a", node.files, folder / "root")
        (folder / "root/etc/machine-id").write_text("")
    finally:
        node.wipe()


def build_kernel_layer(folder, lower, debs, _sources):
    def change(node):
        node.copy_in(debs, "/run/debs")
        node.write("/etc/apt/sources.list", "deb [trusted=yes] file:/run/debs ./\n")
        node.sh("apt-get update")
        node.run("apt-get", "install", "--yes", "--no-install-recommends", *BUILDING)
        node.write("/etc/apt/sources.list", "")
        install_simulated_kernel(node)

    save_layer(folder, lower, change)


def build_driver_layer(folder, lower, kind, source):
    def change(node):
        if kind == "runfile":
            node.copy_in(source, "/run/driver.run")
            node.write("/etc/modprobe.d/blacklist-nouveau.conf", "blacklist nouveau\n")
            node.sh("sh /run/driver.run --silent")
        elif kind == "rpm":
            node.sh(BECOME_RPM_HOST)
            with offered(kind, node, versions=[OLD]):
                node.sh(f"dnf install --assumeyes {INSTALLED[kind]}")
        else:
            with offered(kind, node, versions=[OLD]):
                node.sh(f"apt-get install --yes {INSTALLED[kind]}")
        node.sh("rm -f /etc/yum.repos.d/nvidia.repo /etc/apt/sources.list.d/nvidia.list")

    save_layer(folder, lower, change)


def layers(kind, system=None):
    """The lower layers of a node, as overlayfs takes them. `system` names a stock base."""
    base = stock_root(system) if system else Path(os.environ["LAB_BASE"])
    system = system or "debian12"
    debs = cached(f"packages-{system}", build_repository, system, base, BUILDING)
    files = [*sorted(SOURCES.iterdir()), TOP / "tests/lab/simulated_kernels.py"]
    texts = [file.read_text() for file in files] + [os.uname().release]
    lower = f"{cached('layer-kernel', build_kernel_layer, base, debs, texts)}/root:{base}"
    if kind == "none":
        return lower
    source = (
        driver_runfile(OLD, module_source(OLD)) if kind == "runfile" else repository(kind, [OLD])
    )
    return f"{cached(f'layer-{kind}', build_driver_layer, lower, kind, source)}/root:{lower}"
