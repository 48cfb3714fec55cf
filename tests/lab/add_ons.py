"""Stand-ins for cuDNN and NCCL, with the real ones' file names, version macros and functions, and
the smallest toolkits that they need. tests/e2e/test_add_ons.py has a heavy test of the real ones."""

import json

from lab.mirror import manifest_entry, write_archive
from lab.wheels import NATIVE, build_wheel, library

CUDNN_PARTS = "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled"
# Later releases have a part and a header more.
FIRST_WITH_EXT = 20
RELEASES = ["12.8.1", "13.0.1"]
CUDNN_VERSIONS = {"9.9.0.52": [12], "9.15.1.9": [12, 13], "9.29.0.40": [12, 13]}


def c_library(soname, source=""):
    return library(f'extern "C" {{ {source} }}', soname, flags=("-nostdlib",))


def cudnn_files(version, cuda, says=None):
    """Flat paths to contents. `says` is another version for the library to state."""
    major, minor, patch = map(int, version.split(".")[:3])
    source = f"""int cudnnCreate(void**) {{ return 0; }} int cudnnOpsVersionCheck() {{ return 0; }}
        long cudnnGetVersion() {{ return {says or major * 10000 + minor * 100 + patch}; }}
        long cudnnGetCudartVersion() {{ return {cuda}000; }}"""
    macros = {"MAJOR": major, "MINOR": minor, "PATCHLEVEL": patch}
    files = {
        "include/cudnn.h": b'#include "cudnn_version.h"\ntypedef void* cudnnHandle_t;\n'
        b'extern "C" int cudnnCreate(cudnnHandle_t*);\n',
        "include/cudnn_version.h": "".join(
            f"#define CUDNN_{name} {value}\n" for name, value in macros.items()
        ).encode(),
        "lib/libcudnn.so.9": c_library("libcudnn.so.9", source),
    }
    for part in CUDNN_PARTS.split() + ["ext"] * (minor >= FIRST_WITH_EXT):
        files[f"lib/libcudnn_{part}.so.9"] = c_library(f"libcudnn_{part}.so.9")
    return files


def nccl_files():
    source = """int ncclGetUniqueId(int*) { return 0; }
        int ncclGetVersion(int* version) { *version = 22809; return 0; }"""
    return {
        "include/nccl.h": b"#define NCCL_MAJOR 2\n#define NCCL_MINOR 28\n#define NCCL_PATCH 9\n"
        b'typedef int ncclUniqueId;\nextern "C" int ncclGetUniqueId(ncclUniqueId*);\n',
        "lib/libnccl.so.2": c_library("libnccl.so.2", source),
    }


def build_add_on_wheels(folder):
    """A folder of wheels for `source: pypi`."""

    def add(project, version, files):
        files = {f"nvidia/any/{path}": content for path, content in files.items()}
        build_wheel(folder, project, version, files, tag=NATIVE)

    for release in RELEASES:
        major = int(release[:2])
        parts = {
            "cuda-runtime": {f"lib/libcudart.so.{major}": c_library(f"libcudart.so.{major}")},
            "cublas": {f"lib/libcublasLt.so.{major}": c_library(f"libcublasLt.so.{major}")},
            "cuda-nvrtc": {"include/nvrtc.h": b""},
            "cuda-cccl": {"include/nv/target": b""},
            "cuda-nvcc" if major == 12 else "cuda-crt": {"include/crt/host_config.h": b""},
        }
        pins = []
        for name, files in parts.items():
            project = f"nvidia-{name}" + ("-cu12" if major == 12 else "")
            add(project, release, files)
            pins.append(f"{project}=={release}")
        build_wheel(folder, "cuda-toolkit", release, requires=pins)
        add(f"nvidia-nccl-cu{major}", "2.28.9", nccl_files())
    for version, majors in CUDNN_VERSIONS.items():
        for major in majors:
            add(f"nvidia-cudnn-cu{major}", version, cudnn_files(version, major))
    # This one's library is not what its name says.
    add("nvidia-cudnn-cu13", "9.16.0.29", cudnn_files("9.16.0", 13, says=91002))


def pack(folder, path, files):
    members = [(f"top/{name}", content, 0o755) for name, content in files.items()]
    write_archive(folder / path, members)
    return manifest_entry(folder, path)


def build_compute_folder(folder, redist):
    """NVIDIA's compute/ folder, with the real CUDA 13.0 of `redist`, and a stand-in for cuBLAS."""
    cuda = folder / "cuda/redist"
    cuda.mkdir(parents=True)
    for archives in filter(lambda one: one.is_dir(), redist.iterdir()):
        (cuda / archives.name).symlink_to(archives)
    cublas = {f"lib/{one}": c_library(one) for one in ("libcublas.so.13", "libcublasLt.so.13")}
    cublas = pack(cuda, "libcublas/cublas.tar.xz", cublas | {"include/cublas_v2.h": b""})
    manifest = json.loads((redist / "redistrib_13.0.1.json").read_text())
    manifest["libcublas"] = {"version": "13.0.2.14", "linux-x86_64": cublas}
    (cuda / "redistrib_13.0.1.json").write_text(json.dumps(manifest))

    cudnn = folder / "cudnn/redist"
    for version in CUDNN_VERSIONS:
        archive = pack(cudnn, f"cudnn/{version}_cuda13.tar.xz", cudnn_files(version, 13))
        entry = {"version": version, "linux-x86_64": {"cuda13": archive}}
        label = version.rpartition(".")[0]
        (cudnn / f"redistrib_{label}.json").write_text(json.dumps({"cudnn": entry}))
    pack(folder, "redist/nccl/v2.28.9/nccl_2.28.9-1+cuda13.0_x86_64.txz", nccl_files())


def copy_cudnn(node, toolkit, version, cuda=13):
    """As NVIDIA's guide had users do it."""
    for path, content in cudnn_files(version, cuda).items():
        node.write("/tmp/copied", content)
        node.sh(f"mv /tmp/copied {toolkit}/{path.replace('lib/', 'lib64/')}")
