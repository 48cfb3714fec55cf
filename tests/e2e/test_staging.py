"""Staging: it builds while archives arrive, and leaves the processor and the page cache to others."""

import contextlib
import ctypes
import json
import mmap
import os
import pty
import subprocess

import pytest

from lab.padded_mirror import padded_toolkit
from lab.programs import BIN, wait_until

BLOBS = "/var/lib/gpuform/blobs"
# Just enough for the node to build during the transfer.
LONG_TRANSFER_MEBIBYTES = 260


@pytest.fixture
def long_transfer(plain_redist, cold_cache, tmp_path):
    return padded_toolkit(tmp_path / "mirror", plain_redist, LONG_TRANSFER_MEBIBYTES)


def sha256_of(key, tmp_path):
    manifest = json.loads((tmp_path / "mirror/redistrib_13.0.1.json").read_text())
    return manifest[key]["linux-x86_64"]["sha256"]


def test_a_node_builds_as_archives_arrive_and_stops_if_one_does_not(
    gpuform, node, long_transfer, tmp_path
):
    gpuform.apply({"toolkits": [long_transfer | {"components": ["cudart"]}]})
    before = node.stack()
    playbook = gpuform.playbook({"toolkits": [long_transfer]})
    last = sha256_of("cuda_cupti", tmp_path)
    node.sh(f"mkdir -p {BLOBS}/{last}/in-the-way")

    failed = gpuform("apply", playbook, "--yes", expect=1)
    assert "unpacking CUDA" in failed.stderr
    assert last in failed.stdout and "Is a directory" in failed.stdout
    wait_until(lambda: gpuform.host("status", expect=None)["state"] == "verified")
    assert node.stack() == before

    node.sh(f"rm -r {BLOBS}/{last} {BLOBS}/{sha256_of('cuda_nvtx', tmp_path)}")
    planned = gpuform.host("plan", playbook, expect=None)["changes"]
    applied = gpuform("apply", playbook, "--yes", "--json")
    (report,) = json.loads(applied.stdout)["hosts"]
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    assert report["changes"] == planned
    for once in ["unpacking CUDA", "verifying what was built", "what the change would break"]:
        assert applied.stderr.count(once) == 1, applied.stderr
    assert node.has("/usr/local/cuda-13.0/include/cuda_cupti.h")


@pytest.mark.heavy
def test_each_host_of_a_rollout_builds_as_archives_arrive(gpuform, boot, long_transfer):
    boot(2)
    reports = gpuform.hosts("apply", gpuform.playbook({"toolkits": [long_transfer]}), "--yes")
    assert [(one["outcome"], one["state"]) for one in reports] == [("changed", "verified")] * 2


@pytest.mark.heavy
def test_a_node_that_loses_an_archive_after_the_plan_does_not_wait_for_it(
    gpuform, node, long_transfer, tmp_path
):
    gpuform.apply({"toolkits": [long_transfer | {"components": ["cudart"]}]})
    node.sh("rm /usr/local/cuda-13.0/include/cuda.h")
    playbook = gpuform.playbook({"toolkits": [long_transfer]})
    ours, theirs = pty.openpty()
    command = [BIN / "gpuform", "apply", playbook]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, cwd=gpuform.folder, env=gpuform.env, **streams) as controller:
        os.close(theirs)
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(ours, 4096)
        node.sh(f"rm {BLOBS}/{sha256_of('cuda_cudart', tmp_path)}")
        os.write(ours, b"y\n")
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert controller.returncode == 0, screen
    assert gpuform.host("status")["state"] == "verified"


@pytest.mark.heavy
def test_a_node_undoes_its_build_when_the_controller_is_killed(gpuform, node, long_transfer):
    playbook = gpuform.playbook({"toolkits": [long_transfer]})
    with gpuform.start("apply", playbook, "--yes") as controller:
        next(line for line in controller.stderr if "unpacking CUDA" in line)
        controller.kill()
    wait_until(lambda: gpuform.host("status", expect=None)["state"] == "unmanaged")
    assert node.sh("ls /opt/gpuform/trees") == ""
    assert gpuform.host("rollout", "resume", "1")["state"] == "verified"


def test_staging_yields_the_processor_and_the_switch_does_not(gpuform, node, toolkit):
    node.let_agent_yield()
    # The rehearsal runs it with -X. The agent lowers its session just after starting it.
    node.sh("mv /usr/sbin/ldconfig /usr/sbin/ldconfig.real")
    node.write(
        "/usr/sbin/ldconfig",
        """#!/bin/sh
        [ "$*" != -X ] || timeout 20 sh -c 'until grep -q "nice 10" /proc/self/autogroup; do :; done'
        echo "$*:" $(nice) $(cut -d' ' -f3 /proc/self/autogroup /proc/$PPID/autogroup) >>/run/seen
        exec /usr/sbin/ldconfig.real "$@"
        """,
        0o755,
    )
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    assert gpuform.apply(stack)["state"] == "verified"
    seen = node.sh("cat /run/seen").splitlines()
    assert "-X: 10 10 10" in seen and ": 0 0 0" in seen, seen


def resident_mebibytes(*files):
    """How much of the files is in the page cache."""
    pages = 0
    for path in files:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE) as data:
            flags = ctypes.create_string_buffer(-(-len(data) // mmap.PAGESIZE))
            start = ctypes.byref(ctypes.c_char.from_buffer(data))
            assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(data)), flags) == 0
            del start
        pages += sum(flag & 1 for flag in flags.raw)
    return pages * mmap.PAGESIZE >> 20


@pytest.fixture
def real_syncs(monkeypatch):
    """Only pages that have reached the disk can be dropped."""
    monkeypatch.delenv("LAB_SKIP_SYNC", raising=False)


def test_unpacked_archives_leave_the_page_cache_even_with_memory_to_spare(
    real_syncs, gpuform, node, plain_redist, cold_cache, tmp_path
):
    toolkit = padded_toolkit(tmp_path / "mirror", plain_redist, 0, header_mebibytes=20)
    assert gpuform.apply({"toolkits": [toolkit]})["state"] == "verified"
    archives = list(node.files.glob("var/lib/gpuform/blobs/*"))
    assert sum(file.stat().st_size for file in archives) > 40 << 20
    assert resident_mebibytes(*archives) < 8


def test_staging_takes_no_page_cache_on_a_host_that_has_no_free_memory(
    real_syncs, gpuform, node, plain_redist, cold_cache, tmp_path
):
    toolkit = padded_toolkit(tmp_path / "mirror", plain_redist, 0, header_mebibytes=40)
    # Lab nodes share this machine's memory, so the node is only told that it is full.
    node.write("/run/meminfo", "MemTotal: 67108864 kB\nMemFree: 262144 kB\n")
    node.sh("mount --bind /run/meminfo /proc/meminfo")
    assert gpuform.apply({"toolkits": [toolkit]})["state"] == "verified"
    written = [
        *node.files.glob("var/lib/gpuform/blobs/*"),
        *node.files.glob("opt/gpuform/trees/*/include/cuda_nvtx.h"),
        *node.files.glob("opt/gpuform/trees/*/include/cuda_cupti.h"),
    ]
    assert sum(file.stat().st_size for file in written) > 160 << 20
    assert resident_mebibytes(*written) < 8
