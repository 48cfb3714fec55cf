"""Every secret here holds MARK, which must show in nothing that gpuform prints, serves or keeps."""

import base64
import json

from lab.programs import wait_until
from lab.serve import Serving
from lab.stacks import unit
from lab.tenant import environment

MARK = "Zq7x"
LOGIN = f"me{MARK}:pw{MARK}"
BASIC = "Basic " + base64.b64encode(LOGIN.encode()).decode()
VARIABLES = "/etc/systemd/system/model.service.d/90-gpuform.env"
# It tells its secrets to anyone, and after no word that would give them away.
SERVER = """
import http.server, os, sys, urllib.parse
def tell(*more):
    values = [os.environ[name] for name in ("HF_TOKEN", "OWN_KEY", "IN_FILE", "MADE_SECRET")]
    values += [urllib.parse.urlsplit(os.environ["STORE"]).password, sys.argv[2], *more]
    for value in values:
        print("could not use", value, flush=True)
    return "." * 285 + " ".join(values)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if os.path.exists("/run/sick" + self.path[1:6]) else 200)
        self.end_headers()
        self.wfile.write(tell(self.headers["X-Who"].split()[1], self.path.split("=")[1]).encode())
    def log_message(self, *_):
        pass
tell()
http.server.HTTPServer(("127.0.0.1", 30000), Handler).serve_forever()
"""
START = f"""#!/bin/sh
export MADE_SECRET="$(echo made{MARK} | rev | rev)"
exec /usr/bin/python3 /opt/server.py "$@"
"""


def clean(gpuform, *arguments, expect=0, forms=([], ["--json"]), **options):
    """Runs a command for people and for programs, and returns all that it printed."""
    done = [gpuform(*arguments, *form, expect=expect, **options) for form in forms]
    said = "".join(one.stdout + one.stderr for one in done)
    assert MARK not in said, said
    return said


def holders(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and not file.is_symlink()]
    return {str(file.relative_to(folder)) for file in files if MARK.encode() in file.read_bytes()}


def on_node(node):
    """The files of gpuform's that hold a secret. Its log must hold none."""
    log = node.sh("journalctl --sync; journalctl -u gpuform-agent")
    assert "outcome" in log and MARK not in log, log
    return node.sh(f"grep -rl {MARK} /var/lib/gpuform /opt/gpuform || true").split()


def with_login(url, login=LOGIN):
    return url.replace("//", f"//{login}@")


def test_logins_of_mirrors_and_indexes(gpuform, node, server, index, toolkit, cold_cache):
    server.authorization = index.authorization = BASIC
    wheel = index.add("direct", "1.0").name
    variables = {"mirror": with_login(server.url)}
    variables["wheel"] = with_login(f"{index.url}/{wheel}?sig=q{MARK}")
    hosts = {"node1": {"address": node.address, "vars": variables}}
    gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
    gpuform.env["PIP_CONFIG_FILE"] = gpuform.write(
        "pip.conf", f"[global]\nindex-url = {with_login(index.simple)}\n"
    )
    gpuform.env["PIP_EXTRA_INDEX_URL"] = with_login(index.simple)
    stack = environment(index, "/opt/env", packages=["tool", "${wheel}"])
    del stack["python"][0]["index"]
    play = gpuform.playbook(stack | {"toolkits": [toolkit("13.0.1", mirror="${mirror}")]})

    for command in (["lock"], ["plan"], ["plan", "--explain", "node1"], ["apply", "--yes"]):
        clean(gpuform, command[0], play, *command[1:])
    assert "test.bundle" in clean(gpuform, "bundle", play)
    assert "test" in clean(gpuform, "history")
    assert holders(gpuform.folder) == {"inventory.yaml", "pip.conf"}
    assert on_node(node) == []


def test_a_token_in_a_query_is_sent_and_not_kept(gpuform, server, index, toolkit, cold_cache):
    query = index.query = f"?sig=a/{MARK}"
    stack = environment(index, "/opt/env")
    stack["python"][0]["index"] += query
    play = gpuform.playbook(stack | {"toolkits": [toolkit("13.0.1", mirror=server.url + query)]})
    clean(gpuform, "lock", play, "--fetch", "linux-x86_64")
    assert server.archive_requests() and all(path.endswith(query) for path, _ in server.requests)
    assert holders(gpuform.folder) == {"play.yaml"}


def test_logins_in_errors(gpuform, server, index, toolkit, cold_cache):
    host = server.url.removeprefix("http://")
    places = [
        with_login(f"{server.url}/none"),
        with_login(f"{server.url}/none", f"token{MARK}"),
        with_login(f"{server.url}/none", f"me:a/{MARK}?{MARK}"),
        f"{server.url}/none?user=me@127.0.0.1&token={MARK}",
        f"gopher://{LOGIN}@{host}",
        # A login that reads as a host and a path, up to its #.
        with_login(f"{server.url}/none", f"{host}/{MARK}#x"),
    ]
    attempts = [{"toolkits": [toolkit("13.0.1", mirror=place)]} for place in places]
    for place in (places[0], places[3], places[5]):
        attempts += [
            {"toolkits": [toolkit("13.0.1", mirror=place, source="pypi")]},
            environment(index, "/opt/env", find_links=[place]),
            environment(index, "/opt/env", indexes={place: ["tool"]}),
            environment(index, "/opt/env", requirements=[place]),
            environment(index, "/opt/env", packages=[f"tool @ {place}"]),
            {"python": [{"name": "a", "path": "/a", "as_found": True, "packages": [place]}]},
            {"services": [{"unit": "a", "ready": {"get": place.replace("http", "https")}}]},
        ]
    # uv's own complaint names the index.
    missing = environment(index, "/opt/env", packages=["none"])
    missing["python"][0]["index"] = with_login(index.simple)
    for stack in [*attempts, missing]:
        assert "error" in clean(gpuform, "lock", gpuform.playbook(stack), expect=None), stack

    play = gpuform.playbook({"toolkits": [toolkit("13.0.1")]})
    for proxy in (f"http://{LOGIN}@127.0.0.1:port", f"{LOGIN}@127.0.0.1:port"):
        assert "proxy" in clean(gpuform, "lock", play, expect=1, env={"http_proxy": proxy})
    assert holders(gpuform.folder) == set()


def test_a_service_that_tells_its_secrets(gpuform, node):
    node.write("/opt/server.py", SERVER)
    node.write("/opt/start", START, 0o755)
    node.write("/etc/model.env", f"IN_FILE='a-long-value-{MARK}'\n", 0o600)
    node.write("/etc/headers", f"X-Who: Scheme head{MARK}\n", 0o600)
    settings = f'Environment="OWN_KEY=two {MARK} words"\nEnvironmentFile=/etc/model.env'
    unit(node, f"{settings}\nExecStart=/opt/start --api-key flag{MARK}", "model")

    def stack(token):
        service = {"unit": "model"}
        service["environment"] = {
            "HF_TOKEN": token,
            "DB_PASS": f"db{MARK}",
            "STORE": f"s3://{LOGIN}@store.example.com",
        }
        for key in ("ready", "smoke"):
            url = f"http://127.0.0.1:30000/{key}?k=query{MARK}"
            service[key] = {"get": url, "headers_file": "/etc/headers"}
        return gpuform.playbook({"services": [service]})

    with Serving(gpuform) as serve:
        clean(gpuform, "plan", stack(f"hf_1{MARK}"), "--explain", "node1")
        clean(gpuform, "apply", "play.yaml", "--yes")
        node.sh("touch /run/sicksmoke")
        said = clean(gpuform, "apply", stack(f"hf_2{MARK}"), "--yes", expect=1, forms=[[]])
        assert "answered 500" in said and said.count("could not use (hidden)") >= 8
        assert "could not use" in clean(gpuform, "status", "--verify", expect=1, forms=[["--json"]])

        node.sh(f"touch /run/sickready; sed -i s/hf_1/hf_3/ {VARIABLES}")
        wait_until(lambda: "HF_TOKEN was changed" in serve.get("api/v1/hosts/node1"))
        for command in (["status"], ["drift"], ["drift", "accept", "node1"], ["history"]):
            clean(gpuform, *command, expect=None)
        clean(gpuform, "doctor", "--unit", "model", expect=None, forms=[["--json"]])
        api = ["fleet", "hosts/node1", "history", "rollout"]
        for page in ["", "metrics", *(f"api/v1/{name}" for name in api)]:
            assert MARK not in serve.get(page), page

    # The stack itself holds the playbook's variables, in files that only their owner can reach.
    assert holders(gpuform.folder) <= {"play.yaml", "state/rollouts.db"}
    assert (gpuform.folder / "state/rollouts.db").stat().st_mode & 0o077 == 0
    assert set(on_node(node)) == {"/var/lib/gpuform/state.db", "/var/lib/gpuform/state.spare"}
    assert node.sh("stat -c %a /var/lib/gpuform") == "700"
