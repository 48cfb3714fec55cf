"""Building, changing, mending and checking a real torch environment, against uv."""

import shutil
import time
from pathlib import Path
from statistics import median

import pytest

from lab.caches import DOWNLOADS, fetch
from lab.drift import playbook
from lab.programs import run, wait_until
from lab.real import locked_wheels, uv_program

SITE = "/opt/ml/lib/python3.11/site-packages"
TORCH = "torch==2.16.0"
# Even with none, the doctor imports torch before the switch. uv imports nothing.
IMPORTS = {"no `imports`": [], "`imports: [torch]`": ["torch"]}
ROUNDS = 3


def mebibytes(folder):
    """Counts a file with several links once."""
    return int(run("du", "-sm", folder).stdout.split()[0]) if folder.exists() else 0


def wait_until_idle():
    """After a change the agent's watch scans the node, which must not be timed with the next one."""

    def busy_ticks():
        user, nice, system = Path("/proc/stat").read_text().split()[1:4]
        return int(user) + int(nice) + int(system)

    run("sync")
    for _ in range(20):
        before = busy_ticks()
        time.sleep(3)
        if busy_ticks() - before < 30:
            return
    raise AssertionError("the machine stays busy")


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def read_into_page_cache(wheels):
    run("sh", "-c", 'cat "$@" >/dev/null', "sh", *wheels)


def time_uv(folder, name, wheels):
    """The seconds for an environment in `folder`, which also has uv's cache."""

    def install():
        uv = [uv_program(), "--quiet", "--offline", "--cache-dir", folder / "cache"]
        run(*uv, "venv", "--python", "/usr/bin/python3", folder / name)
        options = "--no-index", "--no-deps", "--compile-bytecode"
        run(*uv, "pip", "install", "--python", folder / name, *options, *wheels)
        run("sync")

    wait_until_idle()
    return timed(install)


@pytest.fixture
def lock(gpuform, node, tmp_path):
    """Writes NAME.yaml and its lock, and returns the wheels."""
    node.copy_in("/usr/include/python3.11", "/usr/include/python3.11")

    def write(name, six, imports):
        python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "imports": imports}
        python |= {"packages": [TORCH, "numpy", f"six=={six}"]}
        path = gpuform.folder / playbook(gpuform, {"python": [python]})
        fetch(path)
        for suffix in (".yaml", ".lock"):
            shutil.copy(path.with_suffix(suffix), gpuform.folder / f"{name}{suffix}")
        return locked_wheels(path.with_suffix(".lock"), DOWNLOADS, tmp_path / "wheels")

    return write


def time_apply(gpuform, name, expect=0):
    wait_until_idle()
    return timed(lambda: gpuform("apply", f"{name}.yaml", "--yes", expect=expect))


def test_first_install(gpuform, node, lock, tmp_path):
    """The disk's and the processors' speeds vary by the minute, so the two take turns."""
    times = {title: [] for title in ("uv", *IMPORTS)}
    for _ in range(ROUNDS):
        read_into_page_cache(wheels := lock("first", "1.14.0", []))
        times["uv"].append(time_uv(tmp_path / "uv", "first", wheels))
        shutil.rmtree(tmp_path / "uv")
        for title, imports in IMPORTS.items():
            read_into_page_cache(lock("first", "1.14.0", imports))
            times[title].append(time_apply(gpuform, "first"))
            node.sh("systemctl stop gpuform-agent; rm -r /opt/ml /opt/gpuform /var/lib/gpuform")
            node.sh("systemctl start gpuform-agent")
            wait_until(lambda: gpuform("status", expect=None).returncode == 0)

    print("\nThe first install (goal: 1.4 of uv's time)")
    for title, seconds in times.items():
        share = median(seconds) / median(times["uv"])
        each = ", ".join(f"{one:.1f}" for one in seconds)
        print(f"  {title:20} {median(seconds):.1f} s: {share:.2f} of it; each: {each}")


def test_change_mend_retry_and_check(gpuform, node, lock, tmp_path):
    trees = node.files / "opt/gpuform/trees"

    def change(name):
        before = mebibytes(trees)
        return time_apply(gpuform, name), mebibytes(trees) - before

    def change_and_mend(six, imports):
        lock("changed", six, imports)
        rows = {"change one small wheel": change("changed")}
        node.sh(f"rm {SITE}/sympy/abc.py")
        rows["mend a small wheel"] = change("changed")
        node.sh(f"rm {SITE}/torch/nn/functional.py")
        return rows | {"mend torch": change("changed")}

    def check():
        run("sync")
        return timed(lambda: gpuform("status"))

    time_uv(tmp_path / "uv", "first", lock("first", "1.14.0", []))
    before = mebibytes(tmp_path / "uv")
    uv_seconds = time_uv(tmp_path / "uv", "second", lock("second", "1.15.0", []))
    uv_added = mebibytes(tmp_path / "uv") - before
    shutil.rmtree(tmp_path / "uv")

    _, size = change("first")
    tables = {
        title: change_and_mend(six, imports)
        for six, (title, imports) in zip(("1.15.0", "1.16.0"), IMPORTS.items(), strict=True)
    }
    lock("refused", "1.17.0", ["torch", "absent"])
    lock("corrected", "1.17.0", ["torch"])
    time_apply(gpuform, "refused", expect=1)
    built = sorted(trees.iterdir())
    again = time_apply(gpuform, "corrected")
    assert sorted(trees.iterdir()) == built
    wait_until_idle()
    one_import = timed(lambda: node.sh("/opt/ml/bin/python -c 'import torch'"))
    quiet = check()
    node.sh("find /opt/gpuform/trees -type f -exec chmod u+w {} +")
    once, twice = check(), check()

    print(f"\nA second environment of {size} MiB: uv {uv_seconds:.1f} s, {uv_added} MiB")
    for title, rows in tables.items():
        print(f"  with {title}")
        for name, (seconds, added) in rows.items():
            share = f"{seconds / uv_seconds:.2f} of it, {added} MiB (goal: 0.5, 50 MiB)"
            print(f"    {name:23} {seconds:.1f} s: {share}")
    print(f"  one `import torch`        {one_import:.1f} s")
    print(f"A try after a refusal       {again:.1f} s, and no tree is built")
    print(f"A check                     {quiet:.2f} s")
    print(f"  after every ctime changed {once:.2f} s, and then {twice:.2f} s")
