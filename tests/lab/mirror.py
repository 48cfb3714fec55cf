"""NVIDIA's real binaries, repacked as its redistributable archives."""

import hashlib
import io
import json
import lzma
import math
import re
import tarfile
import zipfile
from pathlib import Path

from lab.stored_xz import stored_xz

KEYS = {"curand": "libcurand", "nvvm": "libnvvm"}


def wheel_files(wheel, version):
    """Yields (path, content or link target, mode) as NVIDIA's own archives have them."""
    with zipfile.ZipFile(wheel) as source:
        for member in source.infolist():
            parts = member.filename.split("/")
            path = "/".join(parts[2:])
            if parts[0] != "nvidia" or re.search(
                r"^$|__init__|\.metadata|\.alt\.|libnvvm\.so", path
            ):
                continue
            if library := re.fullmatch(r"lib/(lib.*\.so)\.[0-9.]+", path):
                name = f"{library[1]}.{version}"
                yield f"lib/{name}", source.read(member), 0o755
                yield path, name, 0o777
                yield f"lib/{library[1]}", Path(path).name, 0o777
            else:
                yield (
                    path,
                    source.read(member),
                    0o755 if member.external_attr >> 16 & 0o100 else 0o644,
                )


def write_archive(path, members, largest_compressed=math.inf):
    """Writes a .tar.xz. `members` are (name, content or link target, mode)."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content, mode in members:
            info = tarfile.TarInfo(name)
            info.mode = mode
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    tar = packed.getvalue()
    path.parent.mkdir(parents=True, exist_ok=True)
    is_large = len(tar) > largest_compressed
    path.write_bytes(stored_xz(tar) if is_large else lzma.compress(tar, preset=0))


def manifest_entry(folder, relative_path):
    content = (folder / relative_path).read_bytes()
    return {
        "relative_path": relative_path,
        "sha256": hashlib.sha256(content).hexdigest(),
        "size": str(len(content)),
    }


def wrap_nvcc(files, script):
    """Yields the files, with the script at bin/nvcc and the real compiler beside it."""
    for path, content, mode in files:
        if path == "bin/nvcc":
            release = re.search(rb"Cuda compilation tools, release [\d.]+, V[\d.]+", content)[0]
            yield path, script.encode().replace(b"@RELEASE@", release), mode
            yield "bin/nvcc.real", content, mode
        else:
            yield path, content, mode


def build_redist(folder, wheels, largest_compressed=math.inf, nvcc_script=None):
    """`wheels` maps a release to its components' (version, file name, path).

    An archive that holds more than `largest_compressed` bytes is an .xz file with no compression.
    `nvcc_script` is the text of a script that takes the place of bin/nvcc.
    """
    for release, components in wheels.items():
        manifest = {"release_label": release, "release_product": "cuda"}
        for component, (version, _, wheel) in components.items():
            key = KEYS.get(component, f"cuda_{component}")
            top = f"{key}-linux-x86_64-{version}-archive"
            relative_path = f"{key}/linux-x86_64/{top}.tar.xz"
            files = [
                ("LICENSE", f"The licence of {key}".encode(), 0o644),
                *wheel_files(wheel, version),
            ]
            if nvcc_script:
                files = wrap_nvcc(files, nvcc_script)
            members = [(f"{top}/{path}", content, mode) for path, content, mode in files]
            write_archive(folder / relative_path, members, largest_compressed)
            manifest[key] = {
                "version": version,
                "linux-x86_64": manifest_entry(folder, relative_path),
            }
        # It is listed, as in NVIDIA's manifests, but must never be fetched.
        manifest["nvidia_driver"] = {
            "version": "580.82.07",
            "linux-x86_64": {"relative_path": "driver.tar.xz", "sha256": "0" * 64, "size": "1"},
        }
        (folder / f"redistrib_{release}.json").write_text(json.dumps(manifest))
