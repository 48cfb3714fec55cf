"""A rollout over more hosts than it can ask at once. The agents are simulated."""

import json

from lab.programs import BIN, run, wait_until
from lab.reports import finding
from lab.rollouts import outcomes, result_of
from lab.simulated import Simulated

HOSTS = 100
HOLD = """#!/bin/sh
: >held
while [ -e hold ]; do sleep 0.1; done
"""


def test_each_host_is_asked_a_few_times_and_one_that_dies_is_noticed(gpuform):
    stack = {"services": [{"unit": "model", "environment": {"MARK": "new"}}]}
    playbook = {"name": "large", "stack": stack, "rollout": {"max_unavailable": 1}}
    gpuform.write("play.yaml", json.dumps(playbook))
    gpuform.write("hold", "")
    (gpuform.folder / gpuform.write("hook", HOLD)).chmod(0o755)

    def turn(number):
        return gpuform.json("rollout", "status")["rollout"]["hosts"][number - 1]

    with Simulated(gpuform, HOSTS) as fleet:
        fleet.hosts["gpu010"]["drain"] = {"before": ["./hook"], "after": ["true"]}
        gpuform.write("inventory.yaml", json.dumps({"hosts": fleet.hosts}))
        applying = gpuform.start("apply", "play.yaml", "-y", "--json")
        wait_until((gpuform.folder / "held").exists)
        wait_until(
            lambda: turn(HOSTS)["why"] == "max_unavailable is 1, and gpu010 is out of service"
        )
        fleet.mode("gpu003", "down")
        wait_until(lambda: turn(3)["down"])
        (gpuform.folder / "hold").unlink()
        result = result_of(applying, 1)
        assert outcomes(result) == ["changed"] * 10 + ["refused"] * (HOSTS - 10)
        assert "gpu003 is out" in finding(result["hosts"][-1], "rollout.budget")["summary"]

        fleet.mode("gpu003", "up")
        assert outcomes(gpuform.json("rollout", "resume")) == ["changed"] * HOSTS
        assert fleet.calls("*", "Apply") == HOSTS
        assert fleet.calls("*", "Status") < 12 * HOSTS


def test_a_fleet_that_needs_more_open_files_than_allowed_is_told_so(gpuform):
    gpuform.write("inventory.yaml", json.dumps({"hosts": {"gpu[001-500].example.com": {}}}))
    command = ["prlimit", "--nofile=300", BIN / "gpuform", "status"]
    refused = run(
        *command, cwd=gpuform.folder, env=gpuform.env | {"GPUFORM_STATE": "none"}, expect=1
    )
    assert "500 hosts needs 628 open files, and the limit is 300" in refused.stderr
