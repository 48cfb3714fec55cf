"""The agent is broken at every point of a command. tests/faults does it, and docs/limits.md
says how."""

import pytest

from lab.programs import BUILD, run

pytestmark = pytest.mark.unsanitized

SCENARIOS = [
    "install",
    "upgrade",
    "rejected",
    "stage",
    "service",
    "caches",
    "environment",
    "rollback",
    "uninstall",
    "repair",
    "records",
    "gc",
    "discard",
    "gc-caches",
    "recovery",
]
# For these, the node is to end the same whether or not the command was cut short.
ONE_SIDED = {"rejected", "records", "recovery"}
# Without --heavy, a seeded one in this many of the crashes during recovery is followed.
RECOVERY_SAMPLE = 16
# These survey a unit in many child processes, so without --heavy their first faults are sampled too.
COSTLY = {"service", "caches"}
FIRST_SAMPLE = 6
# Each recovery of these runs about a hundred programs, and may boot the node.
DRIVER_SCENARIOS = [
    "driver-reload",
    "driver-reboot",
    *(
        pytest.param(f"driver-{name}", marks=pytest.mark.heavy)
        for name in ("first", "service", "rejected", "rollback")
    ),
]


def faults(*arguments, **options):
    return run(BUILD / "tests/faults/faults", *arguments, **options)


def explore(scenario, *options):
    """Requires that no fault is found, and returns what was counted."""
    output = faults(scenario, *options, "EIO", "ENOSPC", timeout=3600).stdout
    counts = {name: int(count) for name, count in map(str.split, output.splitlines())}
    print(scenario, counts)
    return counts


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_node_ends_wholly_old_or_wholly_new(scenario, heavy):
    is_sampled = scenario in COSTLY and not heavy
    # Without --heavy, a call fails with EIO or with ENOSPC, and not with each in turn.
    error_sample = 1 if heavy else 2
    options = [] if heavy else [f"sample={RECOVERY_SAMPLE}"]
    if is_sampled:
        error_sample *= FIRST_SAMPLE
        options.append(f"first-sample={FIRST_SAMPLE}")
    options.append(f"error-sample={error_sample}")
    options += ["copied-agent"] if scenario == "install" else []
    counts = explore(scenario, *options, "crashes=2")
    failures = counts["points"] * 2 // error_sample
    assert min(counts["EIO"], counts["ENOSPC"]) >= (counts["points"] if heavy else 1) > 0
    assert counts["EIO"] + counts["ENOSPC"] >= (failures // 2 if is_sampled else failures)
    assert counts["points_in_recovery"] > 0
    assert scenario in ONE_SIDED or min(counts["old"], counts["new"]) > 0


@pytest.mark.parametrize("scenario", DRIVER_SCENARIOS)
def test_the_node_ends_with_the_old_driver_or_the_new_one_loaded(scenario, heavy):
    counts = explore(scenario, "first-sample=40", "sample=128", "error-sample=80", "crashes=2")
    assert counts["disks_in_recovery"] > 0 and counts["EIO"] > 0 and counts["ENOSPC"] > 0
    if heavy:
        counts = explore(scenario, "error-sample=2", "crashes=1")
        assert counts["EIO"] + counts["ENOSPC"] >= counts["points"]
    assert scenario == "driver-rejected" or min(counts["old"], counts["new"]) > 0


def test_a_disk_that_ignores_syncs_is_caught():
    complaints = faults("rollback", "crashes=1", "lying-disk", expect=1).stderr
    assert "power cut" in complaints and "neither old nor new" in complaints
