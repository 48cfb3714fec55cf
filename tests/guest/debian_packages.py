"""Flat repositories of Debian's own packages, with what they need beyond the guest's system."""

import re
import tempfile
from pathlib import Path

from guest.system import system
from lab.caches import cached, online
from lab.programs import run
from lab.stock import KEYRING, source_line

RELEASE, SECURITY = "release", "security"
COMPONENTS = "main contrib non-free non-free-firmware"


def sources(suite):
    """The lines for Debian 12 as it was released, or with its security updates."""
    lines = [source_line("debian12").removesuffix("main") + COMPONENTS]
    if suite == SECURITY:
        query = ["--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian-Security"]
        mirrors = run("apt-get", "indextargets", *query).stdout.split()
        assert mirrors, "apt knows no mirror of Debian's security updates"
        lines.append(f"deb [signed-by={KEYRING}] {mirrors[0]} bookworm-security {COMPONENTS}")
    return "\n".join(lines) + "\n"


def download(folder, root, suite, packages):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "sources.list").write_text(sources(suite))
        settings = {
            "Dir::Etc::sourcelist": f"{scratch}/sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": f"{scratch}/lists",
            "Dir::State::status": root / "var/lib/dpkg/status",
            "Dir::State::extended_states": f"{scratch}/extended_states",
            "Dir::Cache": scratch,
            "Dir::Cache::archives": folder,
            "Debug::NoLocking": 1,
        }
        apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
        online(*apt, "--error-on=any", "update")
        online(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)


def build_repository(folder, root, wanted):
    (folder / "partial").mkdir(parents=True)
    for suite, packages in wanted.items():
        download(folder, root, suite, packages)
    (folder / "partial").rmdir()
    # apt would escape these in a URL, and lab.server takes a path as it comes.
    for deb in list(folder.glob("*.deb")):
        deb.rename(deb.with_name(re.sub("[%+~]", "_", deb.name)))
    index = run("dpkg-scanpackages", "--multiversion", ".", cwd=folder).stdout
    (folder / "Packages").write_text(index)


def debian_repository(wanted):
    """`wanted` has the packages' names for RELEASE, for SECURITY or for both."""
    return cached("guest-packages", build_repository, system() / "root", wanted)


def package_file(repository, name):
    (deb,) = repository.glob(f"{name}_*.deb")
    return deb


def upstream_version(repository, name):
    """The version of a package that the repository has once, without Debian's revision."""
    version = run("dpkg-deb", "--field", package_file(repository, name), "Version").stdout
    return version.partition("-")[0]
