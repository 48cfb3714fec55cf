"""Bad conditions: a partition, a clock that is set, and a mirror that stalls or lies."""

import contextlib
import json
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

from lab.drift import tune_agent
from lab.nodes import TOP, lab, run, wait_until
from lab.server import Handler, Server

HOUR = 3600
DAY = 24 * HOUR


def side_by_side(*stories):
    """Runs functions that mostly wait, and requires all of them to pass."""
    with ThreadPoolExecutor(len(stories)) as pool:
        for running in [pool.submit(story) for story in stories]:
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


class BadMirror(Server):
    """Serves a folder at /ILL/, with each file of one kind spoilt by the method ILL of Ills."""

    def __init__(self, folder):
        super().__init__(folder)
        self.RequestHandlerClass = Ills
        self.closing = threading.Event()
        # The ending of the spoilt files' names, for each ill.
        self.spoils = {}

    def __exit__(self, *_):
        self.closing.set()
        super().__exit__()


class Ills(Handler):
    def do_GET(self):
        _, ill, name = self.path.split("/", 2)
        self.path = "/" + name
        if not name.endswith(self.server.spoils.get(ill, "nothing")):
            return super().do_GET()
        with contextlib.suppress(ConnectionError):
            getattr(self, ill)((self.server.folder / name).read_bytes())

    def answer(self, body, length, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | ({"Content-Length": length} if length else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def silent(self, _):
        self.server.closing.wait()

    def stalling(self, body):
        self.answer(body[:100], len(body))
        self.server.closing.wait()

    def dribbling(self, body):
        """It resumes, so every attempt gets a little further."""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        ranged = {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"} if start else {}
        self.answer(b"", len(body) - start, 206 if start else 200, **ranged)
        for at in range(start, len(body)):
            self.wfile.write(body[at : at + 1])
            if self.server.closing.wait(0.05):
                return

    def short(self, body):
        self.answer(body, len(body) - 1)

    def long(self, body):
        self.answer(body, len(body) + 1)

    def huge(self, body):
        self.answer(body, 1 << 40)

    def endless(self, _):
        self.answer(b"", None)
        while not self.server.closing.is_set():
            self.wfile.write(bytes(1 << 20))

    endless_page = endless

    def looping(self, _):
        self.answer(b"", None, 302, Location="/looping" + self.path)

    def far(self, _):
        self.answer(b"", None, 302, Location=f"/sound{self.path}?{'a' * 8192}")

    def local(self, _):
        self.answer(b"", None, 302, Location=(self.server.folder / self.path[1:]).as_uri())

    def portal(self, _):
        page = b"\n<!DOCTYPE html><title>Log in</title>"
        self.answer(page, len(page))
