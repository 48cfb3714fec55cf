"""cuDNN and NCCL as components of a toolkit."""

import pytest

from lab.add_ons import build_add_on_wheels, build_compute_folder, copy_cudnn
from lab.caches import cached, fetch
from lab.controller import Controller
from lab.reports import check, finding, says, summaries
from lab.server import Server
from lab.stacks import library

ROOT = "/usr/local/cuda-13.0"


@pytest.fixture
def from_wheels():
    folder = cached("add-on-wheels", build_add_on_wheels)

    def entry(version, *components, **more):
        wheels = {"source": "pypi", "mirror": str(folder)}
        return {"version": version, "components": components} | wheels | more

    return entry


@pytest.fixture
def compute(plain_redist):
    return cached("compute", build_compute_folder, plain_redist)


def cudnn_says(node, path="libcudnn.so.9", function="cudnnGetVersion"):
    """What the copy that the real loader gives answers."""
    call = f"import ctypes; print(ctypes.CDLL('{path}').{function}())"
    return int(node.run("python3", "-c", call).stdout)


def test_each_cuda_major_gets_its_own_build(gpuform, node, from_wheels):
    old = from_wheels("12-8", "cudnn==9.9", "nccl")
    stack = {"toolkits": [old, from_wheels("13-0", "cudnn==9.9")], "default_toolkit": "13-0"}
    said = gpuform("lock", gpuform.playbook(stack), expect=2).stderr
    assert "no cudnn 9.9 for CUDA 13" in said and "9.15.1.9, 9.16.0.29, 9.29.0.40" in said

    stack["toolkits"][1] = from_wheels("13-0", "cudnn")
    stack["libraries"] = ["libcudnn.so.9", "libnccl.so.2"]
    stack["headers"] = [{"toolkit": "13-0", "need": ["cudnn.h", "nccl.h"]}]
    report = gpuform.apply(stack)
    assert "cudnn 9.9.0" in check(report, "toolkit.library", "cuda-12.8/libcudnn.so.9")["evidence"]
    assert "linked" in check(report, "toolkit.compile", "cuda-12.8/nccl")["evidence"]
    assert check(report, "header.bridge", "cuda-13.0/nccl")["result"] == "pass"
    assert "LD_LIBRARY_PATH=/usr/local/cuda-12.8/lib64" in says(report, "loader.shadowed")
    assert cudnn_says(node, function="cudnnGetCudartVersion") == 13000
    assert node.loader_gives("libnccl.so.2") == "/opt/gpuform/lib/libnccl.so.2"

    # As torch does, this one names its own copy's folder.
    own = library(node, "/opt/w/nvidia/libcudnn.so.9", "int cudnnGetVersion() { return 1; }")
    torch = library(node, "/opt/w/libtorch.so", flags=f"{own} -Wl,-rpath,'$ORIGIN/nvidia'")
    assert cudnn_says(node, torch) == 1

    stack["toolkits"][1] = from_wheels("13-0", "cudnn==9.16")
    report = gpuform.apply(stack, expect=1)
    assert "cudnn 9.29.0.40 becomes 9.16.0.29" in summaries(report)
    assert "it is 9.10.2, not 9.16.0" in says(report, "toolkit.incomplete")
    assert cudnn_says(node) == 92900


def test_a_copy_made_by_hand_is_not_mixed_in_and_comes_back(gpuform, node, from_wheels):
    gpuform.apply({"toolkits": [from_wheels("13.0", "cudart")]})
    # After this, the tree that is live is not the newest.
    gpuform.apply({"toolkits": [from_wheels("13.0", "cudart", "nvrtc")]})
    gpuform("rollback", "node1", "--yes")
    copy_cudnn(node, ROOT, "9.29.0")
    library(node, f"{ROOT}/lib64/libcudnn_ops_infer.so.8")
    node.sh(f"touch {ROOT}/include/cudnn_frontend.h")
    listing = f"cd {ROOT}; md5sum include/cudnn* lib64/libcudnn*"
    before = node.sh(listing)

    stack = {"toolkits": [from_wheels("13.0", "cudnn==9.15")], "libraries": ["libcudnn.so.9"]}
    assert "cudnn.h" in says(gpuform.apply(stack), "toolkit.extras")
    assert cudnn_says(node) == 91501
    assert node.loader_gives("libcudnn_ops.so.9") and node.loader_gives("libcublasLt.so.13")
    now = node.sh(listing)
    assert "cudnn_frontend.h" in now and "infer.so.8" in now and "libcudnn_ext" not in now

    gpuform("rollback", "node1", "--yes")
    assert node.sh(listing) == before
    gpuform.apply(stack)
    gpuform("gc", "--keep", "0", "--yes")
    assert node.sh("find /opt/gpuform -name libcudnn_ext.so.9")


def test_the_plan_names_a_copy_that_is_hidden_and_a_missing_compiler(gpuform, node, from_wheels):
    library(node, "/usr/lib/libnccl.so.2")
    node.sh("ldconfig")
    stack = {"toolkits": [from_wheels("13.0", "nccl")], "default_toolkit": "13.0"}
    report = gpuform.host("plan", gpuform.playbook(stack))
    assert "libnccl.so.2 will load host-wide from" in says(report, "loader.shadowed")
    node.sh("dpkg --remove --force-depends g++")
    report = gpuform.host("plan", gpuform.playbook(stack))
    assert "g++ is for testing the headers of CUDA 13.0" in summaries(report)


def test_a_library_of_cudnn_8_may_lie_beside_9(gpuform, node, runfile, compute):
    runfile(node, "13.0.1", "cuda_cudart")
    library(node, f"{ROOT}/lib64/libcudnn_ops_infer.so.8")
    toolkit = {"version": "13.0", "mirror": f"{compute}/cuda/redist", "components": ["cudnn"]}
    assert gpuform.apply({"toolkits": [toolkit]})["state"] == "verified"


def test_a_toolkit_of_someone_elses_keeps_its_own_copy(gpuform, node, runfile, compute):
    runfile(node, "13.0.1", "cuda_cudart")
    copy_cudnn(node, ROOT, "9.10.2", cuda=12)
    before = node.stack()

    def apply(*components, expect=0, **more):
        toolkit = {"version": "13.0", "mirror": f"{compute}/cuda/redist", "components": components}
        return gpuform.apply({"toolkits": [toolkit | more]}, expect=expect)

    assert "write cudnn==9.10.2" in says(apply("cudnn==9.15", expect=1), "toolkit.mismatch")
    assert "lacks nccl" in says(apply("nccl", source="existing", expect=1), "toolkit.incomplete")
    assert node.stack() == before
    assert "built for CUDA 12, not 13" in says(apply("cudnn", expect=1), "toolkit.incomplete")

    copy_cudnn(node, ROOT, "9.10.2")
    report = apply("cudnn", "nccl")
    assert "nccl 2.28.9" in summaries(report) and "cudnn" not in summaries(report)
    assert "cudnn 9.10.2" in check(report, "toolkit.library", "cuda-13.0/libcudnn.so.9")["evidence"]
    node.sh(f"rm {ROOT}/lib64/libcudnn_heuristic.so.9")
    lost = check(gpuform.host("status", expect=1), "toolkit.library", "cuda-13.0/libcudnn.so.9")
    assert lost["result"] == "fail" and "libcudnn_heuristic.so.9" in lost["evidence"]


def test_apt_takes_them_from_archives_which_a_bundle_carries(gpuform, node, apt, compute, tmp_path):
    apt(node)
    with Server(compute) as server:
        toolkit = {"version": "13.0", "source": "apt", "mirror": f"{server.url}/cuda/redist"}
        stack = {"toolkits": [toolkit | {"components": ["cudnn"]}]}
        assert "does not list" in gpuform("lock", gpuform.playbook(stack), expect=2).stderr
        stack["toolkits"][0]["components"] = ["cudnn==9.15"]
        assert "cudnn 9.15.1.9" in gpuform("lock", gpuform.playbook(stack)).stdout

        tarball = "nccl_2.28.9-1%2Bcuda13.0_x86_64.txz"
        server.pages["/redist/nccl/"] = b"<a href='v2.28.9/'>v2.28.9/</a>"
        server.pages["/redist/nccl/v2.28.9/"] = f"<a href='{tarball}'>nccl_2.28..</a>".encode()
        stack["toolkits"][0]["components"] = ["nccl"]
        gpuform("bundle", gpuform.playbook(stack))

    (tmp_path / "site").mkdir()
    site = Controller(tmp_path / "site", tmp_path / "site-cache")
    site.env["GPUFORM_STATE"] = gpuform.env["GPUFORM_STATE"]
    site("bundle", "--load", "../test.bundle")
    apply = ["apply", "play.yaml", "--locked", "--yes", "-i", "../inventory.yaml"]
    report = site.host(*apply)
    assert "cuda-crt-13-0" in node.packages()
    assert "nccl 2.28.9" in check(report, "toolkit.library", "cuda-13.0/libnccl.so.2")["evidence"]
    assert site.host(*apply)["outcome"] == "unchanged"

    node.sh(f"rm {ROOT}/include/nccl.h")
    finding(gpuform.host("status", expect=1), "drift.toolkit")
    assert site.host(*apply)["state"] == "verified"
    gpuform("rollback", "node1", "--yes")
    assert not node.has(f"{ROOT}/include/nccl.h")


@pytest.mark.heavy
def test_the_real_wheels_of_both_cuda_majors_verify(gpuform, node):
    stack = {
        "toolkits": [
            {"version": "12.8", "source": "pypi", "components": ["cudnn==9.15", "nccl==2.27"]},
            {"version": "13.0", "source": "pypi", "components": ["nvcc", "cudnn", "nccl"]},
        ],
        "libraries": ["libcudnn.so.9", "libnccl.so.2"],
        "headers": [{"toolkit": "13.0", "need": ["cudnn.h", "nccl.h"]}],
    }
    lock = fetch(gpuform.folder / gpuform.playbook(stack))
    report = gpuform.apply(stack)
    assert report["state"] == "verified"
    for toolkit in lock["toolkits"]:
        name = f"cuda-{toolkit['request']['version']}"
        pins = {one["component"]: one["version"] for one in toolkit["platforms"][0]["artifacts"]}
        for add_on, soname in [("cudnn", "libcudnn.so.9"), ("nccl", "libnccl.so.2")]:
            version = ".".join(pins[add_on].split(".")[:3])
            loaded = check(report, "toolkit.library", f"{name}/{soname}")
            assert loaded["evidence"].endswith(f"{add_on} {version}")
            assert check(report, "toolkit.compile", f"{name}/{add_on}")["result"] == "pass"
    assert cudnn_says(node, function="cudnnGetCudartVersion") // 1000 == 13
    assert cudnn_says(node, function="cudnnAdvVersionCheck") == 0
    # By its path, CUDA 12's build finds its own parts, and not those in the loader's cache.
    assert cudnn_says(node, "/usr/local/cuda-12.8/lib64/libcudnn.so.9") // 100 == 915
