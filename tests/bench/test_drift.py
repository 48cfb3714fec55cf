"""A node with a real torch environment: what its idle agent costs, and how soon a change is known."""

import math
import os
import time
from pathlib import Path

from lab.caches import fetch
from lab.drift import Watch, playbook

SAMPLES = 100
IDLE_SECONDS = 30
# The agent's defaults: a scan that no write prompts, and one that hashes every file.
SCAN_EVERY, HASH_EVERY = 600, 24 * 3600


def cpu_seconds(node):
    """The agent's, and that of every child that it has had."""
    stat = node.sh("cat /proc/$(systemctl show -P MainPID gpuform-agent)/stat")
    return sum(map(int, stat.rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")


def cost(node, action):
    before = cpu_seconds(node)
    action()
    return cpu_seconds(node) - before


def test_idle_cost_and_latency(gpuform, node):
    node.simulate_gpus()
    python = {"name": "env", "path": "/opt/env", "version": "3.11", "packages": ["torch==2.11.0"]}
    stack = {
        "toolkits": [{"version": "13.0.1", "source": "pypi", "components": ["nvcc", "nvrtc"]}],
        "default_toolkit": "13.0",
        "python": [python],
    }
    fetch(gpuform.folder / playbook(gpuform, stack))
    gpuform("apply", "play.yaml", "--yes")
    root = str(node.root)
    real = node.sh(
        "realpath /opt/env/lib/python3.11/site-packages/torch/version.py /usr/local/cuda/version.json"
    )
    files = [Path(root + path) for path in [*real.split(), "/etc/ld.so.conf.d/00-gpuform.conf"]]
    count = node.sh("find /opt/gpuform/trees -not -type d -not -name '*.pyc' | wc -l")

    with Watch(gpuform) as watch:
        watch.verified()
        time.sleep(5)
        waiting = cost(node, lambda: time.sleep(IDLE_SECONDS))
        scan = cost(node, lambda: gpuform("drift"))
        hashing = cost(node, lambda: gpuform("drift", "--deep"))
        share = waiting / IDLE_SECONDS + scan / SCAN_EVERY + hashing / HASH_EVERY
        resident = node.agent_memory_kib("VmRSS") / 1024
        watches = node.sh(
            "cat /proc/$(systemctl show -P MainPID gpuform-agent)/fdinfo/* | grep -c ^inotify"
        )

        delays = []
        for number in range(SAMPLES):
            file = files[number % len(files)]
            content = file.read_bytes()
            began = time.monotonic()
            file.write_bytes(content + b"\n")
            delays.append(watch.next(lambda state: state["drifts"])["heard"] - began)
            file.write_bytes(content)
            watch.verified()
        after = node.agent_memory_kib("VmRSS") / 1024
    delays.sort()
    print(f"""
Idle agent, {count} files, {watches} watches   {resident:.1f} MiB resident, {after:.1f} MiB after the changes (goal: 25)
Its processor time, children included   {share:.3%} of a core (goal: 0.2%): {waiting:.2f} s in {IDLE_SECONDS} s of waiting, {scan:.2f} s a scan, {hashing:.1f} s a hash scan
From a change to the controller         median {delays[SAMPLES // 2]:.3f} s, p99 {delays[math.ceil(SAMPLES * 0.99) - 1]:.3f} s (goal: 1), most {delays[-1]:.3f} s""")
