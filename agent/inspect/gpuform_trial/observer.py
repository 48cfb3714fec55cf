"""What a step is seen to do, and how one is ended early."""

from __future__ import annotations

from typing import Any


class Verdict(BaseException):
    """Ends a step with an outcome of facts.Trial.Step. A module's `except Exception` lets it by."""

    def __init__(self, outcome: str, why: str = "") -> None:
        super().__init__(why)
        self.outcome = outcome


class Observer:
    """Notes what a step reads and whom it tries to reach, and keeps it from serving."""

    def __init__(self) -> None:
        self.inputs: set[str] = set()
        self.hosts: set[str] = set()
        self.names: set[str] = set()
        self.uses: set[str] = set()
        self.unfound: set[str] = set()
        # The script that the subject starts, if any.
        self.script = ""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """As the last of sys.meta_path, it is asked only for what the others have not found."""
        self.unfound.add(name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and isinstance(arguments[0], str):
            self.inputs.add(arguments[0])
        elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
            self.hosts.add(str(arguments[0]))
        elif event == "socket.connect":
            address = arguments[1]
            self.hosts.add(str(address[0] if isinstance(address, tuple) else address))
        elif event == "socket.bind" and isinstance(arguments[1], tuple) and arguments[1][1]:
            raise Verdict("NOT_ASKED", "it starts to listen as it is imported")


observer = Observer()
