"""The dashboard's server as programs meet it: its JSON, and whom it answers."""

import http.client
import json
import socket
import ssl
from urllib.parse import urlsplit

import pytest

from lab.browser import certificate
from lab.fixtures import HUB
from lab.programs import wait_until
from lab.serve import Serving
from lab.simulated import Simulated, drift, node_state, now

TOKEN = "0123456789abcdef0123456789abcdef"
FACTS = [
    "/metrics",
    *(f"/api/v1/{name}" for name in ("fleet", "hosts/gpu01", "history", "rollout")),
]


@pytest.fixture
def fleet(gpuform):
    with Simulated(gpuform, 3) as agents:
        yield agents


def ask(serve, path, method="GET", trust=None, body=None, **headers):
    place = urlsplit(serve.url).netloc
    connection = (
        http.client.HTTPSConnection(place, timeout=15, context=trust)
        if trust
        else http.client.HTTPConnection(place, timeout=15)
    )
    try:
        connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


def test_an_inventorys_secrets_are_not_shown_as_labels(gpuform, fleet):
    gpuform.write(
        "hosts.ini",
        f"gpu01 ansible_host=127.0.0.1 gpuform_port={fleet.port} rack=b2 hf_token=s3cret "
        "mirror=https://me:s3cret@example.com/simple",
    )
    with Serving(gpuform, "-i", "hosts.ini") as serve:
        assert [path for path in FACTS if "s3cret" in ask(serve, path).text] == []
        assert json.loads(ask(serve, "/api/v1/fleet").text)["hosts"][0]["labels"]["rack"] == "b2"


def test_the_json_tells_hosts_causes_and_history(gpuform, fleet):
    gone = drift("drift.loader", "libnvrtc.so.13", "it is gone", consequence="nothing compiles")
    events = [{"number": 1, "at": now(), "kind": "DRIFTED", "summary": "it is gone"}]
    with Serving(gpuform) as serve:

        def get(path):
            return json.loads(serve.get(f"api/v1/{path}"))

        serve.wait_for(verified=3)
        wait_until(lambda: {host["state"] for host in get("fleet")["hosts"]} == {"verified"}, 30)
        tag = ask(serve, "/api/v1/fleet").headers["ETag"]
        same = ask(serve, "/api/v1/fleet", If_None_Match=tag)
        assert (same.status, same.text) == (304, "")

        fleet.tell("gpu0[12]", node_state(gone, events=events))
        cause = {"state": "drifted", "breaks": True, "hosts": ["gpu01", "gpu02"]}
        cause |= {"summary": "it is gone", "consequence": "nothing compiles"}
        wait_until(lambda: get("fleet")["causes"] == [cause], 30)
        assert ask(serve, "/api/v1/fleet", If_None_Match=tag).status == 200
        host = get("hosts/gpu02")
        assert (host["schema"], host["state"], host["generation"]) == (1, "drifted", 4)
        assert host["report"]["drifts"][0]["subject"] == "libnvrtc.so.13"
        wait_until(lambda: get("history?host=gpu02&n=1")["history"], 30)
        (event,) = get("history?host=gpu02&n=1")["history"]
        assert (event["host"], event["kind"]) == ("gpu02", "drifted")
        assert get("rollout") == {"schema": 1, "rollout": None}

        for path, status, words in [
            ("/api/v1/hosts/gpu99", 404, "no host 'gpu99'"),
            ("/api/v1/hosts/%ff%0d", 404, "no host"),
            ("/api/v1/history?n=-1", 400, "from 1 to 1000"),
            ("/../inventory.yaml", 404, "no such page"),
        ]:
            response = ask(serve, path)
            assert response.status == status and words in json.loads(response.text)["error"]


def test_one_failure_to_connect_is_one_cause_whatever_the_address(gpuform):
    with socket.socket() as closed:
        closed.bind(("", 0))
        port = closed.getsockname()[1]
        hosts = {f"gpu{n}": {"address": f"127.0.0.{n}", "port": port} for n in (1, 2, 3)}
        gpuform.write("inventory.yaml", json.dumps({"hosts": hosts}))
        with Serving(gpuform) as serve:
            wait_until(lambda: serve.get("api/v1/fleet").count("connecting") == 0, 30)
            (cause,) = json.loads(serve.get("api/v1/fleet"))["causes"]
            assert cause["summary"].endswith("of HOST: Connection refused")
            assert cause["hosts"] == list(hosts)
            never = json.loads(serve.get("api/v1/hosts/gpu2"))
            assert (never["heard_at"], never["generation"], never["report"]) == (None, None, None)


def test_on_loopback_it_only_reads_and_only_under_its_own_names(gpuform, fleet):
    with Serving(gpuform) as serve:
        for name in ("localhost:9000", "127.0.0.1", "[::1]:7448"):
            assert ask(serve, "/api/v1/fleet", Host=name).status == 200
        for name in ("www.example.com", "127.0.0.1.example.com", "localhost.example.com:80", ""):
            assert {ask(serve, path, Host=name).status for path in ["/", *FACTS]} == {403}
        for method in ("POST", "PUT", "DELETE"):
            assert ask(serve, "/api/v1/fleet", method, body="{}").status == 405
        policy = ask(serve, "/").headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy

        place = urlsplit(serve.url)
        stalled = [socket.create_connection((place.hostname, place.port)) for _ in range(20)]
        for connection in stalled:
            connection.sendall(b"GET / HT")
        assert "gpuform_hosts" in ask(serve, "/metrics").text
        for connection in stalled:
            connection.close()


def test_another_address_answers_only_over_tls_and_to_the_token(gpuform, fleet):
    flags = [*certificate(gpuform.folder, HUB), "--token-file", gpuform.write("t", TOKEN + "\n")]
    trust = ssl.create_default_context(cafile=gpuform.folder / "web.pem")
    with Serving(gpuform, "--listen", f"{HUB}:0", *flags) as serve:
        assert serve.url.startswith(f"https://{HUB}:")
        for path in FACTS:
            assert ask(serve, path, trust=trust, Authorization=f"Bearer {TOKEN}").status == 200
            assert ask(serve, f"{path}?token={TOKEN}", trust=trust).status == 401
            for wrong in ("Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", f"Basic {TOKEN}"):
                assert ask(serve, path, trust=trust, Authorization=wrong).status == 401
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            ask(serve, "/metrics", Authorization=f"Bearer {TOKEN}")
        assert TOKEN[:-1] not in serve.log()


def test_bad_settings_are_refused_with_their_cause(gpuform, fleet):
    tls = certificate(gpuform.folder, HUB)
    certificate(gpuform.folder, HUB, "other")
    token = ["--token-file", gpuform.write("token", TOKEN)]
    local, other = ["--listen", "127.0.0.1:0"], ["--listen", f"{HUB}:0"]
    for flags, words in [
        (other, "Add --tls-cert FILE --tls-key FILE --token-file FILE"),
        (other + tls, "Add --token-file FILE"),
        (other + token, "needs TLS and a token"),
        (local + tls[:2], "Add --tls-key FILE"),
        (local + tls[:3] + ["other.key"], "other.key is not the key of web.pem"),
        (local + tls[:3] + ["web.pem"], "web.pem: not a PEM key"),
        (local + ["--tls-cert", "token"] + tls[2:], "token: not a PEM certificate"),
        (local + ["--token-file", gpuform.write("short", "hunter2")], "short: a token is one line"),
        (["--listen", "127.0.0.1:70000"], "not an IP address and a port"),
        (["--listen", "7448"], "not an IP address and a port"),
    ]:
        errors = gpuform("serve", *flags, expect=2).stderr
        assert words in errors and "hunter2" not in errors
    taken = gpuform("serve", "--listen", f"127.0.0.1:{fleet.port}", expect=1)
    assert "Address already in use" in taken.stderr
