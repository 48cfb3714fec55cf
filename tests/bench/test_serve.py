"""One controller that holds thousands of agents, over real mutual TLS on loopback."""

import os
import time
from pathlib import Path

from lab.programs import wait_until
from lab.serve import Serving
from lab.simulated import Simulated, drift, node_state

IDLE_SECONDS = 60


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def status(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def connections_to(port):
    rows = [
        line.split()
        for table in ("tcp", "tcp6")
        for line in Path(f"/proc/self/net/{table}").read_text().splitlines()
    ]
    # The kernel may repeat rows of a table that changes as it is read.
    return len(
        {(row[1], row[2]) for row in rows if row[2].endswith(f":{port:04X}") and row[3] == "01"}
    )


def measure(gpuform, count):
    (gpuform.folder / "state/serve.db").unlink(missing_ok=True)
    with Simulated(gpuform, count) as fleet:
        start = time.perf_counter()
        with Serving(gpuform) as serve:
            pid = serve.process.pid
            # A scrape is too much work to poll with.
            while connections_to(fleet.port) < count:
                time.sleep(0.25)
            serve.wait_for(verified=count)
            connected, connecting = time.perf_counter() - start, processor_seconds(pid)
            time.sleep(IDLE_SECONDS)
            idle = (processor_seconds(pid) - connecting) / IDLE_SECONDS

            broken = node_state(drift("drift.loader", "libcudart.so.13", "it is gone"))
            start = time.perf_counter()
            fleet.tell("*", broken)
            wait_until(lambda: serve.metric('gpuform_hosts{state="drifted"}') == count)
            heard = time.perf_counter() - start
            assert len(serve.api("fleet")["hosts"]) == count
            # On a busy machine some attempts time out, and take a while to close.
            wait_until(lambda: connections_to(fleet.port) == count)
            assert serve.api("history")["history"] == [], "a stream was lost"
            resident, peak = status(pid, "VmRSS") / 1024, status(pid, "VmHWM") / 1024
            print(f"""
{count} agents: {resident:.0f} MiB resident and {peak:.0f} MiB at the peak, {peak / count:.3f} MiB each (goal at 5,000: 0.25); {status(pid, "Threads")} threads
  connected in {connected:.1f} s, for {1000 * connecting / count:.1f} ms of processor each; idle, {idle:.1%} of a core
  a drift on all of them was in /metrics after {heard:.2f} s""")
            return peak, idle


def test_thousands_of_agents(gpuform):
    few, some, many = (measure(gpuform, count) for count in (500, 2000, 5000))
    print(f"""
Each further agent, from 500 to 2,000:   {(some[0] - few[0]) / 1500:.3f} MiB, {(some[1] - few[1]) / 1500:.5%} of a core
Each further agent, from 2,000 to 5,000: {(many[0] - some[0]) / 3000:.3f} MiB, {(many[1] - some[1]) / 3000:.5%} of a core""")
