"""NVIDIA's real binaries, packed under the names and in the layout of its debs and its runfile."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

from lab.programs import run

TARGET = "targets/x86_64-linux"
HAVE_DEV = ["cuda-cudart", "cuda-nvrtc", "libcurand"]
DEPENDS = {
    "cuda-nvcc": ["cuda-cudart-dev", "cuda-crt", "libnvvm"],
    "cuda-cudart-dev": ["cuda-cccl", "cuda-driver-dev"],
}
ALTERNATIVES = """#!/bin/sh
[ "$1" = configure ] || exit 0
update-alternatives --install /usr/local/cuda cuda {root} {priority}
update-alternatives --install /usr/local/cuda-{major} cuda-{major} {root} {priority}
"""
WITHDRAW = """#!/bin/sh
update-alternatives --remove cuda {root}
update-alternatives --remove cuda-{major} {root}
"""


def installed_files(redist, release, key, scratch):
    """Unpacks one archive, and yields each file with its path in an installed toolkit."""
    manifest = json.loads((redist / f"redistrib_{release}.json").read_text())
    archive = redist / manifest[key]["linux-x86_64"]["relative_path"]
    run("tar", "-xf", archive, "-C", scratch, "--strip-components=1", "--exclude=LICENSE")
    for file in sorted(scratch.rglob("*")):
        if file.is_symlink() or file.is_file():
            path = file.relative_to(scratch)
            yield file, TARGET / path if path.parts[0] in ("include", "lib") else path


def move(file, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    file.rename(destination)


def add_usual_links(root):
    for name, target in [("include", "include"), ("lib64", "lib")]:
        (root / TARGET / target).mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(f"{TARGET}/{target}")


def build_runfile_tree(root, redist, release, keys):
    root.mkdir(parents=True)
    for key in keys:
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            for file, path in installed_files(redist, release, key, Path(scratch)):
                move(file, root / path)
    add_usual_links(root)
    (root / "version.json").write_text(
        json.dumps({"cuda": {"name": "CUDA SDK", "version": release}})
    )


def build_runfile(folder, redist, release, keys):
    build_runfile_tree(folder / "toolkit", redist, release, keys)


class Repository:
    """A flat apt repository. `stanzas.json` has each package's entry, so a test can offer a part."""

    def __init__(self, folder):
        self.folder = folder
        self.stanzas = {}

    def stage(self, name):
        (self.folder / "stage" / name / "DEBIAN").mkdir(parents=True, exist_ok=True)
        return self.folder / "stage" / name

    def pack(self, name, version="1-1", scripts=None, **relations):
        control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\n"
        control += "".join(
            f"{key}: {', '.join(names)}\n" for key, names in relations.items() if names
        )
        control += "Maintainer: tests <tests@example.com>\nDescription: for tests\n"
        stage, deb = self.stage(name), self.folder / f"{name}_{version}.deb"
        (stage / "DEBIAN/control").write_text(control)
        for script, text in (scripts or {}).items():
            (stage / "DEBIAN" / script).write_text(text)
            (stage / "DEBIAN" / script).chmod(0o755)
        run("dpkg-deb", "-Znone", "--root-owner-group", "--build", stage, deb)
        shutil.rmtree(stage)
        sha256 = hashlib.sha256(deb.read_bytes()).hexdigest()
        self.stanzas[name] = (
            f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {sha256}\n"
        )

    def add_toolkit(self, redist, release):
        major, minor, _ = release.split(".")
        suffix, root = f"-{major}-{minor}", f"usr/local/cuda-{major}.{minor}"
        config = f"cuda-toolkit{suffix}-config-common"
        add_usual_links(self.stage(config) / root)
        values = {"root": f"/{root}", "major": major, "priority": major + minor}
        scripts = {"postinst": ALTERNATIVES.format(**values), "prerm": WITHDRAW.format(**values)}
        self.pack(config, scripts=scripts, Depends=["cuda-toolkit-config-common"])

        versions = {"cuda-driver-dev": "1"}
        stub = self.stage("cuda-driver-dev" + suffix) / root / TARGET / "lib/stubs/libcuda.so"
        stub.parent.mkdir(parents=True)
        run(
            "cc",
            "-shared",
            "-xc",
            "-",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            stub,
            input="int cuInit() { return 34; }",
        )
        for key, entry in json.loads((redist / f"redistrib_{release}.json").read_text()).items():
            if not key.startswith(("cuda_", "lib")):
                continue
            stem = key.replace("_", "-")
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                for file, path in installed_files(redist, release, key, Path(scratch)):
                    name = stem + "-dev" if stem in HAVE_DEV and ".so." not in file.name else stem
                    move(file, self.stage(name + suffix) / root / path)
                    versions[name] = entry["version"]
        for name, version in versions.items():
            needs = [
                one + suffix
                for one in [*DEPENDS.get(name, []), name.removesuffix("-dev")]
                if one in versions and one != name
            ]
            self.pack(name + suffix, version + "-1", Depends=[config, *needs])


def build_apt_repository(folder, redist):
    repository = Repository(folder)
    conf = repository.stage("cuda-toolkit-config-common") / "etc/ld.so.conf.d/000_cuda.conf"
    conf.parent.mkdir(parents=True)
    conf.write_text(f"/usr/local/cuda/{TARGET}/lib\n")
    repository.pack("cuda-toolkit-config-common")
    for release in ["12.8.1", "13.0.1"]:
        repository.add_toolkit(redist, release)
    # These are empty: only their relations matter.
    repository.pack("nvidia-open")
    repository.pack("cuda-13-0", Depends=["nvidia-open"])
    repository.pack("libnuma1")
    starts = "#!/bin/sh\nif [ -e /run/slow ]; then mkdir /run/stalled; sleep 600; fi\nsystemctl start daemon\n"
    repository.pack("daemon", scripts={"postinst": starts})
    repository.pack("rival", Conflicts=["libnuma1"])
    repository.pack("trainer", Depends=["cuda-cudart-12-8"])
    (folder / "stanzas.json").write_text(json.dumps(repository.stanzas))


def build_rpm_repository(folder, redist):
    """cudart 13.0 as NVIDIA splits it, and the same empty packages as the apt repository has."""
    tree = folder / "tree/usr/local/cuda-13.0"
    build_runfile_tree(tree, redist, "13.0.1", ["cuda_cudart"])
    root, runtime = "/usr/local/cuda-13.0", f"/usr/local/cuda-13.0/{TARGET}/lib/libcudart.so.*"
    packages = {
        "cuda-cudart-13-0": ("", f"{runtime}\n{root}/lib64\n%dir {root}\n%dir {root}/targets\n%dir {root}/{TARGET}\n%dir {root}/{TARGET}/lib"),
        "cuda-cudart-devel-13-0": ("Requires: cuda-cudart-13-0", f"{root}/include\n{root}/{TARGET}/include\n{root}/{TARGET}/lib/*.so\n{root}/{TARGET}/lib/*.a"),
        "cuda-driver-devel-13-0": ("", ""),
        "nvidia-open": ("", ""),
        "cuda-13-0": ("Requires: nvidia-open", ""),
        "numactl-libs": ("", ""),
    }  # fmt: skip
    spec = (
        "Name: all\nVersion: 13.0.88\nRelease: 1\nSummary: for tests\nLicense: none\n%description\n"
    )
    spec += f"%install\ncp -a {folder}/tree/. %{{buildroot}}\n"
    for name, (relations, files) in packages.items():
        spec += f"%package -n {name}\nSummary: for tests\nAutoReqProv: no\n{relations}\n"
        spec += f"%description -n {name}\n%files -n {name}\n{files}\n"
    (folder / "all.spec").write_text(spec)
    defines = [
        f"_topdir {folder}",
        "_unpackaged_files_terminate_build 0",
        "__os_install_post %{nil}",
        "_build_id_links none",
    ]
    run("rpmbuild", "-bb", *(f"--define={one}" for one in defines), folder / "all.spec")
    run("createrepo_c", folder / "RPMS")
