"""From each way that a driver can have been installed, to a new one and back.

apt, dpkg, dnf, rpm, DKMS and kmod are real. The packages are stand-ins, and the kernel is simulated.
"""

import pytest

from lab.driver_layers import NEW, OLD
from lab.reports import summaries
from lab.simulated_kernels import NEWER, NOUVEAU, add_kernel
from lab.stacks import unit


def there(gpuform, node, version=NEW, **driver):
    report = gpuform.apply({"driver": {"version": version} | driver})
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    assert node.smi("driver_version") == [version] * 8
    assert set(node.driver_packages().values()) == {version}
    return report


def and_back(gpuform, driver_hosts, node, before):
    driver_hosts.withdraw_repository()
    assert gpuform.host("rollback", node.name, "--yes")["outcome"] == "changed"
    assert node.driver() == before


def test_dnf(gpuform, driver_hosts):
    node = driver_hosts.one("rpm", host="hgx-h100")
    node.sh("dnf install --assumeyes nvidia-fabric-manager")
    before = node.driver()
    there(gpuform, node)
    assert {"kmod-nvidia-open-dkms", "nvidia-fabricmanager"} <= set(node.driver_packages())
    # The lab's dnf has no plugins, so only the list shows that the packages are held.
    locks = node.sh("cat /etc/dnf/plugins/versionlock.list").splitlines()
    for name in node.driver_packages():
        assert any(line.startswith(f"{name}-") and NEW in line for line in locks), locks
    and_back(gpuform, driver_hosts, node, before)


@pytest.mark.parametrize("with_dkms", [False, pytest.param(True, marks=pytest.mark.heavy)])
def test_a_runfile(gpuform, driver_hosts, with_dkms):
    node = driver_hosts.one("runfile")
    if with_dkms:
        node.sh(f"dkms install nvidia/{OLD} --force")
    before = node.driver()
    assert "runfile" in summaries(there(gpuform, node))
    left = [line for line in node.driver() if OLD in line or "/var/lib/nvidia" in line]
    assert not left and not node.has("/usr/bin/nvidia-uninstall")
    and_back(gpuform, driver_hosts, node, before)
    assert node.smi("driver_version") == [OLD] * 8
    assert (OLD in node.sh("dkms status")) == with_dkms


def test_no_driver(gpuform, driver_hosts):
    node = driver_hosts.one("none")
    node.sh(f"rm {NOUVEAU}; depmod")
    node.reboot()
    before = node.driver()
    there(gpuform, node, persistence=False)
    assert node.smi("persistence_mode") == ["Disabled"] * 8 and node.boots() == 2
    and_back(gpuform, driver_hosts, node, before)


def test_debian_s_names_when_the_repository_has_dropped_the_old_version(gpuform, driver_hosts):
    node = driver_hosts.one("debian", versions=[NEW, "590.48.01"])
    node.sh("apt-mark hold libcuda1")
    before = node.driver()
    there(gpuform, node)
    node.sh("apt-get dist-upgrade --yes")
    assert set(node.driver_packages().values()) == {NEW}
    and_back(gpuform, driver_hosts, node, before)
    assert node.sh(f"dpkg --verify {' '.join(node.driver_packages())}") == ""


@pytest.mark.heavy
def test_an_image_with_an_idle_fabric_manager_and_a_unit_that_needs_the_daemon(
    gpuform, driver_hosts
):
    node = driver_hosts.one()
    # With no NVSwitch, it fails at each start.
    node.sh("apt-get install --yes nvidia-fabricmanager-570")
    needs = "[Unit]\nRequires=nvidia-persistenced.service"
    unit(node, f"ExecStart=/bin/sleep infinity\n{needs}", "containers", start=True)
    there(gpuform, node)
    assert "nvidia-fabricmanager" in node.driver_packages()
    assert node.sh("systemctl is-active containers") == "active"


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["ubuntu", "debian", "rpm"])
def test_proprietary_modules_and_then_the_next_branch(gpuform, driver_hosts, kind):
    node = driver_hosts.one(kind, host="hgx-h100", switches=0, fabric=0)
    before = node.driver()
    there(gpuform, node, modules="proprietary")
    assert "Open" not in node.sh("cat /proc/driver/nvidia/version")
    there(gpuform, node, "590.48.01")
    assert "Open" in node.sh("cat /proc/driver/nvidia/version")
    driver_hosts.withdraw_repository()
    gpuform("rollback", node.name, "--to", "0", "--yes")
    assert node.driver() == before


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["ubuntu", "rpm"])
def test_the_next_boot_s_kernel_gets_the_modules_too(gpuform, driver_hosts, kind):
    node = driver_hosts.one(kind)
    add_kernel(node.root, NEWER)
    node.sh(f"dkms autoinstall -k {NEWER}")
    before = node.driver()
    there(gpuform, node)
    assert node.sh(f"modinfo -k {NEWER} -F version nvidia") == NEW
    and_back(gpuform, driver_hosts, node, before)
