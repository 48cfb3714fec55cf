"""Archives of CUDA's forward-compatibility libraries, as NVIDIA's server has them."""

import json
import tempfile
from pathlib import Path

from lab.gpus import nvidia_headers
from lab.mirror import manifest_entry, write_archive
from lab.programs import TOP, run
from lab.real import from_conda_forge

HOST_BRANCHES = [535, 550, 570, 575, 580, 590]
CUDA_OF_BRANCH = {"590": "13.1", "595": "13.2"}

NOTE = """
.section .note.cuda.fwd_compatibility, "a", @note
.balign 4
.long 19, 2f - 1f, 0
.asciz "NVIDIA Corporation"
.balign 4
1: .asciz {text}
2: .balign 4
.section .note.GNU-stack, "", @progbits
"""


def stand_in_libraries(version, with_note=True):
    """The lab's simulated libcuda with a note as the real one has, and an empty JIT compiler."""
    note = {
        "format": 1,
        "CUDA version": CUDA_OF_BRANCH[version[:3]],
        "driver": HOST_BRANCHES,
        "device": [1, 2, *range(7, 15)],
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "note.s").write_text(NOTE.format(text=json.dumps(json.dumps(note))))
        (folder / "empty.c").touch()
        sources = {
            "libcuda": [TOP / "tests/lab/driver.c", *[folder / "note.s"] * with_note],
            "libnvidia-ptxjitcompiler": [folder / "empty.c"],
        }
        for stem, files in sources.items():
            flags = [f"-isystem{nvidia_headers()}", f"-Wl,-soname,{stem}.so.1"]
            run("cc", "-shared", "-fPIC", *flags, *files, "-o", folder / stem)
        return {f"{stem}.so.{version}": (folder / stem).read_bytes() for stem in sources}


def real_libraries(version):
    """NVIDIA's own, with their links."""
    folder = from_conda_forge(f"cuda-compat-impl={version}") / "cuda-compat"
    return {
        file.name: str(file.readlink()) if file.is_symlink() else file.read_bytes()
        for file in folder.iterdir()
    }


def publish(mirror, version, libraries):
    """`libraries` maps a file's name to its content, or to a link's target."""
    cuda = CUDA_OF_BRANCH[version[:3]]
    top = f"cuda_compat-linux-x86_64-{version}_cuda{cuda}-archive"
    relative_path = f"cuda_compat/linux-x86_64/{top}.tar.xz"
    members = [(f"{top}/compat/{name}", content, 0o755) for name, content in libraries.items()]
    write_archive(mirror / relative_path, members, largest_compressed=1 << 20)
    entry = {
        "version": version,
        "linux-x86_64": {f"cuda{cuda}": manifest_entry(mirror, relative_path)},
    }
    (mirror / f"redistrib_{cuda}.0.json").write_text(json.dumps({"cuda_compat": entry}))
