"""A stand-in driver for the guest, in NVIDIA's packages for Ubuntu, and a disk that serves on it.

Its kernel modules are in modules/. Its libraries and programs are the lab's simulated ones, which
work only while the module of their own version is loaded.
"""

import shutil
from pathlib import Path

from guest.chroot import MEMOIZING, Chroot
from guest.disk import MODULES, add_gpus, recipe, write_disk
from guest.system import kernel_release
from lab.caches import cached
from lab.driver_files import DriverFiles, write_files
from lab.driver_packages import DEB_LIBRARIES, apt_repository
from lab.gpus import STATE, nvidia_headers, state_text
from lab.programs import run

OLD, NEW = "570.172.08", "580.95.05"
DOES_NOT_COMPILE, DOES_NOT_LOAD, PANICS = "580.65.06", "580.76.05", "580.82.07"
# The macro that gives each release its defect in modules/nvidia.c.
DEFECTS = {DOES_NOT_COMPILE: "DOES_NOT_COMPILE", DOES_NOT_LOAD: "DOES_NOT_LOAD", PANICS: "PANICS"}
GPUS = 2
NAMES = ("nvidia", "nvidia-uvm", "nvidia-drm")
# Without this file, the guest compiles each module itself.
MEMOIZING_FILE = "/etc/dkms/nvidia.conf"
SERVER_SOURCE = Path(__file__).with_name("server.c")
SERVER_UNIT = """[Unit]
After=nvidia-persistenced.service

[Service]
User=nobody
ExecStart=/usr/local/bin/server

[Install]
WantedBy=multi-user.target
"""


def dkms_conf(version):
    lines = ["PACKAGE_NAME=nvidia", f"PACKAGE_VERSION={version}", "AUTOINSTALL=yes"]
    lines.append('MAKE[0]="make -C $kernel_source_dir M=$dkms_tree/nvidia/$PACKAGE_VERSION/build"')
    for index, name in enumerate(NAMES):
        lines += [f"BUILT_MODULE_NAME[{index}]={name}", f"DEST_MODULE_LOCATION[{index}]=/updates"]
    return "\n".join(lines) + "\n"


def module_source(version):
    names = ["device_files.h", *(f"{name}.c" for name in NAMES)]
    release = f'#define VERSION "{version}"\n'
    if version in DEFECTS:
        release += f"#define {DEFECTS[version]}\n"
    return {name: (MODULES / name).read_text() for name in names} | {
        "release.h": release,
        "Kbuild": f"obj-m := {' '.join(f'{name}.o' for name in NAMES)}\n",
        "dkms.conf": dkms_conf(version),
    }


def repository():
    versions = [OLD, NEW, *DEFECTS]
    return apt_repository("ubuntu", {version: module_source(version) for version in versions})


def compile_natively(chroot, version):
    """Leaves memoized-build with the result of a build, and DKMS with no trace of it."""
    write_files(chroot.root, DriverFiles(version, module_source(version)).module_source(True))
    chroot.sh(f"""
        dkms build nvidia/{version} -k {kernel_release()}
        dkms remove nvidia/{version} --all; rm -r /usr/src/nvidia-{version}""")


def add_server(chroot):
    nvml = chroot.path(f"{DEB_LIBRARIES}/libnvidia-ml.so.{OLD}")
    compiler = ["cc", "-Wall", "-Werror", f"-isystem{nvidia_headers()}"]
    run(*compiler, SERVER_SOURCE, nvml, "-o", chroot.path("/usr/local/bin/server"))
    chroot.write("/etc/systemd/system/server.service", SERVER_UNIT)
    chroot.sh("systemctl enable server")


def build_disk(folder, packages, _recipe):
    with Chroot(folder / "root") as chroot:
        chroot.write(MEMOIZING_FILE, MEMOIZING)
        for version in (NEW, DOES_NOT_LOAD, PANICS):
            compile_natively(chroot, version)
        chroot.install(packages, "nvidia-driver-570-open")
        add_gpus(chroot, GPUS)
        chroot.write(STATE, state_text(GPUS))
        chroot.write("/etc/modprobe.d/nvidia-uvm.conf", "softdep nvidia post: nvidia-uvm\n")
        # NVIDIA's daemon loads the module itself, through nvidia-modprobe, whatever is blacklisted.
        loading = "[Service]\nExecStartPre=-modprobe nvidia\n"
        chroot.write("/etc/systemd/system/nvidia-persistenced.service.d/load.conf", loading)
        add_server(chroot)
        # A test of Secure Boot enrolls the key with which DKMS signs.
        shutil.copy(chroot.path("/var/lib/dkms/mok.pub"), folder)
        write_disk(chroot, folder / "disk.img")


def serving_disk():
    """A host with GPUS GPUs and the driver OLD, whose unit `server` holds them."""
    texts = [*recipe(), SERVER_SOURCE.read_text()]
    return cached("guest-stand-in", build_disk, repository(), texts) / "disk.img"
