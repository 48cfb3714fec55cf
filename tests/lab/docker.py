"""A stand-in for Docker. As with the real one, its container is in a scope and not in the unit.

The container is tests/lab/units.py's server in a mount namespace, and it uses the first GPU.
"""

from lab.programs import wait_until
from lab.units import install_server

CLIENT = """#!/bin/sh
trap 'systemctl stop docker-c1.scope' TERM
systemd-run -q --scope -u docker-c1.scope -p DevicePolicy=closed unshare --mount sh -e /srv/hook.sh &
wait
"""
# As NVIDIA's legacy hook does, it mounts a device of which systemd knows nothing.
HOOK = """mkdir -p /run/dev
mount -t tmpfs tmpfs /run/dev
for name in null urandom nvidia0; do touch /run/dev/$name; mount --bind /dev/$name /run/dev/$name; done
mount --rbind /run/dev /dev
echo $$ > /run/gpu-pid
exec python3 /srv/server.py
"""
DAEMON = """#!/usr/bin/python3
import http.server, json, pathlib, socketserver
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        pid = int(pathlib.Path("/run/gpu-pid").read_text() or 0)
        runs = pathlib.Path(f"/proc/{pid}").exists()
        pages = {
            "/info": {"Runtimes": {"runc": {}}},
            "/images/server:1/json": {"Id": "sha256:1", "Config": {"Env": ["CUDA_VERSION=13.0.1"]}},
            "/containers/json": [{"Id": "c1"}] * runs,
            "/containers/c1/json": {
                "Id": "c1", "Name": "/model", "Image": "sha256:1", "State": {"Pid": pid * runs},
                "HostConfig": {"NetworkMode": "host", "DeviceRequests": [{"Driver": "nvidia"}]},
            },
            "/containers/made/json": {
                "Id": "c2", "Name": "/made", "Image": "sha256:1", "State": {"Pid": 0},
                "Config": {
                    "Image": "server:1",
                    "Env": ["HF_TOKEN=first-secret"], "Cmd": ["--api-key", "other-secret"],
                },
            },
        }
        pages["/images/sha256:1/json"] = pages["/images/server:1/json"]
        self.send_response_only(200 if self.path in pages else 404)
        self.end_headers()
        self.wfile.write(json.dumps(pages.get(self.path)).encode())
socketserver.UnixStreamServer("/run/docker.sock", Handler).serve_forever()
"""


def install_docker_stand_in(node):
    install_server(node)
    node.write("/run/gpu-pid", "")
    node.write("/srv/hook.sh", HOOK)
    node.sh("[ -e /dev/nvidia0 ] || mknod -m 666 /dev/nvidia0 c 195 0")
    node.write("/usr/bin/docker", CLIENT, 0o755)
    node.write("/usr/bin/dockerd", DAEMON, 0o755)
    node.write("/usr/bin/nvidia-container-runtime-hook", "#!/bin/sh\n", 0o755)
    node.sh("systemd-run -q -u docker dockerd")
    wait_until(lambda: node.has("/run/docker.sock"))
