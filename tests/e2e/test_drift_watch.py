"""The watch on a node: what it must not miss, what it must not report, and how drift is kept."""

import json
import shutil
import subprocess
from pathlib import Path

from lab.caches import cached
from lab.controller import Controller
from lab.drift import Watch, as_one_change, kinds, pip_command, playbook, tune_agent
from lab.packages import build_rpm_repository
from lab.programs import wait_until
from lab.stacks import Venv, unit
from lab.wheels import Index, build_wheel

HEADER = "/usr/local/cuda-13.0/include/cuda.h"


# A write into a page that is dirty already changes none of the file's times. The kernel may write
# the page back at any moment, and then the write is not silent: it says so, and takes it back.
SILENT_WRITER = """
import mmap, os, sys
with open(sys.argv[1], "r+b") as file:
    pages = mmap.mmap(file.fileno(), 0)
    while True:
        pages[0] = pages[0]
        before = os.stat(file.fileno()).st_ctime_ns
        print(flush=True)
        input()
        pages[0] ^= 1
        is_silent = os.stat(file.fileno()).st_ctime_ns == before
        print(is_silent, flush=True)
        if is_silent:
            break
        pages[0] ^= 1
    input()
"""


def edits(gpuform):
    accepted = gpuform.json("drift", "accept", "node1")
    return [(e["action"], "/".join(e["keys"]), e["value"]) for e in accepted["edits"]]


def test_nothing_is_missed(gpuform, node, toolkit):
    gpuform.apply({"toolkits": [toolkit("13.0.1")]})
    away, back = f"mv {HEADER} /opt/cuda.h", f"mv /opt/cuda.h {HEADER}"

    def is_seen(watch):
        drifted = watch.diagnosed()
        assert "include/cuda.h is missing" in drifted["drifts"][0]["summary"]
        node.sh(back)
        assert kinds(watch.verified())[-2:] == ["drifted", "cleared"]

    with Watch(gpuform) as watch:
        assert watch.verified()["watch_trouble"] is None
        # The flood is of names that do not count, so only the overflow can tell of the change.
        room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
        flood = f"import os\nfor n in range({room} + 1): os.utime('/opt/' + 'ab'[n % 2])"
        node.sh("touch /opt/a /opt/b; " + as_one_change(f"python3 -; {away}"), input=flood)
        is_seen(watch)
        assert "queue overflowed" in node.sh("journalctl -u gpuform-agent")
        node.sh("timeout 60 systemctl stop gpuform-agent")
        watch.next(lambda state: state["state"] == "unreachable")

    node.sh(f"{away}; systemctl start gpuform-agent")
    with Watch(gpuform) as watch:
        is_seen(watch)

    tune_agent(node, MAX_WATCHES=6)
    with Watch(gpuform) as watch:
        assert "--max-watches" in watch.verified()["watch_trouble"]
        node.sh(away)
        watch.diagnosed()
        assert "--max-watches" in gpuform.host("drift", expect=1)["watch_trouble"]
        node.sh(back)

    # A hash scan leaves a file to the ordinary scans until one of those has recorded its times.
    tune_agent(node, HASH_EVERY=1, HASH_RATE=100, SCAN_EVERY=5)
    with Watch(gpuform) as watch:
        assert watch.verified()["watch_trouble"] is None
        command = node.command("python3", "-c", SILENT_WRITER, HEADER)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
            is_silent = False
            while not is_silent:
                writer.stdout.readline()
                assert gpuform.host("status")["state"] == "verified"
                writer.stdin.write(b"\n")
                writer.stdin.flush()
                is_silent = writer.stdout.readline() == b"True\n"
            assert "cuda.h has other content" in watch.diagnosed()["drifts"][0]["summary"]
            writer.communicate(b"\n")
        wait_until(lambda: gpuform.host("status", expect=None)["state"] == "drifted")
        assert gpuform.host("status", expect=1)["state"] == "drifted"


def test_own_and_harmless_writes_are_no_drift(gpuform, node, toolkit, apt):
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    with Watch(gpuform) as watch:
        assert watch.next(bool)["state"] == "unmanaged"
        gpuform.apply(stack)
        watch.verified()
        # The change stalls with its links switched, and the node is pending meanwhile.
        node.stall("ldconfig")
        stack["toolkits"] = [toolkit("13.0.2")]
        applying = gpuform.start("apply", gpuform.playbook(stack), "--yes")
        node.wait_for_stall()
        watch.next(lambda state: state["state"] == "pending")
        assert gpuform.host("drift", expect=None)["state"] == "pending"
        node.release()
        applying.communicate()
        assert watch.verified()["generation"] == 2

        gpuform("rollback", "node1", "--yes")
        gpuform("gc", "--keep", "0", "--yes")
        node.sh(f"touch {HEADER} /usr/local/cuda/include/cudnn.h; ldconfig")
        assert gpuform.host("drift", "--deep")["events"] == []
        assert not any(state["drifts"] for state in watch.states)

        # What does count is seen after all that, with the command that did it.
        apt(node)
        node.sh("apt-get install --yes cuda-cudart-12-8")
        drift = watch.diagnosed()["drifts"][0]
        assert drift["subject"] == "/usr/local/cuda"
        assert drift["by"] == "apt-get install cuda-cudart-12-8"
        assert kinds(watch.states[-1]) == ["drifted"]


def test_a_node_without_a_daemon(gpuform, node):
    unit(node, "ExecStart=/bin/sleep 9999", start=True)
    stack = {"services": [{"unit": "server", "environment": {"MODE": "fast"}}]}
    node.write("/srv/play.yaml", json.dumps({"stack": stack, "drift": {"action": "repair"}}))
    node.install_controller()

    def local(arguments, status=0):
        command = f"LD_LIBRARY_PATH=/srv/lib gpuform {arguments} --local --json"
        return json.loads(node.sh(command, expect=status))["hosts"][0]

    # The daemon sees the writes of another agent's process, and its hold.
    node.sh("mkdir -p /etc/gpuform")
    node.copy_in(gpuform.folder / "certs/node1", "/etc/gpuform/tls")
    node.sh("systemctl start gpuform-agent")
    with Watch(gpuform) as watch:
        watch.next(bool)
        local("apply /srv/play.yaml --yes")
        assert watch.verified()["generation"] == 1 and local("drift")["watch_trouble"] is None
        local("hold --for 1h")
        assert kinds(watch.next(lambda state: state["hold"])) == ["held"]
        assert not any(state["drifts"] for state in watch.states)

    node.sh("systemctl stop gpuform-agent")
    assert local("hold --release")["hold"] is None
    # A watch over stdio lasts as long as its call.
    node.sh("""
        LD_LIBRARY_PATH=/srv/lib timeout 60 gpuform drift --watch --local --json > /run/watch &
        await() { until grep -q "$1" /run/watch; do kill -0 $!; sleep 0.05; done; }
        await verified
        printf '[Service]\\nEnvironment=MODE=slow\\n' > /etc/systemd/system/server.service.d/z.conf
        await '"diagnosed":true'
        kill $!""")
    wait_until(lambda: not node.sh("pgrep gpuform || true"))
    drifted = local("drift", 1)
    assert "no daemon" in drifted["watch_trouble"] and "z.conf:2" in drifted["drifts"][0]["summary"]
    assert kinds(drifted) == ["held", "released", "drifted"]
    assert local("status", 1)["state"] == "drifted"

    node.write("/var/lib/gpuform/drift", "format 2\n")
    assert "has format 2" in local("drift", 1)["repair_trouble"]
    local("hold --release", None)
    assert node.sh("cat /var/lib/gpuform/drift") == "format 2"


def test_accepted_edits_end_the_drift(gpuform, node, toolkit, tmp_path):
    Venv(node, "/opt/found")
    node.sh(pip_command(node, "/opt/found", build_wheel(tmp_path, "numpy", "1.20")))
    unit(node, "ExecStart=/bin/sleep 9999", start=True)
    with Index(tmp_path / "index") as index, Watch(gpuform) as watch:
        index.add("app", "1.0", requires=["dep==1.0"])
        index.add("dep", "1.0")
        built = {"name": "built", "path": "/opt/built", "version": "3.11", "index": index.simple}
        built["packages"] = ["app"]
        adopted = {"name": "found", "path": "/opt/found", "version": "3.11", "as_found": True}
        adopted["packages"] = ["numpy==1.20"]
        service = {"unit": "server", "environment": {"MODE": "fast"}}
        stack = {
            "toolkits": [toolkit("12.8.1"), toolkit("13.0.1")],
            "default_toolkit": "13.0",
            "python": [built, adopted],
            "services": [service],
        }
        gpuform.apply(stack)
        watch.verified()

        node.sh(pip_command(node, "/opt/found", build_wheel(tmp_path, "numpy", "2.0")))
        (drift,) = watch.diagnosed()["drifts"]
        assert (drift["summary"], drift["by"]) == ("numpy 1.20 became 2.0", "pip")
        assert not drift["breaks"] and not drift["repairable"]
        assert "/opt/found could not be tried" in drift["consequence"]
        node.sh(pip_command(node, "/opt/built", index.add("dep", "1.1")))
        node.sh("""
            ln -sfn cuda-12.8 /usr/local/cuda
            sed -i s/fast/slow/ /etc/systemd/system/server.service.d/90-gpuform.env""")
        assert sorted(edits(gpuform)) == [
            ("add", "stack/python/name=built/overrides", "dep==1.1"),
            ("add", "stack/python/name=built/packages", "dep==1.1"),
            ("add", "stack/python/name=found/packages", "numpy==2.0"),
            ("set", "stack/default_toolkit", "12.8"),
            ("set", "stack/services/unit=server.service/environment/MODE", "slow"),
        ]
        built |= {"packages": ["app", "dep==1.1"], "overrides": ["dep==1.1"]}
        adopted["packages"] = ["numpy==2.0"]
        service["environment"]["MODE"] = "slow"
        stack["default_toolkit"] = "12.8"
        gpuform.apply(stack)
        assert kinds(watch.verified())[-1] == "cleared"

        node.sh("""
            mkdir /srv/lib; cp /usr/local/cuda/lib64/libcudart.so.12 /srv/lib
            echo /srv/lib > /etc/ld.so.conf.d/00-first.conf; ldconfig""")
        waivers = [value for _, keys, value in edits(gpuform) if keys == "accept"]
        gpuform("apply", playbook(gpuform, stack, accept=waivers), "--yes")
        assert waivers and gpuform.host("drift")["drifts"] == []


def test_only_those_who_may(gpuform, node):
    unit(node, "ExecStart=/bin/sleep 9999", start=True)
    gpuform.apply({"services": [{"unit": "server", "environment": {"A": "1"}}]})
    node.sh("echo A=2 > /etc/systemd/system/server.service.d/90-gpuform.env")
    gpuform("cert", "issue", "eve", "--role", "viewer")
    shutil.copytree(gpuform.folder / "certs/eve", gpuform.folder / "eve/tls")
    viewer = Controller(gpuform.folder, gpuform.env["XDG_CACHE_HOME"])
    viewer.env["GPUFORM_STATE"] = "eve"

    assert edits(gpuform) and viewer.json("drift", "accept", "node1", expect=1)["edits"] == []
    assert "role 'viewer'" in viewer("hold", "node1", "--for", "1h", expect=1).stdout
    with Watch(viewer) as watch:
        watch.diagnosed()
        gpuform("cert", "revoke", "eve", "--yes")
        gpuform("hold", "node1", "--for", "1h")
        watch.next(lambda state: state["state"] != "drifted")
        assert not any(state["hold"] for state in watch.states)
    assert "'eve' was revoked" in node.sh("journalctl -u gpuform-agent")


def test_dpkg_and_dnf_are_named(gpuform, node, apt, redist):
    apt(node, "libnuma1")
    # That may have ended in the very second in which dpkg runs.
    node.sh("rm /var/log/apt/history.log")
    gpuform.apply({"packages": ["libnuma1"]})
    with Watch(gpuform) as watch:
        watch.verified()
        node.sh("dpkg --remove libnuma1")
        (drift,) = watch.diagnosed()["drifts"]
        assert (drift["id"], drift["by"]) == ("drift.packages", "dpkg: remove libnuma1")

        rpms = cached("dnf", build_rpm_repository, redist) / "RPMS"
        node.copy_in(rpms, "/srv/rpms")
        node.write("/etc/yum.repos.d/a.repo", "[a]\nname=a\nbaseurl=file:///srv/rpms\ngpgcheck=0\n")
        node.write("/etc/dnf/vars/releasever", "9\n")
        node.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        # Once apt is gone the agent asks rpm, and the two would create its database at once.
        node.sh("rpm --initdb")
        node.sh("rm /usr/bin/apt-get; dnf install --assumeyes cuda-cudart-devel-13-0")
        toolkit = {"version": "13.0", "source": "existing", "components": ["cudart"]}
        gpuform.apply({"toolkits": [toolkit]})
        watch.next(lambda state: (state["generation"], state["state"]) == (2, "verified"))
        node.sh("dnf remove --assumeyes cuda-cudart-devel-13-0")
        assert watch.diagnosed()["drifts"][0]["by"] == "dnf remove cuda-cudart-devel-13-0"
