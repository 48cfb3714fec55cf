"""Small stacks for the doctor to judge, built on a node with its real compiler and linker."""

import base64
import hashlib
import json
from pathlib import Path

from lab.reports import errors, unknowns

CHECK = "namespace c10::cuda {{ void c10_cuda_check_implementation(int, const char*, const char*, {}, bool)"


# An __init__.py that loads a file of its package.
LOADS = "import ctypes\nctypes.CDLL(__path__[0] + '/{}')\n"
# As the real one, it preloads NVIDIA's wheels.
TORCH = (
    """
import ctypes, glob
for file in glob.glob(__path__[0] + "/../nvidia/*/lib/*.so.*"):
    ctypes.CDLL(file)
"""
    + LOADS.format("_C.abi3.so")
    + """
class backends:
    class cuda:
        is_built = lambda: True
"""
)


def library(node, path, source="", flags="", language="c"):
    """Its soname is its file's name, unless `flags` gives another."""
    node.sh(
        f"mkdir -p {Path(path).parent}; cc -shared -fPIC -w -x{language} - -xnone -o {path}"
        f" -Wl,--no-as-needed,-soname,{Path(path).name} {flags}",
        input=source,
    )
    return path


def link_stub(node, toolkit):
    """The wheels that the lab's toolkits are made of have none."""
    library(node, f"{toolkit}/lib64/stubs/libcuda.so", "int cuInit() { return 34; }")


def old_nvcc(node, path, release):
    """Only its words: the real one of CUDA 12 is in no wheel. The heavy tests use conda-forge's."""
    words = f"Cuda compilation tools, release {release}, V{release}.93"
    node.write(path, f"#!/bin/sh\necho '{words}'\n", 0o755)


def loads(node, path, env=""):
    """The real loader's verdict."""
    script = f"{env} python3 -c 'import ctypes; ctypes.CDLL(\"{path}\")' 2>/dev/null"
    return node.sh(f"if {script}; then echo yes; fi") == "yes"


def doctor(node, arguments="", env="", expect=None):
    """The report. Unless `expect` is given, the exit status must follow from its findings."""
    done = node.run("sh", "-c", f"{env} gpuform-agent doctor --json {arguments}", expect=expect)
    assert done.returncode in (0, 1, 3), done.stdout + done.stderr
    (report,) = json.loads(done.stdout)["hosts"]
    assert done.returncode == (1 if errors(report) else 3 if unknowns(report) else 0)
    return report


class Venv:
    def __init__(self, node, path="/opt/env"):
        self.node, self.path = node, path
        self.site = f"{path}/lib/python3.11/site-packages"
        node.sh(f"python3 -m venv --without-pip {path}")

    def record(self, name, version, *folders, requires=()):
        """Makes a distribution of the files that are now in those folders of site-packages."""
        site = Path(f"{self.node.root}{self.site}")
        lines = []
        for file in [f for folder in folders for f in (site / folder).rglob("*") if f.is_file()]:
            digest = base64.urlsafe_b64encode(hashlib.sha256(file.read_bytes()).digest())
            lines.append(
                f"{file.relative_to(site)},sha256={digest.decode().rstrip('=')},{file.stat().st_size}"
            )
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        self.node.sh(f"rm -rf {self.site}/{name.replace('-', '_')}-*.dist-info")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        self.write(
            f"{info}/METADATA", metadata + "".join(f"Requires-Dist: {r}\n" for r in requires)
        )
        self.write(f"{info}/RECORD", "\r\n".join([*lines, f"{info}/RECORD,,"]))

    def write(self, name, text=""):
        self.node.write(f"{self.site}/{name}", text)

    def package(self, name, version, folder=None, requires=(), code=""):
        folder = folder or name.replace("-", "_")
        self.write(f"{folder}/__init__.py", code)
        self.record(name, version, folder, requires=requires)

    def module(self, name, source="", flags="", language="c"):
        """An extension module, such as "pkg/ops"."""
        entry = f"void* PyInit_{Path(name).name}() {{ return 0; }}"
        entry = f'extern "C" {entry}' if language == "c++" else entry
        return library(
            self.node, f"{self.site}/{name}.abi3.so", f"{source}\n{entry}", flags, language
        )

    def runtime(self, major):
        folder = "nvidia/cu13/lib" if major == 13 else "nvidia/cuda_runtime/lib"
        path = library(self.node, f"{self.site}/{folder}/libcudart.so.{major}")
        self.record("nvidia-cuda-runtime" + ("" if major == 13 else "-cu12"), f"{major}.0", folder)
        return path

    def torch(self, version="2.9.1", cuda="13.0", requires=()):
        """Its one function changes as the real torch's did in 2.10."""
        line = "int" if version.startswith("2.9") else "unsigned"
        library(self.node, f"{self.site}/torch/lib/libc10.so")
        library(
            self.node,
            f"{self.site}/torch/lib/libc10_cuda.so",
            CHECK.format(line) + " {} }",
            "",
            "c++",
        )
        self.runtime(int(cuda[:2]))
        links = f"-L{self.site}/torch/lib -lc10 -lc10_cuda -Wl,-rpath,'$ORIGIN/lib'"
        self.module("torch/_C", flags=links)
        self.write(
            "torch/version.py", f"__version__ = '{version}'\ncuda: Optional[str] = '{cuda}'\n"
        )
        self.package("torch", version, requires=requires, code=TORCH)

    def kernel(self, flags=""):
        """sgl-kernel, as built against torch 2.9.1."""
        source = CHECK.format("int") + "; } auto use = c10::cuda::c10_cuda_check_implementation;"
        links = f"-L{self.site}/torch/lib -lc10 -lc10_cuda {flags}"
        path = self.module("sgl_kernel/sm100/common_ops", source, links, "c++")
        self.package(
            "sgl-kernel", "0.3.21", code="import torch\n" + LOADS.format("sm100/common_ops.abi3.so")
        )
        return path

    def flashinfer(self, version="0.6.7"):
        self.package("flashinfer-python", version, "flashinfer")
        self.node.write(f"{self.path}/bin/ninja", "#!/bin/sh\n", 0o755)


def unit(node, text, name="server", start=False):
    node.write(
        f"/etc/systemd/system/{name}.service",
        f"[Service]\n{text}\n[Install]\nWantedBy=multi-user.target\n",
    )
    node.sh(f"systemctl daemon-reload; systemctl enable -q {'--now' * start} {name}")
