"""A pytest plugin that spreads the tests over pytest-xdist's workers, with the longest first.

Each run stores how long its tests took, and the next run is ordered by that.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from lab.nodes import lab
from lab.programs import DEV_CACHE

# A test spends most of its time waiting for timers and for other processes.
WORKERS_PER_CORE = 3
MAX_WORKERS = 16
DURATIONS = DEV_CACHE / "test-durations.json"
RUN_FOLDER_VARIABLE = "GPUFORM_TEST_RUN"

measured_seconds = Counter()


def run_folder():
    """A folder that all workers of this run share. It is deleted when the run ends."""
    return Path(os.environ[RUN_FOLDER_VARIABLE])


def remove_run_folder():
    """Also stops the nodes of each worker that was killed before it could do so itself."""
    for folder in run_folder().glob("lab-*"):
        lab("clean", env=os.environ | {"LAB": str(folder)})
    shutil.rmtree(run_folder())


def is_worker(config):
    return hasattr(config, "workerinput")


def name_of(node_id):
    """A test's id without the name of its group, which pytest-xdist appends after an @."""
    return node_id.partition("@")[0]


def read_durations(file):
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
        return json.loads(file.read_text())
    return {}


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers():
    return min(WORKERS_PER_CORE * len(os.sched_getaffinity(0)), MAX_WORKERS)


def pytest_configure(config):
    if is_worker(config):
        return
    # In the cache, so that a lab's nodes can have hard links to what is kept there.
    os.environ[RUN_FOLDER_VARIABLE] = tempfile.mkdtemp(dir=DEV_CACHE, prefix="run-")
    config.add_cleanup(remove_run_folder)
    # All workers must choose the same order, even if another run ends meanwhile.
    (run_folder() / DURATIONS.name).write_text(json.dumps(read_durations(DURATIONS)))


def pytest_collection_modifyitems(config, items):
    if not is_worker(config):
        return
    known = read_durations(run_folder() / DURATIONS.name)

    def rank(item):
        # A group runs on one worker, so it starts first. It keeps the order of its file.
        if item.get_closest_marker("xdist_group"):
            return 0, 0
        return 1, -known.get(name_of(item.nodeid), float("inf"))

    items.sort(key=rank)


def pytest_runtest_logreport(report):
    measured_seconds[name_of(report.nodeid)] += report.duration


def pytest_sessionfinish(session):
    if not is_worker(session.config):
        DURATIONS.write_text(json.dumps(read_durations(DURATIONS) | measured_seconds))
