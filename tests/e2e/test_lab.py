"""The lab keeps its nodes from acting on this machine."""

import re

from lab.driver_layers import OLD
from lab.driver_nodes import DriverNode
from lab.nodes import lab

CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT, CAP_SYS_TIME = 16, 17, 22, 25
FORBIDDEN = 1 << CAP_SYS_MODULE | 1 << CAP_SYS_RAWIO | 1 << CAP_SYS_BOOT | 1 << CAP_SYS_TIME


def capability_sets(status):
    """Each set in a /proc/PID/status, such as "Bnd", as a mask."""
    return {name: int(mask, 16) for name, mask in re.findall(r"Cap(\w+):\t(\w+)", status)}


def test_a_command_in_a_node_has_no_capability_that_its_process_1_lacks(bare):
    (node,) = bare(1)
    of_init = capability_sets(node.sh("cat /proc/1/status"))
    assert of_init["Bnd"] and not any(mask & FORBIDDEN for mask in of_init.values())
    show = ["cat", "/proc/self/status"]
    for done in (lab("exec", node.number, *show), node.run(*show)):
        assert capability_sets(done.stdout) == of_init


def test_a_simulated_kernel_has_modules_settings_and_reboots_of_its_own():
    node = DriverNode(1, "ubuntu")
    try:
        node.boot()
        assert not capability_sets(node.sh("cat /proc/1/status"))["Bnd"] & FORBIDDEN
        assert node.sh("stat --file-system --format=%T /proc/sys/kernel/panic") == "tmpfs"
        assert node.smi("driver_version") == [OLD] * 8
        assert "in use by: nvidia_uvm" in node.run("rmmod", "nvidia", expect=1).stderr
        # nvidia-persistenced has the device open.
        assert (
            "temporarily unavailable" in node.run("rmmod", "nvidia_uvm", "nvidia", expect=1).stderr
        )
        node.sh("systemctl stop nvidia-persistenced; rmmod nvidia")
        node.run("nvidia-smi", expect=9)

        boot_id = node.sh("cat /proc/sys/kernel/random/boot_id")
        node.write(
            "/etc/modprobe.d/later.conf", "blacklist nvidia\noptions nvidia NVreg_EnableMSI=0\n"
        )
        node.reboot()
        assert node.sh("cat /proc/sys/kernel/random/boot_id") != boot_id and not node.loaded()
        assert "EnableMSI: 0" in node.sh("modprobe nvidia-uvm; cat /proc/driver/nvidia/params")
    finally:
        node.wipe()
