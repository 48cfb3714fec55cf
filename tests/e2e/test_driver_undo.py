"""An undo that does not bring the old driver back says so, and leaves nothing of the change behind."""

import pytest

from lab.driver_layers import NEW, OLD
from lab.programs import wait_until
from lab.reports import says

STACK = {"driver": {"version": NEW, "reboot": "never"}}
FIND_LEFTOVERS = (
    "find /etc/systemd/system /lib/modprobe.d -name 'gpuform-re*' -o -name '*-guard.conf'"
)


def assert_lost_and_mendable(gpuform, node, report, packages):
    assert "reboot it" in says(report, "driver.lost")
    assert node.driver_packages() == packages and node.loaded() is None and node.boots() == 1
    assert not node.sh(FIND_LEFTOVERS)
    node.set_gpus(load_fails=0)
    node.reboot()
    assert node.smi("driver_version") == [OLD] * 8
    assert gpuform.apply(STACK)["outcome"] == "changed" and node.loaded() == NEW


def test_a_host_on_which_neither_driver_loads_is_reported_lost(gpuform, driver_hosts):
    node = driver_hosts.one()
    packages = node.driver_packages()
    node.set_gpus(load_fails=1)
    report = gpuform.apply(STACK, expect=1)
    assert report["outcome"] == "rollback_failed"
    assert_lost_and_mendable(gpuform, node, report, packages)


@pytest.mark.heavy
def test_so_is_one_whose_interrupted_change_the_next_command_undoes(gpuform, driver_hosts):
    node = driver_hosts.one()
    packages = node.driver_packages()
    node.set_gpus(load_fails=1)
    applying = gpuform.start("apply", gpuform.playbook(STACK), "--yes")
    wait_until(lambda: node.loaded() is None)
    applying.kill()
    applying.wait()
    node.sh("systemctl stop gpuform-resume; systemctl kill --signal=KILL gpuform-agent")
    node.sh("systemctl restart gpuform-agent")
    assert node.sh(FIND_LEFTOVERS)
    report = gpuform.host("rollback", "all", "--yes", expect=1)
    assert_lost_and_mendable(gpuform, node, report, packages)
