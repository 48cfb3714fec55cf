"""A change of an environment costs what it changes, and a second try builds nothing."""

import re
import zlib
from pathlib import Path

import pytest

from lab import real
from lab.caches import DOWNLOADS, fetch
from lab.drift import playbook
from lab.reports import error_text, errors
from lab.units import answer, entry, environment
from lab.wheels import index

__all__ = ["index"]
SITE = "/opt/ml/lib/python3.11/site-packages"
BIG = {
    "big/__init__.py": "def main():\n    print('big', __file__)\n",
    "big/weights.bin": "w" * 100000,
    "big/cache/tuned.json": "{}",
    "shared/__init__.py": "owner = 'big'",
    "big-1.0.dist-info/entry_points.txt": "[console_scripts]\nbig = big:main\n",
}


def stack(index, *packages, **keys):
    python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "index": index.simple}
    return {"python": [python | {"packages": packages} | keys]}


def inodes(node, *paths):
    return node.sh(f"cd {SITE} && stat -c %i {' '.join(paths)}").split()


def test_unchanged_files_are_shared_and_damage_is_mended_in_each_generation(gpuform, node, index):
    index.add("big", "1.0", BIG)
    for version in "123":
        files = {"small/same.py": "", "small/__init__.py": f"version = {version}"}
        clash = {"shared/__init__.py": "owner = 'small'"} if version == "2" else {}
        index.add("small", version, files | clash)
    kept = "big/weights.bin", "big/__pycache__/__init__*.pyc", "small/same.py"
    show = "/opt/ml/bin/python -Bc 'import shared, small; print(shared.owner, small.version)'"

    def space(report):
        return report["plan"]["disk_bytes"] - report["plan"]["transfer_bytes"]

    whole = space(gpuform.apply(stack(index, "big", "small==1")))
    first = inodes(node, *kept)
    report = gpuform.apply(stack(index, "big", "small==2"))
    assert inodes(node, *kept) == first and node.sh(show) == "small 2"
    assert space(report) < whole - 100000
    # A script runs in its own tree, and not in the one that it shares files with.
    assert node.sh("/opt/ml/bin/big") == "big " + node.sh(f"realpath {SITE}/big/__init__.py")
    assert gpuform.host("doctor", "node1", "--python", "/opt/ml", "--deep")["state"] != "failed"

    # The file that the dropped wheel had replaced comes back. A service's folder is its own.
    cache = inodes(node, "big/cache/tuned.json")
    gpuform.apply(stack(index, "big", "small==3", writable=["big/cache"]))
    assert inodes(node, *kept) == first and node.sh(show) == "big 3"
    assert inodes(node, "big/cache/tuned.json") != cache

    # One write damages all three generations.
    node.sh(f"printf X | dd of={SITE}/big/weights.bin conv=notrunc status=none")
    assert "big/weights.bin has other content" in error_text(gpuform.host("status", expect=1))
    gpuform.apply(stack(index, "big", "small==3", writable=["big/cache"]), "--discard-local")
    assert inodes(node, *kept)[1:] == first[1:]
    for owner in ("big 3", "small 2", "big 1"):
        assert node.sh(show) == owner and node.sh(f"head -c 3 {SITE}/big/weights.bin") == "www"
        assert gpuform.host("status", "--verify")["state"] == "verified"
        gpuform("rollback", "node1", "--yes")


def test_bytecode_that_was_compiled_early_gives_way_to_the_winner_of_a_clash(gpuform, node, index):
    """The large wheel is unpacked first, and has enough source to be compiled at once."""
    filler = {f"shared/part{number}.py": "#" * (1 << 20) for number in range(4)}
    index.add("aaa", "1", {"shared/__init__.py": "owner = 'aaa'"} | filler)
    index.add("zzz", "1", {"shared/__init__.py": "owner = 'zzz'"})
    gpuform.apply(stack(index, "aaa", "zzz"))
    imported = node.sh("/opt/ml/bin/python -vBc 'import shared; print(\"is\", shared.owner)' 2>&1")
    assert "is zzz" in imported
    assert re.search(r"code object from .*/shared/__pycache__/__init__", imported)
    assert len(node.sh(f"ls {SITE}/shared/__pycache__").split()) == 5


def test_a_repository_in_a_package_holds_up_no_rollback_and_is_not_lost(gpuform, node, index):
    for version in "12":
        index.add("small", version)
        gpuform.apply(stack(index, f"small=={version}"))
    node.sh(f"cd {SITE}/small; mkdir .git; echo ref >.git/HEAD")
    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    gpuform("gc", "node1", "--keep", "0", "--yes")
    assert node.sh("find /opt/gpuform -path '*/small/.git/HEAD' -exec cat {} +") == "ref"


def test_a_change_names_what_was_added_and_minds_no_missing_file(gpuform, node, index):
    index.add("big", "1.0", BIG)
    for version in "12":
        index.add("small", version)
    gpuform.apply(stack(index, "big", "small==1"))
    later = stack(index, "big", "small==2")
    added = {
        "big/.git": ["mkdir big/.git; echo ref >big/.git/HEAD", "echo gitdir >big/.git"],
        "big/patch.py": ["touch big/patch.py"],
        "big/scratch": ["mkdir big/scratch", "mkdir -p big/scratch/__pycache__"],
        "zzz": ["mkdir -p zzz/empty"],
    }
    for loss, scripts in added.items():
        for script in scripts:
            node.sh(f"cd {SITE}; {script}")
            refused = gpuform.apply(later, expect=1)
            assert f"{loss}, which belongs to no package" in error_text(refused), script
            node.sh(f"rm -r {SITE}/{loss}")

    # The packages are moved to another disk, and edited there.
    node.sh(f"mv /opt/ml/lib /srv/lib; ln -s /srv/lib /opt/ml/lib; touch {SITE}/patch.py")
    assert "patch.py, which belongs to no package" in error_text(gpuform.apply(later, expect=1))
    node.sh(f"rm {SITE}/patch.py /opt/ml/lib; mv /srv/lib /opt/ml/lib")

    node.sh(f"rm {SITE}/big/weights.bin")
    assert gpuform.apply(later)["state"] == "verified"


def test_a_second_try_builds_nothing(gpuform, node, index, toolkit):
    def trees():
        return node.sh("cd /opt/gpuform/trees; stat -c '%n %i %y' */.gpuform-files */version.json")

    def wanted(mark, imports):
        return {
            "toolkits": [toolkit("13.0", "cudart")],
            "python": [environment(index) | {"imports": imports}],
            "services": [entry(mark=mark, python="app", command=["serve"])],
        }

    node.write("/run/bad", "8000")
    refused = gpuform.apply(wanted("bad", ["absent"]), expect=1)
    assert refused["outcome"] == "refused" and errors(refused) == ["python.import"]
    built = trees()
    assert len(built.splitlines()) == 2 and not node.has("/opt/venvs/app")
    assert gpuform.apply(wanted("bad", ["app"]), expect=1)["outcome"] == "rolled_back"
    assert trees() == built and not node.has("/opt/venvs/app")
    report = gpuform.apply(wanted("good", ["app"]))
    assert trees() == built and report["plan"]["disk_bytes"] == 0
    assert answer(node)["mark"] == "good"

    # What a failed change leaves belongs to no generation.
    later = wanted("bad", ["app"]) | {"python": [environment(index, 2)]}
    assert gpuform.apply(later, expect=1)["outcome"] == "rolled_back" and trees() != built
    gpuform("gc", "node1", "--yes")
    assert trees() == built and gpuform.host("status", "--verify")["state"] == "verified"


def test_a_second_try_sees_what_was_corrected_on_the_host(gpuform, node, index):
    index.add("small", "1")
    wanted = stack(index, "small", editable=["/srv/tool"], imports=["tool"])
    node.write("/srv/tool/pyproject.toml", '[project]\nname = "tool"\n')
    assert errors(gpuform.apply(wanted, expect=1)) == ["python.import"]
    node.write("/srv/tool/src/tool/__init__.py", "")
    assert gpuform.apply(wanted)["state"] == "verified"


def test_a_write_reaches_no_other_environment_and_is_named_after_an_undo(gpuform, node, index):
    index.add("big", "1.0", BIG)
    weights = "lib/python3.11/site-packages/big/weights.bin"

    def wanted(version, command):
        app = environment(index, version)
        app["packages"].append("big")
        service = entry(python="app", user="root", command=command)
        return {"python": [app, *stack(index, "big")["python"]], "services": [service]}

    node.write("/run/bad", "")
    gpuform.apply(wanted(1, ["serve"]))
    script = f"open('/opt/venvs/app/{weights}', 'r+').write('X'); exit(1)"
    report = gpuform.apply(wanted(2, ["python", "-c", script]), expect=1)
    assert report["outcome"] == "rolled_back"
    assert "to which the node went back, is damaged" in error_text(report)
    assert node.sh(f"head -c 3 /opt/ml/{weights}") == "www"
    gpuform("repair", "node1", "--yes", "--discard-local")
    assert node.sh(f"head -c 3 /opt/venvs/app/{weights}") == "www"


def listing(root):
    """Each file's mode and checksum, but for what names its installer or its environment."""
    own = {"RECORD", "INSTALLER", "direct_url.json", "uv_cache.json", "pyvenv.cfg"}
    found = set()
    for path in Path(root).rglob("*"):
        name = str(path.relative_to(root))
        if path.is_symlink() or path.is_dir() or path.suffix == ".pyc" or name.startswith("."):
            continue
        if path.name not in own:
            content = b"" if name.startswith("bin/") else path.read_bytes()
            found.add((name, path.stat().st_mode, zlib.crc32(content)))
    return found


@pytest.mark.heavy
def test_real_wheels_are_installed_as_uv_installs_them(gpuform, node, tmp_path):
    # Between them they use every folder of a wheel's .data, and both kinds of script.
    packages = (
        "pip setuptools ninja greenlet jupyter-core awscli ipykernel pybind11[global] mkl-include"
    )
    python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "packages": packages.split()}
    fetch(gpuform.folder / playbook(gpuform, {"python": [python]}))
    gpuform("apply", "play.yaml", "--yes")
    theirs = tmp_path / "uv"
    real.uv("venv", "--python", "/usr/bin/python3", theirs)
    wheels = real.locked_wheels(gpuform.folder / "play.lock", DOWNLOADS, tmp_path / "wheels")
    real.uv("pip", "install", "--python", theirs, "--no-deps", "--link-mode=copy", *wheels)
    assert listing(f"{node.files}{node.sh('realpath /opt/ml')}") == listing(theirs)
    for command in ("pip check", "ninja --version", "aws --version", "jupyter --paths"):
        node.sh(f"/opt/ml/bin/{command}")
    # pip finds all of a package's files by its RECORD.
    node.sh("/opt/ml/bin/pip uninstall -qy awscli ipykernel")
    assert not node.has("/opt/ml/bin/aws*") and not node.has("/opt/ml/share/jupyter/kernels/*/*")
