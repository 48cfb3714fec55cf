"""The slow tests of a driver's change in a QEMU guest: Debian's packages, Secure Boot, power cuts."""

import pytest

from guest import debian_driver, stand_in
from guest.debian_disks import newer_kernel_disk, open_driver_disk
from guest.debian_driver import OPEN, PROPRIETARY, version_of
from guest.host import (
    answer,
    installed_driver,
    loaded_driver,
    managed,
    server_run,
    stack,
    wait_for_recovery,
)
from guest.machine import Guest
from guest.secure_boot import secure_boot_options
from guest.snapshots import booted_guest
from guest.stand_in import NEW, OLD
from guest.system import kernel_release
from lab.reports import errors, says

pytestmark = [pytest.mark.heavy, pytest.mark.unsanitized]
HOUR = 3600


def test_debians_real_packages_go_there_and_back(gpuform, tmp_path):
    old, new = version_of(OPEN), version_of(PROPRIETARY)
    booted = booted_guest(tmp_path / "guest", open_driver_disk(), debian_driver.repository())
    with managed(booted, gpuform) as guest:
        before = installed_driver(guest)
        assert old != new and loaded_driver(guest) == old
        driver = {"version": new, "modules": "proprietary", "persistence": False}
        driver["parameters"] = {"nvidia": {"NVreg_EnableMSI": 0}}
        assert gpuform.apply({"driver": driver}, timeout=HOUR)["outcome"] == "changed"
        assert f"x86_64 Kernel Module  {new}" in guest.sh("cat /proc/driver/nvidia/version")
        assert f"/usr/lib/x86_64-linux-gnu/nvidia/current/libcuda.so.{new}" in installed_driver(
            guest
        )
        assert guest.sh("dpkg --audit") == ""
        # Debian loads the modules under other names, and its initramfs has a copy of their settings.
        guest.reboot()
        assert loaded_driver(guest) == new
        assert "EnableMSI: 0" in guest.sh("cat /proc/driver/nvidia/params")

        guest.offer(None)
        guest.sh("rm -rf /var/lib/apt/lists/* /var/cache/apt/*")
        assert gpuform.host("rollback", guest.name, "--yes", timeout=HOUR)["outcome"] == "changed"
        assert f"Open Kernel Module for x86_64  {old}" in guest.sh(
            "cat /proc/driver/nvidia/version"
        )
        assert installed_driver(guest) == before and len(guest.consoles) == 2


def test_the_real_module_that_does_not_compile_for_the_next_kernel_is_refused(gpuform, tmp_path):
    booted = booted_guest(tmp_path / "guest", newer_kernel_disk(), debian_driver.repository())
    with managed(booted, gpuform) as guest:
        before = installed_driver(guest)
        (newer,) = set(guest.sh("ls /lib/modules").split()) - {kernel_release()}
        driver = {"version": version_of(OPEN), "persistence": False}
        report = gpuform.apply({"driver": driver}, expect=1, timeout=HOUR)
        assert (report["outcome"], errors(report)) == ("refused", ["driver.build"])
        assert newer in says(report, "driver.build")
        assert "pci_resize_resource" in says(report, "driver.build")
        assert installed_driver(guest) == before and guest.sh("dpkg --audit") == ""


def test_secure_boot_takes_only_modules_with_an_enrolled_key(gpuform, tmp_path):
    disk = stand_in.serving_disk()
    options = secure_boot_options(tmp_path / "firmware", disk.with_name("mok.pub").read_bytes())
    with managed(Guest(tmp_path / "guest", disk, qemu_options=options), gpuform) as guest:
        guest.offer(stand_in.repository())
        guest.sh("apt-get update")
        assert guest.sh("cat /sys/module/module/parameters/sig_enforce") == "Y"
        before = installed_driver(guest), server_run(guest)

        # DKMS then makes a new key. It has the same subject, but nobody has enrolled it.
        guest.sh("mv /var/lib/dkms/mok.* /root")
        report = gpuform.apply(stack(NEW), expect=1)
        assert (report["outcome"], errors(report)) == ("refused", ["driver.signature"])
        assert (installed_driver(guest), server_run(guest)) == before

        guest.sh("mv /root/mok.* /var/lib/dkms")
        assert gpuform.apply(stack(NEW))["state"] == "verified"
        assert (loaded_driver(guest), answer(guest)) == (NEW, NEW)


# Each waits for its moment of the switch, and keeps the switch from going on.
MOMENTS = {
    "dpkg_unpacks": f"""
        until [ -e /usr/lib/x86_64-linux-gnu/libcuda.so.{NEW} ]; do sleep 0.2; done
        kill -STOP $(pidof dpkg)""",
    "the_new_module_runs": f"""
        until grep -qs {NEW} /sys/module/nvidia/version; do sleep 0.2; done
        systemctl kill --signal=STOP gpuform-agent""",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_power_cut_in_mid_switch_is_undone_at_the_next_boot(gpuform, tmp_path, moment):
    booted = booted_guest(tmp_path / "guest", stand_in.serving_disk(), stand_in.repository())
    with managed(booted, gpuform) as guest:
        before = installed_driver(guest)
        with gpuform.start("apply", gpuform.playbook(stack(NEW)), "--yes") as controller:
            try:
                guest.sh(MOMENTS[moment])
            finally:
                controller.kill()
        guest.cut_power()
        guest.offer(None)
        guest.power_on()
        wait_for_recovery(guest)
        assert (loaded_driver(guest), answer(guest)) == (OLD, OLD)
        assert installed_driver(guest) == before and guest.sh("dpkg --audit") == ""
