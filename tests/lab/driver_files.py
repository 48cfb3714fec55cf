"""The files of a stand-in driver, in the groups that its packages and its runfile are made of.

A group maps each absolute path to a text, to a Path that is copied, or to a Link.
"""

import dataclasses
import shutil
from pathlib import Path

from lab.caches import cached
from lab.gpus import nvidia_headers
from lab.programs import TOP, run

SOURCES = ("nvml.c", "driver.c", "driver_programs.c", "gpu_state.h", "loaded_module.h")
PERSISTENCED, FABRIC_MANAGER = "nvidia-persistenced.service", "nvidia-fabricmanager.service"
DKMS_CONF = """PACKAGE_NAME="nvidia"
PACKAGE_VERSION="{version}"
AUTOINSTALL="yes"
BUILT_MODULE_NAME[0]="nvidia"
DEST_MODULE_LOCATION[0]="/kernel/drivers/video"
BUILT_MODULE_NAME[1]="nvidia-uvm"
DEST_MODULE_LOCATION[1]="/kernel/drivers/video"
"""
UNIT = """[Unit]
Description={description}

[Service]
Type=forking
ExecStart={command}
RuntimeDirectory={folder}

[Install]
WantedBy=multi-user.target
"""


@dataclasses.dataclass
class Link:
    target: str


def compile_userspace(folder, include, version, _sources):
    folder.mkdir()
    lab = TOP / "tests/lab"
    compiler = ["cc", "-Wall", "-Werror", "-D_GNU_SOURCE", f"-isystem{include}"]
    compiler.append(f'-DDRIVER_VERSION="{version}"')
    # The agent asks for these two, which nvml.c has no need to simulate.
    rest = "int nvmlInit_v2(); int nvmlInitWithFlags() { return nvmlInit_v2(); }"
    rest += " int nvmlShutdown() { return 0; }"
    for sources, stem in (
        ([lab / "nvml.c", "-xc", "-"], "libnvidia-ml"),
        ([lab / "driver.c"], "libcuda"),
    ):
        soname = f"-Wl,-soname,{stem}.so.1"
        run(*compiler, "-shared", "-fPIC", *sources, soname, "-o", folder / stem, input=rest)
    linked = [lab / "driver_programs.c", "-Wl,--as-needed", folder / "libnvidia-ml"]
    run(*compiler, *linked, "-o", folder / "program")


def write_files(root, files):
    """Writes a group below a folder."""
    for path, content in files.items():
        file = Path(f"{root}{path}")
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            file.symlink_to(content.target)
        elif isinstance(content, Path):
            shutil.copy(content, file)
        else:
            file.write_text(content)


@dataclasses.dataclass
class DriverFiles:
    """`source` maps the names of the module's source files to their texts.

    Unless it has a dkms.conf, DKMS builds nvidia.ko and nvidia-uvm.ko from its Makefile.
    """

    version: str
    source: dict[str, str]
    userspace: Path = dataclasses.field(init=False)

    def __post_init__(self):
        texts = [(TOP / "tests/lab" / name).read_text() for name in SOURCES]
        inputs = nvidia_headers(), self.version, texts
        self.userspace = cached("driver-userspace", compile_userspace, *inputs)

    @property
    def branch(self):
        return int(self.version.split(".")[0])

    def module_source(self, is_open):
        """flavor.h tells the source whether it is that of the open modules."""
        files = {"dkms.conf": DKMS_CONF.format(version=self.version)}
        files["flavor.h"] = f"#define OPEN_MODULES {int(is_open)}\n"
        folder = f"/usr/src/nvidia-{self.version}"
        return {f"{folder}/{name}": text for name, text in (files | self.source).items()}

    def library(self, folder, stem):
        file = f"{stem}.so.{self.version}"
        return {
            f"{folder}/{file}": self.userspace / stem,
            f"{folder}/{stem}.so.1": Link(file),
            f"{folder}/{stem}.so": Link(f"{stem}.so.1"),
        }

    def firmware(self, lib):
        names = ("gsp_ga10x.bin", "gsp_tu10x.bin")
        return {f"{lib}/firmware/nvidia/{self.version}/{name}": self.version for name in names}

    def kernel_settings(self, lib):
        return {
            f"{lib}/modprobe.d/nvidia-graphics-drivers.conf": "blacklist nouveau\n",
            "/usr/lib/nvidia/alternate-install-present": "The driver comes from packages.\n",
        }

    def smi(self):
        return {"/usr/bin/nvidia-smi": self.userspace / "program"}

    def persistenced(self, lib=None, options=""):
        """With no `lib` it has no unit, as the runfile's has none."""
        program = "/usr/bin/nvidia-persistenced"
        files = {program: self.userspace / "program"}
        if lib:
            files[f"{lib}/systemd/system/{PERSISTENCED}"] = UNIT.format(
                description="NVIDIA Persistence Daemon",
                command=f"{program} --verbose {options}".strip(),
                folder="nvidia-persistenced",
            )
        return files

    def fabric_manager(self, lib):
        settings = "/usr/share/nvidia/nvswitch/fabricmanager.cfg"
        unit = UNIT.format(
            description="NVIDIA fabric manager service",
            command=f"/usr/bin/nv-fabricmanager -c {settings}",
            folder="nvidia-fabricmanager",
        )
        return {
            "/usr/bin/nv-fabricmanager": self.userspace / "program",
            settings: "DAEMONIZE=1\n",
            f"{lib}/systemd/system/{FABRIC_MANAGER}": unit,
        }

    def nscq(self, folder):
        """Nothing loads it, so it is only a text."""
        return {f"{folder}/nvidia/libnvidia-nscq.so.{self.version}": self.version}
