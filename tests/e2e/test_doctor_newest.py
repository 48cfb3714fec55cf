"""The doctor on the newest release of each framework: as it comes, and broken at random."""

import collections
import json
import os
import random
import re
import shutil
from importlib import metadata
from pathlib import Path

import pytest

from lab.caches import fetch
from lab.programs import run
from lab.real import NEWEST, SITE, equip_as_gpu_host, newest, uv
from lab.reports import check, error_text, errors, unknowns
from lab.stacks import doctor

pytestmark = pytest.mark.heavy

# The judge of the doctor: what a user would run, outside any sandbox. With no real GPU, a back end
# counts as working if its libraries load.
TORCH = "import torch; torch.ones(2).sum()\n"
MAPPED = "assert all(f'/lib{name}.so' in open('/proc/self/maps').read() for name in '%s'.split())\n"
REAL_USE = {
    "torch": TORCH,
    "conda": TORCH,
    "vllm": TORCH + "import vllm.entrypoints.openai.api_server, vllm.platforms.cuda\n"
    "import flashinfer, torchaudio, torchvision\n",
    "sglang": TORCH + "import sglang.srt.entrypoints.http_server, sgl_kernel\n"
    "import flashinfer, torchaudio, torchvision\n",
    "jax": """
import jax, jax_plugins.xla_cuda13 as plugin
plugin._load_nvidia_libraries()
import jax_cuda13_plugin._versions as versions
assert "/libcupti.so.13" in open("/proc/self/maps").read()
versions.cuda_device_count, versions.cupti_get_version = lambda: 0, versions.cupti_build_version
plugin.initialize()
versions.cusolver_get_version()
""",
    "tensorflow": """
import ctypes, glob, tensorflow
library = ctypes.CDLL(glob.glob(tensorflow.sysconfig.get_lib() + "/libtensorflow_framework.so.*")[0])
library._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.create_string_buffer(64))
"""
    + MAPPED % "cudart cublas cudnn cufft cusolver cusparse",
    "onnxruntime": """
import contextlib, onnxruntime, onnxruntime.datasets as data
onnxruntime.preload_dlls()
with contextlib.suppress(Exception):
    onnxruntime.InferenceSession(data.get_example("mul_1.onnx"), providers=["CUDAExecutionProvider"])
"""
    + MAPPED % "onnxruntime_providers_cuda",
    "cupy": "import cupy, cupy_backends.cuda.libs.nvrtc as nvrtc; nvrtc.getVersion()\n",
}
LIST_FILES = """
import sys
print(*{line.split()[-1] for line in open("/proc/self/maps")}, sep="\\n")
print(*[vars(module).get("__file__") for module in list(sys.modules.values()) if module], sep="\\n")
"""
# conda's channel here has no CUDA build of torch.
VARIABLES = collections.defaultdict(str, conda="CUDA_VISIBLE_DEVICES=")
# How often each is broken. The servers take a minute each time.
BREAKS = {"torch": 14, "jax": 12, "cupy": 10, "onnxruntime": 10, "tensorflow": 6, "conda": 6}
BREAKS |= {"vllm": 4, "sglang": 4}
SEED = int(os.environ.get("GPUFORM_SEED", "1"))


class Bench:
    """A node with GPUs whose /opt is a folder of this machine, so that uv can work there."""

    def __init__(self, node, runfile):
        self.node = node
        self.opt = Path(os.environ["LAB_SHARED"], f"opt-{os.getpid()}")
        self.opt.mkdir()
        node.sh(f"mount --bind /run/lab/{self.opt.name} /opt")
        equip_as_gpu_host(node, runfile)
        self.env = self.opt / "env"

    def place(self, source):
        """The files are hard links: edit none in place."""
        shutil.rmtree(self.env, ignore_errors=True)
        run("cp", "-alT", source, self.env)

    def use(self, name):
        """The files that the real use has loaded, or None if it fails."""
        script = REAL_USE[name] + LIST_FILES
        done = self.node.run("/opt/env/bin/python", "-", input=script, expect=None)
        self.last_error = done.stderr.strip()[-300:]
        return done.stdout.split() if done.returncode == 0 else None

    def breaks_linear_algebra(self):
        """torch opens this library, and cuSOLVER with it, at the first such call on a GPU."""
        library = f"/opt/env/{SITE}/torch/lib/libtorch_cuda_linalg.so"
        script = f"import ctypes, torch; ctypes.CDLL({library!r})"
        done = self.node.run("/opt/env/bin/python", "-c", script, expect=None)
        return self.node.has(library) and done.returncode != 0

    def doctor(self, name):
        return doctor(self.node, "--python /opt/env", VARIABLES[name])


@pytest.fixture
def bench(node, runfile):
    made = Bench(node, runfile)
    yield made
    shutil.rmtree(made.opt)


@pytest.mark.parametrize("name", REAL_USE)
def test_the_newest_release_gets_no_error(bench, name):
    bench.place(newest(name))
    assert bench.use(name), bench.last_error
    report = bench.doctor(name)
    print(check(report, "stack.trial")["evidence"], [one["summary"] for one in report["findings"]])
    assert errors(report) == [] and unknowns(report) == [], error_text(report)
    # Each module that gpuform knows by name is still there, and each framework still answers.
    evidence = check(report, "stack.trial")["evidence"]
    assert "could not" not in evidence and "CUDA back end" in evidence
    inner = {"vllm": ["openai.api_server", "vllm._C"], "sglang": ["http_server", "sgl_kernel"]}
    assert all(module in evidence for module in inner.get(name, []))
    assert errors(doctor(bench.node, "--python /opt/env --static")) == []


@pytest.mark.parametrize("name", ["torch", "vllm", "sglang"])
def test_the_newest_release_applies_with_no_waiver(gpuform, node, runfile, name):
    equip_as_gpu_host(node, runfile)
    packages = [word for word in NEWEST[name].split() if not word.startswith("-")]
    python = {"name": "env", "path": "/opt/env", "version": "3.11", "packages": packages}
    python["imports"] = [name]
    locked = fetch(gpuform.folder / gpuform.playbook({"python": [python]}))
    (wanted,) = metadata.distributions(name=name, path=[newest(name) / SITE])
    assert f"{name}-{wanted.version}-" in json.dumps(locked)
    assert gpuform.apply({"python": [python]})["state"] == "verified"


def project(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def owners_of_files(env):
    """The project and the version that each file of the environment came with."""
    owners = {}
    for record in env.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        owners |= dict.fromkeys(package["files"], (project(package["name"]), package["version"]))
    for package in metadata.distributions(path=[env / SITE]):
        files = [f"{SITE}/{file}" for file in package.files or []]
        owners |= dict.fromkeys(files, (project(package.name), package.version))
    return owners


class Breaker:
    """Each method breaks the bench's environment, and returns the project and what it did."""

    def __init__(self, env, loaded, dice):
        self.env, self.dice = env, dice
        self.owners = owners_of_files(env)
        self.loaded = sorted({path.removeprefix("/opt/env/") for path in loaded} & set(self.owners))

    def install(self, requirement):
        arguments = ["--python", self.env, "--no-deps", "--only-binary=:all:", requirement]
        return uv("pip", "install", *arguments, expect=None).returncode == 0

    def remove_library(self):
        # Most libraries of an environment are never loaded, so those that are get half the picks.
        files = self.loaded if self.dice.random() < 0.5 else sorted(self.owners)
        file = self.dice.choice([one for one in files if re.search(r"\.so[.\d]*$", one)])
        (self.env / file).unlink()
        return self.owners[file][0], f"removed {Path(file).name}"

    def downgrade(self):
        name, version = self.dice.choice(sorted({self.owners[file] for file in self.loaded}))
        major, minor = [int(part) for part in re.findall(r"\d+", version + ".0")[:2]]
        bound = self.dice.choice([f"{major}.{minor}", f"{major}.{minor // 2}", f"{major}"])
        # Another release of a framework would be another environment, of gigabytes.
        is_dependency = not name.startswith((*NEWEST, "pytorch"))
        if is_dependency and self.install(f"{name}<{bound}"):
            return name, f"downgraded from {version} to below {bound}"
        return None

    def swap_cuda(self):
        names = sorted({name for name, _ in self.owners.values() if name.startswith("nvidia-cu")})
        name = self.dice.choice(names) if names else ""
        other = name.replace("-cu13", "") + "-cu12"
        if name.endswith("-cu12"):
            other = name.removesuffix("-cu12") + ("-cu13" if "cudnn" in name else "")
        if not name or other in names:
            return None
        uv("pip", "uninstall", "--python", self.env, name)
        return (name, f"swapped for {other}") if self.install(other) else None


def is_needed_later(name, what):
    """NVRTC's builtins and cuDNN's parts are opened late, and so is a CUDA library that is absent
    or older than its user declares."""
    if what.startswith("removed"):
        return what.startswith(("removed libcudnn", "removed libnvrtc"))
    return name.startswith("nvidia-")


@pytest.mark.parametrize(
    "name, wheel, other",
    [
        ("jax", "nvidia-cufft", "nvidia-cufft-cu12"),
        ("jax", "nvidia-cusolver", "nvidia-cusolver-cu12"),
        ("jax", "nvidia-cuda-cupti", "nvidia-cuda-cupti-cu12"),
        ("tensorflow", "nvidia-cusolver-cu12", "nvidia-cusolver"),
    ],
)
def test_a_library_of_another_cuda_does_not_pass_for_the_right_one(bench, name, wheel, other):
    bench.place(newest(name))
    uv("pip", "uninstall", "--python", bench.env, wheel)
    uv("pip", "install", "--python", bench.env, "--no-deps", other)
    assert bench.use(name) is None
    assert f"the wheel {wheel}," in error_text(bench.doctor(name))


@pytest.mark.parametrize(
    "name, package, bound", [("jax", "nvidia-cudnn-cu13", 9), ("cupy", "numpy", 2)]
)
def test_a_dependency_of_an_older_major(bench, name, package, bound):
    bench.place(newest(name))
    uv("pip", "install", "--python", bench.env, "--no-deps", f"{package}<{bound}")
    assert bench.use(name) is None
    assert f"Install {package}" in error_text(bench.doctor(name))


def test_a_link_into_another_conda_package(bench):
    bench.place(newest("conda"))
    (bench.env / "lib/libtorch_global_deps.so").unlink()
    text = error_text(bench.doctor("conda"))
    assert "Reinstall libtorch " in text and "python 3." not in text


def test_environments_broken_at_random(bench):
    outcomes = collections.defaultdict(list)
    for name, count in BREAKS.items():
        dice = random.Random(f"{SEED} {name}")
        bench.place(newest(name))
        loaded = bench.use(name)
        # This copy has the bytecode that the use has written.
        whole = bench.env.rename(bench.opt / name)
        breaker = Breaker(whole, loaded, dice)
        breaker.env = bench.env
        kinds = [breaker.remove_library, breaker.downgrade, breaker.swap_cuda]
        for _ in range(count):
            broken = None
            while not broken:
                bench.place(whole)
                broken = dice.choice(kinds[:1] if name == "conda" else kinds)()
            touched, what = broken
            fails, text = bench.use(name) is None, error_text(bench.doctor(name))
            is_named = re.search(rf"(?<![\w/-]){re.escape(touched)}(?![\w/-])", text.lower())
            if fails:
                outcome = "named" if is_named else "MISSED"
            elif text:
                is_needed = is_needed_later(touched, what) or bench.breaks_linear_algebra()
                outcome = "needed later" if is_needed else "FALSE ALARM"
            else:
                outcome = "harmless"
            outcomes[outcome].append(f"{name}: {touched} {what}")
            print(outcome, outcomes[outcome][-1], flush=True)
            if outcome.isupper():
                print(bench.last_error, text, sep="\n")
        shutil.rmtree(whole)
    print({outcome: len(cases) for outcome, cases in outcomes.items()})
    failures = len(outcomes["named"]) + len(outcomes["MISSED"])
    assert failures >= 15 and len(outcomes["named"]) >= 0.95 * failures, outcomes["MISSED"]
    assert outcomes["FALSE ALARM"] == []
