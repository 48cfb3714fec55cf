"""Where the checkout and its programs are, and how a test runs a command or waits for a condition."""

import os
import subprocess
import time
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUFORM_BUILD", TOP / "build"))
BIN = BUILD / "bin"
DEV_CACHE = Path(os.environ["GPUFORM_DEV_CACHE"])


def run(*command, expect=0, timeout=1200, **options):
    """Runs a command and requires its exit status. `expect=None` takes any."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert expect in (None, done.returncode), (
        f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    )
    return done


def wait_until(condition, seconds=120):
    """Polls until the condition is true, and fails the test if that takes too long."""
    deadline = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        if condition():
            return
        assert asked_at < deadline, "gave up waiting"
        # A costly condition is asked less often, so that polling leaves the processors to others.
        cost = time.monotonic() - asked_at
        time.sleep(min(0.02 + 8 * cost, 1))
