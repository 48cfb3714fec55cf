"""A driver is changed on a real kernel, with real apt, DKMS, udev, systemd and GRUB.

The host is a QEMU guest, and its driver the stand-in of tests/guest/stand_in.py.
"""

import pytest

from guest import stand_in
from guest.host import (
    answer,
    installed_driver,
    loaded_driver,
    managed,
    server_run,
    stack,
    wait_for_recovery,
)
from guest.snapshots import booted_guest
from guest.stand_in import DOES_NOT_COMPILE, DOES_NOT_LOAD, NEW, OLD, PANICS
from lab.reports import errors, says

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def guest(gpuform, tmp_path):
    booted = booted_guest(tmp_path / "guest", stand_in.serving_disk(), stand_in.repository())
    with managed(booted, gpuform):
        yield booted


def give_the_console_to_the_driver(guest):
    """The driver then cannot be unloaded, though every process lets go of it."""
    guest.sh("modprobe nvidia-drm modeset=1")


def test_570_to_580_by_a_reload_and_back_with_no_network(gpuform, guest, heavy):
    before = installed_driver(guest)
    if heavy:
        # The compiler then runs in the guest too.
        guest.sh(f"rm {stand_in.MEMOIZING_FILE}")
    parameters = {"nvidia": {"NVreg_EnableStreamMemOPs": 1}, "nvidia_uvm": {"uvm_disable_hmm": 1}}
    report = gpuform.apply(stack("580", parameters=parameters))
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    assert (loaded_driver(guest), answer(guest)) == (NEW, NEW)
    assert "EnableStreamMemOPs: 1" in guest.sh("cat /proc/driver/nvidia/params")
    assert guest.sh("cat /sys/module/nvidia_uvm/parameters/uvm_disable_hmm") == "Y"
    modes = guest.sh("nvidia-smi --query-gpu=persistence_mode --format=csv,noheader")
    assert modes.split() == ["Enabled"] * stand_in.GPUS
    upgraded = installed_driver(guest)
    assert f"hi nvidia-dkms-580-open {NEW}-0ubuntu1" in upgraded
    assert [line for line in upgraded if OLD in line] == []

    guest.offer(None)
    guest.sh("rm -rf /var/lib/apt/lists/* /var/cache/apt/*")
    guest.repository.requests.clear()
    assert gpuform.host("rollback", guest.name, "--yes")["outcome"] == "changed"
    assert (loaded_driver(guest), answer(guest)) == (OLD, OLD)
    assert guest.sh("cat /sys/module/nvidia_uvm/parameters/uvm_disable_hmm") == "N"
    assert installed_driver(guest) == before
    assert guest.repository.requests == [] and len(guest.consoles) == 1


def test_570_to_580_by_a_reboot(gpuform, guest):
    give_the_console_to_the_driver(guest)
    assert errors(gpuform.apply(stack(NEW, reboot="never"), expect=1)) == ["reboot.forbidden"]

    report = gpuform.apply(stack(NEW))
    assert report["plan"]["reboot"] == "expected"
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    assert len(guest.consoles) == 2
    assert (loaded_driver(guest), answer(guest)) == (NEW, NEW)
    # The boot did not start the service before the driver had been verified.
    assert guest.sh("journalctl --boot -u server | grep -c Started") == "1"
    # Nothing that served the reboot is left to act on the next one.
    assert guest.sh("cat /proc/sys/kernel/panic") == "0"
    units = guest.sh("ls /etc/systemd/system | grep gpuform").split()
    assert units == ["gpuform-agent.service", "gpuform-persistence.service"]
    assert guest.sh("modprobe --showconfig | grep -E '^(blacklist|install) nvidia'", expect=1) == ""


@pytest.mark.heavy
def test_a_module_that_does_not_build_is_refused(gpuform, guest):
    before = installed_driver(guest), server_run(guest)
    report = gpuform.apply(stack(DOES_NOT_COMPILE), expect=1)
    assert (report["outcome"], errors(report)) == ("refused", ["driver.build"])
    assert "This release does not support this kernel." in says(report, "driver.build")
    assert (installed_driver(guest), server_run(guest)) == before
    assert (loaded_driver(guest), answer(guest)) == (OLD, OLD)


@pytest.mark.heavy
def test_a_module_that_does_not_load_is_undone(gpuform, guest):
    before = installed_driver(guest)
    report = gpuform.apply(stack(DOES_NOT_LOAD), expect=1)
    assert (report["outcome"], errors(report)) == ("rolled_back", ["driver.start"])
    assert "None of the NVIDIA devices were initialized" in says(report, "driver.start")
    assert (loaded_driver(guest), answer(guest)) == (OLD, OLD)
    assert installed_driver(guest) == before and len(guest.consoles) == 1


@pytest.mark.heavy
def test_a_module_that_panics_at_boot_is_undone_with_the_controller_gone(gpuform, guest):
    before = installed_driver(guest)
    give_the_console_to_the_driver(guest)
    with gpuform.start("apply", gpuform.playbook(stack(PANICS)), "--yes") as controller:
        try:
            guest.wait_for(lambda: len(guest.consoles) > 1 or controller.poll() is not None, 3600)
        finally:
            controller.kill()
        assert len(guest.consoles) > 1, controller.communicate()
    guest.offer(None)

    guest.wait_for(lambda: len(guest.consoles) > 2)
    assert f"Kernel panic - not syncing: NVRM: {PANICS} has crashed" in guest.console(1)
    wait_for_recovery(guest)
    assert (loaded_driver(guest), answer(guest)) == (OLD, OLD)
    assert installed_driver(guest) == before
    assert len(guest.consoles) == 3
    last_change = gpuform.host("status", expect=None)["last_change"]
    assert (last_change["outcome"], errors(last_change)) == ("rolled_back", ["driver.start"])
