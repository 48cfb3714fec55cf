"""toolkit.*, header.* and gpu.code, with NVIDIA's real compiler.

A compile costs seconds, so each one here proves something that only nvcc can.
tests/agent/diagnose/toolkit_faults_test.cc has each fault of these families.
"""

import pytest

from lab.reports import check, errors, ids, says
from lab.stacks import Venv, doctor, link_stub

COMPILER = ("cuda_nvcc", "cuda_crt", "libnvvm", "cuda_cudart", "cuda_cccl")
ROOT = "/usr/local/cuda-13.0"


@pytest.fixture
def host(node, runfile):
    """CUDA 12.8's libraries, and 13.0's compiler without cuRAND."""
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    runfile(node, "13.0.1", *COMPILER)
    link_stub(node, ROOT)
    return node


def test_the_parts_of_a_compiler(host):
    host.sh(f"cp -as {ROOT} /opt/farm")
    report = doctor(host, "--toolkit /opt/farm --gpu-arch sm_120")
    assert ids(report) == [] and "sm_120f" in check(report, "toolkit.compile")["evidence"]
    target = "targets/x86_64-linux"
    for part, words, flags in (
        (f"{target}/include/crt", "cuda-crt-13-0", ""),
        ("nvvm/bin/cicc", "libnvvm-13-0", "--static"),
        (f"{target}/lib/libcudart.so", "cuda-cudart-dev-13-0", "--static"),
        (f"{target}/lib/stubs", "cuda-driver-dev-13-0", ""),
    ):
        host.sh(f"mv {ROOT}/{part} /root/aside; {ROOT}/bin/nvcc --version")
        report = doctor(host, f"--toolkit {ROOT} {flags}")
        assert errors(report) == ["toolkit.incomplete"], part
        assert words in says(report, "toolkit.incomplete")
        host.sh(f"mv /root/aside {ROOT}/{part}")

    config = f"{ROOT}/include/crt/host_config.h"
    host.sh(f"sed -i.was 's/#if __GNUC__ > 15/#if __GNUC__ > 11/' {config}")
    report = doctor(host, f"--toolkit {ROOT}")
    assert errors(report) == ["toolkit.host"]
    assert "up to 11" in says(report, "toolkit.host")
    assert "unsupported GNU version" in says(report, "toolkit.host")
    allowed = "NVCC_PREPEND_FLAGS=-allow-unsupported-compiler"
    assert ids(doctor(host, f"--toolkit {ROOT}", allowed)) == []
    host.sh(f"mv {config}.was {config}")

    api = f"{ROOT}/include/cuda_runtime_api.h"
    host.sh(f"sed -i.was 's/define CUDART_VERSION  *13000/define CUDART_VERSION 13020/' {api}")
    text = says(doctor(host, f"--toolkit {ROOT} --static"), "toolkit.mismatch")
    assert "nvcc 13.0.88" in text and "cuda_runtime_api.h 13.2" in text
    host.sh(f"mv {api}.was {api}")

    host.sh(f"mv {ROOT}/include/crt /usr/local/include")
    report = doctor(host, f"--toolkit {ROOT}")
    assert errors(report) == [] and "include/crt/" in says(report, "toolkit.incomplete")
    host.sh(f"mv /usr/local/include/crt {ROOT}/include/")

    host.sh(f"cd {ROOT}; rm include lib64; mv {target}/* .; rm -r targets")
    report = doctor(host, f"--toolkit {ROOT}")
    assert check(report, "toolkit.compile")["result"] == "fail"
    assert f"ln -s lib {ROOT}/lib64" in says(report, "toolkit.incomplete")


def test_borrowed_headers(host):
    Venv(host).flashinfer()
    host.sh(f"ln -s /usr/local/cuda-12.8/include/curand_kernel.h {ROOT}/include")
    assert "do not compile" in says(doctor(host, f"--toolkit {ROOT}"), "header.bridge")
    host.sh(f"ln -sf /usr/local/cuda-12.8/include/curand*.h {ROOT}/include")
    report = doctor(host, "--python /opt/env")
    assert ids(report) == ["header.bridge"] and errors(report) == []
    text = says(report, "header.bridge")
    assert "(CUDA 12.8.1)" in text and "still compile" in text


def test_gpu_code_in_fat_binaries(host):
    host.write("/root/k.cu", "__global__ void k(int* x) { *x = 1; }")

    def runs_on(code, *gpus):
        arch = code.split("_")[1]
        host.sh(
            f"{ROOT}/bin/nvcc -shared -cudart none -Xcompiler -fPIC -nodlink /root/k.cu -o /opt/k.so -gencode arch=compute_{arch},code={code} -L{ROOT}/lib64 -lcudart"
        )
        return [
            gpu
            for gpu in gpus
            if "gpu.code" not in ids(doctor(host, f"--elf /opt/k.so --gpu-arch {gpu}"))
        ]

    assert runs_on("sm_90", "8.0", "9.0", "12.0") == ["9.0"]
    assert "sm_90" in says(doctor(host, "--elf /opt/k.so --gpu-arch 12.0"), "gpu.code")
    assert runs_on("sm_120a", "12.0", "12.1") == ["12.0"]
    assert runs_on("compute_100f", "10.0", "10.3", "12.0") == ["10.0", "10.3"]
    assert runs_on("compute_90", "8.0", "9.0", "12.0") == ["9.0", "12.0"]
    host.simulate_gpus(driver="570.124.06", count=1)
    assert "PTX 9.0" in says(doctor(host, "--elf /opt/k.so"), "gpu.code")
