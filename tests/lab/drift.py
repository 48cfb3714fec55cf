"""A running `gpuform drift --watch`, and the real pip for a node."""

import json
import threading
import time
import zipfile
from pathlib import Path

from lab.caches import cached
from lab.programs import run, wait_until

AGENT = "$(systemctl show -P MainPID gpuform-agent)"


def as_one_change(commands):
    """A script during which the agent stands still, so that it cannot diagnose half of it."""
    return f"agent={AGENT}; kill -STOP $agent; {commands}; kill -CONT $agent"


class Watch:
    """Keeps every state that the watch prints for its one host, each with the time it was `heard`."""

    def __init__(self, gpuform, *arguments):
        self.process = gpuform.start("drift", "--watch", "--json", *arguments)
        self.states, self.taken = [], 0
        self.reader = threading.Thread(target=self.read)
        self.reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.reader.join()
        self.process.communicate()

    def read(self):
        for line in self.process.stdout:
            self.states.append(json.loads(line)["hosts"][0] | {"heard": time.monotonic()})

    def next(self, condition, seconds=60):
        """The first state that meets the condition, after the one that was last returned."""

        def found():
            while self.taken < len(self.states):
                self.taken += 1
                if condition(self.states[self.taken - 1]):
                    return True
            return False

        try:
            wait_until(found, seconds)
        except AssertionError as error:
            raise AssertionError(json.dumps(self.states[-1:], indent=1)) from error
        return self.states[self.taken - 1]

    def verified(self):
        return self.next(lambda state: state["state"] == "verified")

    def diagnosed(self):
        return self.next(lambda one: one["drifts"] and all(d["diagnosed"] for d in one["drifts"]))

    def event(self, kind):
        """The next state whose newest event is of that kind."""
        return self.next(lambda state: kinds(state)[-1:] == [kind])


def kinds(state):
    return [event["kind"] for event in state["events"]]


def playbook(gpuform, stack, **more):
    return gpuform.write("play.yaml", json.dumps({"name": "test", "stack": stack} | more))


def tune_agent(node, **variables):
    lines = "".join(f"Environment=GPUFORM_{name}={value}\n" for name, value in variables.items())
    node.write("/etc/systemd/system/gpuform-agent.service.d/test.conf", "[Service]\n" + lines)
    node.sh("systemctl daemon-reload; systemctl restart gpuform-agent")


def unpack_pip(folder, wheel):
    """From its wheel, pip would compile its own modules at every run, which takes seconds."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    run("/usr/bin/python3", "-m", "compileall", "-q", folder)


def pip_command(node, environment, *wheels):
    """A command for the node that installs these wheels of this machine with the real pip."""
    (pip,) = Path("/usr/share/python-wheels").glob("pip-*.whl")
    if not node.has("/srv/pip"):
        node.copy_in(cached("pip", unpack_pip, pip), "/srv/pip")
    for wheel in wheels:
        node.write(f"/srv/{wheel.name}", wheel.read_bytes())
    files = " ".join(f"/srv/{wheel.name}" for wheel in wheels)
    return f"{environment}/bin/python /srv/pip/pip install -q --no-index --no-deps {files}"
