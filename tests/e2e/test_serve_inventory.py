"""`gpuform serve` follows its inventory with no restart."""

import json
import socket
import subprocess

from lab.programs import wait_until
from lab.serve import Serving
from lab.simulated import Simulated, drift, node_state
from lab.webhook import Webhook


def connections(fleet):
    """The local addresses of the connections to the simulated agents."""
    command = ["ss", "-Htn", "state", "established", f"dst 127.0.0.1:{fleet.port}"]
    return {line.split()[2] for line in subprocess.check_output(command, text=True).splitlines()}


def test_hosts_come_and_go_and_a_bad_file_changes_nothing(gpuform):
    def save(*names, **others):
        """As an editor does, by rename."""
        hosts = {name: fleet.hosts[name] for name in names} | others
        gpuform.write("next", json.dumps({"hosts": hosts}))
        (gpuform.folder / "next").rename(gpuform.folder / "inventory.yaml")

    def watched():
        return {host["host"]: host["state"] for host in serve.api("fleet")["hosts"]}

    with Simulated(gpuform, 4) as fleet, Webhook() as hook, socket.socket() as closed:
        # This port is bound and takes no connections.
        closed.bind(("127.0.0.1", 0))
        save("gpu01", "gpu02", gpu03=fleet.hosts["gpu03"] | {"port": closed.getsockname()[1]})
        fleet.tell("gpu04", node_state(drift("drift.loader", "x.conf", "it is gone")))
        with Serving(gpuform, "--alert-wait", "1s", env=hook.env) as serve:
            serve.wait_for(verified=2, unreachable=1)
            before = connections(fleet)
            assert len(before) == 2

            save("gpu03", "gpu04", gpu01=fleet.hosts["gpu01"] | {"labels": {"rack": "b2"}})
            wanted = {"gpu03": "verified", "gpu04": "drifted", "gpu01": "verified"}
            wait_until(lambda: watched() == wanted, 60)
            assert serve.api("hosts/gpu01")["labels"] == {"rack": "b2"}
            assert "gpu02" not in serve.get("metrics")
            assert hook.next()["names"] == ["gpu04"]
            # gpu01 has kept its connection, and gpu02's is closed.
            wait_until(lambda: len(connections(fleet)) == 3, 60)
            assert len(connections(fleet) & before) == 1
            assert "added gpu04; new groups or labels for gpu01; reconnecting to" in serve.log()

            for text, why in [('{"hosts": {"gpu01', "inventory.yaml:1:"), ("hosts: {}", "no host")]:
                gpuform.write("inventory.yaml", text)
                wait_until(lambda why=why: why in serve.log(), 60)
                assert serve.metric("gpuform_inventory_failing") == 1 and watched() == wanted
                assert "inventory cannot be used" in serve.api("history")["history"][0]["summary"]

            save("gpu02")
            wait_until(lambda: watched() == {"gpu02": "verified"}, 60)
            assert serve.metric("gpuform_inventory_failing") == 0
            kinds = [(one["host"], one["kind"]) for one in serve.api("history")["history"]]
            assert kinds == [("gpu03", "reachable"), ("gpu03", "unreachable")]
        assert hook.taken.empty()
