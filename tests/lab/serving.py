"""Nodes that serve and have drain commands. Their logs tell which were out of service, and when."""

import contextlib
import json
import time

from lab.caches import DOWNLOADS
from lab.controller import Controller
from lab.nodes import Node, boot_with_agents
from lab.programs import wait_until
from lab.server import Server
from lab.stacks import unit

# A stand-in that loads its toolkit's real runtime. Files in /run/faults make it misbehave when their
# text is the MARK of its stack. With --gpu it holds the GPUs open, and answers with their driver too.
SERVER = """
import ctypes, glob, http.server, os, pathlib, signal, sys, time
mark = os.environ.get("MARK", "")
def note(event):
    with open("/var/log/server", "a") as log:
        print(time.time(), event, file=log)
def has_fault(name):
    file = pathlib.Path("/run/faults", name)
    return file.exists() and file.read_text() == mark
def stop(*_):
    note("stop")
    os._exit(0)
signal.signal(signal.SIGTERM, stop)
note("start:" + mark)
if has_fault("dies") or mark == "bad":
    sys.exit("no weights")
while has_fault("slow"):
    time.sleep(0.05)
major = 0
for runtime in glob.glob(os.environ.get("CUDA_HOME", "/none") + "/lib64/libcudart.so.??"):
    ctypes.CDLL(runtime)
    major = runtime[-2:]
answer = f"CUDA {major} {mark}"
if "--gpu" in sys.argv:
    nvml, driver = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(80)
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(driver, 80):
        sys.exit("no driver")
    answer += " on " + driver.value.decode()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/generate":
            note("smoke")
        self.send_response(500 if self.path == "/generate" and has_fault("sick") else 200)
        self.end_headers()
        self.wfile.write(answer.encode())
server = http.server.HTTPServer(("127.0.0.1", 30000), Handler)
note("serve")
server.serve_forever()
"""

# It waits while the test holds it, and exits with the status that the test has left for it.
HOOK = """#!/bin/sh
cd "$(dirname "$0")" || exit
[ "$1" = before ] && echo "$(date +%s.%N) drain $2" >>hooks
while [ -e "hold-$1-$2" ]; do : >"held-$1-$2"; sleep 0.1; done
[ -e "exit-$1-$2" ] && echo "the scheduler says no" && exit "$(cat "exit-$1-$2")"
[ "$1" = after ] && echo "$(date +%s.%N) return $2" >>hooks
exit 0
"""


class ServingFleet:
    def __init__(self, gpuform, mirror, nodes):
        self.gpuform, self.mirror, self.nodes = gpuform, mirror, nodes
        self.began = 0
        boot_with_agents(gpuform, self.nodes)
        for node in self.nodes:
            node.write("/opt/server.py", SERVER)
            self.start_server(node)
        gpuform.write("hook", HOOK)
        (gpuform.folder / "hook").chmod(0o755)

    def start_server(self, node):
        node.simulate_gpus()
        unit(node, "ExecStart=/usr/bin/python3 /opt/server.py", "model", start=True)

    def __getitem__(self, number):
        return self.nodes[number - 1]

    def reset(self):
        """Makes every node serve, and forgets what the last test did."""
        for pattern in ["hold-*", "held-*", "exit-*", "hooks", "state/rollouts.*"]:
            for file in self.gpuform.folder.glob(pattern):
                file.unlink()
        for node in self.nodes:
            node.sh("rm -rf /run/faults; systemctl reset-failed; systemctl start model")
            wait_until(lambda node=node: self.answer(node))
        self.inventory()
        self.began = time.time()

    def inventory(self, drains=True):
        """Nodes 1 to 4 are in rack a, and each pair of neighbours has a label of its own."""
        hosts = {
            node.name: {
                "address": node.address,
                "labels": {"rack": "ab"[node.number > 4], "pair": str((node.number + 1) // 2)},
            }
            for node in self.nodes
        }
        drain = {step: ["./hook", step, "${host}"] for step in ("before", "after")}
        defaults = {"drain": drain} if drains else {}
        self.gpuform.write("inventory.yaml", json.dumps({"defaults": defaults, "hosts": hosts}))

    def playbook(self, mark, cuda="13.0.1", hosts="all", more=None, **rollout):
        """`more` adds to the stack, or replaces parts of it."""
        service = {
            "unit": "model",
            "toolkit": cuda[:4],
            "environment": {"MARK": mark},
            "ready": {"get": "http://127.0.0.1:30000/health"},
            "smoke": {"get": "http://127.0.0.1:30000/generate", "expect": {"contains": cuda[:2]}},
        }
        stack = {
            "requires": {"gpus": {"count": 8, "compute_capability": "12.0"}},
            "toolkits": [{"version": cuda, "mirror": self.mirror, "components": ["cudart"]}],
            "default_toolkit": cuda[:4],
            "services": [service],
        } | (more or {})
        playbook = {"name": "serve", "hosts": hosts, "stack": stack, "rollout": rollout}
        return self.gpuform.write("play.yaml", json.dumps(playbook))

    @staticmethod
    def answer(node):
        return node.get(30000)

    def answers(self):
        return [self.answer(node) for node in self.nodes]

    def events(self):
        """(time, event, host) since the test began, from the servers' and the hook's own logs."""
        hooks = self.gpuform.folder / "hooks"
        lines = hooks.read_text().splitlines() if hooks.exists() else []
        for node in self.nodes:
            log = (node.files / "var/log/server").read_text()
            lines += [f"{line} {node.name}" for line in log.splitlines()]
        events = [(float(at), event, host) for at, event, host in map(str.split, lines)]
        return sorted(event for event in events if event[0] > self.began)

    def hosts_with(self, wanted):
        return [host for _, event, host in self.events() if event == wanted]

    def outages(self):
        """Every set of hosts that were out at once, for being drained or not serving."""
        drained, stopped, outages = set(), set(), [set()]
        moves = {"drain": drained.add, "return": drained.discard}
        moves |= {"stop": stopped.add, "serve": stopped.discard}
        for _, event, host in self.events():
            moves.get(event, bool)(host)
            outages.append(drained | stopped)
        return outages

    def max_out_of_service(self):
        return max(map(len, self.outages()))

    def hold(self, step, number):
        (self.gpuform.folder / f"hold-{step}-node{number}").touch()

    def wait_for_hold(self, step, number):
        wait_until((self.gpuform.folder / f"held-{step}-node{number}").exists)

    def release(self, step, number):
        (self.gpuform.folder / f"hold-{step}-node{number}").unlink()

    def rollout(self):
        return self.gpuform.json("rollout", "status")["rollout"]

    def turn(self, number):
        return self.rollout()["hosts"][number - 1]


@contextlib.contextmanager
def serving_fleet(folder, redist, count):
    """Boots that many nodes, which serve on CUDA 12.8, with a controller in `folder`."""
    controller = Controller(folder, DOWNLOADS)
    controller("init")
    nodes = [Node(number) for number in range(1, count + 1)]
    with Server(redist) as mirror:
        try:
            fleet = ServingFleet(controller, mirror.url, nodes)
            fleet.inventory()
            playbook = fleet.playbook("old", "12.8.1", canary=0, max_unavailable=count)
            controller("apply", playbook, "--yes")
            yield fleet
        finally:
            for node in nodes:
                node.wipe()
