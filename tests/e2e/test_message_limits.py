"""A peer that sends too large a message is refused, and cannot fill the other side's memory."""

import json
import shutil
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.programs import BIN, TOP, run
from lab.rpc import OK, RESOURCE_EXHAUSTED, UNAUTHENTICATED, UNIMPLEMENTED, call

pytestmark = pytest.mark.unsanitized

MIB = 1 << 20
MAX_KIB = 400 << 10


def greeting(size):
    """A request of exactly that size, with one field that no version knows."""
    length = size - 6
    varint = bytes(length >> shift & 0x7F | 0x80 for shift in (0, 7, 14)) + bytes([length >> 21])
    return b"\xfa\x7f" + varint + bytes(length)


def greeter(gpuform, node, encoding=None):
    def hello(request):
        tls = gpuform.folder / "state/tls"
        return call(node, tls, "gpuform.v1.Agent/Hello", request, encoding=encoding).status

    return hello


def test_the_agent_refuses_a_huge_request_and_goes_on(gpuform, node):
    hello = greeter(gpuform, node)
    agent = node.sh("systemctl show -P MainPID gpuform-agent")
    # curl may take a stream that is reset under it for a failure of its own.
    assert hello(bytes(900 * MIB)) in (RESOURCE_EXHAUSTED, None)
    assert node.agent_memory_kib("VmHWM") < MAX_KIB
    assert hello(greeting(64 * MIB + 1)) == RESOURCE_EXHAUSTED
    assert hello(greeting(64 * MIB)) == OK
    assert node.sh("systemctl show -P MainPID gpuform-agent") == agent


@pytest.mark.parametrize(("encoding", "bits"), [("gzip", 31), ("deflate", 15)])
def test_a_compressed_request_is_refused_and_not_inflated(gpuform, node, encoding, bits):
    hello = greeter(gpuform, node, encoding)
    for request in (greeting(MIB), bytes(200 * MIB)):
        assert hello(zlib.compress(request, 1, wbits=bits)) in (UNIMPLEMENTED, None)
    assert hello(zlib.compress(b"", wbits=bits)) == UNIMPLEMENTED
    assert node.agent_memory_kib("VmHWM") < 64 << 10
    assert greeter(gpuform, node)(greeting(MIB)) == OK


def test_no_request_of_a_revoked_peer_is_parsed(gpuform, node):
    gpuform("cert", "issue", "gone", "--role", "operator")
    gpuform("cert", "revoke", "gone", "--yes")
    gone = gpuform.folder / "certs/gone"
    # A parser would call this malformed.
    answer = call(node, gone, "gpuform.v1.Agent/Hello", b"\xff")
    assert answer.status == UNAUTHENTICATED and "revoked" in answer.complaint

    large = greeting(60 * MIB)
    requests = [(large, None), (zlib.compress(large, 1, wbits=31), "gzip")] * 3

    def send(request):
        return call(node, gone, "gpuform.v1.Agent/Hello", request[0], encoding=request[1]).status

    with ThreadPoolExecutor(len(requests)) as pool:
        assert OK not in list(pool.map(send, requests))
    assert node.agent_memory_kib("VmHWM") < 64 << 10
    assert gpuform.host("status")["state"] == "unmanaged"


@pytest.mark.parametrize("answer", ["65", "1024", "1024 gzip"])
def test_the_controller_refuses_a_huge_answer(gpuform, tmp_path, answer):
    shutil.copy(BIN / "gpuform", tmp_path)
    agent = tmp_path / "gpuform-agent"
    agent.write_text(f"#!/bin/sh\nexec {sys.executable} {TOP}/tests/lab/loud_agent.py {answer}\n")
    agent.chmod(0o755)
    measured = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={tmp_path}/peak"]
    command = [tmp_path / "gpuform", "status", "--local", "--json"]
    done = run(*measured, *command, env=gpuform.env, expect=1)
    assert int((tmp_path / "peak").read_text()) < MAX_KIB
    (said,) = json.loads(done.stdout)["hosts"][0]["findings"]
    # A compressed answer is not read at all.
    assert "gzip" in answer or "over the limit of 64.0 MiB" in said["summary"]
