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


def faults(*arguments, **options):
    return run(BUILD / "tests/faults/faults", *arguments, **options)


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
    output = faults(scenario, *options, "crashes=2", "EIO", "ENOSPC").stdout
    counts = {name: int(count) for name, count in map(str.split, output.splitlines())}
    print(scenario, counts)
    failures = counts["points"] * 2 // error_sample
    assert min(counts["EIO"], counts["ENOSPC"]) >= (counts["points"] if heavy else 1) > 0
    assert counts["EIO"] + counts["ENOSPC"] >= (failures // 2 if is_sampled else failures)
    assert counts["points_in_recovery"] > 0
    assert scenario in ONE_SIDED or min(counts["old"], counts["new"]) > 0


def test_a_disk_that_ignores_syncs_is_caught():
    complaints = faults("rollback", "crashes=1", "lying-disk", expect=1).stderr
    assert "power cut" in complaints and "neither old nor new" in complaints
