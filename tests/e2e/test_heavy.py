"""Whole toolkits, and tools from conda-forge."""

import json

import pytest

from lab.caches import fetch
from lab.programs import BIN, run
from lab.real import from_conda_forge
from lab.reports import check

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("version", ["13.0", "13.5"])
def test_a_whole_toolkit_verifies(gpuform, node, version):
    need = ["cublasLt.h", "curand_kernel.h", "cusparse.h", "cub/cub.cuh", "nvtx3/nvToolsExt.h"]
    stack = {
        "toolkits": [{"version": version, "source": "pypi"}],
        "libraries": ["libcusolver.so.12", "libnvrtc.so.13"],
        "headers": [{"toolkit": version, "need": need}],
    }
    fetch(gpuform.folder / gpuform.playbook(stack))
    report = gpuform.apply(stack)
    assert check(report, "toolkit.library", f"cuda-{version}/libcublas.so.13")["result"] == "pass"
    assert node.loader_gives("libcublasLt.so.13") and not node.loader_gives("libcudart.so.13")
    assert node.agent_memory_kib("VmHWM") < 64 * 1024, "blobs are streamed"


def test_grpcurl_needs_no_proto_files(gpuform, node):
    tls = gpuform.folder / "state/tls"
    command = [
        from_conda_forge("grpcurl") / "bin/grpcurl",
        "-authority",
        "node1",
        "-cacert",
        tls / "ca.pem",
    ]
    command += ["-cert", tls / "cert.pem", "-key", tls / "key.pem"]

    def call(method, request="{}", **options):
        return run(*command, "-d", request, f"{node.address}:7447", method, **options)

    assert json.loads(call("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}
    assert json.loads(call("gpuform.v1.Agent/Hello").stdout)["hostname"] == "node1"
    assert (
        "needs 99 or later"
        in call("gpuform.v1.Agent/Hello", '{"oldest_protocol": 99}', expect=73).stderr
    )


def test_the_agent_starts_on_glibc_2_34():
    (root,) = from_conda_forge("sysroot_linux-64=2.34").glob("x86_64-conda-linux-gnu/sysroot")
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"]
    libraries = f"{root}/lib64:{from_conda_forge('libgcc')}/lib"
    assert run(*loader, libraries, BIN / "gpuform-agent", "--version").stdout.startswith(
        "gpuform-agent"
    )
