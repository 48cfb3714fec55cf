"""What reading input costs at a large fleet's size, and at ten times that."""

import json
import os
import subprocess

from lab.programs import BIN, TOP

USUAL = 1000
PLAYBOOK = (TOP / "playbooks/sglang-blackwell.yaml").read_text()


def own(size):
    hosts = "".join(
        f"  gpu{n}: {{labels: {{rack: r{n // 8}}}, vars: {{venv: /opt/v{n}}}}}\n"
        for n in range(size)
    )
    groups = "".join(f"  r{n}: {{hosts: 'gpu[{n}-{n + 7}]'}}\n" for n in range(0, size, 8))
    return f"groups:\n{groups}hosts:\n{hosts}"


def ansible_ini(size):
    racks = range(0, size, 8)
    text = "[all:vars]\n" + "".join(f"v{n}={{{{ inventory_hostname }}}}\n" for n in range(20))
    text += "".join(f"[r{n}]\ngpu[{n}:{n + 7}] rack=r{n}\n" for n in racks)
    return text + "[gpu:children]\n" + "".join(f"r{n}\n" for n in racks)


def ansible_json(size):
    hosts = {f"gpu{n}": {"rack": f"r{n // 8}", "venv": f"/opt/v{n}"} for n in range(size)}
    return json.dumps({"_meta": {"hostvars": hosts}, "gpu": {"hosts": list(hosts)}}, indent=4)


def picked(size):
    terms = [f"gpu{n}" for n in range(size)] + [f"!rack=r{n}" for n in range(0, size // 8, 2)]
    return json.dumps({"hosts": terms})


def long_lists(size):
    python = {"name": "a", "path": "/opt/a", "version": "3.12"}
    python |= {"packages": [f"p{n}==1.0" for n in range(size)]}
    python |= {"imports": [f"p{n}" for n in range(size)]}
    services = [{"unit": f"s{n}", "python": "a"} for n in range(size)]
    return json.dumps({"stack": {"python": python, "services": services}}, indent=1)


# Each gives a playbook and an inventory.
CASES = {
    "hosts, each with a stack of its own": lambda size: (PLAYBOOK, own(size)),
    "hosts in Ansible's INI, 21 variables each": lambda size: ("name: a", ansible_ini(size)),
    "hosts in Ansible's JSON": lambda size: ("name: a", ansible_json(size)),
    "hosts picked by name and label": lambda size: (picked(size), own(size)),
    "packages, imports and services": lambda size: (long_lists(size), own(8)),
}


def cost(folder, playbook, inventory):
    """The least processor time of three runs."""
    (folder / "p.yaml").write_text(playbook)
    (folder / "i").write_text(inventory)
    samples = []
    for _ in range(3):
        command = [BIN / "gpuform", "validate", "p.yaml", "-i", "i"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        samples.append(usage.ru_utime + usage.ru_stime)
    return min(samples)


def test_cost_grows_linearly(tmp_path):
    start = cost(tmp_path, "name: a", "hosts: a")
    print(
        f"\nProcessor time of `gpuform validate`, less the {start * 1000:.0f} ms that it starts in"
    )
    print(f"{'':44}{USUAL:>9,}{USUAL * 10:>10,}  ratio")
    for name, make in CASES.items():
        usual, large = (cost(tmp_path, *make(size)) - start for size in (USUAL, USUAL * 10))
        print(f"{name:44}{usual * 1000:6.0f} ms{large * 1000:7.0f} ms{large / usual:7.1f}")
        # Linear is 10, and quadratic 100.
        assert large / usual < 25
