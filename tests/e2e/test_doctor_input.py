"""The doctor's sandbox: a probe has a deadline, and root's rights are not lent to anyone's files.

tests/agent/diagnose/bad_input_test.cc has damaged files, and more requests for what is not there.
"""

import json

from lab.nodes import lab
from lab.reports import check, errors, ids, says, unknowns
from lab.stacks import Venv, doctor, unit

AS_NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
# It reports who runs it, as a compiler's complaint.
TELLTALE = '#!/bin/sh\necho "uid $(id -u), $(grep CapEff /proc/self/status)" >&2\nexit 1\n'


def test_a_probe_that_hangs(node):
    node.write("/opt/cuda/bin/nvcc", "#!/bin/sh\nexec sleep 6000\n", 0o755)
    (unknown,) = unknowns(doctor(node, "--timeout 3"))
    assert unknown["id"] == "toolkit.compile" and "within 3 s" in unknown["evidence"]
    assert node.sh("pgrep -c sleep || true") == "0"


def test_bad_usage_is_named(node):
    for arguments, words in (
        ("--unit nothing", "there is no unit nothing.service"),
        ("--gpu-arch blackwell", "not a compute capability"),
        ("--root /nothing", "not a folder"),
        ("--nothing", "--nothing"),
    ):
        done = lab(
            "exec", node.number, "sh", "-c", f"gpuform-agent doctor --json {arguments}", expect=2
        )
        assert words in json.loads(done.stdout)["error"]


def test_without_root_it_says_what_it_could_not_see(node):
    for path in ("/opt/env", "/root/env"):
        env = Venv(node, path)
        env.torch("2.10.0")
        env.kernel()
    node.sh("chmod 700 /root /opt/env/lib/python3.11/site-packages/nvidia")
    unit(node, "ExecStart=/root/env/bin/python -c 'import torch, sgl_kernel'")
    assert errors(doctor(node)) == ["abi.symbol"]
    report = doctor(node, "--unit server", AS_NOBODY, expect=3)
    assert "Permission denied" in says(report, "check.unknown")
    report = doctor(node, "--python /opt/env", f"HOME=/ {AS_NOBODY}")
    assert errors(report) == ["abi.symbol"] and unknowns(report)[0]["subject"].endswith("/nvidia")


def test_whom_a_compiler_runs_as(node):
    node.sh("useradd -m -u 1234 ml; chmod 700 /root")

    def runs(toolkit, arguments=""):
        node.write(f"{toolkit}/bin/nvcc", TELLTALE, 0o755)
        return check(doctor(node, f"--toolkit {toolkit} {arguments}"), "toolkit.compile")[
            "evidence"
        ]

    assert "uid 65534" in runs("/opt/cuda")
    assert "uid 0, CapEff: 0000000000000000" in runs("/root/cuda")
    node.sh("mkdir /home/ml/cuda; chown ml /home/ml/cuda; chmod 700 /home/ml")
    assert "uid 1234" in runs("/home/ml/cuda")
    for opening in ("chown ml part", "chmod o+w part", "rm part; ln -s /home/ml/cuda part"):
        node.sh(f"cd /root/cuda; rm -f part; touch part; {opening}")
        assert "not run as root" in runs("/root/cuda")


def test_another_root(node):
    env = Venv(node, "/srv/image/opt/env")
    env.torch("2.10.0")
    env.kernel()
    node.sh(
        "cd /srv/image; mkdir -p lib lib64 usr/local; cp -a /lib/x86_64-linux-gnu lib; ln -s /usr/local/cuda-9.0 usr/local/cuda; mkdir /usr/local/cuda-9.0; rm opt/env/bin/*; touch opt/env/bin/python"
    )
    node.write(
        "/srv/image/etc/systemd/system/a.service", "[Service]\nExecStart=/opt/env/bin/python\n"
    )
    for who in ("", AS_NOBODY):
        report = doctor(node, "--root /srv/image", who)
        assert ids(report) == ["toolkit.link", "abi.symbol"]
        assert report["findings"][1]["subject"].startswith("/opt/env/")
