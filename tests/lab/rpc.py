"""Calls a node's agent as any gRPC client might, with curl and protoc and none of gpuform's code."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from lab.programs import TOP

PROTO = TOP / "proto"
FILES = sorted(str(file.relative_to(PROTO)) for file in PROTO.rglob("*.proto"))
OK, PERMISSION_DENIED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, UNAUTHENTICATED = 0, 7, 8, 12, 16
CURL_STREAM_WAS_RESET = (18, 92)


def protoc(*arguments, data=b""):
    command = ["protoc", f"-I{PROTO}", "-I/usr/include", *arguments]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


@functools.cache
def methods():
    """Every RPC in the descriptors, as "package.Service/Method", to its request and answer types."""
    with tempfile.NamedTemporaryFile() as compiled:
        protoc(f"--descriptor_set_out={compiled.name}", *FILES)
        schema = ["--decode=google.protobuf.FileDescriptorSet", "google/protobuf/descriptor.proto"]
        text = protoc(*schema, data=Path(compiled.name).read_bytes()).decode()
    found = {}
    for file in text.split("\nfile {"):
        package = re.search(r'package: "(.*)"', file)[1]
        for service, body in re.findall(
            r'\n  service {\s+name: "(\w+)"(.*?)\n  }', file, re.DOTALL
        ):
            listed = r'name: "(\w+)"\s+input_type: "\.(.*)"\s+output_type: "\.(.*)"'
            for name, request, answer in re.findall(listed, body):
                found[f"{package}.{service}/{name}"] = (request, answer)
    return found


@functools.cache
def encode(method, text):
    return protoc(f"--encode={methods()[method][0]}", *FILES, data=text.encode()) if text else b""


class Answer(NamedTuple):
    # None if the agent would not speak to the caller at all.
    status: int | None
    complaint: str
    message: bytes


def call(node, folder, method, request="", first_only=False, encoding=None):
    """`folder` has the caller's certificate, if any. `request` is in protobuf's text form, or bytes.

    The answer has the call's last message. With `first_only` it hangs up after one, as a success.
    `encoding` names what `request` has been compressed with.
    """
    body = request if isinstance(request, bytes) else encode(method, request)
    command = ["curl", "-q", "--silent", "--http2", "--no-buffer", "--noproxy", "*", "--insecure"]
    command += ["--max-time", "300", "--dump-header", "/dev/stderr", "--data-binary", "@-"]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    command += ["-H", f"grpc-encoding: {encoding}"] if encoding else []
    command += ["--cert", folder / "cert.pem", "--key", folder / "key.pem"] if folder else []
    command += [f"https://{node.address}:7447/{method}"]
    framed = bytes([bool(encoding)]) + len(body).to_bytes(4) + body
    # An agent that refuses a call before curl has sent the request resets the stream, and curl then
    # drops the answer. A small request soon wins that race.
    for _ in range(200 if len(body) < 1024 else 1):
        answer, exit_status = run_curl(command, framed, first_only)
        if answer.status is not None or exit_status not in CURL_STREAM_WAS_RESET:
            break
    return answer


def run_curl(command, request, first_only):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as curl:
        curl.stdin.write(request)
        curl.stdin.close()
        message = b""
        while frame := curl.stdout.read(5):
            message = curl.stdout.read(int.from_bytes(frame[1:]))
            if first_only:
                curl.terminate()
                return Answer(OK, "", message), 0
        headers = dict(re.findall(r"(grpc-\w+): (.*)\r", curl.stderr.read().decode()))
    status = int(headers["grpc-status"]) if "grpc-status" in headers else None
    return Answer(status, headers.get("grpc-message", ""), message), curl.returncode


def ask(node, folder, method, request=""):
    """The last message of a call that must succeed, in protobuf's text form."""
    answer = call(node, folder, method, request)
    assert answer.status == OK, answer
    return protoc(f"--decode={methods()[method][1]}", *FILES, data=answer.message).decode()
