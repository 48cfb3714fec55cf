"""Disks for the tests of Debian's real driver. They have no GPU, since it cannot drive a simulated one."""

import inspect

from guest import debian_driver
from guest.chroot import Chroot
from guest.debian_driver import NEWER_KERNEL, OPEN, PROPRIETARY
from guest.disk import recipe, write_disk
from lab.caches import cached


def build_with_open_driver(folder, _recipe):
    with Chroot(folder / "root") as chroot:
        debian_driver.add_builds(chroot, OPEN)
        debian_driver.add_builds(chroot, PROPRIETARY)
        debian_driver.configure_dkms(chroot)
        debian_driver.install(chroot, OPEN)
        # It cannot start with no GPU.
        chroot.sh("systemctl disable nvidia-persistenced")
        write_disk(chroot, folder / "disk.img")


def build_with_newer_kernel(folder, _recipe):
    with Chroot(folder / "root") as chroot:
        debian_driver.add_builds(chroot, OPEN, has_newer_kernel=True)
        debian_driver.configure_dkms(chroot)
        chroot.install(debian_driver.newer_kernel_repository(), *NEWER_KERNEL)
        write_disk(chroot, folder / "disk.img")


def open_driver_disk():
    """A host that runs the release's open modules."""
    inputs = [*recipe(), inspect.getsource(debian_driver), debian_driver.repository()]
    return cached("guest-open-driver", build_with_open_driver, inputs) / "disk.img"


def newer_kernel_disk():
    """A host with no driver. It runs the release's kernel, and has the security update's too."""
    inputs = [*recipe(), inspect.getsource(debian_driver), debian_driver.newer_kernel_repository()]
    return cached("guest-newer-kernel", build_with_newer_kernel, inputs) / "disk.img"
