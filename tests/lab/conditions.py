"""Makes a node silent, by a partition or by locking its records, and waits for commands on it."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from lab.nodes import lab
from lab.programs import wait_until


def side_by_side(*scenarios):
    """Runs functions that mostly wait, and requires all of them to pass."""
    with ThreadPoolExecutor(len(scenarios)) as pool:
        for running in [pool.submit(scenario) for scenario in scenarios]:
            running.result()


def result_of(process, status):
    """The one host's report, from a command that was started with --json."""
    printed, said = process.communicate(timeout=300)
    assert process.returncode == status, printed + said
    (report,) = json.loads(printed)["hosts"]
    return report


@contextlib.contextmanager
def partition(node, after_bytes=0):
    """Silently drops a node's packets in the lab's hub; or those to it, after so many bytes."""
    table = f"ip cut{node.number}"
    out = f"ip daddr {node.address} {f'quota over {after_bytes} bytes' if after_bytes else ''}"
    back = "" if after_bytes else f"ip saddr {node.address} drop;"
    rules = f"""table {table} {{
        chain to_node {{ type filter hook postrouting priority 0; {out} counter drop; }}
        chain from_node {{ type filter hook input priority 0; {back} }}
    }}"""
    lab("hub", "nft", "-f", "-", input=rules)
    try:
        # Whether a packet has been dropped on its way to the node.
        yield lambda: "counter packets 0 " not in lab("hub", "nft", f"list table {table}").stdout
    finally:
        lab("hub", "nft", f"delete table {table}")


@contextlib.contextmanager
def hung_records(node):
    """The agent answers pings, but whatever reads its records waits."""
    script = (
        'import sqlite3, time; d = sqlite3.connect("/var/lib/gpuform/state.db");'
        ' d.execute("BEGIN EXCLUSIVE"); open("/run/hung", "w"); time.sleep(9999)'
    )
    node.sh(f"mkdir -p /var/lib/gpuform; systemd-run -q -u hang python3 -c '{script}'")
    wait_until(lambda: node.has("/run/hung"))
    yield
    node.sh("systemctl stop hang; rm /run/hung")
