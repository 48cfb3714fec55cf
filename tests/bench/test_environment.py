"""Building, changing, mending and checking a real torch environment, against uv."""

import shutil
import time
from pathlib import Path

from lab.caches import DOWNLOADS, fetch
from lab.drift import playbook
from lab.programs import run
from lab.real import locked_wheels, uv_program

SITE = "/opt/ml/lib/python3.11/site-packages"
TORCH = "torch==2.16.0"


def mebibytes(folder):
    """Counts a file with several links once."""
    return int(run("du", "-sm", folder).stdout.split()[0])


def wait_until_idle():
    """After a change the agent's watch scans the node, which must not be timed with the next one."""

    def busy_ticks():
        user, nice, system = Path("/proc/stat").read_text().split()[1:4]
        return int(user) + int(nice) + int(system)

    for _ in range(20):
        before = busy_ticks()
        time.sleep(3)
        if busy_ticks() - before < 30:
            return
    raise AssertionError("the machine stays busy")


def timed(action):
    run("sync")
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_uv(folder, first, second):
    """The seconds for an environment from local wheels, and for a second from its cache, with the MiB that this adds."""

    def install(name, wheels):
        uv = [uv_program(), "--quiet", "--offline", "--cache-dir", folder / "cache"]
        run(*uv, "venv", "--python", "/usr/bin/python3", folder / name)
        options = "--no-index", "--no-deps", "--compile-bytecode"
        run(*uv, "pip", "install", "--python", folder / name, *options, *wheels)
        run("sync")

    wait_until_idle()
    cold = timed(lambda: install("first", first))
    before = mebibytes(folder)
    wait_until_idle()
    warm = timed(lambda: install("second", second))
    added = mebibytes(folder) - before
    shutil.rmtree(folder)
    return cold, warm, added


def test_build_change_mend_retry_and_check(gpuform, node, tmp_path):
    trees = node.files / "opt/gpuform/trees"

    def lock(name, six, imports=("torch",)):
        python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "imports": imports}
        python |= {"packages": [TORCH, "numpy", f"six=={six}"]}
        path = gpuform.folder / playbook(gpuform, {"python": [python]})
        fetch(path)
        for suffix in (".yaml", ".lock"):
            shutil.copy(path.with_suffix(suffix), gpuform.folder / f"{name}{suffix}")
        return locked_wheels(path.with_suffix(".lock"), DOWNLOADS, tmp_path / "wheels")

    def apply(name, *flags, expect=0):
        before = mebibytes(trees) if trees.exists() else 0
        wait_until_idle()
        seconds = timed(lambda: gpuform("apply", f"{name}.yaml", "--yes", *flags, expect=expect))
        return seconds, mebibytes(trees) - before

    def change_and_mend(name):
        rows = {"change one small wheel": apply(name)}
        node.sh(f"rm {SITE}/sympy/abc.py")
        rows["mend a small wheel"] = apply(name)
        node.sh(f"rm {SITE}/torch/nn/functional.py")
        return rows | {"mend torch": apply(name)}

    def check():
        return timed(lambda: gpuform("status"))

    node.copy_in("/usr/include/python3.11", "/usr/include/python3.11")
    wheels = lock("first", "1.14.0"), lock("imports", "1.15.0")
    lock("plain", "1.16.0", [])
    lock("refused", "1.17.0", ["torch", "absent"])
    lock("third", "1.17.0")
    uv_first, uv_second, uv_added = time_uv(tmp_path / "uv", *wheels)

    first, size = apply("first")
    tables = {
        "with `imports: [torch]`, which uv does not do": change_and_mend("imports"),
        "with no `imports`; the doctor still tries torch": change_and_mend("plain"),
    }
    apply("refused", expect=1)
    built = sorted(trees.iterdir())
    again, _ = apply("third")
    assert sorted(trees.iterdir()) == built
    wait_until_idle()
    one_import = timed(lambda: node.sh("/opt/ml/bin/python -c 'import torch'"))
    quiet = check()
    node.sh("find /opt/gpuform/trees -type f -exec chmod u+w {} +")
    once, twice = check(), check()

    print(f"\nInstalling {size} MiB        uv {uv_first:.1f} s")
    print(f"  the first install         {first:.1f} s: {first / uv_first:.2f} of it (goal: 1.4)")
    print(f"A second environment        uv {uv_second:.1f} s, {uv_added} MiB")
    for title, rows in tables.items():
        print(f"  {title}")
        for name, (seconds, added) in rows.items():
            share = f"{seconds / uv_second:.2f} of it, {added} MiB (goal: 0.5, 50 MiB)"
            print(f"    {name:23} {seconds:.1f} s: {share}")
    print(f"  one `import torch`        {one_import:.1f} s")
    print(f"A try after a refusal       {again:.1f} s, and no tree is built")
    print(f"A check                     {quiet:.2f} s")
    print(f"  after every ctime changed {once:.2f} s, and then {twice:.2f} s")
