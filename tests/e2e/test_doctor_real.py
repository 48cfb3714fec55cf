"""The doctor on real environments from the package index."""

import os

import pytest

from lab.programs import DEV_CACHE, TOP, run
from lab.real import COMPILER, ENVIRONMENTS, SITE, boot_with, environment, equip, from_conda_forge
from lab.reports import answers, errors, ids, says
from lab.stacks import Venv, doctor, link_stub, unit

pytestmark = pytest.mark.heavy

WORKING = {
    "sgl-fit": "torch",
    "torch13": "torch, torchvision, torchaudio",
    "jax": "jax",
    "cupy": "cupy",
    "vllm": "vllm",
    "sglang": "sglang, torchao",
}


def test_sgl_kernel_fits_one_torch_and_not_the_next(boot):
    node = boot_with(boot, {f"/opt/{name}": environment(name) for name in ("sgl-fit", "sgl-break")})
    report = doctor(node, "--python /opt/sgl-break")
    for part in (
        "sgl-kernel 0.3.21",
        "torch 2.10.0",
        "c10_cuda_check_implementation",
        "Parameter 4",
    ):
        assert part in says(report, "abi.symbol")
    assert "abi.symbol" not in ids(doctor(node, "--python /opt/sgl-fit"))

    # The real loader agrees, given a libcuda that has the names.
    equip(node)
    ops = f"{SITE}/sgl_kernel/sm100/common_ops.abi3.so"
    names = node.sh(f"nm -D -u /opt/sgl-fit/{ops} | grep -oE ' cu[A-Z]\\w+'").split()
    stub = "".join(f"void {name}() {{}}" for name in names)
    node.sh("cc -shared -fPIC -xc - -o /usr/lib/libcuda.so.1", input=stub)
    load = "/opt/{0}/bin/python -B -c \"import torch, ctypes; ctypes.CDLL('/opt/{0}/{1}')\" 2>&1 || true"
    assert "undefined symbol" not in node.sh(load.format("sgl-fit", ops))
    assert "undefined symbol: _ZN3c104cuda29c10_cuda_check" in node.sh(
        load.format("sgl-break", ops)
    )


def test_environments_that_work_give_no_error(boot, runfile):
    node = boot_with(boot, {f"/opt/{name}": environment(name) for name in WORKING})
    equip(node)
    runfile(node, "13.0.1", *COMPILER, "cuda_nvrtc", "libcurand")
    link_stub(node, "/usr/local/cuda-13.0")
    for name, modules in WORKING.items():
        node.sh(f"/opt/{name}/bin/python -B -c 'import {modules}'")
        report = doctor(node, f"--python /opt/{name} --gpu-arch 12.0")
        print(name, [one["summary"] for one in report["findings"]])
        # Some warnings are true: the node has no FFmpeg, and a toolkit of another CUDA than torch.
        assert errors(report) == [] and len(ids(report)) <= 5, report["findings"]
        assert ids(report).count("toolkit.mismatch") <= 1
        assert "check.unknown" not in ids(report)


def test_all_five_faults_in_one_run(boot, runfile):
    folders = {
        "/opt/env": environment("sgl-break"),
        "/usr/local/cuda-12.8": from_conda_forge("cuda-nvcc-impl=12.8"),
    }
    # What was left of the CUDA 13 build when an install replaced torch.
    for name in ("torchaudio", "torchaudio-2.11.0.dist-info"):
        folders[f"/opt/env/{SITE}/{name}"] = environment("torch13") / SITE / name
    node = boot_with(boot, folders)
    equip(node)
    node.simulate_gpus()
    runfile(node, "13.0.1", *COMPILER, "cuda_nvrtc")
    link_stub(node, "/usr/local/cuda-13.0")
    node.sh("rm /etc/ld.so.conf.d/cuda-13-0.conf; ldconfig; ln -sfn cuda-12.8 /usr/local/cuda")
    # The index has no CUDA 13 build of sgl-kernel, so this module stands in for it.
    Venv(node, "/root/spare").module("cu130_ops", flags="/usr/local/cuda-13.0/lib64/libnvrtc.so")
    node.sh(f"mv /root/spare/{SITE}/cu130_ops.abi3.so /opt/env/{SITE}")
    node.write("/srv/server.py", "import cu130_ops")
    unit(
        node, "Environment=PATH=/opt/env/bin:/usr/bin\nExecStart=/opt/env/bin/python /srv/server.py"
    )

    report = doctor(node)
    print(node.sh("gpuform-agent doctor || true"))
    assert "refuses SM 12.0 with nvcc 12.8" in says(report, "toolkit.arch")
    assert "torchaudio 2.11.0 is for CUDA 13" in says(report, "python.cuda")
    assert "Parameter 4" in says(report, "abi.symbol")
    assert "libnvrtc.so.13" in says(report, "loader.unreachable")
    assert "/usr/local/cuda-13.0 lacks curand.h" in says(report, "header.missing")
    assert {
        "toolkit.arch",
        "python.cuda",
        "abi.symbol",
        "loader.unreachable",
        "header.missing",
    } <= set(errors(report))
    assert answers(report)[1:] == ["no", "no"]


def test_the_loaders_model_on_every_shared_object_of_this_machine():
    for name in ENVIRONMENTS:
        environment(name)
    env = os.environ | {"GPUFORM_LOADER_FOLDERS": f"/:{DEV_CACHE}", "GPUFORM_LOADER_SEEDS": "1500"}
    done = run(TOP / "build/tests/agent_tests", "--gtest_filter=LoaderModel.*", env=env)
    print(done.stdout)
    assert "PASSED  ] 2 tests" in done.stdout
