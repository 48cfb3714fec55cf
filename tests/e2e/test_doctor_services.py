"""Services as real systemd starts them, and processes from /proc.

tests/agent/diagnose/service_faults_test.cc has the faults that a unit's files alone show.
"""

import json

from lab.programs import wait_until
from lab.reports import answers, errors, ids, says, unknowns
from lab.stacks import Venv, doctor, library, unit

SERVER = """
import ctypes, http.server, os, sys
ctypes.CDLL("/opt/lib/libcudart.so.13")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if os.path.exists("/run/sick") else 200)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
open("/run/listening", "w")
server.serve_forever()
"""


def test_variables_are_read_as_systemd_reads_them(node):
    """Each case sets CUDA_HOME, which leads nowhere, so the doctor shows the value that it read."""
    folder = "/etc/systemd/system"
    node.write(
        "/opt/show", '#!/bin/sh\nprintf %s "$CUDA_HOME" > /run/seen\nexec /bin/true\n', 0o755
    )
    node.write("/etc/quoted", "; note\n  CUDA_HOME = \"/x/a b\"'/c' \n")
    node.write("/etc/split", "CUDA_HOME=/x/one\\\ntwo\\ three  \nexport CUDA_HOME=/ignored\n")
    cases = [
        ('Environment=A=1 "CUDA_HOME=/x/two words" \\\n  B=2', {}),
        ("Environment=CUDA_HOME=/x/%i-%p-100%%", {}),
        ("Environment=CUDA_HOME=/x/\\x41\\s$HOME", {}),
        ("EnvironmentFile=/etc/quoted\nEnvironment=CUDA_HOME=/loses", {}),
        ("EnvironmentFile=-/etc/none\nEnvironmentFile=/etc/split", {}),
        (
            "Environment=CUDA_HOME=/first",
            {
                f"{folder}/my-app@.service.d/20.conf": "/x/template",
                "/lib/systemd/system/my-.service.d/10.conf": "/x/early",
            },
        ),
        (
            "Environment=CUDA_HOME=/first",
            {
                "/lib/systemd/system/my-app@a.service.d/30.conf": "/x/hidden",
                f"{folder}/my-app@a.service.d/30.conf": "/x/etc",
            },
        ),
    ]
    for lines, drop_ins in cases:
        node.write(
            f"{folder}/my-app@.service", f"[Service]\nType=oneshot\n{lines}\nExecStart=/opt/show\n"
        )
        for file, value in drop_ins.items():
            node.write(file, f"[Service]\nEnvironment=CUDA_HOME={value}\n")
        node.sh("systemctl daemon-reload; systemctl reset-failed; systemctl start my-app@a")
        (found,) = [
            f for f in doctor(node, "--unit my-app@a")["findings"] if f["id"] == "toolkit.link"
        ]
        assert found["subject"] == node.sh("cat /run/seen"), lines


def test_a_running_service(node):
    env = Venv(node)
    env.write("sglang/launch_server.py", SERVER)
    env.package("sglang", "0.5.9")
    runtime = library(node, "/opt/lib/libcudart.so.13")
    unit(node, "ExecStart=/opt/env/bin/python -m sglang.launch_server --port 30001", start=True)
    wait_until(lambda: node.has("/run/listening"))
    report = doctor(node)
    assert ids(report) == [] and answers(report) == ["yes", "yes", "yes"]
    assert report["services"][0]["serving"]["why"].endswith("30001/health answered 200")

    library(node, runtime, "int newer;")
    node.sh("systemctl disable -q server; touch /run/sick")
    pid = node.sh("systemctl show -P MainPID server")
    for arguments in ("", f"--pid {pid}"):
        report = doctor(node, arguments)
        assert runtime in says(report, "service.stale") and "answered 503" in says(
            report, "service.down"
        )
        assert report["services"][0]["python"] == "/opt/env"
    assert answers(doctor(node)) == ["no", "yes", "no"]

    node.sh("systemctl stop server")
    assert answers(doctor(node, "--unit server"))[0] == "no"

    # One that someone started by hand is found by what it has loaded.
    node.sh("rm /etc/systemd/system/server.service /run/listening /run/sick")
    node.sh("cd /opt; setsid env/bin/python -m sglang.launch_server --port 30002 >/dev/null 2>&1 &")
    wait_until(lambda: node.has("/run/listening"))
    (service,) = doctor(node)["services"]
    assert service["name"].startswith("process ") and service["python"] == "/opt/env"


def test_processes_past_the_most_that_are_examined_are_named(node):
    runtime = library(node, "/opt/lib/libcudart.so.13")
    for number in range(17):
        program = f"/opt/job{number}"
        node.sh(
            f"cp /bin/sleep {program}; LD_PRELOAD={runtime} setsid {program} 600 >/dev/null 2>&1 &"
        )
    wait_until(lambda: node.sh("grep -l libcudart /proc/$(pgrep job16)/maps || true"))
    report = doctor(node)
    assert len(report["services"]) == 16
    (left,) = (one for one in unknowns(report) if one["id"] == "service.read")
    assert f"--pid {node.sh('pgrep job16')}" in left["evidence"]


def test_an_apply_that_would_break_a_service_is_refused_before_the_switch(gpuform, node, toolkit):
    env = Venv(node)
    stack = {"toolkits": [toolkit("12.8"), toolkit("13.0")], "default_toolkit": "12.8"}
    gpuform.apply(stack)
    env.torch(cuda="12.8")
    env.module("old/ops", flags="/usr/local/cuda/lib64/libcudart.so")
    node.sh(f"rm -r {env.site}/nvidia*")
    unit(node, "ExecStart=/opt/env/bin/python -c 'import old.ops'")
    unit(node, "ExecStart=/opt/gone/bin/vllm serve", name="broken")
    before, cache = node.stack(), node.sh("stat -c %i /etc/ld.so.cache")

    stack["default_toolkit"] = "13.0"
    report = gpuform.apply(stack, expect=1)
    assert report["outcome"] == "refused" and "libcudart.so.12" in says(
        report, "loader.unreachable"
    )
    assert node.stack() == before and node.sh("stat -c %i /etc/ld.so.cache") == cache

    # Where there can be no rehearsal, the same error undoes the switch.
    limit = "/etc/systemd/system/gpuform-agent.service.d/limit.conf"
    node.write(limit, "[Service]\nCapabilityBoundingSet=~CAP_SYS_ADMIN\n")
    node.sh("systemctl daemon-reload; systemctl restart gpuform-agent")
    assert gpuform.apply(stack, expect=1)["outcome"] == "rolled_back" and node.stack() == before

    accept = [{"id": "loader.*", "subject": "libcudart.so.12", "reason": "it is being retired"}]
    gpuform.write("play.yaml", json.dumps({"name": "test", "stack": stack, "accept": accept}))
    report = gpuform.host("apply", "play.yaml", "--yes")
    assert report["outcome"] == "changed"
    assert {(f["id"], f["waived"], f["preexisting"]) for f in report["findings"]} == {
        ("loader.unreachable", "it is being retired", False),
        ("service.environment", None, True),
    }
    assert ids(doctor(node, "--unit server", expect=0)) == ["loader.unreachable"]

    # A waiver is policy: taking it out makes no generation.
    assert gpuform.apply(stack)["generation"] == report["generation"]
    assert errors(doctor(node, "--unit server")) == ["loader.unreachable"]
