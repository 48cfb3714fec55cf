"""A driver that has changed behind gpuform's back, with and without a playbook that names it."""

from lab.drift import Watch, playbook
from lab.driver_layers import NEW, OLD
from lab.reports import check, errors, finding, says, summaries
from lab.simulated_kernels import NEWER, add_kernel

SETTINGS = "/etc/modprobe.d/zz-gpuform.conf"


def upgrade_under_the_module(node, version):
    """As an unattended upgrade does: the libraries change, and the old module stays loaded."""
    names = " ".join(f"{name}={version}-1" for name in node.driver_packages())
    node.sh(f"""
        automatic=$(apt-mark showauto)
        apt-get install --yes --allow-change-held-packages {names}
        apt-mark auto $automatic""")
    node.run("nvidia-smi", expect=18)


def test_with_no_playbook_a_mismatch_is_mended_by_loading_the_installed_driver(
    gpuform, driver_hosts
):
    node = driver_hosts.one("debian")
    upgrade_under_the_module(node, NEW)
    packages = node.driver_packages()
    assert finding(gpuform.host("doctor", expect=1), "driver.mismatch")
    left = gpuform.host("repair", node.name, "--yes", expect=1)
    assert "--driver" in says(left, "driver.mismatch") and node.loaded() == OLD
    assert gpuform.host("repair", node.name, "--driver", "--yes")["outcome"] == "changed"
    assert node.smi("driver_version") == [NEW] * 8 and node.boots() == 1
    assert node.driver_packages() == packages and node.sh("apt-mark showhold") == ""
    assert not errors(gpuform.host("doctor"))


def test_with_no_playbook_the_next_kernel_gets_its_module(gpuform, driver_hosts):
    node = driver_hosts.one()
    add_kernel(node.root, NEWER)
    events = node.kernel_events()
    assert NEWER in summaries(gpuform.host("repair", node.name, "--driver", "--yes"))
    assert node.sh(f"modinfo -k {NEWER} -F version nvidia") == OLD
    assert node.kernel_events() == events


def test_drift_of_a_playbook_s_driver_is_repaired_but_never_by_an_automatic_reload(
    gpuform, driver_hosts
):
    node = driver_hosts.one("debian")
    events = node.kernel_events()
    stack = {"driver": {"version": OLD}}
    gpuform("apply", playbook(gpuform, stack, drift={"action": "repair"}), "--yes")
    as_applied = node.driver()
    assert node.kernel_events() == events and node.has(SETTINGS)

    with Watch(gpuform) as watch:
        watch.verified()
        node.sh(f"rm {SETTINGS}")
        watch.event("repaired")
        assert node.driver() == as_applied

        upgrade_under_the_module(node, NEW)
        drifted = watch.next(
            lambda state: any(
                one["diagnosed"] and one["id"] == "drift.driver" for one in state["drifts"]
            )
        )
        assert not any(one["repairable"] for one in drifted["drifts"])
    status = gpuform.host("status", expect=1)
    assert status["state"] == "drifted" and NEW in check(status, "driver.packages")["evidence"]
    assert node.kernel_events() == events and node.boots() == 1

    assert gpuform.host("repair", node.name, "--yes")["state"] == "verified"
    assert node.driver() == as_applied and node.smi("driver_version") == [OLD] * 8
