"""Enrolling 8 nodes, and a run over SSH that changes nothing, against Ansible's."""

from bench.test_no_change import time_ansible
from bench.timing import median_seconds


def test_enrolling_and_a_no_change_apply_over_ssh(gpuform, ssh, bare, demo_playbook):
    nodes = bare(8)

    def everywhere(outcome, *command):
        def action():
            assert [r["outcome"] for r in gpuform.hosts(*command, "--yes")] == [outcome] * len(
                nodes
            )

        return action

    enrolling = median_seconds(everywhere("changed", "enroll"), 1)
    again = median_seconds(everywhere("unchanged", "enroll"), 3)
    gpuform("unenroll", "all", "--yes")

    ansible = time_ansible(nodes, gpuform.folder)
    ssh.admit(*nodes)
    gpuform("apply", demo_playbook, "--ssh", "--yes")
    ours = median_seconds(everywhere("unchanged", "apply", demo_playbook, "--ssh"), 7)
    print(f"""
Enrolling 8 bare nodes      {enrolling:.1f} s, and {again:.1f} s when nothing differs
No-change run over SSH      Ansible {ansible:.1f} s, gpuform {ours:.2f} s: {ansible / ours:.0f} times faster (goal: 10)""")
