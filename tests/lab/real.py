"""Real software that takes gigabytes, kept between runs."""

import tempfile
import zipfile
from pathlib import Path

from lab.caches import fill_once, locked, online
from lab.nodes import Node
from lab.programs import DEV_CACHE, run
from lab.wheels import UV_VERSION, uv_wheel

ENVIRONMENTS = {
    "sgl-fit": "torch==2.9.1 sgl-kernel==0.3.21 numpy",
    "sgl-break": "torch==2.10.0 sgl-kernel==0.3.21 numpy flashinfer-python==0.6.7",
    "torch13": "torch==2.11.0 torchvision==0.26.0 torchaudio==2.11.0 numpy",
    "jax": "jax[cuda12]==0.9.2",
    "cupy": "cupy-cuda13x[ctk]==14.0.1",
    "vllm": "vllm==0.17.1",
    "sglang": "--prerelease=allow sglang==0.5.9",
}


def from_conda_forge(package):
    folder = DEV_CACHE / f"conda-{package}"
    with locked(folder):
        if not (folder / "conda-meta").exists():
            online(
                "micromamba", "create", "--yes", "--prefix", folder, "-c", "conda-forge", package
            )
    return folder


def build_environment(folder, packages):
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(uv_wheel()) as wheel:
        uv = Path(wheel.extract(f"uv-{UV_VERSION}.data/scripts/uv", scratch))
        uv.chmod(0o755)
        command = [uv, "--quiet", "--cache-dir", DEV_CACHE / "uv"]
        online(*command, "venv", "--python", "/usr/bin/python3", folder)
        online(*command, "pip", "install", "--python", folder, *packages.split())


def environment(name):
    """A venv of the system's Python. Do not change it."""
    return fill_once(DEV_CACHE / "envs" / name, build_environment, ENVIRONMENTS[name])


def boot_with(boot, folders):
    """A node that has those folders, by their paths there. They are hard links: edit none in place."""
    for path, folder in folders.items():
        target = Path(f"{Node(1).files}{path}")
        target.parent.mkdir(parents=True, exist_ok=True)
        run("cp", "-alT", folder, target)
    return boot(1)[0]
