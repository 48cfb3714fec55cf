"""Debian's PostgreSQL, as ./run has unpacked it, serving one test on a socket.

Python uses `with Postgres() as server`. The unit tests run this file instead: it prints the URL, calls
the method that each line of its input names, and removes the server at the end of that input.
"""

import contextlib
import fcntl
import hashlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CACHE = Path(os.environ["GPUFORM_DEV_CACHE"])
PROGRAMS = CACHE / "postgresql-15/usr/lib/postgresql/15/bin"
CLIENTS = CACHE / "postgresql-client-15/usr/lib/postgresql/15/bin"
SETTINGS = """
listen_addresses = ''
fsync = off
jit = off
autovacuum = off
shared_buffers = 16MB
dynamic_shared_memory_type = mmap
"""
# The role `admin` may do anything. `gpuform` owns the database of that name, as in deploy/.
SETUP = "CREATE ROLE gpuform LOGIN\nCREATE DATABASE gpuform OWNER gpuform\n"
# PostgreSQL refuses to run as root. Under sudo the cache, and so the programs, may be in a home that
# only its owner can enter.
ACCOUNT = pwd.getpwuid(CACHE.stat().st_uid or pwd.getpwnam("nobody").pw_uid)
AS_SERVER: dict = {"cwd": "/", "env": {"LC_ALL": "C"}}
if os.geteuid() == 0:
    AS_SERVER |= {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def hand_to_server(path):
    if "user" in AS_SERVER:
        os.chown(path, ACCOUNT.pw_uid, ACCOUNT.pw_gid)


def template():
    """A new cluster to copy, since initdb takes a second."""
    assert PROGRAMS.exists(), "PostgreSQL is missing: run ./run setup"
    recipe = hashlib.sha256((SETTINGS + SETUP).encode()).hexdigest()[:12]
    # A developer's unit tests could not open the lock or the files of their tests under sudo.
    folder = CACHE / f"postgresql-15/cluster-{recipe}-{os.geteuid()}"
    with open(f"{folder}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            hand_to_server(folder)
            options = ["--no-sync", "--auth=trust", "--username=admin", "--wal-segsize=1"]
            call(PROGRAMS / "initdb", *options, "--encoding=UTF8", folder, **AS_SERVER)
            (folder / "postgresql.conf").write_text(SETTINGS)
            single = [PROGRAMS / "postgres", "--single", "-D", folder, "postgres"]
            call(*single, input=SETUP, **AS_SERVER)
            (folder / ".complete").touch()
    return folder


class Postgres:
    def __init__(self):
        # Not in pytest's folders: the server could not enter them, and a socket's path is short.
        self.folder = Path(tempfile.mkdtemp(prefix="gpuform-pg-", dir="/tmp"))
        self.data = self.folder / "data"
        self.url = f"postgresql://gpuform@/gpuform?host={self.folder}"
        self.process = None

    def __enter__(self):
        hand_to_server(self.folder)
        call("cp", "-a", template(), self.data)
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self, *settings):
        """Returns when it takes connections. Each setting is NAME=VALUE."""
        command = [PROGRAMS / "postgres", "-D", self.data, "-k", self.folder]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [*command, *(f"--{setting}" for setting in settings)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **AS_SERVER,
            )
        while not self._is_ready():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.01)

    def stop(self):
        """As `systemctl stop` does."""
        self._end(signal.SIGINT)

    def crash(self):
        """With no checkpoint, so that the next start must recover."""
        self._end(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Keeps its connections open, and answers nothing, as when packets are dropped."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def sql(self, statement):
        """Runs it as the superuser, and returns the rows as text."""
        return self._client("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement).strip()

    def dump(self, *options):
        return self._client("pg_dump", *options)

    def _client(self, program, *arguments):
        login = ["-h", self.folder, "-U", "admin", "-d", "gpuform"]
        return call(CLIENTS / program, *login, *arguments)

    def _is_ready(self):
        with contextlib.suppress(FileNotFoundError):
            lines = (self.data / "postmaster.pid").read_text().split("\n")
            return lines[0] == str(self.process.pid) and "ready" in map(str.strip, lines)
        return False

    def _signal_all(self, number):
        pid = self.process.pid
        os.kill(pid, number)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(child), number)

    def _end(self, number):
        if self.process is None or self.process.poll() is not None:
            return
        self.thaw()
        self.process.send_signal(number)
        self.process.wait()


if __name__ == "__main__":
    with Postgres() as server:
        print(server.url, flush=True)
        for line in sys.stdin:
            getattr(server, line.strip())()
            print("done", flush=True)
