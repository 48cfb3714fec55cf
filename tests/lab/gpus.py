"""The GPUs are the one thing in the lab that is not real: NVML, libcuda, /proc, sysfs and the log.

nvml.c and driver.c say what each value of a GPU's state does.
"""

import functools
import re
import struct
import tempfile
from pathlib import Path

from lab.caches import cached, online
from lab.programs import TOP, run

STATE = "/var/lib/gpu-simulation"
# NVML's states of the fabric.
NOT_STARTED, IN_PROGRESS, COMPLETED = 1, 2, 3
# As the value for a function's name.
HANGS = -1

HEALTHY = {"persistence": 1, "bar1_mib": 131072, "process_mib": 30, "used_mib": 1}
HOSTS = {
    "pcie": {
        "model": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        "device": 0x2BB5,
        "capability": 120,
        "memory_mib": 97887,
        "reserved_mib": 638,
    },
    "hgx-h100": {
        "model": "NVIDIA H100 80GB HBM3",
        "device": 0x2330,
        "capability": 90,
        "memory_mib": 81559,
        "reserved_mib": 480,
        "nvlinks": 18,
        "fabric": COMPLETED,
        "switches": 4,
    },
    # Its NVSwitches are managed through a network card, and are not on the PCI bus.
    "hgx-b200": {
        "model": "NVIDIA B200",
        "device": 0x2901,
        "capability": 100,
        "memory_mib": 183359,
        "reserved_mib": 1100,
        "nvlinks": 18,
        "fabric": COMPLETED,
    },
}


def download_headers(folder):
    wheels = ["nvidia-cuda-runtime>=13,<14", "nvidia-nvml-dev>=13,<14"]
    online("/usr/bin/python3", "-m", "pip", "download", "--no-deps", "--dest", folder, *wheels)
    for wheel in folder.glob("*.whl"):
        run("/usr/bin/python3", "-m", "zipfile", "--extract", wheel, folder)


def nvidia_headers():
    """The folder with cuda.h and nvml.h, from NVIDIA's wheels."""
    return cached("driver-headers", download_headers) / "nvidia/cu13/include"


def compile_libraries(folder, include, is_535, is_whole, _sources):
    folder.mkdir()
    names = (
        set(re.findall(r"\bcu[A-Z]\w+", (include / "cuda.h").read_text())) if is_whole else set()
    )
    names |= {name + suffix for name in names for suffix in ("_v2", "_v3", "_ptsz", "_v2_ptsz")}
    returns = dict.fromkeys(sorted(names), 100) | {"nvmlInitWithFlags": 0, "nvmlShutdown": 0}
    with tempfile.TemporaryDirectory() as scratch:
        rest, own = Path(scratch, "rest.c"), Path(scratch, "own.o")
        lines = [
            f"__attribute__((weak)) int {n}() {{ return {code}; }}\n" for n, code in returns.items()
        ]
        rest.write_text("".join(lines))
        # A function that NVIDIA does not declare, or declares otherwise, does not compile.
        strict = ["-Wall", "-Wmissing-prototypes", "-Werror", f"-isystem{include}"]
        for source, stem in (("nvml.c", "libnvidia-ml"), ("driver.c", "libcuda")):
            macros = ["-DDRIVER_535"] * is_535
            run("cc", "-c", "-fPIC", *strict, *macros, TOP / "tests/lab" / source, "-o", own)
            run(
                "cc", "-shared", "-fPIC", own, rest, f"-Wl,-soname,{stem}.so.1", "-o", folder / stem
            )


@functools.cache
def driver_libraries(is_535, is_whole):
    sources = [(TOP / "tests/lab" / n).read_text() for n in ("nvml.c", "driver.c", "gpu_state.h")]
    return cached(
        "driver-libraries", compile_libraries, nvidia_headers(), is_535, is_whole, sources
    )


def bridge_config(redirects):
    """A bridge's configuration space, with ACS as its second extended capability."""
    config = bytearray(4096)
    struct.pack_into("<I", config, 0x100, 0x0001 | 1 << 16 | 0x148 << 20)
    struct.pack_into("<IHH", config, 0x148, 0x000D | 1 << 16, 0x005F, 0x001D if redirects else 0)
    return bytes(config)


def state_text(count=8, host="pcie", **state):
    """The text of STATE for healthy GPUs under a driver of lab.driver_packages."""
    values = HEALTHY | HOSTS[host] | {"count": count} | state
    return "".join(f"{name} {value}\n" for name, value in values.items())


def bus_id(gpu):
    return f"0000:{gpu + 1:02x}:00.0"


class SimulatedGpus:
    """Gives a node a driver and GPUs, in the place of any that it had.

    `state` holds for all GPUs. With `whole`, libcuda has all the other functions that real wheels
    link, and those find no device.
    """

    def __init__(self, node, driver="580.105.08", count=8, host="pcie", whole=False, **state):
        self.node, self.driver, self.count = node, driver, count
        state = HEALTHY | HOSTS[host] | {"driver": driver, "count": count} | state
        node.write(STATE, "")
        self.set(**state)
        node.sh("rm -f /usr/lib/libnvidia-ml.so* /usr/lib/libcuda.so*")
        for library in driver_libraries(driver.startswith("535."), whole).glob("lib*"):
            node.write(f"/usr/lib/{library.name}.so.{driver}", library.read_bytes(), 0o755)
        node.sh(f"""
            ldconfig
            mount -t tmpfs -o mode=755 tmpfs /proc/driver
            mount -t tmpfs -o mode=755 tmpfs /sys/bus
            mkdir -p /sys/bus/pci/devices
            make() {{ [ -e /dev/nvidia$1 ] || mknod -m 666 /dev/nvidia$1 c $2 $3; }}
            make ctl 195 255; make -uvm 508 0
            for n in $(seq 0 {count - 1}); do make $n 195 $n; done""")
        node.write("/run/gpu-starts", "", 0o666)
        banner = f"NVIDIA UNIX Open Kernel Module for x86_64  {driver}  Release Build"
        node.write("/proc/driver/nvidia/version", f"NVRM version: {banner}\n")
        node.write("/dev/kmsg", "")
        self.log("nvidia-nvlink: Nvlink Core is being initialized, major device number 511")
        self.log(f"NVRM: loading {banner}")
        for gpu in range(count):
            self.plug_in_gpu(gpu, state)
        for number in range(state.get("switches", 0)):
            self.plug_in(f"0000:e{number}:00.0", "0000:e0:01.0", 0x22A3, 0x068000)
        if state.get("fabric") == COMPLETED and "switches" in state:
            self.run_fabric_manager()

    def plug_in(self, address, bridge, device, kind):
        """Returns the device's folder in sysfs."""
        folder = f"/sys/bus/pci/root/{bridge}/{address}"
        self.node.write(f"/sys/bus/pci/root/{bridge}/config", bridge_config(redirects=False))
        for name, value in {
            "vendor": "0x10de",
            "device": f"{device:#06x}",
            "class": f"{kind:#08x}",
        }.items():
            self.node.write(f"{folder}/{name}", f"{value}\n")
        (self.node.root / "sys/bus/pci/devices" / address).symlink_to(f"../root/{bridge}/{address}")
        return folder

    def plug_in_gpu(self, gpu, state):
        folder = self.plug_in(bus_id(gpu), f"0000:00:0{gpu // 2 + 1}.0", state["device"], 0x030200)
        self.node.write(f"{folder}/iommu_group/type", "identity\n")
        if state["persistence"]:
            self.node.write(f"{folder}/msi_irqs/{100 + gpu}", "msix\n")
        fields = {"Model": state["model"], "Device Minor": gpu, "GPU Excluded": "No"}
        text = "".join(f"{name}: \t {value}\n" for name, value in fields.items())
        self.node.write(f"/proc/driver/nvidia/gpus/{bus_id(gpu)}/information", text)

    def append(self, path, text):
        with open(f"{self.node.root}{path}", "a") as file:
            file.write(text)

    def set(self, gpu=None, **state):
        """Changes one GPU, or all of them."""
        which = "" if gpu is None else f".{gpu}"
        self.append(STATE, "".join(f"{name}{which} {value}\n" for name, value in state.items()))

    def log(self, message):
        sequence = len((self.node.root / "dev/kmsg").read_text().splitlines()) + 1000
        self.append("/dev/kmsg", f"4,{sequence},{sequence}000,-;{message}\n")

    def log_xid(self, gpu, code, text):
        self.log(f"NVRM: Xid (PCI:{bus_id(gpu)[:-2]}): {code}, {text}")

    def starts(self):
        """How often NVML has started GPUs that were stopped."""
        return len((self.node.root / "run/gpu-starts").read_text().splitlines())

    def run_as(self, name, prefix=""):
        """Starts a program of that name, which only waits. Returns its process id."""
        self.node.sh(
            f"cp /bin/sleep /run/{name}; systemd-run -q -u {name} {prefix} /run/{name} 999"
        )
        return int(self.node.sh(f"until pgrep -f '^/run/{name} '; do sleep 0.02; done"))

    def install_fabric_manager(self, version=None):
        self.node.write("/usr/bin/nv-fabricmanager", f"version {version or self.driver}", 0o755)

    def run_fabric_manager(self):
        self.install_fabric_manager()
        self.run_as("nv-fabricmanager")

    def set_pcie(self, acs=False, iommu="identity", bare_metal=True):
        for bridge in (self.node.root / "sys/bus/pci/root").iterdir():
            (bridge / "config").write_bytes(bridge_config(redirects=acs))
            for group in bridge.glob("*/iommu_group/type"):
                group.write_text(f"{iommu}\n")
        self.node.write(
            "/run/cpuinfo", f"flags\t\t: fpu {'' if bare_metal else 'hypervisor'} avx\n"
        )
        self.node.sh("mount --bind /run/cpuinfo /proc/cpuinfo; mount -t tmpfs tmpfs /sys/class")
