"""Drives tests/bench/simulated_agents.cc, which stands in for more agents than the lab has nodes.

with Simulated(gpuform, 40) as fleet, Serving(gpuform) as serve:
    fleet.tell("gpu0[1-3]", node_state(drift("drift.loader", "libcudart.so.13", "it is gone")))
    fleet.mode("gpu40", "down")
    serve.get("metrics")
"""

import json
import subprocess
import time

from lab.programs import BUILD

COMPONENTS = ["cudart", "nvrtc", "nvJitLink", "cublas", "cublasLt", "cufft", "curand", "cusolver"]
COMPONENTS += ["cusparse", "cufile", "nvjpeg", "nppc", "nvfatbin", "cupti"]
MODEL = "NVIDIA RTX PRO 6000 Blackwell Server Edition"


def now():
    return int(time.time() * 1000)


def drift(drift_id, subject, summary, **more):
    """A diagnosed Drift. A `consequence` makes it one that breaks something."""
    known = {"diagnosed": True, "breaks": "consequence" in more, "noticed_at": now()}
    return {"id": drift_id, "subject": subject, "summary": summary} | known | more


def hardware(model=MODEL, driver="580.105.08", count=8, first=None, **every):
    """A Report's `kind` and healthy `gpus`. `every` adds to each GPU, and `first` to one."""
    healthy = {"model": model, "lost": False, "recovery": "NONE", "uncorrected_errors": 0}
    healthy |= {"remapped_rows": 0, "remap_pending": False, "remap_failed": False}
    healthy |= {"peers": count - 1, "persistence_mode": True}
    gpus = [{"bus_id": f"0000:0{n}:00.0"} | healthy | every for n in range(count)]
    gpus[0] |= first or {}
    return {"kind": {"gpu_model": model, "driver": driver, "os": "Ubuntu 24.04"}, "gpus": gpus}


def with_torch(version="2.9.1+cu130", cuda="13.0"):
    """A Report's `environments`."""
    environment = {"path": "/opt/venvs/sglang", "kind": "uv", "python": "3.12"}
    torch = {"name": "torch", "version": version, "cuda": cuda}
    return {"environments": [environment | {"packages": [torch]}]}


def node_state(*drifts, report=None, **more):
    """A NodeState, in protobuf's JSON, of a host with 8 GPUs, two toolkits and 30 checks."""
    checks, toolkits = [], []
    for version, release in (("12.8", "12.8.1"), ("13.0", "13.0.1")):
        path = f"/usr/local/cuda-{version}"
        toolkits.append(
            {"version": version, "release": release, "path": path, "source": "nvidia"}
            | {"components": COMPONENTS, "is_default": version == "13.0", "layout": "gpuform"}
        )
        checks.append(("toolkit.compile", path, f"nvcc {release} compiled and linked for sm_120"))
        for soname in (f"lib{name}.so.{version[:2]}" for name in COMPONENTS):
            checks.append(("library.load", soname, f"a new process loaded {path}/lib64/{soname}"))
    passed = {"result": "PASS", "cached": True, "checked_at": "2026-01-01T00:00:00Z"}
    return {
        "report": {
            "generation": 4,
            "playbook": "blackwell-cuda13",
            "state": "DRIFTED" if drifts else "VERIFIED",
            "checks": [{"id": i, "subject": s, "evidence": e} | passed for i, s, e in checks],
            "toolkits": toolkits,
        }
        | hardware()
        | with_torch()
        | (report or {}),
        "drifts": drifts,
        "gpus": [
            {"model": MODEL, "capability": "12.0", "bus_id": f"0000:0{n}:00.0"} for n in range(8)
        ],
    } | more


class Simulated:
    """Verified hosts from gpu01 on, with as many digits as `count` needs, in the inventory.

    `hosts` is a name, a glob or a list of them.
    """

    def __init__(self, gpuform, count):
        digits = max(2, len(str(count)))
        self.names = [f"gpu{number:0{digits}}" for number in range(1, count + 1)]
        pattern = f"gpu[{1:0{digits}}-{count:0{digits}}]"
        command = [BUILD / "tests/simulated_agents", gpuform.env["GPUFORM_STATE"], pattern]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, env={"GRPC_VERBOSITY": "NONE"}, **pipes)
        self.port = int(self.process.stdout.readline())
        self.hosts = {name: {"address": "127.0.0.1", "port": self.port} for name in self.names}
        gpuform.write("inventory.yaml", json.dumps({"hosts": self.hosts}))
        self.tell("*", node_state())

    def tell(self, hosts, state):
        answer = self._order("state", hosts, json.dumps(state))
        assert answer == "ok", answer

    def mode(self, hosts, mode):
        """up; silent (no heartbeats); down (lost at once); hung (no answer); or old."""
        answer = self._order("mode", hosts, mode)
        assert answer == "ok", answer

    def calls(self, hosts, rpc):
        """How often Status, Apply or WatchServing has been called on those hosts, in all."""
        return int(self._order("count", hosts, rpc))

    def _order(self, verb, hosts, rest):
        hosts = hosts if isinstance(hosts, str) else ",".join(hosts)
        print(verb, hosts, rest, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().rstrip("\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
