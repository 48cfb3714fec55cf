"""A pytest plugin that measures each test's processor time. --costs prints it.

Unlike the time on the clock, it hardly depends on what else the machine is doing. A fixture that
tests share counts for the first of them.
"""

import contextlib
import os
from collections import Counter

import pytest

from lab.nodes import lab_cgroup

COSTLIEST_TESTS_SHOWN = 40

counted_so_far = pytest.StashKey[float]()
seconds_by_test = Counter()


def pytest_addoption(parser):
    parser.addoption("--costs", action="store_true", help="print processor time by test and file")


def processor_seconds():
    """What this process, its finished children and its lab's nodes have used so far."""
    own = os.times()
    seconds = own.user + own.system + own.children_user + own.children_system
    # Before the first test there is no lab, and before the first boot no cgroup.
    if "LAB" in os.environ:
        with contextlib.suppress(FileNotFoundError):
            usage = dict(map(str.split, (lab_cgroup() / "cpu.stat").read_text().splitlines()))
            seconds += int(usage["usage_usec"]) / 1e6
    return seconds


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.stash[counted_so_far] = processor_seconds()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    used = processor_seconds() - item.stash[counted_so_far]
    item.stash[counted_so_far] += used
    report.processor_seconds = used
    return report


def pytest_runtest_logreport(report):
    seconds_by_test[report.nodeid] += getattr(report, "processor_seconds", 0)


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--costs"):
        return
    seconds_by_file = Counter()
    for test, seconds in seconds_by_test.items():
        seconds_by_file[test.partition("::")[0]] += seconds
    terminalreporter.section(f"processor time: {seconds_by_test.total():.0f} s")
    rows = seconds_by_test.most_common(COSTLIEST_TESTS_SHOWN) + seconds_by_file.most_common()
    for name, seconds in rows:
        terminalreporter.write_line(f"{seconds:7.1f} s  {name}")
