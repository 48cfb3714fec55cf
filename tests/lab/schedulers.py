"""Real schedulers for the drain commands: Debian's Slurm in a node, and Kubernetes' API server."""

import contextlib
import json
import shlex
import subprocess

from lab.dist import from_debian
from lab.programs import TOP, run, wait_until
from lab.real import from_conda_forge

SLURM_CONF = """
ClusterName=lab
SlurmctldHost=node1(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/pgid
SchedulerParameters=batch_sched_delay=0
NodeName=node1 NodeAddr=127.0.0.1
NodeName=other NodeAddr=127.0.0.2
PartitionName=main Nodes=node1,other Default=YES
"""


class Scheduler:
    """Runs the commands of deploy/ as the controller would, with the scheduler's own on PATH."""

    def __init__(self, programs, **variables):
        self.env = {"PATH": f"{TOP}/deploy:{programs}:/usr/bin:/bin"} | variables

    def __call__(self, *command, **options):
        done = run(*command, env=self.env | {"GPUFORM_ROLLOUT": "r1"}, **options)
        return done.stdout + done.stderr

    def start(self, *command):
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        return subprocess.Popen(command, env=self.env, text=True, **pipes)


class Slurm(Scheduler):
    """slurmctld and slurmd, both in node1."""

    def __init__(self, node, programs):
        super().__init__(programs)
        self.node = node
        node.copy_in(from_debian("slurm", "slurmctld, slurmd"), "/srv/slurm")
        node.write("/etc/slurm/slurm.conf", SLURM_CONF)
        # No job uses cgroups here, but slurmd's own guess fails on a machine that has both kinds.
        node.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        node.sh(
            "DEBIAN_FRONTEND=noninteractive dpkg --force-unsafe-io -i /srv/slurm/*.deb;"
            " systemctl start munge; systemctl restart slurmctld slurmd"
        )
        programs.mkdir()
        inside = f"exec {shlex.join(node.command())}"
        for name in ("scontrol", "squeue"):
            (programs / name).write_text(f'#!/bin/sh\nPATH=/usr/bin\n{inside} {name} "$@"\n')
            (programs / name).chmod(0o755)
        wait_until(lambda: self.state() == "idle none")

    def state(self, name="node1"):
        return self.node.sh(f"sinfo -h -N -n {name} -o '%T %E'", expect=None)

    def run_job(self):
        """Starts a job that runs until `end_job`."""
        work = (
            "touch /run/job; while [ -e /run/job ]; do sleep 0.1; done; echo finished >> /run/jobs"
        )
        job = self.node.sh(f"sbatch --parsable -w node1 -D /run --wrap '{work}'")
        wait_until(lambda: self.node.has("/run/job"))
        return job

    def end_job(self):
        self.node.sh("rm /run/job")


@contextlib.contextmanager
def kubernetes(folder):
    """An API server and its etcd on loopback. No kubelet runs, so pods are only records."""
    key, config = folder / "key.pem", folder / "kubeconfig"
    run("openssl", "genrsa", "-out", key, "2048")
    (folder / "tokens").write_text("lab,admin,admin,system:masters\n")
    cluster = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    settings = {
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": "lab"}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    }
    config.write_text(json.dumps(settings))
    etcd = [from_conda_forge("etcd") / "bin/etcd", f"--data-dir={folder}/etcd"]
    api = [
        from_conda_forge("kubernetes-server") / "bin/kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=10.77.0.1",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=lab",
        "--disable-admission-plugins=ServiceAccount",
    ]
    programs = from_conda_forge("kubernetes-client") / "bin"
    cluster = Scheduler(programs, KUBECONFIG=str(config), HOME=str(folder))
    with contextlib.ExitStack() as running:
        log = running.enter_context(open(folder / "log", "w"))
        for command in (etcd, api):
            server = running.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            running.callback(server.kill)
        wait_until(lambda: "Active" in cluster("kubectl", "get", "ns", "default", expect=None))
        yield cluster
