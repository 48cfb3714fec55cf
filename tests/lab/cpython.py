"""A loopback stand-in for the server of standalone Pythons, which the tests cannot reach.

Its Pythons are real, but are Debian's and conda-forge's, packed as python-build-standalone's are.
"""

import contextlib
import hashlib
import json
import shutil
import tarfile
from pathlib import Path

from lab.caches import cached
from lab.programs import run
from lab.real import from_conda_forge
from lab.server import Server

# uv puts its mirror in the place of this prefix. Nothing is fetched from here.
RELEASES = "https://github.com/astral-sh/python-build-standalone/releases/download"
BUILD = "20260101"
UNNEEDED = ["__pycache__", "test", "site-packages", "sitecustomize.py", "EXTERNALLY-MANAGED", "*.a"]


def copy_debian(prefix):
    ignore = shutil.ignore_patterns(*UNNEEDED, "config-*", "pydoc_data", "lib2to3")
    shutil.copytree("/usr/lib/python3.11", prefix / "lib/python3.11", ignore=ignore)
    shutil.copytree("/usr/include/python3.11", prefix / "include/python3.11")
    shutil.copy(
        "/usr/include/x86_64-linux-gnu/python3.11/pyconfig.h", prefix / "include/python3.11"
    )
    (prefix / "bin").mkdir()
    shutil.copy("/usr/bin/python3.11", prefix / "bin")


def copy_conda_forge(prefix, series):
    source = from_conda_forge(f"python={series}")
    # The real builds use the host's C++ libraries, and have no Python under other names.
    ignore = shutil.ignore_patterns(*UNNEEDED, "libstdc++*", "libgcc_s*", "libgomp*", "python3.1")
    shutil.copytree(source / "lib", prefix / "lib", symlinks=True, ignore=ignore)
    for link in (prefix / "lib").rglob("*"):
        if not link.exists():
            link.unlink()
    shutil.copytree(source / f"include/python{series}", prefix / f"include/python{series}")
    (prefix / "bin").mkdir()
    shutil.copy(source / f"bin/python{series}", prefix / "bin")


def pack(folder, series):
    prefix = folder / "python"
    if series == "3.11":
        copy_debian(prefix)
    else:
        copy_conda_forge(prefix, series)
    (prefix / "bin/python3").symlink_to(f"python{series}")
    version = run(prefix / "bin/python3", "-BV").stdout.split()[1]
    name = f"cpython-{version}+{BUILD}-x86_64-unknown-linux-gnu-install_only_stripped.tar.gz"
    with tarfile.open(folder / name, "w:gz", compresslevel=1) as archive:
        archive.add(prefix, "python")
    shutil.rmtree(prefix)


@contextlib.contextmanager
def python_mirror(folder, series="3.11"):
    """Serves one Python. The server's `env` points uv at it, and `archive` is its file."""
    (archive,) = cached(f"cpython-{series}", pack, series).glob("*.tar.gz")
    version = archive.name.split("-")[1].partition("+")[0]
    quoted = archive.name.replace("+", "%2B")
    build = dict(zip(["major", "minor", "patch"], map(int, version.split(".")), strict=True))
    build |= {"name": "cpython", "arch": {"family": "x86_64"}, "os": "linux", "libc": "gnu"}
    build |= {"url": f"{RELEASES}/{BUILD}/{quoted}"}
    build |= {"sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    builds = Path(folder, "pythons.json")
    builds.write_text(json.dumps({f"cpython-{version}-linux-x86_64-gnu": build}))
    with Server(Path(folder)) as server:
        server.path = f"/{BUILD}/{quoted}"
        server.pages[server.path] = archive.read_bytes()
        server.archive, server.version = archive, version
        server.env = {
            "UV_PYTHON_DOWNLOADS": "manual",
            "UV_PYTHON_INSTALL_MIRROR": server.url,
            "UV_PYTHON_DOWNLOADS_JSON_URL": str(builds),
        }
        yield server
