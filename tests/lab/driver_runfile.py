"""A stand-in for the driver's runfile. `sh FILE --silent [--dkms]` installs it."""

import tempfile
from pathlib import Path

from lab.caches import cached
from lab.driver_files import Link, write_files
from lab.driver_packages import DEB_LIBRARIES, drivers_of
from lab.programs import TOP, run

INSTALLER = TOP / "tests/lab/nvidia-installer"
HEADER = """#!/bin/sh
set -e; folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT
tail -n +4 "$0" | tar -x -C "$folder"; "$folder/nvidia-installer" "$@"; exit
"""


def build_runfile(folder, drivers, _contents, _installer):
    (driver,) = drivers
    files = driver.module_source(is_open=True) | driver.firmware("/lib")
    files |= driver.library(DEB_LIBRARIES, "libcuda") | driver.library(
        DEB_LIBRARIES, "libnvidia-ml"
    )
    files |= driver.smi() | driver.persistenced()
    files["/usr/bin/nvidia-installer"] = INSTALLER
    files["/usr/bin/nvidia-uninstall"] = Link("nvidia-installer")
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        unpacked, archive = Path(scratch, "unpacked"), Path(scratch, "archive")
        write_files(unpacked / "files", files)
        write_files(unpacked, {"/version": driver.version, "/nvidia-installer": INSTALLER})
        run("tar", "-cf", archive, "-C", unpacked, ".")
        (folder / "driver.run").write_bytes(HEADER.encode() + archive.read_bytes())


def driver_runfile(version, source):
    """The file. `source` is that of the kernel modules, as DriverFiles takes it."""
    inputs = *drivers_of({version: source}), INSTALLER.read_text()
    return cached("driver-runfile", build_runfile, *inputs) / "driver.run"
