"""Guests that have booted already. To go on from a snapshot takes a tenth of the time of a boot."""

import time

from guest.machine import QEMU, Guest
from lab.caches import cached
from lab.programs import run


def boot_and_save(folder, disk, repository, _fit):
    with Guest(folder, disk) as guest:
        guest.offer(repository)
        guest.wait_for_boot()
        guest.sh("systemctl is-system-running --wait || systemctl --failed; apt-get update; sync")
        guest.save_snapshot()


def booted_guest(folder, disk, repository):
    """A fresh guest that runs from `disk`, and whose apt knows and reaches `repository`."""
    # The saved memory fits only the same devices, and the very disk that it was saved with.
    fit = QEMU, run("qemu-system-x86_64", "--version").stdout, disk.stat().st_mtime_ns
    snapshot = cached("guest-snapshot", boot_and_save, disk, repository, fit)
    guest = Guest(folder, snapshot / "disk.qcow2", snapshot / "memory")
    guest.offer(repository)
    guest.wait_for_boot()
    # Its clock stopped with the snapshot, so a new certificate would not be valid yet.
    guest.sh(f"date --set=@{time.time()}")
    return guest
