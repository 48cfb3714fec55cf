"""What a whole rollout costs the controller, over simulated agents on real mutual TLS."""

import json
import os
import subprocess
import time

import pytest

from lab.programs import BIN
from lab.simulated import Simulated, node_state

HOSTS_IN_A_RACK = 20
SERVES = {"id": "service.active", "subject": "sglang.service", "result": "PASS"}
BUDGETS = {
    "one_by_one": "{max_unavailable: 1}",
    "by_rack": "{wave: 10%, max_unavailable: 2%, max_unavailable_per: {rack: 1}}",
}


def measure(gpuform, playbook, count):
    """Returns the controller's processor time in seconds, and its peak memory in MiB."""
    (gpuform.folder / "state/rollouts.db").unlink(missing_ok=True)
    with Simulated(gpuform, count) as fleet:
        state = node_state()
        state["report"]["checks"].append(SERVES)
        fleet.tell("*", state)
        for number, host in enumerate(fleet.hosts.values()):
            host["labels"] = {"rack": f"r{number // HOSTS_IN_A_RACK}"}
        gpuform.write("inventory.yaml", json.dumps({"hosts": fleet.hosts}))
        log = gpuform.folder / "apply.log"
        start = time.perf_counter()
        with log.open("w") as output:
            command = [BIN / "gpuform", "apply", playbook, "--yes"]
            process = subprocess.Popen(
                command, cwd=gpuform.folder, env=gpuform.env, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        took = time.perf_counter() - start
        assert process.returncode == 0, log.read_text()[-3000:]
        assert fleet.calls("*", "Apply") == count
        seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        print(f"""
{count} hosts: {seconds:.1f} s of processor ({1000 * seconds / count:.1f} ms each), {took:.0f} s on the clock, {peak:.0f} MiB at the peak
  each host was asked for its status {fleet.calls("*", "Status") / count:.1f} times""")
        return seconds, peak


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_rollout_over_thousands_of_agents(gpuform, demo_playbook, budget):
    text = (gpuform.folder / demo_playbook).read_text()
    text += f"  services: [{{unit: sglang.service, toolkit: 13.0}}]\nrollout: {BUDGETS[budget]}\n"
    gpuform.write(demo_playbook, text)
    # A short run is at the mercy of the machine's speed, so one comes before and one after.
    first, many, last = (measure(gpuform, demo_playbook, count) for count in (1000, 10000, 1000))
    few = [(one + other) / 2 for one, other in zip(first, last, strict=True)]
    print(f"""
Ten times the hosts: {many[0] / few[0]:.1f} times the processor (goal: 12), in {many[1] / 1024:.2f} GiB (goal: 3)
Each further host: {(many[1] - few[1]) / 9000:.3f} MiB""")
