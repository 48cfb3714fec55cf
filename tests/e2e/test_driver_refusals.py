"""A change of the driver that cannot be made names its cause, and leaves the node as it was."""

import pytest

from lab.driver_layers import NEW, OLD
from lab.programs import wait_until
from lab.reports import errors, says
from lab.simulated_kernels import NEWER, add_kernel
from lab.stacks import unit

POLICY = "/etc/gpuform/policy.yaml"
HOLDS_GPU = "import ctypes, time; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2(); time.sleep(9999)"
HOLDS_LOCK = """import fcntl, time
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
open("/run/held", "w")
time.sleep(9999)
"""
FOREIGN_MODULE = '#include <module.h>\nMODULE_INFO(depends, "nvidia");\n'


def refusal(gpuform, node, why, *arguments, **driver):
    """All the text of the one error with which an apply is refused."""
    before = node.driver(), node.kernel_events()
    report = gpuform.apply({"driver": {"version": 580} | driver}, *arguments, expect=1)
    assert (report["outcome"], errors(report)) == ("refused", [why]), report["findings"]
    assert (node.driver(), node.kernel_events()) == before
    (gpuform.folder / "play.lock").unlink(missing_ok=True)
    return says(report, why)


def planned_reboot(gpuform, **driver):
    playbook = gpuform.playbook({"driver": {"version": NEW} | driver})
    return gpuform.host("plan", playbook)["plan"]["reboot"]


def test_a_version_that_no_repository_has(gpuform, driver_hosts):
    node = driver_hosts.one()
    assert "no driver 575" in refusal(gpuform, node, "driver.unavailable", version=575)
    said = refusal(gpuform, node, "driver.unavailable", version="580.82.07")
    assert "no driver 580.82.07" in said and NEW in said


def test_a_gpu_that_the_driver_does_not_support(gpuform, driver_hosts):
    node = driver_hosts.one(model="Tesla V100-SXM2-32GB", device=0x1DB5, capability=70)
    assert "V100" in refusal(
        gpuform, node, "driver.unsupported", version=590, modules="proprietary"
    )
    assert "proprietary" in refusal(gpuform, node, "driver.unsupported")


def test_a_process_that_holds_the_gpu_is_named(gpuform, driver_hosts):
    node = driver_hosts.one()
    node.write("/srv/train.py", HOLDS_GPU)
    unit(node, "ExecStart=/usr/bin/python3 /srv/train.py", "training", start=True)
    pid = node.sh("systemctl show -P MainPID training")
    node.sh(f"until ls -l /proc/{pid}/fd | grep -q nvidiactl; do sleep 0.02; done")
    said = refusal(gpuform, node, "driver.busy")
    assert pid in said and "training.service" in said
    assert node.sh("systemctl show -P MainPID training") == pid


def test_a_module_that_holds_the_driver_and_could_not_be_loaded_again(gpuform, driver_hosts):
    node = driver_hosts.one()
    node.write("/srv/gdrdrv/gdrdrv.c", FOREIGN_MODULE)
    node.write("/srv/gdrdrv/Makefile", "obj-m := gdrdrv.o\n")
    node.sh("make -C /lib/modules/$(uname -r)/build M=/srv/gdrdrv; insmod /srv/gdrdrv/gdrdrv.ko")
    assert "gdrdrv" in refusal(gpuform, node, "driver.busy")


@pytest.mark.heavy
def test_a_package_manager_that_keeps_its_lock(gpuform, driver_hosts):
    node = driver_hosts.one()
    node.write("/srv/hold.py", HOLDS_LOCK)
    node.sh("systemd-run python3 /srv/hold.py")
    wait_until(lambda: node.has("/run/held"))
    assert "python3" in refusal(gpuform, node, "packages.lock", "--package-wait", "1")


@pytest.mark.parametrize(
    ("owner", "mark"),
    [
        ("vGPU", "/usr/bin/nvidia-gridd"),
        ("container", "/run/.containerenv"),
        ("GPU Operator", "/run/nvidia/driver/usr/bin/nvidia-smi"),
    ],
)
def test_a_driver_that_is_not_the_node_s_to_change(gpuform, driver_hosts, owner, mark):
    node = driver_hosts.one()
    node.write(mark, "", 0o755)
    assert owner in refusal(gpuform, node, "driver.foreign")


def test_the_playbook_and_the_policy_can_each_forbid_a_reboot(gpuform, driver_hosts):
    node = driver_hosts.one()
    assert planned_reboot(gpuform) == "possible"
    assert planned_reboot(gpuform, reboot="never") == "never"
    node.give_console_to_driver()
    assert planned_reboot(gpuform) == "expected"
    said = refusal(gpuform, node, "reboot.forbidden", reboot="never")
    assert "nvidia_drm" in said and "reboot: never" in said
    node.write(POLICY, "version: 1\ndriver: reload\n")
    assert "policy does not have `driver: reboot`" in refusal(gpuform, node, "reboot.forbidden")


def test_a_policy_that_limits_packages_forbids_the_driver_until_it_allows_it(gpuform, driver_hosts):
    node = driver_hosts.one()
    for rule in ("driver: never", "packages: [libnuma1]"):
        node.write(POLICY, f"version: 1\n{rule}\n")
        assert POLICY in refusal(gpuform, node, "policy.denied")
    node.write(POLICY, "version: 1\npackages: [libnuma1]\ndriver: reload\n")
    assert planned_reboot(gpuform) == "never"


@pytest.mark.heavy
def test_a_driver_that_does_not_unload_stays_if_the_node_may_not_reboot(gpuform, driver_hosts):
    node = driver_hosts.one()
    before = node.driver()
    node.jam_driver()
    report = gpuform.apply({"driver": {"version": NEW, "reboot": "never"}}, expect=1)
    assert (report["outcome"], errors(report)) == ("rolled_back", ["driver.busy"])
    assert node.driver() == before and node.boots() == 1 and node.loaded() == OLD


@pytest.mark.parametrize("kind", ["ubuntu", pytest.param("rpm", marks=pytest.mark.heavy)])
def test_a_module_that_does_not_build_for_the_next_boot_s_kernel(gpuform, driver_hosts, kind):
    node = driver_hosts.one(kind)
    add_kernel(node.root, NEWER, changed_interface=True)
    said = refusal(gpuform, node, "driver.build")
    assert NEWER in said and "pci_resize_resource" in said
    node.sh(f"rm -r /usr/src/linux-headers-{NEWER}")
    assert "headers" in refusal(gpuform, node, "driver.build")


@pytest.mark.heavy
def test_an_unsigned_module_where_the_kernel_demands_a_signature(gpuform, driver_hosts):
    node = driver_hosts.one()
    node.write("/sys/module/module/parameters/sig_enforce", "Y\n")
    assert "Secure Boot" in refusal(gpuform, node, "driver.signature")
