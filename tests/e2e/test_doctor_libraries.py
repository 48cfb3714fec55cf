"""loader.* and abi.* with a real Python and NVIDIA's real NVRTC.

tests/agent/diagnose/library_faults_test.cc has each fault of these families.
"""

from lab.reports import errors, ids, says
from lab.stacks import Venv, doctor, library, loads


def test_a_library_that_the_loader_does_not_reach(node, runfile):
    runfile(node, "13.0.1", "cuda_cudart", "cuda_nvrtc")
    lib = "/usr/local/cuda-13.0/lib64"
    user = library(node, "/opt/a/user.so", flags=f"-L{lib} -lnvrtc")
    assert loads(node, user) and ids(doctor(node, f"--elf {user}")) == []

    node.sh("mv /etc/ld.so.conf.d/cuda-13-0.conf /root; ldconfig")
    report = doctor(node, f"--elf {user}")
    assert not loads(node, user) and errors(report) == ["loader.unreachable"]
    assert f"{lib}/libnvrtc.so.13" in says(report, "loader.unreachable")
    assert "the playbook's `libraries`" in says(report, "loader.unreachable")

    node.sh("mv /root/cuda-13-0.conf /etc/ld.so.conf.d")
    for arguments in (f"--elf {user}", ""):
        text = says(doctor(node, arguments), "loader.unreachable")
        assert "cuda-13-0.conf names" in text and "ldconfig has not been run" in text

    # An RPATH is inherited by what NVRTC opens later, and a RUNPATH is not.
    compile_ = "import ctypes as c; n = c.CDLL('{}'); p = c.c_void_p(); n.nvrtcCreateProgram(c.byref(p), b'', 0, 0, 0, 0); print(n.nvrtcCompileProgram(p, 0, 0))"
    for tags, works in (("disable", True), ("enable", False)):
        library(node, user, flags=f"-L{lib} -lnvrtc -Wl,--{tags}-new-dtags,-rpath,{lib}")
        assert (node.sh(f'python3 -c "{compile_.format(user)}"') == "0") == works
        report = doctor(node, f"--elf {user}")
        assert [f["subject"] for f in report["findings"]] == (
            [] if works else ["libnvrtc-builtins.so.13.0"]
        )


def test_an_extension_for_another_torch(node):
    env = Venv(node)
    env.torch("2.9.1")
    ops = env.kernel()
    env.module("other/uses_python", "void* PyLong_FromLong(); void* p = PyLong_FromLong;")
    torch_first = f"LD_LIBRARY_PATH={env.site}/torch/lib"
    assert loads(node, ops, torch_first) and ids(doctor(node, "--python /opt/env")) == []

    env.torch("2.10.0")
    report = doctor(node, "--python /opt/env")
    assert not loads(node, ops, torch_first) and errors(report) == ["abi.symbol"]
    assert report["findings"][0]["subject"] == ops and "Parameter 4" in says(report, "abi.symbol")
