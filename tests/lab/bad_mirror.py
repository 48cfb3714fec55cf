"""A mirror that stalls, or that answers with something other than the file."""

import contextlib
import threading

from lab.server import Handler, Server


class BadMirror(Server):
    """Serves a folder at /FAULT/. FaultyHandler's method FAULT answers for files of one kind."""

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.RequestHandlerClass = FaultyHandler
        self.closing = threading.Event()
        # The ending of the affected files' names, for each fault.
        self.affected_suffix = {}

    def __exit__(self, *_):
        self.closing.set()
        super().__exit__()


class FaultyHandler(Handler):
    def do_GET(self):
        _, fault, name = self.path.split("/", 2)
        self.path = "/" + name
        if not name.endswith(self.server.affected_suffix.get(fault, "nothing")):
            return super().do_GET()
        with contextlib.suppress(ConnectionError):
            getattr(self, fault)((self.server.folder / name.partition("?")[0]).read_bytes())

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

    def moved(self, _):
        self.answer(b"moved", 5, 302, Location="/sound" + self.path)

    def far(self, _):
        self.answer(b"", None, 302, Location=f"/sound{self.path}?{'a' * 8192}")

    def local(self, _):
        self.answer(b"", None, 302, Location=(self.server.folder / self.path[1:]).as_uri())

    def portal(self, _):
        page = b"\n<!DOCTYPE html><title>Log in</title>"
        self.answer(page, len(page))
