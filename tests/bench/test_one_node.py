"""A check of one node that finds nothing to do: gpuform against CFEngine, both on the node."""

import json
import os
import statistics
from pathlib import Path

from lab.caches import cached, online
from lab.programs import run

# Run on the node, so that entering it is not timed.
TIMER = """
import json, subprocess, sys, time
commands = json.loads(sys.argv[1])
runs = {name: [] for name in commands}
for _ in range(21):
    for name, command in commands.items():
        start = time.perf_counter()
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        runs[name].append([time.perf_counter() - start, output])
print(json.dumps(runs))
"""


def download_cfengine(folder, base):
    (folder / "partial").mkdir(parents=True)
    places = [
        f"-oDir::State::status={base}/var/lib/dpkg/status",
        f"-oDir::Cache::archives={folder}",
    ]
    online("apt-get", "install", *places, "-qdy", "--no-install-recommends", "cfengine3")


def install_cfengine(node):
    debs = cached("cfengine", download_cfengine, os.environ["LAB_BASE"])
    node.copy_in(debs, "/srv/debs")
    node.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
    node.write("/root/site.cf", (Path(__file__).parent / "site.cf").read_text(), 0o600)
    node.sh("""dpkg --install /srv/debs/*.deb
        mkdir -p /usr/local/cuda-12.4/include; cd /usr/local/cuda-12.4/include
        touch $(seq -f h%02g.h 15); cf-agent -KI -f /root/site.cf
        test -L /usr/local/include/h15.h; test -s /etc/ld.so.conf.d/cuda.conf""")


def medians(node, commands):
    runs = json.loads(node.run("python3", "-c", TIMER, json.dumps(commands)).stdout)
    return {
        name: (statistics.median(seconds for seconds, _ in each), each[-1][1])
        for name, each in runs.items()
    }


def test_no_change_check(gpuform, boot, demo_playbook):
    ours, theirs = boot(2)
    install_cfengine(theirs)
    gpuform("apply", demo_playbook, "--yes", "--limit", ours.name)
    ours.install_controller()
    for name in (demo_playbook, demo_playbook.replace(".yaml", ".lock")):
        ours.write(f"/root/{name}", (gpuform.folder / name).read_text())
    ours.sh("echo /srv/lib > /etc/ld.so.conf.d/controller.conf; ldconfig; gpuform status --local")
    run("sync")

    cfengine, said = medians(theirs, {"": ["cf-agent", "-KI", "-f", "/root/site.cf"]})[""]
    assert said == ""
    commands = {"status": ["status"], "apply": ["apply", f"/root/{demo_playbook}"]}
    local = {name: ["gpuform", *words, "--local", "--json"] for name, words in commands.items()}
    print(f"\nNo-change check, one node   CFEngine {cfengine:.3f} s")
    for name, (seconds, output) in medians(ours, local).items():
        (report,) = json.loads(output)["hosts"]
        assert report["state"] == "verified"
        print(f"  gpuform {name:18}{seconds:.3f} s: {seconds / cfengine:.2f} of it (goal: 1)")
