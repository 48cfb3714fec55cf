"""A small server, and the playbook entries that have gpuform write a unit for it."""

import json

UNITS = "/etc/systemd/system"
# It answers with what it was given. The file /run/bad has the port at which a MARK of "bad" is wrong.
SERVER = """
import http.server, json, os, pathlib, resource, sys
def main():
    port, mark = os.environ["PORT"], os.environ.get("MARK", "")
    pathlib.Path.home().joinpath(".cache").mkdir(exist_ok=True)
    is_sick = mark == "bad" and pathlib.Path("/run/bad").read_text() == port
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({
                "argv": sys.argv[1:], "uid": os.getuid(), "gid": os.getgid(), "cwd": os.getcwd(),
                "mark": mark, "path": os.environ["PATH"],
                "choices": [{"text": "Friday" if is_sick else " Thursday."}],
            }).encode())
    http.server.HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
"""


def entry(unit="web", port="8000", mark="", **more):
    url = f"http://127.0.0.1:{port}/"
    return {
        "unit": unit,
        "user": "nobody",
        "command": ["python3", "/srv/server.py"],
        "environment": {"PORT": port, "MARK": mark},
        "ready": {"get": url, "timeout": "2m"},
        "smoke": {"get": url, "expect": {"json": {"choices[0].text": {"contains": "Thursday"}}}},
    } | more


def install_server(node):
    node.write("/srv/server.py", SERVER + "main()\n")
    node.write("/run/bad", "8000")


def environment(index, version=1):
    script = f"app-{version}.data/scripts/serve"
    files = {"app.py": SERVER, script: "#!python\nfrom app import main\nmain()\n"}
    index.add("app", str(version), files)
    place = {"name": "app", "path": "/opt/venvs/app", "version": "3.11", "index": index.simple}
    return place | {"packages": [f"app=={version}"]}


def answer(node, port=8000):
    return json.loads(node.get(port) or "{}")


def unit_files(node):
    listing = "-printf '%p %y %m %l\\n' -type f -exec md5sum {} +"
    return node.sh(f"find {UNITS} /lib/systemd/system/web* {listing} 2>&1 | sort")


def show(node, name, unit="web"):
    return node.sh(f"systemctl show -P {name} {unit}")
