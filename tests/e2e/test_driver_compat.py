"""`source: compat` gives a host with an old driver CUDA's forward-compatibility libraries."""

import json

import pytest

from lab import driver_layers
from lab.compat_archives import HOST_BRANCHES, publish, real_libraries, stand_in_libraries
from lab.programs import wait_until
from lab.reports import check, errors, finding, says, summaries
from lab.stacks import doctor, unit

OLD = "570.124.06"
NEW = "590.48.01"
CONF = "/etc/ld.so.conf.d/00-gpuform.conf"
# NVML's brands.
GEFORCE, NVIDIA = 5, 14
LOAD = "import ctypes; cuda = ctypes.CDLL('libcuda.so.1')"


@pytest.fixture
def compat(tmp_path):
    """Publishes libraries on a mirror, and returns the playbook's `driver` for them."""

    def driver(version=NEW, libraries=None):
        publish(tmp_path / "redist", version, libraries or stand_in_libraries(version))
        return {"version": version[:3], "source": "compat", "mirror": str(tmp_path / "redist")}

    return driver


def libcuda_of(node, pid=None):
    """The file that a process has loaded. By default it is a fresh one."""
    maps = node.sh(
        f"cat /proc/{pid}/maps"
        if pid
        else f"python3 -c \"{LOAD}; print(open('/proc/self/maps').read())\""
    )
    (file,) = {line.split()[-1] for line in maps.splitlines() if "libcuda.so" in line}
    return file


def trees(node):
    return node.sh("ls /opt/gpuform/trees").split()


def test_cuda_13_runs_on_driver_570_and_goes_back(gpuform, node, toolkit, compat):
    node.simulate_gpus(count=1, driver=OLD, brand=NVIDIA)
    script = f"{LOAD}; open('/tmp/loaded', 'w'); import time; time.sleep(9999)"
    unit(node, f'ExecStart=/usr/bin/python3 -c "{script}"', start=True)
    wait_until(lambda: node.has("/tmp/loaded"))
    stack = {"toolkits": [toolkit("13.0.1")], "services": [{"unit": "server"}]}

    def served():
        return libcuda_of(node, node.sh("systemctl show -P MainPID server"))

    assert "`source: compat`" in finding(gpuform.apply(stack, expect=1), "driver.old")["fix"]

    stack["driver"] = compat()
    planned = gpuform.host("plan", gpuform.playbook(stack))
    assert planned["plan"]["reboot"] == "never"
    assert planned["plan"]["restarts"] == ["server.service"]
    assert "libcuda.so.1" in [one["soname"] for one in planned["plan"]["sonames"]]
    applied = gpuform.apply(stack)
    assert applied["state"] == "verified"
    assert OLD in check(applied, "driver.compat")["evidence"]
    assert libcuda_of(node).endswith(f"/compat/libcuda.so.{NEW}")
    assert served() == libcuda_of(node)
    assert errors(doctor(node)) == []
    assert gpuform.apply(stack, "--locked")["outcome"] == "unchanged"

    gpuform("rollback", "node1", "--yes")
    assert libcuda_of(node) == served() == f"/usr/lib/libcuda.so.{OLD}"
    assert not node.has(CONF)
    # gc keeps what a rollback needs, and the mirror is not asked again.
    gpuform("gc", "--yes")
    node.sh("rm -r /opt/gpuform/trees/compat-*/compat")
    assert gpuform.host("rollback", "node1", "--to", "1", "--yes")["state"] == "verified"
    assert served().endswith(NEW)


def test_a_host_that_the_note_does_not_list_is_refused_untouched(gpuform, node, compat):
    stack = {"driver": compat()}

    def refusal(driver=OLD, **gpu):
        if driver:
            node.simulate_gpus(count=1, driver=driver, **gpu)
        report = gpuform.apply(stack, expect=1)
        assert report["outcome"] == "refused"
        assert not node.has("/opt/gpuform/trees") and not node.has("/var/lib/gpuform/blobs")
        return says(report, "driver.compat")

    assert "none is loaded" in refusal(driver=None)
    assert ", ".join(map(str, HOST_BRANCHES)) in refusal("565.57.01")
    assert "not newer than the host's driver 590.48.01" in refusal(NEW)
    assert "does not list its brand" in refusal(brand=GEFORCE)
    # NVML is not asked about a GPU that is stopped, so its name must tell.
    assert "GeForce RTX 5090" in refusal(model="NVIDIA GeForce RTX 5090", persistence=0)
    stack = {"driver": compat("595.45.04", stand_in_libraries("595.45.04", with_note=False))}
    assert "has no libcuda with a note" in refusal()


def test_damage_is_repaired_and_a_new_driver_under_them_is_drift(gpuform, node, compat):
    node.simulate_gpus(count=1, driver=OLD)
    gpuform.apply({"driver": compat()})
    node.sh("rm /opt/gpuform/trees/compat-*/compat/libnvidia-ptxjitcompiler.so.5*")
    drifted = gpuform.host("status", expect=1)
    assert finding(drifted, "drift.toolkit")["subject"] == "cuda-compat"
    assert "rebuild" in summaries(gpuform.host("repair", "node1", "--yes"))
    assert gpuform.host("status")["state"] == "verified"

    node.simulate_gpus(count=1, driver="595.45.04")
    assert "not newer" in says(gpuform.host("status", expect=1), "drift.driver")
    (drift,) = gpuform.host("drift", expect=1)["drifts"]
    assert (drift["id"], drift["repairable"], drift["breaks"]) == ("drift.driver", False, True)

    assert "remove CUDA's forward-compatibility libraries" in summaries(gpuform.apply({}))
    assert libcuda_of(node) == "/usr/lib/libcuda.so.595.45.04"
    gpuform("gc", "--keep", "0", "--yes")
    assert trees(node) == [] and node.sh("ls /var/lib/gpuform/blobs") == ""


def test_a_bundle_brings_them_to_a_site_with_no_mirror(gpuform, node, compat, tmp_path):
    node.simulate_gpus(count=1, driver=OLD)
    playbook = gpuform.playbook({"driver": compat()})
    assert "--locked" in gpuform("apply", playbook, "--locked", "--yes", expect=2).stderr
    (pinned,) = gpuform.json("lock", playbook)["drivers"]
    assert (pinned["version"], pinned["release"]) == ("590", NEW)
    gpuform("bundle", playbook, "--output", "site.bundle")

    (tmp_path / "redist").rename(tmp_path / "gone")
    gpuform.env["XDG_CACHE_HOME"] = str(tmp_path / "cache-of-the-site")
    gpuform("bundle", "--load", "site.bundle", "--into", "site")
    gpuform("apply", f"site/{playbook}", "--locked", "--yes")
    assert libcuda_of(node).endswith(NEW)


def test_they_go_in_the_change_that_raises_the_driver_and_return_with_a_rollback(
    gpuform, driver_hosts, compat
):
    node = driver_hosts.one()
    gpuform.apply({"driver": compat()})
    assert libcuda_of(node).endswith(NEW) and node.loaded() == driver_layers.OLD

    raised = gpuform.apply({"driver": {"version": 580}})
    assert raised["state"] == "verified"
    assert "remove CUDA's forward-compatibility libraries" in summaries(raised)
    assert libcuda_of(node).endswith(driver_layers.NEW) and not node.has(CONF)

    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    assert libcuda_of(node).endswith(NEW) and node.loaded() == driver_layers.OLD


@pytest.mark.heavy
def test_nvidias_own_libraries_are_judged_by_their_notes(gpuform, node, compat):
    node.simulate_gpus(count=1, driver="575.57.08", brand=NVIDIA)
    later = {"driver": compat("595.45.04", real_libraries("595.45.04"))}
    refused = gpuform.apply(later, expect=1)
    assert "lists only 535, 570, 580, 590, 595" in says(refused, "driver.compat")

    applied = gpuform.apply({"driver": compat(NEW, real_libraries(NEW))})
    assert applied["state"] == "verified"
    assert "for CUDA 13.1" in check(applied, "driver.compat")["evidence"]
    ask = "n = ctypes.c_int(); cuda.cuDriverGetVersion(ctypes.byref(n)); print(n.value)"
    assert json.loads(node.sh(f'python3 -c "{LOAD}; {ask}"')) == 13010
