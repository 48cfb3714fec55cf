"""The lab keeps its nodes from acting on this machine."""

import re

from lab.nodes import lab

CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_TIME = 16, 17, 25
FORBIDDEN = 1 << CAP_SYS_MODULE | 1 << CAP_SYS_RAWIO | 1 << CAP_SYS_TIME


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
