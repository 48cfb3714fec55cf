"""Installs the simulated kernel of tests/lab/kernel on a node, and has the source of its modules.

DKMS, depmod, modinfo, modprobe and rmmod are the real ones. No code ever reaches a real kernel.
"""

import os
import tempfile
from pathlib import Path

from lab.driver_files import Link, write_files
from lab.programs import TOP, run

SOURCES = TOP / "tests/lab/kernel"
# uname(2) cannot be simulated, so a node always runs a kernel of this machine's release.
RUNNING = os.uname().release
# It sorts after any real release, so it is the one that the next boot would start.
NEWER = "99.1.0-1-lab"
NOUVEAU = f"/usr/lib/modules/{RUNNING}/kernel/drivers/gpu/nouveau.ko"

KMOD = """#!/bin/bash
LD_PRELOAD=/usr/lib/lab/module_calls.so exec -a "${0##*/}" /usr/bin/kmod "$@"
"""
BOOT_UNIT = """[Unit]
Description=Find the simulated GPUs, and load their driver
ConditionPathExists=/run/simulated-kernel
DefaultDependencies=no
After=systemd-journald.service
Before=local-fs.target sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/lib/lab/simulated-kernel boot
"""
MODULE = """#include <module.h>
#include "flavor.h"
MODULE_INFO(version, "{version}");
#if OPEN_MODULES
MODULE_INFO(license, "Dual MIT/GPL");
#else
MODULE_INFO(license, "NVIDIA");
#endif
"""
CORE = """MODULE_INFO(firmware, "nvidia/{version}/gsp_ga10x.bin");
MODULE_PARAMETER(NVreg_EnableMSI, 1);
MODULE_PARAMETER(NVreg_EnableStreamMemOPs, 0);
int nvidia_interface;
EXPORT_SYMBOL(nvidia_interface);
#if __has_include(<changed_interface.h>)
#error too few arguments to function pci_resize_resource
#endif
"""
CLIENT = """MODULE_INFO(depends, "nvidia");
extern int nvidia_interface;
int* uses = &nvidia_interface;
"""


def module_source(version):
    """The source of a driver's modules, as lab.driver_packages takes it."""
    start = MODULE.format(version=version)
    modules = {
        "nvidia": start + CORE.format(version=version),
        "nvidia-uvm": start + CLIENT + "MODULE_PARAMETER(uvm_disable_hmm, N);\n",
        "nvidia-drm": start + CLIENT,
    }
    conf = f'PACKAGE_NAME="nvidia"\nPACKAGE_VERSION="{version}"\nAUTOINSTALL="yes"\n'
    for number, name in enumerate(modules):
        conf += f'BUILT_MODULE_NAME[{number}]="{name}"\n'
        conf += f'DEST_MODULE_LOCATION[{number}]="/kernel/drivers/video"\n'
    makefile = "obj-m := " + " ".join(f"{name}.o" for name in modules) + "\n"
    sources = {f"{name}.c": text for name, text in modules.items()}
    return sources | {"dkms.conf": conf, "Makefile": makefile}


def add_kernel(root, release, changed_interface=False):
    """Installs a kernel and its headers. NVIDIA's module does not compile for a changed one."""
    headers, modules = f"/usr/src/linux-headers-{release}", f"/usr/lib/modules/{release}"
    files = {
        f"/boot/vmlinuz-{release}": release,
        f"/boot/config-{release}": "CONFIG_MODULES=y\n",
        f"{headers}/.config": "CONFIG_MODULES=y\n",
        f"{headers}/Makefile": SOURCES / "kbuild.mk",
        f"{headers}/include/module.h": SOURCES / "module.h",
        f"{headers}/include/config/kernel.release": release,
        f"{modules}/build": Link(headers),
    }
    files |= {f"{modules}/modules.{name}": "" for name in ("order", "builtin", "builtin.modinfo")}
    if changed_interface:
        files[f"{headers}/include/changed_interface.h"] = ""
    write_files(root, files)


def install_simulated_kernel(node):
    """For a running node that has kmod. The simulation begins with its next boot."""
    add_kernel(node.root, RUNNING)
    with tempfile.TemporaryDirectory() as scratch:
        calls, nouveau = Path(scratch, "calls"), Path(scratch, "nouveau")
        run("cc", "-Wall", "-Werror", "-shared", "-fPIC", SOURCES / "module_calls.c", "-o", calls)
        macros = ['-DKBUILD_MODNAME="nouveau"', f'-DKERNEL_RELEASE="{RUNNING}"']
        run("cc", "-c", *macros, "-xc", SOURCES / "module.h", "-o", nouveau)
        write_files(node.root, {"/usr/lib/lab/module_calls.so": calls, NOUVEAU: nouveau})
    program = (SOURCES / "simulated_kernel.py").read_text()
    node.write("/usr/lib/lab/simulated-kernel", program, 0o755)
    node.write("/usr/lib/lab/kmod", KMOD, 0o755)
    node.write("/usr/lib/systemd/system/simulated-kernel.service", BOOT_UNIT)
    node.sh("""
        for name in insmod modprobe rmmod; do ln -sf ../lib/lab/kmod /usr/sbin/$name; done
        ln -s ../simulated-kernel.service /usr/lib/systemd/system/sysinit.target.wants/
        depmod""")
