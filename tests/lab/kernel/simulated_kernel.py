#!/usr/bin/python3 -IS
"""The part of a kernel that NVIDIA's driver touches, simulated inside a lab node.

    simulated-kernel boot                   finds the GPUs, and loads their driver as udev would
    simulated-kernel load FILE PARAMETERS   finit_module(2); the exit status is its errno
    simulated-kernel unload NAME            delete_module(2); the same

It keeps /sys/module, /sys/bus/pci, /proc/driver and the device files, and reads the hardware from
STATE. No module's code ever runs. A module's `refcnt` counts other modules, but no open device.
"""

import errno
import glob
import os
import re
import shlex
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

STATE = Path("/var/lib/gpu-simulation")
# A line for each boot, load and unload. Tests read it.
EVENTS = Path("/var/log/simulated-kernel")
# While this exists, something that is no process keeps `nvidia` from unloading.
STUCK = Path("/run/simulated-kernel/stuck")
MODULES, BUS = Path("/sys/module"), Path("/sys/bus/pci")
MAJORS = {"nvidia": 195, "nvidia_uvm": 508}


def hardware(version=""):
    """The state as a driver of that version finds it. tests/lab/gpu_state.h has the format."""
    lines = (line.split(" ", 1) for line in STATE.read_text().splitlines())
    return {name.removesuffix(f"@{version}"): value for name, value in lines}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def append(path, line):
    with open(path, "a") as file:
        print(line, file=file)


def log(message):
    sequence = len(Path("/dev/kmsg").read_text().splitlines()) + 1000
    append("/dev/kmsg", f"4,{sequence},{sequence}000,-;{message}")


def remove(*paths):
    subprocess.run(["rm", "-rf", *paths], check=True)


def addresses(state):
    gpus = [f"0000:{number + 1:02x}:00.0" for number in range(int(state["count"]))]
    return gpus, [f"0000:e{number}:00.0" for number in range(int(state.get("switches", 0)))]


def plug_in(address, device, kind):
    folder = BUS / "root/0000:00:01.0" / address
    for name, value in {"vendor": "0x10de", "device": f"{device:#06x}", "class": kind}.items():
        write(folder / name, value)
    write(folder / "iommu_group/type", "identity")
    # A GPU holds its interrupts while persistence mode keeps it started.
    (folder / "msi_irqs").symlink_to("/run/gpu-persistence")
    (BUS / "devices" / address).symlink_to(f"../root/0000:00:01.0/{address}")


def bind_gpus(driver, gpus):
    (BUS / "drivers" / driver).mkdir(parents=True)
    for address in gpus:
        (BUS / "devices" / address / "driver").symlink_to(BUS / "drivers" / driver)


def make_device(name, major, minor):
    with suppress(FileExistsError):
        os.mknod(f"/dev/{name}", stat.S_IFCHR, os.makedev(major, minor))
    os.chmod(f"/dev/{name}", 0o666)


def change_references(module, change):
    file = MODULES / module / "refcnt"
    write(file, int(file.read_text()) + change)


def boot():
    append(EVENTS, "boot")
    # systemd must know that it is in a container, or its shutdown would act on this machine's disks.
    # It has read that from its environment by now, and this file only tells others.
    Path("/run/systemd/container").unlink()
    Path("/dev/kmsg").touch()
    write(MODULES / "module/parameters/sig_enforce", "N")
    state = hardware()
    gpus, switches = addresses(state)
    (BUS / "devices").mkdir(parents=True)
    for address in gpus:
        plug_in(address, int(state["device"]), "0x030200")
    for address in switches:
        plug_in(address, 0x22A3, "0x068000")
    # udev's rule loads nvidia-uvm only once the driver has the GPUs.
    for driver in ("nouveau", "nvidia"):
        subprocess.run(["modprobe", "--quiet", "--use-blacklist", driver], check=False)
    if (MODULES / "nvidia").exists():
        subprocess.run(["modprobe", "--quiet", "--use-blacklist", "nvidia-uvm"], check=False)
    return 0


def start_nvidia(info, parameters):
    version = info["version"]
    state = hardware(version)
    if (MODULES / "nouveau").exists() or state.get("load_fails") == "1":
        log("NVRM: No NVIDIA devices probed.")
        return errno.ENODEV
    kind = (
        "x86_64 Kernel Module" if info["license"] == "NVIDIA" else "Open Kernel Module for x86_64"
    )
    banner = f"NVIDIA UNIX {kind}  {version}  Release Build"
    log(f"NVRM: loading {banner}")
    proc = Path("/proc/driver/nvidia")
    write(proc / "version", f"NVRM version: {banner}")
    lines = [f"{name.removeprefix('NVreg_')}: {value}" for name, value in parameters.items()]
    write(proc / "params", "\n".join(lines))
    gpus, switches = addresses(state)
    bind_gpus("nvidia", gpus)
    make_device("nvidiactl", MAJORS["nvidia"], 255)
    for minor, address in enumerate(gpus):
        make_device(f"nvidia{minor}", MAJORS["nvidia"], minor)
        fields = f"Model: \t {state['model']}\nDevice Minor: \t {minor}\nGPU Excluded: \t No"
        write(proc / "gpus" / address / "information", fields)
    for address in switches:
        write(Path("/proc/driver/nvidia-nvswitch/devices", address, "information"), address)
    return 0


def read_module(file):
    """The fields of a module, and the defaults of its parameters. module.h puts them there."""
    fields = re.findall(r"(\w+)=([ -~]*)\0", Path(file).read_bytes().decode("latin-1"))
    return dict(fields), dict(text.split(":", 1) for name, text in fields if name == "parm")


def load(file, options):
    info, parameters = read_module(file)
    name, version, needed = info["name"], info.get("version"), info.get("depends")
    if (MODULES / name).exists():
        return errno.EEXIST
    if info["vermagic"].split()[0] != os.uname().release:
        return errno.ENOEXEC
    if needed and not (MODULES / needed).exists():
        return errno.ENOENT
    if needed and version and (MODULES / needed / "version").read_text().strip() != version:
        log(f"{name}: disagrees about version of symbol nvidia_interface")
        return errno.EINVAL
    for key, _, value in (option.partition("=") for option in shlex.split(options)):
        if key in parameters:
            parameters[key] = value
        else:
            log(f"{name}: unknown parameter '{key}' ignored")
    if name == "nvidia" and (error := start_nvidia(info, parameters)):
        return error
    if name == "nouveau" and not (MODULES / "nvidia").exists():
        bind_gpus(name, addresses(hardware())[0])
    if name == "nvidia_uvm":
        make_device("nvidia-uvm", MAJORS[name], 0)
    folder = MODULES / name
    (folder / "holders").mkdir(parents=True)
    write(folder / "initstate", "live")
    # A driver of displays has the console, and never lets go of it.
    write(folder / "refcnt", int(name in ("nouveau", "nvidia_drm")))
    if version:
        write(folder / "version", version)
    # NVIDIA's core module shows its parameters only in /proc.
    for key, value in parameters.items() if name != "nvidia" else ():
        write(folder / "parameters" / key, value)
    if needed:
        (MODULES / needed / "holders" / name).symlink_to(f"../../{name}")
        change_references(needed, +1)
    append(EVENTS, f"load {name} {version or ''}".strip())
    return 0


def is_open(major):
    for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            file = os.stat(descriptor)
            if stat.S_ISCHR(file.st_mode) and os.major(file.st_rdev) == major:
                return True
    return False


def unload(name):
    if not (MODULES / name).exists():
        return errno.ENOENT
    is_held = int((MODULES / name / "refcnt").read_text()) > 0
    if is_held or is_open(MAJORS.get(name)) or (name == "nvidia" and STUCK.exists()):
        return errno.EWOULDBLOCK
    for holder in MODULES.glob(f"*/holders/{name}"):
        holder.unlink()
        change_references(holder.parents[1].name, -1)
    remove(MODULES / name)
    if name == "nvidia":
        remove(*glob.glob("/proc/driver/nvidia*"), *glob.glob(f"{BUS}/devices/*/driver"))
        remove(BUS / "drivers/nvidia", "/run/gpu-persistence")
    append(EVENTS, f"unload {name}")
    return 0


if __name__ == "__main__":
    os.umask(0o022)
    sys.exit({"boot": boot, "load": load, "unload": unload}[sys.argv[1]](*sys.argv[2:]))
