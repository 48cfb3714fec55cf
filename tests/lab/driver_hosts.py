"""pytest's fixtures for hosts whose driver can be changed."""

import contextlib
import json

import pytest

from lab.driver_layers import VERSIONS, offered
from lab.driver_nodes import DriverNode
from lab.nodes import boot_with_agents
from lab.serving import ServingFleet
from lab.stacks import unit


class DriverFleet(ServingFleet):
    """Its servers hold the GPUs, and need a driver that works."""

    def start_server(self, node):
        after = "[Unit]\nAfter=nvidia-fabricmanager.service"
        unit(node, f"ExecStart=/usr/bin/python3 /opt/server.py --gpu\n{after}", "model", start=True)

    def playbook(self, mark, cuda="13.0.1", driver=None, **rollout):
        more = {"requires": {"gpus": {"count": 8}}} | ({"driver": driver} if driver else {})
        return super().playbook(mark, cuda, more=more, **rollout)


class DriverHosts:
    """Boots nodes with agents and NVIDIA's repository. Other arguments are DriverNode's."""

    def __init__(self, gpuform, cleanup):
        self.gpuform, self.cleanup = gpuform, cleanup
        self.repository = None

    def create(self, count, kind, **options):
        nodes = [DriverNode(number, kind, **options) for number in range(1, count + 1)]
        for node in nodes:
            self.cleanup.callback(node.wipe)
        return nodes

    def offer(self, nodes, kind, versions=VERSIONS):
        scheme = kind if kind in ("debian", "rpm") else "ubuntu"
        self.repository = self.cleanup.enter_context(offered(scheme, *nodes, versions=versions))

    def withdraw_repository(self):
        """From now on, it refuses every connection."""
        self.repository.shutdown()
        self.repository.server_close()

    def one(self, kind="ubuntu", versions=VERSIONS, **options):
        """One node, which serves nothing."""
        (node,) = self.create(1, kind, **options)
        boot_with_agents(self.gpuform, [node])
        self.gpuform.write(
            "inventory.yaml", json.dumps({"hosts": {node.name: {"address": node.address}}})
        )
        self.offer([node], kind, versions)
        return node

    def fleet(self, count, mirror, kind="ubuntu", **options):
        """Nodes that serve, and have had no playbook."""
        fleet = DriverFleet(self.gpuform, mirror, self.create(count, kind, **options))
        self.offer(fleet.nodes, kind)
        fleet.reset()
        return fleet


@pytest.fixture
def driver_hosts(gpuform):
    with contextlib.ExitStack() as cleanup:
        yield DriverHosts(gpuform, cleanup)
