"""A machine's files as JSON that can be read in a review: text by line, and databases as SQL."""

import base64
import contextlib
import os
import sqlite3
import zlib

# It leaves out uv's wheel, and the copy of the agent that a change keeps for the next boot.
LARGEST_FILE = 1 << 20


# These go through memory, since SQLite would resolve the link that leads into a node.
def load(script):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(script)
        return database.serialize()


def dump(data):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(data)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return [f"PRAGMA user_version = {version};", *database.iterdump()]


def describe(file):
    if file.is_symlink():
        return {"link": os.readlink(file)}
    entry = {"mode": f"{file.stat().st_mode & 0o7777:o}"}
    if file.is_dir():
        return entry
    data = file.read_bytes()
    if data.startswith(b"SQLite format 3"):
        return entry | {"sql": dump(data)}
    if all(byte in b"\t\n" or 32 <= byte < 127 for byte in data):
        return entry | {"lines": data.decode().split("\n")}
    return entry | {"zlib": base64.b64encode(zlib.compress(data, 9)).decode()}


def take(root, patterns):
    """Maps the path of all that the patterns match below `root`, and of all in it, to an entry."""
    found = []
    for top in (match for pattern in patterns for match in root.glob(pattern)):
        found += [top] if top.is_symlink() else [top, *top.rglob("*")]
    return {
        f"/{file.relative_to(root)}": describe(file)
        for file in sorted(found)
        if file.lstat().st_size <= LARGEST_FILE and "__pycache__" not in file.parts
    }


def content(entry):
    """A file's bytes, or a database's SQL."""
    if "zlib" in entry:
        return zlib.decompress(base64.b64decode(entry["zlib"]))
    return "\n".join(entry.get("lines") or entry["sql"]).encode()


def restore(snapshot, root):
    for path, entry in snapshot.items():
        file = root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            file.symlink_to(entry["link"])
            continue
        if "sql" in entry:
            file.write_bytes(load(content(entry).decode()))
        elif entry.keys() == {"mode"}:
            file.mkdir(exist_ok=True)
        else:
            file.write_bytes(content(entry))
        file.chmod(int(entry["mode"], 8))
