"""The main job, with NVIDIA's real binaries. The nodes' own loader, nvcc and CMake are the judges."""

import json
from pathlib import Path

import pytest

from lab.programs import wait_until
from lab.reports import check, finding, summaries

SAMPLE = (Path(__file__).parent / "sample.cu").read_text()

NVRTC_COMPILES = """
import ctypes, sys
nvrtc, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void k() {}", b"k.cu", 0, None, None)
sys.exit(nvrtc.nvrtcCompileProgram(program, 0, None))
"""

# Asked for its own version, CMake 3.25.1 needs libnvToolsExt, which no CUDA 13 has.
CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.24)
project(user CXX)
find_package(CUDAToolkit 13.0 REQUIRED)
add_executable(user user.cc)
target_link_libraries(user CUDA::cudart CUDA::cuda_driver CUDA::nvrtc)
"""

USER_PROGRAM = """
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvrtc.h>
int main() {
  int a, b;
  CUdeviceptr memory;
  return cuMemAlloc(&memory, 1) + cudaRuntimeGetVersion(&a) + nvrtcVersion(&a, &b);
}
"""


def assert_builds_as_frameworks_do(node):
    node.write("/srv/user/CMakeLists.txt", CMAKE_PROJECT)
    node.write("/srv/user/user.cc", USER_PROGRAM)
    node.sh("cd /srv/user && cmake -B build && cmake --build build")
    # FlashInfer's link line.
    node.sh(
        "cd /srv/user && root=/usr/local/cuda && c++ user.cc -shared -fPIC -Wl,-z,defs -o user.so"
        " -I$root/include -L$root/lib64 -L$root/lib64/stubs -lcudart -lcuda -lnvrtc"
    )
    assert "[libcuda.so.1]" in node.sh("readelf -d /srv/user/user.so")
    assert node.loader_gives("libcuda.so.1") is None, "a stub must never be loadable"


def test_the_demo_playbook_provisions_breaks_and_mends(gpuform, boot, demo_playbook):
    nodes = boot(2)
    reports = gpuform.hosts("apply", demo_playbook, "--yes")
    assert [(r["state"], r["outcome"], r["generation"]) for r in reports] == [
        ("verified", "changed", 1)
    ] * 2

    node = nodes[1]
    for version, release in [("12.8", "12.8.1"), ("13.0", "13.0.1")]:
        assert (
            json.loads(node.sh(f"cat /usr/local/cuda-{version}/version.json"))["cuda"]["version"]
            == release
        )
    assert "release 13.0" in node.sh("/usr/local/cuda/bin/nvcc --version")
    assert not node.has("/usr/local/cuda-13.0/lib64/libcurand.so.10")
    node.write("/srv/compiles.py", NVRTC_COMPILES)
    for soname in ["libnvrtc.so.13", "libnvrtc.so.12"]:
        node.sh(f"setpriv --reuid 65534 python3 /srv/compiles.py {soname}")
    assert node.loader_gives("libcudart.so.13") == "/usr/local/cuda-13.0/lib64/libcudart.so.13"
    assert node.loader_gives("libcudart.so.12") is None, "one soname must not register its toolkit"
    node.write("/srv/sample.cu", SAMPLE)
    node.sh("/usr/local/cuda/bin/nvcc -arch=sm_120f /srv/sample.cu -o /srv/sample")
    assert_builds_as_frameworks_do(node)

    status = gpuform.host("status", "node2")
    (bridge,) = status["bridges"]
    assert (bridge["donor"], bridge["donor_release"], len(bridge["headers"])) == (
        "12.8",
        "12.8.1",
        17,
    )
    compiled = check(status, "header.compile", "cuda-13.0/curand.h")
    assert (
        compiled["cached"]
        and "nvcc 13.0.88" in compiled["evidence"]
        and "sm_120f" in compiled["evidence"]
    )
    assert check(status, "nvrtc.compile", "libnvrtc.so.12")["evidence"].startswith(
        "NVRTC 12.8 compiled"
    )
    anew = gpuform.host("status", "node2", "--verify")
    assert anew["state"] == "verified" and not any(one["cached"] for one in anew["checks"])

    before = node.stack()
    assert [r["outcome"] for r in gpuform.hosts("apply", demo_playbook)] == ["unchanged"] * 2
    assert node.stack() == before

    node.sh("rm /etc/ld.so.conf.d/00-gpuform.conf /usr/local/cuda/include/curand.h; ldconfig")
    healthy, broken = gpuform.hosts("status", expect=1)
    assert (healthy["state"], broken["state"]) == ("verified", "drifted")
    assert check(broken, "library.load", "libnvrtc.so.13")["result"] == "fail"
    assert "curand.h: No such file" in check(broken, "header.compile")["evidence"]
    assert finding(broken, "drift.headers")["cause"] == "curand.h is missing"
    assert "drift.loader" in finding(broken, "loader.missing")["caused_by"]

    healthy, mended = gpuform.hosts("apply", demo_playbook, "--yes")
    assert (healthy["outcome"], mended["outcome"], mended["state"]) == (
        "unchanged",
        "changed",
        "verified",
    )
    assert (mended["generation"], mended["plan"]["transfer_bytes"]) == (1, 0)
    node.sh("/usr/local/cuda/bin/nvcc -arch=sm_120f /srv/sample.cu -o /srv/sample")

    # Serving does not depend on gpuform.
    node.sh(
        "systemctl stop gpuform-agent; rm -r /var/lib/gpuform /usr/local/bin/gpuform-agent; ldconfig"
    )
    node.sh("python3 /srv/compiles.py libnvrtc.so.12")


@pytest.mark.memoized_nvcc
def test_a_bridge_holds_its_donor_until_the_real_component_arrives(gpuform, node, toolkit):
    donor, compiler = toolkit("12.8", "curand"), toolkit("13.0.1", "nvcc", "nvrtc")
    need = {"toolkit": "13.0", "need": ["curand.h"]}
    stack = {
        "toolkits": [donor, compiler],
        "default_toolkit": "13.0",
        "headers": [need | {"via": "bridge"}],
    }
    assert gpuform.apply(stack)["state"] == "verified"
    assert (
        node.sh("readlink /usr/local/cuda/include/curand.h")
        == "/usr/local/cuda-12.8/include/curand.h"
    )
    assert_builds_as_frameworks_do(node)

    before = node.stack()
    refused = gpuform.apply(stack | {"toolkits": [compiler]}, expect=1)
    assert "CUDA 12.8 lends curand.h to CUDA 13.0" in finding(refused, "header.bridge")["summary"]
    assert node.stack() == before

    donors_header = node.sh("sha256sum < /usr/local/cuda-12.8/include/curand.h")
    arrived = gpuform.apply(stack | {"headers": [need]})
    assert arrived["bridges"] == [] and "stop lending 17 headers of curand" in summaries(arrived)
    assert node.sh("sha256sum < /usr/local/cuda-12.8/include/curand.h") == donors_header
    assert node.sh("sha256sum < /usr/local/cuda-13.0/include/curand.h") != donors_header

    gpuform.apply(stack | {"toolkits": [compiler], "headers": [need]})
    assert not node.has("/usr/local/cuda-12.8")

    # Evidence is reused only while its inputs stand.
    node.sh("mv /usr/bin/g++ /usr/bin/g++.away")
    status = gpuform.host("status", expect=1)
    assert status["state"] == "failed" and "Install g++" in finding(status, "toolkit.host")["fix"]


def test_the_default_toolkit_wins_a_shared_soname_from_nvidias_conf(gpuform, node, toolkit):
    lib = "/srv/old/targets/x86_64-linux/lib"
    node.sh(
        f"mkdir -p {lib}; cc -shared -xc /dev/null -Wl,-soname,libcurand.so.10 -o {lib}/libcurand.so.10"
    )
    node.sh(f"echo {lib} > /etc/ld.so.conf.d/000_cuda.conf; ldconfig")
    toolkits = [toolkit("12.8", "curand", ldconfig=True), toolkit("13.0.1", "curand")]

    for default, was in [("13.0", lib), ("12.8", "/usr/local/cuda-13.0/lib64")]:
        stack = {"toolkits": toolkits, "default_toolkit": default}
        wins = f"/usr/local/cuda-{default}/lib64/libcurand.so.10"
        predicted = {"soname": "libcurand.so.10", "from": f"{was}/libcurand.so.10", "to": wins}
        assert gpuform.host("plan", gpuform.playbook(stack))["plan"]["sonames"] == [predicted]
        gpuform.apply(stack)
        assert node.loader_gives("libcurand.so.10") == wins

    (returned,) = gpuform.apply({})["plan"]["sonames"]
    assert returned["to"] == node.loader_gives("libcurand.so.10") == f"{lib}/libcurand.so.10"


def test_a_plan_writes_nothing_on_the_node_and_no_lock(gpuform, node, toolkit, cold_cache, redist):
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    before = node.every_inode()
    plan = gpuform.host("plan", gpuform.playbook(stack))
    gpuform("plan", "play.yaml", "--check", expect=4)
    assert gpuform.host("status")["state"] == "unmanaged"
    assert node.every_inode() == before and not (gpuform.folder / "play.lock").exists()

    size = next(redist.glob("cuda_cudart/*/*13.0.88*")).stat().st_size
    assert plan["plan"]["download_bytes"] == plan["plan"]["transfer_bytes"] == size
    gpuform.apply(stack)
    used = int(node.sh("du -scB1 /opt/gpuform /var/lib/gpuform/blobs | tail -1 | cut -f1"))
    assert 0.95 < plan["plan"]["disk_bytes"] / used < 1.05
    assert plan["plan"]["files"] == int(node.sh("find /usr/local/cuda/ -not -type d | wc -l"))

    node.sh("rm /usr/local/cuda/include/cuda.h")
    wait_until(lambda: node.has("/var/lib/gpuform/drift"))
    before = node.every_inode()
    assert "include/cuda.h is missing" in summaries(gpuform.host("plan", "play.yaml"))
    assert node.every_inode() == before


def test_each_kind_of_drift_is_named_and_mended(gpuform, node, toolkit):
    stack = {
        "toolkits": [toolkit("13.0.1")],
        "default_toolkit": "13.0",
        "libraries": ["libcudart.so.13"],
    }
    gpuform.apply(stack)
    node.sh("echo mine > /usr/local/cuda/include/cudnn.h")
    assert gpuform.apply(stack)["outcome"] == "unchanged"
    header = "/usr/local/cuda/include/cuda.h"
    for breakage, words in {
        f"touch -r {header} /tmp/t; printf X | dd of={header} conv=notrunc; touch -r /tmp/t {header}": "other content",
        "chmod 600 /usr/local/cuda/lib64/libcudart.so.13.0.88": "has mode 600",
        "chmod 700 /usr/local/cuda/lib": "has mode 700",
        "rm /usr/local/cuda/lib64": "lib64 is missing",
        "ln -sfn /nowhere /usr/local/cuda": "is a link to /nowhere",
        "rm /usr/local/cuda-13.0": "is missing",
        "echo /srv >> /etc/ld.so.conf.d/00-gpuform.conf": "was edited",
        "ldconfig -f /dev/null": "it lacks libcudart.so.13",
        "echo junk > /etc/ld.so.cache": "is not a loader cache",
    }.items():
        node.sh(breakage)
        drifted = gpuform.host("status", expect=1)
        assert drifted["state"] == "drifted" and words in drifted["findings"][0]["cause"], breakage
        assert gpuform.apply(stack)["state"] == "verified", breakage
        assert node.sh("cat /usr/local/cuda/include/cudnn.h") == "mine"

    node.sh("rm -r /opt/gpuform; for blob in /var/lib/gpuform/blobs/*; do echo junk >> $blob; done")
    assert gpuform.apply(stack)["plan"]["transfer_bytes"] > 0
    node.sh(f"touch {header}")
    assert gpuform.host("status")["state"] == "verified", "a touched file is still the same file"


def test_files_added_by_hand_follow_the_toolkit_or_are_named(gpuform, node, toolkit):
    old, new = (
        {"toolkits": [toolkit(one)], "default_toolkit": "13.0"} for one in ["13.0.1", "13.0.2"]
    )
    gpuform.apply(old)
    gpuform.apply(new)
    node.sh("mkdir -m 700 /usr/local/cuda/private; touch /usr/local/cuda/private/notes")
    assert gpuform.host("status")["state"] == "verified"
    gpuform("rollback", "node1", "--yes")
    assert node.sh("stat -c %a /usr/local/cuda/private; ls /usr/local/cuda/private") == "700\nnotes"

    # As tar leaves it when an archive has a lib64 of its own.
    node.sh("cd /usr/local/cuda; rm lib64; mkdir lib64; touch lib64/libcudnn_static.a")
    gpuform.apply(old)
    assert node.has("/usr/local/cuda/lib64/libcudnn_static.a")

    node.sh("cd /usr/local/cuda/lib64; cp libcudart.so.13 libcudart.so.13.9.9; ldconfig")
    assert "libcudart.so.13.9.9" in finding(gpuform.apply(old), "toolkit.extras")["summary"]

    node.sh("chmod 700 /opt/gpuform")
    assert "chmod" in finding(gpuform.host("status", expect=1), "toolkit.access")["fix"]


def test_a_loader_change_that_cannot_work_is_refused_by_the_plan(gpuform, node, toolkit):
    stack = {"toolkits": [toolkit("12.8")], "libraries": ["libcudart.so.12"]}
    gpuform.apply(stack)
    finding(
        gpuform.host("plan", gpuform.playbook(stack | {"toolkits": []}), expect=1), "loader.missing"
    )
    node.sh(": > /etc/ld.so.conf")
    assert "include" in finding(gpuform.apply(stack, expect=1), "loader.unreachable")["fix"]


def test_local_needs_no_daemon_inventory_or_certificates(node, server):
    node.install_controller()
    for path in [
        *server.folder.glob("*13.0.1.json"),
        *server.folder.glob("cuda_cudart/*/*13.0.88*"),
    ]:
        node.write(f"/srv/my mirror/{path.relative_to(server.folder)}", path.read_bytes())
    node.write(
        "/srv/play.yaml",
        "stack: {toolkits: {version: 13.0, mirror: my mirror, components: cudart}}",
    )

    def local(command):
        script = f"umask 077; LD_LIBRARY_PATH=/srv/lib gpuform {command} --local --json"
        return json.loads(node.sh(script))["hosts"][0]

    assert local("apply /srv/play.yaml --yes")["outcome"] == "changed"
    assert local("apply /srv/play.yaml")["outcome"] == "unchanged"
    assert local("status")["state"] == "verified"
    assert local("rollback --yes")["state"] == "unmanaged"
    assert not node.has("/usr/local/cuda-13.0") and node.sh("pgrep gpuform || true") == ""
