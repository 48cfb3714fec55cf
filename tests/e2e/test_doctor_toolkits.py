"""toolkit.*, header.* and gpu.code, with NVIDIA's real compiler."""

import pytest

from lab.nodes import check
from lab.stacks import Venv, doctor, errors, ids, link_stub, old_nvcc, says, unit

COMPILER = ("cuda_nvcc", "cuda_crt", "libnvvm", "cuda_cudart", "cuda_cccl")
ROOT = "/usr/local/cuda-13.0"


@pytest.fixture
def host(node, runfile):
    """CUDA 12.8's libraries, and 13.0's compiler without cuRAND."""
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    runfile(node, "13.0.1", *COMPILER)
    link_stub(node, ROOT)
    return node


def test_each_missing_part_is_named(host):
    report = doctor(host, f"--toolkit {ROOT} --gpu-arch sm_120")
    assert ids(report) == [] and "sm_120f" in check(report, "toolkit.compile")["evidence"]
    target = "targets/x86_64-linux"
    for part, words in (
        (f"{target}/include/crt", "cuda-crt-13-0"),
        ("nvvm/bin/cicc", "libnvvm-13-0"),
        (f"{target}/lib/libcudart.so", "cuda-cudart-dev-13-0"),
        (f"{target}/lib/stubs", "cuda-driver-dev-13-0"),
    ):
        host.sh(f"mv {ROOT}/{part} /root/aside; {ROOT}/bin/nvcc --version")
        for flags in ("", "--static"):
            report = doctor(host, f"--toolkit {ROOT} {flags}")
            assert errors(report) == ["toolkit.incomplete"], part
            assert words in says(report, "toolkit.incomplete")
        host.sh(f"mv /root/aside {ROOT}/{part}")

    host.sh(f"cd {ROOT}; rm include lib64; mv {target}/* .; rm -r targets")
    report = doctor(host, f"--toolkit {ROOT}")
    assert check(report, "toolkit.compile")["result"] == "fail"
    assert f"ln -s lib {ROOT}/lib64" in says(report, "toolkit.incomplete")


def test_a_compiler_of_two_releases_or_the_wrong_host(host):
    include = f"{ROOT}/include"
    host.sh(
        f"sed -i.was 's/#if __GNUC__ > 15/#if __GNUC__ > 11/' {include}/crt/host_config.h; ln -s /bin/true /usr/bin/g++-11"
    )
    for flags in ("", "--static"):
        report = doctor(host, f"--toolkit {ROOT} {flags}")
        assert errors(report) == ["toolkit.host"]
        assert "up to 11" in says(report, "toolkit.host") and "/usr/bin/g++-11" in says(
            report, "toolkit.host"
        )
    assert (
        ids(doctor(host, f"--toolkit {ROOT}", "NVCC_PREPEND_FLAGS=-allow-unsupported-compiler"))
        == []
    )
    host.sh(f"mv {include}/crt/host_config.h.was {include}/crt/host_config.h")

    host.sh(
        f"sed -i 's/define CUDART_VERSION  *13000/define CUDART_VERSION 13020/' {include}/cuda_runtime_api.h"
    )
    text = says(doctor(host, f"--toolkit {ROOT}"), "toolkit.mismatch")
    assert "nvcc 13.0.88" in text and "cuda_runtime_api.h 13.2" in text


def test_a_toolkit_of_links_is_whole_and_a_lent_part_is_named(host):
    host.sh(f"cp -as {ROOT} /opt/farm")
    assert ids(doctor(host, "--toolkit /opt/farm")) == []
    host.sh(f"mv {ROOT}/include/crt /usr/local/include")
    report = doctor(host, f"--toolkit {ROOT}")
    assert errors(report) == [] and "include/crt/" in says(report, "toolkit.incomplete")


def test_a_glibc_that_is_too_new(node):
    node.sh(
        "mkdir -p /srv/r/lib/x86_64-linux-gnu; sed 's/release version 2.36/release version 2.41/' /lib/x86_64-linux-gnu/libc.so.6 > /srv/r/lib/x86_64-linux-gnu/libc.so.6"
    )
    for release, blamed in (("12.8", True), ("13.0", False)):
        old_nvcc(node, "/srv/r/usr/local/cuda/bin/nvcc", release)
        assert ("glibc 2.41" in says(doctor(node, "--root /srv/r"), "toolkit.host")) == blamed


def test_links_that_lead_nowhere(node):
    node.sh(
        "ln -s /etc/alternatives/cuda /usr/local/cuda; ln -s /usr/local/cuda-12.4 /etc/alternatives/cuda"
    )
    text = says(doctor(node), "toolkit.link")
    assert "/usr/local/cuda -> /etc/alternatives/cuda -> /usr/local/cuda-12.4" in text
    node.sh("rm /usr/local/cuda; ln -s cuda-12 /usr/local/cuda-12")
    assert "loop" in says(doctor(node), "toolkit.link")
    node.sh("rm /usr/local/cuda-12")
    assert ids(doctor(node)) == []
    assert errors(doctor(node, env="CUDA_HOME=/opt/gone")) == ["toolkit.link"]


def test_missing_and_borrowed_headers(host):
    env = Venv(host)
    env.package("quiet", "1.0")
    assert ids(doctor(host, "--python /opt/env")) == []
    env.flashinfer()
    env.write("flashinfer/data/csrc/gemm.cu", "#include <cublasLt.h>\n")
    report = doctor(host, "--python /opt/env")
    assert errors(report) == ["header.missing"]
    for part in (
        "curand.h",
        "curand_kernel.h",
        "cublasLt.h",
        "flashinfer-python 0.6.7",
        "libcurand-dev-13-0",
        "from: 12.8",
    ):
        assert part in says(report, "header.missing")
    host.sh(f"rm -r {env.site}/flashinfer/data")

    host.sh(f"ln -s /usr/local/cuda-12.8/include/curand_kernel.h {ROOT}/include")
    assert "do not compile" in says(doctor(host, f"--toolkit {ROOT}"), "header.bridge")
    host.sh(f"ln -sf /usr/local/cuda-12.8/include/curand*.h {ROOT}/include")
    report = doctor(host, "--python /opt/env")
    assert ids(report) == ["header.bridge"] and errors(report) == []
    assert "(CUDA 12.8.1)" in says(report, "header.bridge") and "still compile" in says(
        report, "header.bridge"
    )
    host.sh("rm /usr/local/cuda-12.8/include/curand_poisson.h")
    assert "leads nowhere: curand_poisson.h" in says(doctor(host, "--static"), "header.bridge")


def test_tritons_own_needs(host):
    env = Venv(host)
    old_nvcc(host, f"{env.site}/triton/backends/nvidia/bin/ptxas", "12.4")
    env.package("triton", "3.2.0")
    report = doctor(host, "--python /opt/env --gpu-arch 12.0")
    assert errors(report) == ["toolkit.arch", "header.missing"]
    assert "python3.11-dev" in says(report, "header.missing")
    assert f"TRITON_PTXAS_PATH={ROOT}/bin/ptxas" in says(report, "toolkit.arch")
    host.write("/usr/include/python3.11/Python.h", "")
    assert (
        ids(
            doctor(host, "--python /opt/env --gpu-arch 12.0", f"TRITON_PTXAS_PATH={ROOT}/bin/ptxas")
        )
        == []
    )
    assert ids(doctor(host, "--python /opt/env --gpu-arch 9.0")) == []


def test_the_compiler_that_a_service_picks(host):
    env = Venv(host)
    env.flashinfer("0.6.6")
    old_nvcc(host, "/usr/local/cuda-12.8/bin/nvcc", "12.8")
    on_12_8 = "CUDA_HOME=/usr/local/cuda-12.8"
    assert "toolkit.arch" not in ids(
        doctor(host, "--python /opt/env --gpu-arch 12.0 --static", on_12_8)
    )
    env.flashinfer("0.6.7")
    assert "toolkit.arch" not in ids(
        doctor(host, "--python /opt/env --gpu-arch 9.0 --static", on_12_8)
    )
    report = doctor(host, "--python /opt/env --gpu-arch 12.0", on_12_8)
    assert errors(report) == ["toolkit.arch", "header.missing"]
    assert f"CUDA_HOME={ROOT}" in says(report, "toolkit.arch") and "for sm_120f" in says(
        report, "toolkit.arch"
    )

    old_nvcc(host, "/usr/bin/nvcc", "12.0")
    unit(host, "Environment=PATH=/opt/env/bin:/usr/bin\nExecStart=/opt/env/bin/python -m server")
    text = says(doctor(host, "--unit server --gpu-arch 12.0 --static"), "toolkit.arch")
    assert (
        "nvcc 12.0 in /usr" in text
        and "first nvcc on PATH (/etc/systemd/system/server.service:2)" in text
    )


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
