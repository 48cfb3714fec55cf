"""Containers as runc makes them under systemd's cgroups: a real scope, device filter and /dev."""

from lab.programs import wait_until

NODES = {"nvidia0": 0, "nvidiactl": 255}

# NVIDIA's legacy hook replaces the cgroup's device filter, and does not tell systemd. Taking the
# filter off leaves the same state: systemd's next one lacks the GPUs.
LIFT_FILTER = """
import ctypes, os, platform, struct, sys
DETACH, OPEN_BY_ID, QUERY, DEVICES = 9, 13, 16, 6
def bpf(command, layout, *values):
    attributes = ctypes.create_string_buffer(struct.pack(layout, *values), 128)
    number = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    result = ctypes.CDLL(None).syscall(number, command, attributes, 128)
    assert result >= 0, command
    return result
cgroup = os.open(sys.argv[1], os.O_RDONLY)
ids = (ctypes.c_uint32 * 8)()
bpf(QUERY, "IIIIQI", cgroup, DEVICES, 0, 0, ctypes.addressof(ids), len(ids))
for one in filter(None, ids):
    bpf(DETACH, "III", cgroup, bpf(OPEN_BY_ID, "I", one), DEVICES)
"""


class Container:
    """`given` is how it got its GPUs: by the legacy "hook", by "cdi", as "privileged", or "none".

    "mknod" has nodes that it made itself, and "host-dev" sees the host's /dev and uses no GPU.
    """

    def __init__(self, node, given="hook"):
        self.node, self.scope = node, f"docker-{given}.scope"
        self.cgroup = f"/sys/fs/cgroup/system.slice/{self.scope}"
        allowed = ["/dev/null rwm", "char-* m"]
        steps = ["mkdir -p /run/dev", "mount -t tmpfs tmpfs /run/dev"]
        for name, minor in NODES.items():
            node.sh(f"[ -e /dev/{name} ] || mknod -m 666 /dev/{name} c 195 {minor}")
            if given in ("hook", "privileged"):
                steps += [f"touch /run/dev/{name}", f"mount --bind /dev/{name} /run/dev/{name}"]
            if given in ("cdi", "mknod"):
                steps.append(f"mknod /run/dev/{name} c 195 {minor}")
            if given == "cdi":
                allowed.append(f"/dev/char/195:{minor} rw")
        if given != "host-dev":
            steps.append("mount --rbind /run/dev /dev")
        steps += [f"touch /run/{given}.up", "exec sleep 999"]
        node.write(f"/run/{given}.sh", "\n".join(steps))
        policy = "-p DevicePolicy=strict " + " ".join(f"-p 'DeviceAllow={one}'" for one in allowed)
        # Through a service, since the lab's commands are outside the node's cgroups.
        node.sh(
            f"systemd-run -q systemd-run -q --scope -u {self.scope} {policy * (given != 'privileged')}"
            f" unshare --mount sh -e /run/{given}.sh"
        )
        wait_until(lambda: node.has(f"/run/{given}.up"), 30)
        if given == "hook":
            node.sh(f"python3 - {self.cgroup}", input=LIFT_FILTER)

    def has_gpus(self):
        """The kernel's verdict, for a process in its cgroup."""
        may_open = " && ".join(f"[ -w /dev/{name} ]" for name in NODES)
        script = f"echo $$ > {self.cgroup}/cgroup.procs; if {may_open}; then echo yes; fi"
        return self.node.sh(script) == "yes"

    def stop(self):
        self.node.sh(f"systemctl kill -s KILL {self.scope}; systemctl stop {self.scope} || true")
