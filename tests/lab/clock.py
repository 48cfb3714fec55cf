"""Gives a process another time of day, by preloading clock.c."""

import struct

from lab.drift import tune_agent
from lab.programs import TOP, run

HOUR = 3600
DAY = 24 * HOUR


class Clock:
    """The time of day of the processes that have `env`."""

    def __init__(self, folder, seen_as=None):
        run("cc", "-shared", "-fPIC", "-o", folder / "clock.so", TOP / "tests/lab/clock.c")
        self.file = folder / "clock.shift"
        self.file.write_bytes(bytes(8))
        there = seen_as or folder
        self.env = {"LD_PRELOAD": f"{there}/clock.so", "CLOCK_SHIFT": f"{there}/clock.shift"}

    @classmethod
    def of_agent(cls, node):
        clock = cls(node.root / "run", "/run")
        lines = "".join(f"Environment={name}={value}\n" for name, value in clock.env.items())
        node.write("/etc/systemd/system/gpuform-agent.service.d/clock.conf", "[Service]\n" + lines)
        tune_agent(node)
        return clock

    def set(self, seconds_ahead):
        with self.file.open("r+b") as file:
            file.write(struct.pack("q", int(seconds_ahead)))
