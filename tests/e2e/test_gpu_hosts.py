"""GPU hosts of several kinds, each faulty and healthy: what the agent reads, and what follows.

NVML and libcuda are simulated, but for one test. tests/agent/diagnose has the rules as tables.
"""

import tempfile
from pathlib import Path

import pytest

from lab.caches import cached, online
from lab.gpus import COMPLETED, HANGS, IN_PROGRESS, NOT_STARTED, bus_id, nvidia_headers
from lab.programs import TOP, run
from lab.reports import answers, check, errors, finding, ids, says, unknowns
from lab.stacks import doctor, unit
from lab.stock import source_line

IDLE_SERVER = "Environment=CUDA_VISIBLE_DEVICES=0\nExecStart=/bin/sleep 600"


def kernels(report):
    return [c["result"] for c in report["checks"] if c["id"] == "gpu.kernel"]


@pytest.fixture
def restart(gpuform, node):
    """Applies a change that restarts a running service, and returns its report."""
    unit(node, IDLE_SERVER, start=True)
    marks = iter(range(100))

    def apply(expect=0, **settings):
        service = {"unit": "server", "environment": {"MARK": str(next(marks))}} | settings
        return gpuform.apply({"services": [service]}, expect=expect)

    return apply


def test_the_agents_records_are_nvidias():
    pairs = {
        "PciInfo": ("nvmlPciInfo_t", "domain bus device"),
        "ProcessInfo": ("nvmlProcessInfo_t", "pid memory=usedGpuMemory"),
        "Memory": ("nvmlMemory_v2_t", "version total reserved used"),
        "Bar1Memory": ("nvmlBAR1Memory_t", "total=bar1Total"),
        "FabricInfo": ("nvmlGpuFabricInfo_t", "status state"),
        "FabricInfoV2": ("nvmlGpuFabricInfo_v2_t", "info.status=status info.state=state"),
        "FieldValue": ("nvmlFieldValue_t", "field=fieldId status=nvmlReturn value"),
    }
    claims = ["kRecoveryActionField == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION"]
    claims += ["kMaxNvLinks >= NVML_NVLINK_MAX_LINKS"]
    for ours, (theirs, fields) in pairs.items():
        claims.append(f"sizeof({ours}) == sizeof({theirs})")
        for field in fields.split():
            names = field.split("=")
            claims.append(f"offsetof({ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
    source = '#include <nvml.h>\n#include <cstddef>\n#include "agent/inspect/nvml_abi.h"\n'
    source += "using namespace gpuform::agent::nvml;\n"
    source += "".join(f"static_assert({claim});\n" for claim in claims)
    run("g++", "-fsyntax-only", f"-I{TOP}", f"-I{nvidia_headers()}", "-xc++", "-", input=source)


def test_healthy_hosts_of_each_kind(node):
    for host, driver, fabric, nvlinks, recovery in (
        ("pcie", "580.105.08", None, None, "none"),
        # It reserves more memory than a desktop may use, and has Fabric Manager out of sight.
        ("hgx-b200", "580.105.08", "ready", 18, "none"),
        ("hgx-h100", "535.261.03", "ready", 18, None),
    ):
        node.simulate_gpus(driver, host=host)
        report = doctor(node, expect=0)
        assert ids(report) == [] and kernels(report) == ["pass"] * 8
        assert "56 copies" in check(report, "gpu.peers")["evidence"]
        assert "56 of them directly" in check(report, "gpu.peers")["evidence"]
        read = {(g["fabric"], g["nvlinks"], g["recovery"], g["peers"]) for g in report["gpus"]}
        assert read == {(fabric, nvlinks, recovery, 7)} and len(report["gpus"]) == 8


def test_a_host_that_has_run_no_cuda_since_its_boot(node, restart):
    node.simulate_gpus(count=2, needs_device_files=1, persistence=0)
    node.sh("rm /dev/nvidia-uvm")
    report = doctor(node, expect=3)
    assert [one["id"] for one in unknowns(report)] == ["gpu.kernel"]
    assert "/dev/nvidia-uvm does not exist" in says(report, "check.unknown")
    assert "Xid" not in says(report, "check.unknown") and not node.has("/dev/nvidia-uvm")

    node.sh("rm /dev/nvidia*")
    assert "/dev/nvidiactl does not exist" in says(doctor(node, expect=3), "check.unknown")
    assert restart()["outcome"] == "changed"

    # With the driver in a container, the host has no device files while its GPUs are in use.
    node.write(f"/sys/bus/pci/devices/{bus_id(0)}/msi_irqs/100", "msix")
    assert "cannot tell whether other jobs" in says(restart(expect=1), "gpu.busy")


def test_a_gpu_that_cannot_start_is_not_taken_for_a_stopped_one(gpuform, node):
    gpus = node.simulate_gpus(count=3)
    assert gpuform.apply({"requires": {"driver": ">=580"}})["state"] == "verified"
    # NVML leaves it out.
    gpus.set(count=2)
    node.sh(f"rm -r /sys/bus/pci/devices/{bus_id(2)}/msi_irqs")
    gpus.log(f"NVRM: GPU {bus_id(2)}: RmInitAdapter failed! (0x62:0x40:1860)")
    report = gpuform.host("status", expect=1)
    assert "RmInitAdapter" in says(report, "gpu.health")
    assert [gpu["lost"] for gpu in report["gpus"]] == [False, False, True]
    again = gpuform.apply({"requires": {"driver": ">=580"}}, expect=1)
    assert (again["outcome"], again["state"]) == ("unchanged", "failed")


def test_gpus_that_were_stopped_get_time_to_join_the_fabric(node, restart):
    gpus = node.simulate_gpus(host="hgx-b200", count=2, persistence=0)
    gpus.run_fabric_manager()
    assert errors(doctor(node)) == [] and restart()["state"] == "verified"
    gpus.set(fabric_status=999)
    assert finding(restart(expect=1), "gpu.fabric") and node.sh("systemctl is-active server")


def test_the_fabric_is_nvmls_to_judge(gpuform, node, restart):
    gpus = node.simulate_gpus(host="hgx-b200", count=2, fabric=NOT_STARTED)
    report = doctor(node)
    assert "has no Fabric Manager" in says(report, "driver.mismatch")
    assert finding(report, "gpu.fabric")["caused_by"] == ["driver.mismatch"]

    gpus.install_fabric_manager()
    gpus.set(fabric=IN_PROGRESS)
    report = doctor(node)
    assert set(errors(report)) == {"gpu.fabric"} and answers(report) == ["yes", "no", "no"]
    assert "installed, and does not run" in says(report, "gpu.fabric")
    assert restart(expect=1)["outcome"] == "refused"

    # As under the GPU Operator, where the host itself has none.
    gpus = node.simulate_gpus(host="hgx-h100", count=2, fabric=IN_PROGRESS)
    node.sh("rm /usr/bin/nv-fabricmanager")
    gpus.run_as("nv-fabricmanager", "unshare --pid --fork")
    assert errors(doctor(node)) == ["gpu.fabric"]
    gpus.set(fabric=COMPLETED)
    assert ids(doctor(node)) == [] and restart()["state"] == "verified"

    gpus.set(1, fabric_status=999)
    assert "failed with error 999" in says(gpuform.host("status", expect=1), "gpu.fabric")


def test_unknown_is_not_free(node, restart):
    gpus = node.simulate_gpus(count=2)
    job = gpus.run_as("training")
    for state, mode in (
        ({"mig": 1}, "666"),
        ({"mig_private": 1}, "666"),
        ({"mig": 0}, "660"),
        ({}, "600"),
    ):
        gpus.set(computing=job, **state)
        node.sh(f"chgrp video /dev/nvidia*; chmod {mode} /dev/nvidia*")
        assert "(training)" in says(restart(expect=1), "gpu.busy")
        gpus.set(computing=0)
        assert restart()["state"] == "verified"
    node.sh("chmod 660 /dev/nvidia*")
    assert kernels(doctor(node)) == ["pass", "pass"]

    gpus.set(1, nvmlDeviceGetComputeRunningProcesses_v3=10)
    assert "cannot tell whether other jobs" in says(restart(expect=1), "gpu.busy")
    assert kernels(doctor(node, expect=3)) == ["skipped", "pass"]
    assert restart(other_gpu_processes="ignore")["outcome"] == "changed"


@pytest.mark.parametrize("error", [10, 17])
def test_a_gpu_that_nvml_is_kept_from_opening_is_neither_free_nor_broken(
    gpuform, node, restart, error
):
    gpus = node.simulate_gpus(count=2)
    restart()
    gpus.set(1, nvmlDeviceGetHandleByIndex_v2=error)
    assert [one["id"] for one in unknowns(gpuform.host("status", expect=3))] == ["gpu.nvml"]
    assert "cannot tell whether other jobs" in says(restart(expect=1), "gpu.busy")


def test_a_service_that_runs_on_through_a_lost_gpu_is_not_stopped(node, restart):
    gpus = node.simulate_gpus(count=2)
    restart()
    run = node.sh("systemctl show -p InvocationID server")
    gpus.set(1, nvmlDeviceGetHandleByIndex_v2=15)
    report = restart(expect=1)
    assert report["outcome"] == "refused" and "cannot be opened" in says(report, "gpu.health")
    assert node.sh("systemctl show -p InvocationID server") == run


def test_a_call_that_fails_costs_one_unknown_check(gpuform, node, restart):
    gpus = node.simulate_gpus(count=2)
    restart()
    for function, error in (("nvmlDeviceGetRemappedRows", 13), ("nvmlDeviceGetFieldValues", 4)):
        gpus.set(**{function: error})
        report = gpuform.host("status", expect=3)
        assert [one["id"] for one in unknowns(report)] == ["gpu.nvml"]
        assert check(report, "gpu.health")["result"] == "skipped"
        assert function in says(report, "check.unknown")
        gpus.set(**{function: 0})
    gpus.set(nvmlDeviceGetGpuFabricInfoV=HANGS)
    report = doctor(node, "--timeout 4")
    assert "gpu.nvml" in [one["id"] for one in unknowns(report)] and errors(report) == []
    assert check(report, "gpu.health")["result"] == kernels(report)[0] == "skipped"


def test_a_display_server_and_an_mps_server_are_not_jobs(node, restart):
    gpus = node.simulate_gpus(count=2, used_mib=90)
    gpus.set(drawing=gpus.run_as("Xorg"), computing=gpus.run_as("nvidia-cuda-mps-server"))
    assert kernels(doctor(node)) == ["pass", "pass"] and restart()["outcome"] == "changed"
    gpus.set(0, mps_client=gpus.run_as("training"))
    assert kernels(doctor(node)) == ["skipped", "pass"]
    assert "(training)" in says(restart(expect=1), "gpu.busy")


def test_without_persistence_mode_only_what_needs_nvml_starts_the_gpus(gpuform, node):
    gpus = node.simulate_gpus(persistence=0)
    stack = {"requires": {"gpus": {"count": 8, "compute_capability": "12.0"}}}
    gpuform("plan", gpuform.playbook(stack), expect=None)
    assert gpuform.apply(stack)["state"] == "verified"
    status = gpuform.host("status")
    assert check(status, "gpu.health")["result"] == "skipped"
    assert check(status, "requires.gpus")["result"] == "pass"
    gpuform("drift", "--deep")
    assert "persistence mode is off" in says(doctor(node, "--static"), "gpu.settings")
    assert gpus.starts() == 0

    assert check(gpuform.host("status", "--verify"), "gpu.health")["result"] == "pass"
    assert "persistence mode is off" in says(doctor(node), "gpu.settings") and gpus.starts() > 0
    # The kernel's log needs no GPU to be started.
    gpus.log_xid(3, 79, "GPU has fallen off the bus.")
    assert errors(gpuform.host("status", expect=1)) == ["gpu.xid"]
    node.simulate_gpus()
    assert check(gpuform.host("status"), "gpu.health")["result"] == "pass"


def test_settings_that_break_copies_between_gpus(node):
    gpus = node.simulate_gpus(count=4)
    gpus.set_pcie(acs=True, iommu="DMA-FQ", bare_metal=False)
    assert ids(doctor(node)) == []
    gpus.set_pcie()
    assert ids(doctor(node)) == [] and check(doctor(node), "gpu.settings")["result"] == "pass"

    gpus.set_pcie(acs=True, iommu="DMA-FQ")
    before = node.sh("cat /sys/bus/pci/root/*/config | cksum")
    report = doctor(node, expect=0)
    assert [one["subject"] for one in report["findings"]] == ["ACS", "IOMMU"]
    for words in ("0000:00:01.0, 0000:00:02.0", "DMA-FQ", "NCCL_P2P_DISABLE=1"):
        assert words in says(report, "gpu.settings")
    assert node.sh("cat /sys/bus/pci/root/*/config | cksum") == before

    pair = f"the copy from {bus_id(0)} to {bus_id(2)}"
    gpus.set(2, copies_vanish=1)
    text = says(doctor(node), "gpu.health")
    assert "loses data" in text and pair in text and "ACS redirects" in text
    gpus.set(2, copies_hang=1)
    text = says(doctor(node, "--timeout 12"), "gpu.health")
    assert "hangs" in text and f"{pair}: it did not finish within 3 s" in text
    gpus.set(no_peers=1)
    report = doctor(node)
    assert ids(report) == [] and "0 of them directly" in check(report, "gpu.peers")["evidence"]


def test_a_change_is_undone_for_what_the_gpus_lose_and_not_for_what_they_lacked(
    gpuform, node, restart
):
    gpus = node.simulate_gpus(host="hgx-h100", count=2)
    gpus.set(0, recovery=1)
    gpus.log_xid(0, 119, "Timeout after 6s of waiting for RPC response from GPU0 GSP!")
    report = restart()
    assert report["outcome"] == "changed" and finding(report, "gpu.health")["preexisting"]
    assert "must be reset" in says(gpuform.host("status", expect=1), "gpu.health")

    harm = "sh -c 'echo nvlinks_down.1 2 >> /var/lib/gpu-simulation'"
    unit(node, f"{IDLE_SERVER}\nExecStartPre={harm}")
    report = restart(expect=1)
    assert report["outcome"] == "rolled_back"
    assert "It had 18 before the change, and has 16 now" in says(report, "gpu.health")


def download_real_driver(folder):
    """Debian's builds of NVIDIA's libraries, which are in its non-free part."""
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "sources.list").write_text(f"{source_line('debian12')} non-free\n")
        settings = [f"Etc::sourcelist={scratch}/sources.list", "Etc::sourceparts=-"]
        settings += [f"State::lists={scratch}/lists", f"Cache={scratch}"]
        apt = ["apt-get", *(f"-oDir::{one}" for one in settings)]
        online(*apt, "--error-on=any", "update")
        online(*apt, "download", "libnvidia-ml1", "libcuda1", cwd=scratch)
        for package in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder)


def test_nvidias_own_libraries_with_no_module_behind_them(node):
    nvml, cuda = (
        next(cached("debian-driver", download_real_driver).rglob(f"{stem}.so.*.*"))
        for stem in ("libnvidia-ml", "libcuda")
    )
    sources = "".join(path.read_text() for path in (TOP / "agent/inspect").glob("*.cc"))
    exported = run("nm", "--dynamic", "--just-symbols", nvml, cuda).stdout.split()
    called = {
        w
        for w in sources.split('"')
        if w.isidentifier() and w.startswith(("nvmlD", "nvmlI", "cuCtx", "cuMem", "cuDev"))
    }
    called |= {
        f"nvmlDeviceGet{kind}RunningProcesses_v2" for kind in ("Compute", "MPSCompute", "Graphics")
    }
    # The agent falls back on this function's first version.
    assert len(called) > 25 and called - set(exported) == {"nvmlDeviceGetGpuFabricInfoV"}

    node.simulate_gpus(nvml.name.partition(".so.")[2], host="hgx-h100", count=2)
    # No device file may lead to a real driver of this machine's.
    node.sh("rm /dev/nvidia*; touch /dev/nvidiactl; chmod 666 /dev/nvidiactl")
    for library in (nvml, cuda):
        node.write(f"/usr/lib/{library.name}", library.read_bytes(), 0o755)
    node.sh("ldconfig")
    report = doctor(node, expect=3)
    assert [one["id"] for one in unknowns(report)] == ["gpu.nvml"]
    assert check(report, "driver.load")["result"] == "pass" and kernels(report) == ["skipped"] * 2
