"""A virtual machine under QEMU's software emulation, as a test drives it.

Unlike a lab node it has a kernel of its own, so it can load modules, reboot and panic.
"""

import itertools
import shlex
import subprocess
import tarfile
import threading

from guest.disk import BOOTED, GUEST_ADDRESS, REPOSITORY_ADDRESS
from guest.system import system
from lab.programs import run, wait_until
from lab.server import Server

# Each process of the tests has a network of its own, and at most one guest.
ADDRESS, SSH_PORT, AGENT_PORT = "127.0.0.2", 2222, 7447
BOOT_SECONDS = 900
QEMU = """qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 1 -m 2048 -nodefaults -display none
    -no-reboot -monitor stdio -drive file=disk.qcow2,if=virtio,cache=unsafe
    -device virtio-rng-pci -device virtio-net-pci,netdev=network,romfile="""
SSH_SETTINGS = """StrictHostKeyChecking=no UserKnownHostsFile=/dev/null LogLevel=error BatchMode=yes
    KexAlgorithms=curve25519-sha256 ControlMaster=auto ControlPersist=yes"""


class Guest:
    """A context manager that runs a guest in `folder`, on an overlay of `disk`.

    With the `memory` of a snapshot it goes on from there, and otherwise it boots. Whenever the guest
    resets itself, a new QEMU boots it, which takes half as long as a reset within one QEMU does.
    """

    name = "guest"

    def __init__(self, folder, disk, memory=None, qemu_options=()):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        kind = "qcow2" if disk.suffix == ".qcow2" else "raw"
        run("qemu-img", "create", "-f", "qcow2", "-F", kind, "-b", disk, folder / "disk.qcow2")
        # All that the guest can reach. It has nothing until `offer` gives it a folder.
        self.repository = Server(folder / "no-repository")
        self.options = qemu_options
        # The console's log of each boot.
        self.consoles = []
        self.power_on(memory)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut_power()
        self.repository.__exit__()

    def start_qemu(self, memory):
        console = self.folder / f"console-{len(self.consoles)}.log"
        console.touch()
        self.consoles.append(console)
        forwards = [(SSH_PORT, 22), (AGENT_PORT, AGENT_PORT)]
        network = ["user", "id=network", "restrict=on", "ipv6=off"]
        network += [f"hostfwd=tcp:{ADDRESS}:{out}-{GUEST_ADDRESS}:{own}" for out, own in forwards]
        relay = f"socat - TCP:127.0.0.1:{self.repository.server_port}"
        network.append(f"guestfwd=tcp:{REPOSITORY_ADDRESS}:80-cmd:{relay}")
        # QEMU ends with the thread that started it, even if the tests are killed.
        command = ["setpriv", "--pdeathsig=KILL", *QEMU.split(), *self.options]
        command += ["-netdev", ",".join(network), "-serial", f"file:{console.name}"]
        if memory:
            command += ["-incoming", f"exec:cat {shlex.quote(str(memory))}"]
        with open(self.folder / "qemu.log", "a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log}
            # The kernel shares the processors out by session, and a starved guest spends much of
            # its time on its timers.
            self.qemu = subprocess.Popen(
                command, cwd=self.folder, text=True, start_new_session=True, **pipes
            )

    def keep_running(self, memory, started):
        """Runs one QEMU after another, until the power is cut or QEMU fails."""
        for state in itertools.chain([memory], itertools.repeat(None)):
            with self.switch:
                if not self.has_power:
                    return
                self.start_qemu(state)
            started.set()
            with self.qemu:
                if self.qemu.wait() != 0:
                    return

    def power_on(self, memory=None):
        """Returns at once."""
        self.has_power, self.switch, started = True, threading.Lock(), threading.Event()
        self.supervisor = threading.Thread(target=self.keep_running, args=(memory, started))
        self.supervisor.daemon = True
        self.supervisor.start()
        assert started.wait(60), "QEMU did not start"

    def cut_power(self):
        """What the guest's kernel has not yet written to the disk is lost."""
        with self.switch:
            self.has_power = False
            self.qemu.kill()
        self.supervisor.join()

    def console(self, boot=-1):
        return self.consoles[boot].read_text(errors="replace")

    def wait_for(self, condition, seconds=BOOT_SECONDS):
        """Like wait_until, but fails as soon as QEMU has."""

        def is_met():
            assert self.supervisor.is_alive(), (self.folder / "qemu.log").read_text()
            return condition()

        wait_until(is_met, seconds)

    def is_up(self):
        is_restored = "-incoming" in self.qemu.args
        has_booted = is_restored or BOOTED in self.console()
        return has_booted and self.sh("echo up", expect=None) == "up"

    def wait_for_boot(self):
        self.wait_for(self.is_up)

    def reboot(self):
        boots = len(self.consoles)
        # The shutdown may end the connection first.
        self.sh("systemctl reboot", expect=None)
        self.wait_for(lambda: len(self.consoles) > boots and self.is_up())

    def ssh_command(self, script):
        # One login serves all commands of a boot, since each login costs the guest a second.
        settings = [*SSH_SETTINGS.split(), f"ControlPath=ssh-{len(self.consoles)}"]
        login = ["-F", "none", "-i", system() / "login-key", "-p", str(SSH_PORT), f"root@{ADDRESS}"]
        return ["ssh", *(f"-o{one}" for one in settings), *login, f"set -e; {script}"]

    def sh(self, script, **options):
        """Runs a script that stops at its first error, and returns what it printed."""
        return run(*self.ssh_command(script), cwd=self.folder, **options).stdout.strip()

    def copy_in(self, files):
        """`files` has this machine's files or folders, by their paths in the guest."""
        archive = self.folder / "files.tar"
        with tarfile.open(archive, "w", dereference=True) as tar:
            for path, source in files.items():
                tar.add(source, path.lstrip("/"))
        with open(archive, "rb") as stream:
            subprocess.run(
                self.ssh_command("tar -xmC /"), cwd=self.folder, stdin=stream, check=True
            )
        archive.unlink()

    def offer(self, repository):
        """Serves that folder to the guest's apt. None makes every request fail."""
        self.repository.folder = repository or self.folder / "no-repository"

    def save_snapshot(self):
        """Ends the guest, and leaves `disk.qcow2` and `memory` in its folder."""
        self.has_power = False
        self.qemu.stdin.write("migrate_set_parameter max-bandwidth 10G\n")
        self.qemu.stdin.write('migrate "exec:cat >memory"\ninfo migrate\nquit\n')
        self.qemu.stdin.flush()
        self.supervisor.join()
        log = (self.folder / "qemu.log").read_text()
        assert "Migration status: completed" in log, log
