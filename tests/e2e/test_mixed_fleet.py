"""One playbook on hosts with different histories. Their GPUs are simulated."""

import pytest

from lab.reports import check, finding, summaries

ORIGINALS = "cd /usr/local/cuda-12.8; find . -type f -printf '%p %i %C@\\n' | sort"


@pytest.mark.memoized_nvcc
def test_four_kinds_of_host_and_then_12_8_is_retired(gpuform, boot, toolkit, apt, runfile):
    bare, packaged, unpacked, outdated = nodes = boot(4)
    apt(packaged, "cuda-cudart-dev-12-8", "libcurand-dev-12-8", "cuda-nvcc-13-0")
    runfile(unpacked, "12.8.1", "cuda_cudart", "libcurand")
    for node in nodes:
        node.simulate_gpus("570.124.06" if node is outdated else "580.105.08")
    untouched, originals = outdated.every_inode(), unpacked.sh(ORIGINALS)

    old, new = toolkit("12.8", "curand", "nvrtc"), toolkit("13.0.1", "nvcc", "nvrtc")
    need = {"toolkit": "13.0", "need": ["curand.h"], "via": "bridge", "from": "12.8"}
    stack = {
        "requires": {"gpus": {"count": 8, "compute_capability": "12.0"}, "driver": ">=580"},
        "toolkits": [old, new],
        "default_toolkit": "13.0",
        "libraries": ["libnvrtc.so.12", "libnvrtc.so.13"],
        "headers": [need],
    }
    *reports, refused = gpuform.hosts("apply", gpuform.playbook(stack), "--yes", expect=1)
    assert [(one["state"], one["outcome"]) for one in reports] == [("verified", "changed")] * 3
    layouts = [[one["layout"] for one in report["toolkits"]] for report in reports]
    assert layouts == [["gpuform", "gpuform"], ["apt", "apt"], ["runfile", "gpuform"]]
    for report in reports:
        assert "sm_120f" in check(report, "header.compile")["evidence"]
        assert "8 x NVIDIA RTX PRO 6000" in check(report, "requires.gpus")["evidence"]
    assert {"cuda-nvrtc-dev-12-8", "cuda-nvrtc-dev-13-0"} <= set(packaged.packages())
    assert "manual" in packaged.sh("update-alternatives --query cuda")
    assert unpacked.sh(ORIGINALS) == originals and unpacked.has(
        "/usr/local/cuda-12.8/include/nvrtc.h"
    )

    too_old = finding(refused, "driver.old")
    assert refused["outcome"] == "refused" and "570.124.06" in too_old["summary"]
    assert "`driver: {version: 580}`" in too_old["fix"] and "`source: compat`" in too_old["fix"]
    assert outdated.every_inode() == untouched

    three = ["--limit", "!node4"]
    assert [one["outcome"] for one in gpuform.hosts("apply", "play.yaml", *three)] == [
        "unchanged"
    ] * 3

    stack |= {
        "toolkits": [{"version": "12.8", "state": "absent"}, new],
        "libraries": ["libnvrtc.so.13"],
    }
    before = [node.stack() for node in nodes]
    for report in gpuform.hosts("apply", gpuform.playbook(stack), "--yes", *three, expect=1):
        assert (
            "a bridge lends its curand.h to CUDA 13.0"
            in finding(report, "toolkit.in_use")["summary"]
        )
    assert [node.stack() for node in nodes] == before

    stack["headers"] = [{"toolkit": "13.0", "need": ["curand.h"], "via": "install"}]
    reports = gpuform.hosts("apply", gpuform.playbook(stack), "--yes", *three)
    assert [(one["state"], one["bridges"]) for one in reports] == [("verified", [])] * 3
    for node in [bare, packaged, unpacked]:
        assert not node.has("/usr/local/cuda-12.8") and node.loader_gives("libnvrtc.so.12") is None
        assert node.loader_gives("libcurand.so.10") == "/usr/local/cuda-13.0/lib64/libcurand.so.10"
    assert "libcurand-dev-13-0" in summaries(reports[1])
    assert [name for name in packaged.packages() if "12-8" in name] == []
    assert [one["outcome"] for one in gpuform.hosts("apply", "play.yaml", *three)] == [
        "unchanged"
    ] * 3


def test_requirements_and_probes_follow_the_gpus_that_are_there(gpuform, node, toolkit):
    def apply(requires, **options):
        return gpuform.apply(
            {"requires": requires, "toolkits": [toolkit("13.0.1", "nvrtc")]}, **options
        )

    prepared = apply({"gpus": {"compute_capability": "sm_100"}})
    assert check(prepared, "requires.gpus")["result"] == "skipped"
    assert "sm_100 code" in check(prepared, "toolkit.library")["evidence"]
    assert (
        "no driver is loaded"
        in finding(apply({"driver": ">=580"}, expect=1), "driver.old")["summary"]
    )

    node.simulate_gpus(count=7, capability=90)
    assert (
        "8 GPUs are required, and the node has 7 x"
        in finding(apply({"gpus": 8}, expect=1), "gpu.health")["summary"]
    )
    assert check(gpuform.host("status", expect=1), "requires.gpus")["result"] == "fail"
    assert "sm_90 code" in check(apply({}), "toolkit.library")["evidence"]

    node.simulate_gpus(nvmlInit_v2=18)
    evidence = check(apply({"gpus": {"count": 8, "compute_capability": 12}}), "requires.gpus")[
        "evidence"
    ]
    assert "by /proc and sysfs" in evidence and "differ in version" in evidence

    node.sh(
        "sed -i 's/Open Kernel Module for x86_64/x86_64 Kernel Module/' /proc/driver/nvidia/version"
    )
    assert "proprietary" in finding(apply({}, expect=1), "driver.old")["summary"]
    node.simulate_gpus("575.57.08")
    assert "CUDA 13.0 needs 580" in finding(apply({}, expect=1), "driver.old")["summary"]
    assert gpuform.host("rollback", "node1", "--to", "0", "--yes")["state"] == "unmanaged"
