"""A controller's ~/.ssh, and nodes that have only sshd. This machine's own ~/.ssh is never used."""

import json
import shlex
import shutil

import pytest

from lab.nodes import Node, lab
from lab.programs import run, wait_until


class Ssh:
    def __init__(self, controller):
        self.controller = controller
        self.folder = controller.folder / ".ssh"
        self.folder.mkdir(mode=0o700)
        self.known_hosts = self.folder / "known_hosts"
        self.hidden = []
        self.usual_key = self.key("id_ed25519")

    def key(self, name, kind="ed25519", passphrase="", *more):
        path = self.folder / name
        run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path, *more)
        return path

    def config(self, text):
        (self.folder / "config").write_text(text)

    def inventory(self, nodes, **defaults):
        hosts = {node.name: {"address": node.address} for node in nodes}
        self.controller.write("inventory.yaml", json.dumps({"defaults": defaults, "hosts": hosts}))

    def authorize(self, node, *keys, user="root"):
        """These keys, or the usual one, become the only ones that log in as `user`."""
        listed = "".join(
            key.with_name(key.name + ".pub").read_text() for key in keys or [self.usual_key]
        )
        node.sh(
            f'cd "$(getent passwd {shlex.quote(user)} | cut -d: -f6)"; mkdir -p .ssh; cat > .ssh/authorized_keys',
            input=listed,
        )

    def host_key(self, node, kind="ed25519"):
        return " ".join(node.sh(f"cat /etc/ssh/ssh_host_{kind}_key.pub").split()[:2])

    def know(self, node, name=None, kind="ed25519"):
        with self.known_hosts.open("a") as file:
            file.write(f"{name or node.address} {self.host_key(node, kind)}\n")

    def admit(self, *nodes):
        """After this, the controller logs in to them as root with no question."""
        for node in nodes:
            self.authorize(node)
            self.know(node)
            wait_until(lambda node=node: node.sh("ss -Hltn sport 22"))

    def add_user(self, node, name, password=None, sudo="NOPASSWD: ALL"):
        """A user who has the usual key. `sudo` ends its rule in sudoers; None gives it none."""
        uid = node.sh(
            f"useradd --badname -m -p '*' -s /bin/bash {shlex.quote(name)}; id -u {shlex.quote(name)}"
        )
        if password:
            node.sh("chpasswd", input=f"{name}:{password}\n")
        if sudo:
            node.write(f"/etc/sudoers.d/user{uid}", f"#{uid} ALL=(ALL) {sudo}\n", 0o440)
        self.authorize(node, user=name)

    def sshd(self, node, settings):
        """Restarts the node's sshd with these lines in place of any earlier ones."""
        node.write("/etc/ssh/sshd_config.d/test.conf", settings + "\n")
        node.sh("systemctl reset-failed ssh; systemctl restart ssh")

    def behind(self, jump, *nodes):
        """From now on the controller reaches `nodes` only through `jump`, by ~/.ssh/config."""
        for node in nodes:
            run("ip", "route", "add", "unreachable", node.address)
            self.hidden.append(node)
        self.config(
            f"Host {' '.join(node.address for node in nodes)}\n  ProxyJump {jump.address}\n"
        )

    def forget_fleet(self):
        """The controller is as if `init` had never run."""
        shutil.rmtree(self.controller.folder / "state")


@pytest.fixture
def ssh(gpuform):
    made = Ssh(gpuform)
    yield made
    for node in made.hidden:
        run("ip", "route", "delete", "unreachable", node.address)


@pytest.fixture
def bare(ssh):
    """Boots nodes with no agent, admits the controller, and lists them in the inventory."""
    nodes = []

    def start(count):
        nodes.extend(Node(number) for number in range(1, count + 1))
        lab("up", *(node.number for node in nodes))
        ssh.admit(*nodes)
        ssh.inventory(nodes)
        return nodes

    yield start
    for node in nodes:
        node.wipe()
