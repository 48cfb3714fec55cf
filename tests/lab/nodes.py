"""Lab nodes and the controller, as a test drives them."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUFORM_BUILD", TOP / "build"))
BIN = BUILD / "bin"
DEV_CACHE = Path(os.environ["GPUFORM_DEV_CACHE"])


def run(*command, expect=0, **options):
    """Runs a command and requires its exit status. `expect=None` takes any."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert expect in (None, done.returncode), (
        f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def lab(*arguments, **options):
    if arguments[0] in ("wipe", "clean"):
        for report in Path(os.environ["LAB"]).glob("*/files/var/tmp/gpuform-sanitizer.*"):
            shutil.copy(report, f"/var/tmp/{report.name}.{report.stat().st_mtime_ns}")
    return run(TOP / "tests/lab/lab", *map(str, arguments), **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


class Node:
    def __init__(self, number):
        self.number = number
        self.name = f"node{number}"
        self.address = f"10.77.0.{10 + number}"

    def sh(self, script, **options):
        return lab("exec", self.number, "sh", "-ec", script, **options).stdout.strip()

    def has(self, path):
        return self.sh(f"if [ -e {path} ] || [ -L {path} ]; then echo yes; fi") == "yes"

    def write(self, path, content, mode=0o644):
        """`path` must not lead through an absolute link, which would leave the node."""
        file = Path(lab("root", self.number).stdout.strip() + path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(mode)

    def loader_gives(self, soname):
        """The file that the real loader's cache has first for a soname, or None."""
        lines = self.sh("ldconfig -p").splitlines()
        return next((line.split()[-1] for line in lines if line.split()[0] == soname), None)

    def stack(self):
        """Everything live, by content: equal before and after means as it was."""
        return self.sh(
            "find /usr/local /opt /etc/ld.so.conf.d /etc/alternatives -not -path '/usr/local/bin/*'"
            " -not -path '/usr/local/sbin/*' -printf '%p %y %m %U %l' "
            " \\( -type f -not -path '/etc/*' -printf ' %s %T@\\n' -o -printf '\\n' \\) | sort;"
            " cat /etc/ld.so.conf.d/*; ldconfig -p"
        )

    def every_inode(self):
        """Changes with any write anywhere on the node's disk, but for the system's own logs."""
        return self.sh("find / -xdev -path /var/log -prune -o -printf '%p %i %s %C@\\n' | sort")

    def agent_memory_kib(self, field):
        status = self.sh("cat /proc/$(systemctl show -P MainPID gpuform-agent)/status")
        return next(int(line.split()[1]) for line in status.splitlines() if line.startswith(field))

    def copy_in(self, source, path):
        run("cp", "-aT", source, lab("root", self.number).stdout.strip() + path)

    def packages(self):
        return self.sh(
            "dpkg-query -W -f '${db:Status-Abbrev}${Package}\\n' | sed -n 's/^ii //p'"
        ).split()

    def simulate_gpus(self, driver="580.105.08", count=8, capability=(12, 0), nvml_error=0, **ills):
        """The GPUs are the one thing in the lab that is not real: the driver, /proc and sysfs.

        `ills` gives the index of a GPU that is LOST, BUSY, has ECC errors or computes WRONG.
        """
        values = dict.fromkeys(["LOST", "BUSY", "ECC", "WRONG"], -1) | ills
        values |= {"COUNT": count, "INIT_ERROR": nvml_error, "DRIVER": f"""'"{driver}"'"""}
        values |= {"MAJOR": capability[0], "MINOR": capability[1]}
        macros = " ".join(f"-D{name}={value}" for name, value in values.items())
        self.sh("rm -f /usr/lib/libnvidia-ml.so* /usr/lib/libcuda.so*")
        for source, stem in (("nvml.c", "libnvidia-ml"), ("driver.c", "libcuda")):
            self.sh(
                f"cc -shared -fPIC -xc - {macros} -Wl,-soname,{stem}.so.1"
                f" -o /usr/lib/{stem}.so.{driver}; ldconfig",
                input=(TOP / "tests/lab" / source).read_text(),
            )
        self.sh(f"""
            mount -t tmpfs -o mode=755 tmpfs /proc/driver
            mount -t tmpfs -o mode=755 tmpfs /sys/bus
            for n in $(seq {count}); do
              gpu=/proc/driver/nvidia/gpus/0000:0$n:00.0 pci=/sys/bus/pci/devices/0000:0$n:00.0
              mkdir -p $gpu $pci
              printf 'Model: \\t\\t NVIDIA RTX PRO 6000 Blackwell Server Edition\\n' > $gpu/information
              echo 0x10de > $pci/vendor; echo 0x2bb5 > $pci/device; echo 0x030200 > $pci/class
            done
            echo 'NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {driver}  Release Build' \\
              > /proc/driver/nvidia/version""")

    def install_controller(self):
        """For --local. It brings the libraries of this machine that the node lacks."""
        listed = run("ldd", BIN / "gpuform").stdout.split()
        for library in [Path(word) for word in listed if word.startswith("/")]:
            if not self.loader_gives(library.name):
                self.write(f"/srv/lib/{library.name}", library.read_bytes())
        self.write("/usr/local/bin/gpuform", (BIN / "gpuform").read_bytes(), 0o755)
        self.sh("systemctl disable --now gpuform-agent; rm -r /etc/gpuform")

    def stall(self, program):
        """The next run of a system program does its work and then waits for `release`."""
        self.write(
            f"/usr/local/sbin/{program}",
            f'#!/bin/sh\n/usr/sbin/{program} "$@" || exit\n'
            "if mkdir /run/stalled 2>/dev/null; then\n"
            "  until [ -e /run/released ]; do sleep 0.05; done\nfi\n",
            0o755,
        )

    def wait_for_stall(self):
        wait_until(lambda: self.has("/run/stalled"))

    def release(self):
        self.sh("touch /run/released")

    def cut_power(self):
        lab("cut", self.number)

    def boot(self):
        lab("up", self.number)


class Controller:
    """gpuform in a folder of its own, with none of this machine's settings."""

    def __init__(self, folder, cache):
        self.folder = folder
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "GPUFORM_STATE": str(folder / "state"),
            "XDG_CACHE_HOME": str(cache),
            "PIP_CONFIG_FILE": "/dev/null",
        }

    def __call__(self, *arguments, env=None, **options):
        env = self.env | (env or {})
        return run(BIN / "gpuform", *arguments, cwd=self.folder, env=env, **options)

    def start(self, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [BIN / "gpuform", *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def hosts(self, *arguments, **options):
        return self.json(*arguments, **options)["hosts"]

    def host(self, *arguments, **options):
        (only,) = self.hosts(*arguments, **options)
        return only

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def playbook(self, stack, name="test"):
        return self.write("play.yaml", json.dumps({"version": 1, "name": name, "stack": stack}))

    def apply(self, stack, *arguments, **options):
        """Applies a stack to the one node, and returns its report."""
        return self.host("apply", self.playbook(stack), "--yes", *arguments, **options)


def check(report, check_id, subject=None):
    (found,) = [
        c for c in report["checks"] if c["id"] == check_id and subject in (None, c["subject"])
    ]
    return found


def finding(report, finding_id):
    found = [one for one in report["findings"] if one["id"] == finding_id]
    assert found, report["findings"]
    return found[0]


def summaries(report):
    return "\n".join(change["summary"] for change in report["changes"])
