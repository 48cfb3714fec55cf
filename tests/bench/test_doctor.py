"""The static diagnosis of a real torch environment, against ldd and against importing torch."""

from bench.timing import median_seconds
from lab.programs import BIN, run
from lab.real import environment

PLAIN = {"PATH": "/usr/bin:/bin"}


def test_static_diagnosis():
    folder = environment("torch13")
    files = [file for file in folder.glob("lib/**/*.so*") if file.is_file()]
    command = [
        BIN / "gpuform-agent",
        "doctor",
        "--static",
        "--python",
        folder,
        "--gpu-arch",
        "12.0",
    ]
    python = [
        folder / "bin/python",
        "-X",
        f"pycache_prefix={folder}.bytecode",
        "-c",
        "import torch",
    ]
    seconds = {}
    for name, action in (
        ("doctor", lambda: run(*command, env=PLAIN)),
        ("ldd", lambda: run("ldd", "-r", *files, env=PLAIN, expect=None)),
        ("import", lambda: run(*python, env=PLAIN)),
    ):
        action()
        seconds[name] = median_seconds(action, 5)

    def fits(mebibytes):
        """The limit covers the heap and all other private memory, in each of its processes."""
        return (
            run("prlimit", f"--data={mebibytes << 20}", *command, env=PLAIN, expect=None).returncode
            == 0
        )

    heap = next(size for size in range(4, 400, 2) if fits(size))
    ours = seconds["doctor"]
    print(f"""
Static diagnosis, {len(files)} libraries  {ours:.3f} s, in {heap} MiB of heap (goal: 150)
ldd -r over the same files       {seconds["ldd"]:.2f} s: {seconds["ldd"] / ours:.1f} times as long (goal: 5)
python -c "import torch"         {seconds["import"]:.2f} s: {seconds["import"] / ours:.1f} times as long (goal: over 1)""")
