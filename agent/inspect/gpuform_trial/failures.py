"""Records why a step has failed."""

from __future__ import annotations

import ast
import contextlib
import glob
import os
import sys
import traceback
import types
from typing import Any

from .observer import observer

# A larger package has too many optional parts for its imports to say anything.
MAX_SCANNED_FILES = 200
# It holds the trial's own code, which is no part of a subject's traceback.
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + "/"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".rstrip(": ")


def chain_of(error: BaseException) -> list[BaseException]:
    """The exception, and those that it was raised from."""
    chain = [error]
    while True:
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None or cause in chain:
            return chain
        chain.append(error := cause)


def frames_of(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [
        one
        for one in frames
        if not one.filename.startswith(OWN_FOLDER) and "<frozen" not in one.filename
    ]


def is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(os.path.dirname(os.__file__))


def failed_in_import(error: BaseException) -> bool:
    """False if the subject's own code raised it, or made the call that did."""
    if isinstance(error, (ImportError, SyntaxError)):
        return True
    frames = frames_of(error)
    own = [index for index, frame in enumerate(frames) if not is_installed(frame.filename)]
    return not own or any(frame.name == "<module>" for frame in frames[own[-1] + 1 :])


def describe_failure(error: BaseException) -> dict[str, Any]:
    chain = chain_of(error)
    root = chain[-1]
    record: dict[str, Any] = {
        "outcome": "FAILED",
        "error": "\nfrom ".join(dict.fromkeys([describe(error), describe(root)])),
        "frames": [f"{one.filename}:{one.lineno}" for link in chain for one in frames_of(link)],
        "failed_in_import": int(failed_in_import(error)),
        "root_error": describe(root),
        "unfound_modules": sorted(observer.unfound - set(sys.modules)),
    }
    for link in chain:
        if isinstance(link, ModuleNotFoundError):
            record["missing_module"] = link.name
        elif isinstance(link, ImportError):
            record["lacking_file"] = link.path
        elif isinstance(getattr(link, "obj", None), types.ModuleType):
            record["lacking_file"] = vars(link.obj).get("__file__")  # type: ignore[attr-defined]
        elif isinstance(link, OSError) and link.errno:
            record.update(error_number=link.errno, error_path=str(link.filename or ""))
    return record


def sure_imports(body: list[ast.stmt]) -> list[str]:
    """The modules that a file imports as it is itself imported, without allowing for a failure."""
    names = []
    for node in body:
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        elif isinstance(node, ast.If) and "TYPE_CHECKING" not in ast.dump(node.test):
            names += sure_imports(node.body + node.orelse)
    return names


def absent_modules_of(package: str) -> list[str]:
    """An import that stops for want of a GPU never reaches these, which would stop it with one."""

    def sources(name: str) -> list[str]:
        return [
            path
            for folder in sys.path
            for path in glob.glob(f"{glob.escape(folder)}/{name}", recursive=True)
        ]

    absent = set()
    files = sources(package + "/**/*.py")
    for path in files if len(files) <= MAX_SCANNED_FILES else []:
        with contextlib.suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
            for name in sure_imports(ast.parse(file.read()).body):
                top, inner = (name.split(".") + [""])[:2]
                is_installed_package = (
                    top != package and top in sys.modules and sources(top + "/__init__.py")
                )
                if (
                    inner
                    and is_installed_package
                    and f"{top}.{inner}" not in sys.modules
                    and not sources(f"{top}/{inner}*")
                ):
                    absent.add(f"{top}.{inner}")
    return sorted(absent)
