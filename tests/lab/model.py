"""A node with a managed environment at /opt/venvs/app, and model.service that runs from it."""

import json

import pytest

from lab.programs import wait_until
from lab.stacks import unit

APP = "/opt/venvs/app"
SITE = f"{APP}/lib/python3.11/site-packages"
# It stands in for a model server: it loads for a while, may die of it, and listens if it has a port.
SERVER = """
import http.server, os, socket, sys, time
def main():
    # As NCCL does while the model loads.
    rendezvous = socket.create_server(("127.0.0.1", 0))
    time.sleep(float(os.environ.get("LOADS_FOR", 0)))
    if os.environ.get("DIES") or not os.path.isdir("/srv/model"):
        sys.exit("no weights")
    port = sys.argv[2] if sys.argv[1:2] == ["--port"] else os.environ.get("LISTEN")
    if not port:
        time.sleep(1e6)
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            import app.late
            self.send_response(200)
            self.end_headers()
            self.wfile.write(app.late.VERSION.encode())
    http.server.HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
"""
# As Triton names the folder of a kernel.
KERNEL = "Q" * 52


class Model:
    def __init__(self, gpuform, node, index):
        self.gpuform, self.node, self.index = gpuform, node, index
        for version in range(1, 6):
            files = {
                "app/__init__.py": SERVER,
                "app/__main__.py": "from app import main\nmain()\n",
                "app/late.py": f"VERSION = '{version}'\n",
                f"app-{version}.data/scripts/app": "#!python\nfrom app import main\nmain()\n",
                f"app-{version}.data/data/share/app/defaults": "",
            }
            index.add("app", str(version), files)
        node.sh("useradd -m serve; mkdir -p /srv/model /opt/venvs")

    def unit(self, settings="", start=f"{APP}/bin/python -m app --port 30000"):
        unit(self.node, f"User=serve\nExecStart={start}\n{settings}", "model")

    def stack(self, version=1, path=APP, **service):
        python = {"name": "app", "path": path, "version": "3.11", "index": self.index.simple}
        return {
            "python": [python | {"packages": [f"app=={version}"], "imports": ["app"]}],
            "services": [{"unit": "model", "python": "app"} | service],
        }

    def apply(self, stack, *arguments, expect=0, **top):
        playbook = self.gpuform.write(
            "play.yaml", json.dumps({"name": "test", "stack": stack} | top)
        )
        return self.gpuform.host("apply", playbook, "--yes", *arguments, expect=expect)

    def __call__(self, command, *arguments, expect=0):
        yes = ["--yes"] if command in ("rollback", "repair", "gc") else []
        return self.gpuform.host(command, "node1", *arguments, *yes, expect=expect)

    def run(self, name="model"):
        """Stands for one run of the unit. Empty while it is stopped."""
        return self.node.sh(f"systemctl show -P InvocationID {name}")

    def answer(self):
        return self.node.get(30000)

    def restart_by_hand(self):
        self.node.sh("systemctl restart model")
        wait_until(self.answer)

    def places_of(self, name):
        return self.node.sh(
            f"find /opt /usr/local /home /data -name {name} 2>/dev/null || true"
        ).split()


@pytest.fixture
def model(gpuform, node, index):
    made = Model(gpuform, node, index)
    made.unit()
    return made
