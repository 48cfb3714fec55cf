"""A run that changes nothing, on 8 nodes: gpuform against Ansible, in one run on one machine."""

from pathlib import Path

from bench.timing import median_seconds
from lab.programs import run


def time_ansible(nodes, folder):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key")
    for node in nodes:
        node.write("/root/.ssh/authorized_keys", (folder / "key.pub").read_text(), 0o600)
        node.sh(
            "mkdir -p /usr/local/cuda-12.4/include; cd /usr/local/cuda-12.4/include; touch $(seq -f h%02g.h 15)"
        )
    env = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_FORKS": str(len(nodes)),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder),
        "ANSIBLE_SSH_ARGS": "-F none -o ControlMaster=auto -o ControlPersist=30s"
        f" -o StrictHostKeyChecking=accept-new -o UserKnownHostsFile={folder}/known_hosts",
    }
    hosts = ",".join(node.address for node in nodes) + ","
    command = [
        "ansible-playbook",
        "-i",
        hosts,
        "--key-file",
        folder / "key",
        Path(__file__).parent / "site.yml",
    ]

    def unchanged():
        assert run(*command, env=env).stdout.count("changed=0") == len(nodes)

    run(*command, env=env)
    return median_seconds(unchanged, 3)


def test_no_change_apply(gpuform, boot, demo_playbook):
    nodes = boot(8)
    ansible = time_ansible(nodes, gpuform.folder)
    fresh = max(node.agent_memory_kib("VmRSS") for node in nodes)

    def unchanged():
        reports = gpuform.hosts("apply", demo_playbook)
        assert [(r["outcome"], r["state"]) for r in reports] == [("unchanged", "verified")] * 8

    gpuform("apply", demo_playbook, "--yes")
    ours = median_seconds(unchanged, 15)
    idle = max(node.agent_memory_kib("VmRSS") for node in nodes)
    peak = max(node.agent_memory_kib("VmHWM") for node in nodes)
    sent = int(nodes[0].sh("du -sk /var/lib/gpuform/blobs | cut -f1"))
    print(f"""
No-change run on 8 nodes    Ansible {ansible:.1f} s, gpuform {ours:.3f} s: {ansible / ours:.0f} times faster (goal: 100)
Idle agent, resident        {fresh / 1024:.1f} MiB when started, {idle / 1024:.1f} MiB after these runs (goal: 20)
Agent's peak, resident      {peak / 1024:.1f} MiB, while it received and unpacked {sent / 1024:.0f} MiB""")
