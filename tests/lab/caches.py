"""What the tests download or build once, and share between workers and between runs."""

import contextlib
import fcntl
import hashlib
import inspect
import json
import os
import shutil
import time
from pathlib import Path

from lab.programs import BIN, DEV_CACHE, run

DOWNLOADS = DEV_CACHE / "downloads"
# Opened before the tests move into the lab's network, which has no route out.
MACHINE_NETWORK = os.open("/proc/self/ns/net", os.O_RDONLY)
KEEP_UNUSED_SECONDS = 7 * 24 * 3600


def online(*command, **options):
    """Runs a command that needs the user's package index."""
    network = f"/proc/{os.getpid()}/fd/{MACHINE_NETWORK}"
    env = os.environ | {"XDG_CACHE_HOME": str(DOWNLOADS), "UV_PYTHON_DOWNLOADS": "never"}
    return run("nsenter", f"--net={network}", *command, env=env, **options)


def fetch(playbook):
    """Locks a playbook against the real index, and fills the shared download cache."""
    online(BIN / "gpuform", "lock", playbook, "--fetch", "linux-x86_64")
    return json.loads(playbook.with_suffix(".lock").read_text())


@contextlib.contextmanager
def locked(folder):
    """Keeps other workers and other runs from filling that folder at the same time."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def fill_once(folder, build, *inputs):
    """Calls `build(folder, *inputs)` unless that has succeeded before. Returns the folder."""
    with locked(folder):
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            build(folder, *inputs)
        (folder / ".complete").touch()
    return folder


def cached(name, build, *inputs):
    """A folder that `build` fills, kept until its module or its inputs change. Do not change it."""
    recipe = Path(inspect.getfile(build)).read_bytes() + repr(inputs).encode()
    folder = DEV_CACHE / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    fill_once(folder, build, *inputs)
    # Another checkout may still use another version, so only those long unused are deleted.
    for mark in DEV_CACHE.glob(f"{name}-*/.complete"):
        with contextlib.suppress(FileNotFoundError):
            if mark.stat().st_mtime < time.time() - KEEP_UNUSED_SECONDS:
                mark.unlink()
                shutil.rmtree(mark.parent)
    return folder
