"""Playbooks and inventories that would give a host a wrong stack, which would then verify."""

import json
import re

import pytest

from lab.programs import TOP
from lab.pyyaml import as_an_editor_reads
from lab.reports import finding
from lab.wheels import Index


def test_jinja_refuses_only_the_hosts_that_use_it(gpuform, boot):
    good, bad = boot(2)
    gpuform.write(
        "hosts.ini",
        f"""node1 ansible_host={good.address} tool=bash unused="{{{{ lookup('env', 'X') }}}}"
node2 ansible_host={bad.address} tool="{{{{ ansible_default_ipv4.interface }}}}"
other ansible_host="{{{{ lookup('env', 'ADDRESS') }}}}" tool=bash
""",
    )
    playbook = gpuform.playbook({"packages": ["${tool}"]})
    apply = ["apply", playbook, "-i", "hosts.ini", "-y"]
    assert gpuform.host(*apply, "--limit", "node1")["state"] == "verified"
    first, second, third = gpuform.hosts(*apply, expect=1)
    assert first["state"] == "verified" and second["outcome"] == "refused"
    assert "hosts.ini:2:" in finding(second, "inventory.variable")["summary"]
    assert "`ansible_host`" in finding(third, "inventory.variable")["summary"]
    over_ssh = gpuform.host("status", "other", "-i", "hosts.ini", "--ssh", expect=1)
    assert finding(over_ssh, "inventory.variable")


def test_jinja_never_reaches_a_service(gpuform):
    service = {"unit": "model", "environment": {"NCCL_SOCKET_IFNAME": "${nic}"}}
    playbook = gpuform.playbook({"services": [service]})
    gpuform.write("hosts.ini", 'a nic=eth0\nb nic="{{ ansible_default_ipv4.interface }}"\n')
    explain = ["plan", playbook, "-i", "hosts.ini", "--explain"]
    assert "eth0" in gpuform(*explain, "a").stdout
    for command in ([*explain, "b"], ["lock", playbook, "-i", "hosts.ini"]):
        assert gpuform.json(*command, expect=2)["id"] == "inventory.variable"


def test_an_empty_environment_is_not_built(gpuform, node, tmp_path):
    with Index(tmp_path / "index") as index:
        index.add("tool", "1.0")
        python = {"name": "env", "path": "/opt/env", "version": "3.11", "index": index.simple}
        playbook = gpuform.playbook({"python": [python | {"requirements": "requirements.txt"}]})
        gpuform.write("requirements.txt", "# tool\n")
        assert "names no package" in gpuform("apply", playbook, "-y", expect=2).stderr
        gpuform.write("requirements.txt", "tool; sys_platform == 'win32'\n")
        finding(gpuform.host("apply", playbook, "-y", expect=1), "python.empty")
        assert not node.has("/opt/env")
        gpuform.write("requirements.txt", "tool\n")
        assert gpuform.host("plan", playbook)["changes"]


# What each server answers when its kernels are broken: all is in order but the text.
SGLANG = {
    "text": "!!!!",
    "output_ids": [0, 0, 0, 0],
    "meta_info": {
        "id": "0123456789abcdef0123456789abcdef",
        "finish_reason": {"type": "length", "length": 4},
        "prompt_tokens": 5,
        "weight_version": "default",
        "completion_tokens": 4,
        "cached_tokens": 0,
        "e2e_latency": 0.04,
    },
}
VLLM = {
    "id": "cmpl-0123456789abcdef0123456789abcdef",
    "object": "text_completion",
    "created": 1767225600,
    "model": "/srv/model",
    "choices": [{"index": 0, "text": "!!!!", "logprobs": None, "finish_reason": "length"}],
    "usage": {"prompt_tokens": 5, "total_tokens": 9, "completion_tokens": 4},
}
PAGES = [TOP / "README.md", *TOP.glob("docs/*.md"), *TOP.glob("playbooks/*.yaml")]


@pytest.mark.parametrize(
    "page", sorted(page.name for page in PAGES if re.search(r"^ +smoke:", page.read_text(), re.M))
)
def test_a_shipped_smoke_request_tests_the_generated_text(page):
    (text,) = (one.read_text() for one in PAGES if one.name == page)
    blocks = [match[0] for match in re.finditer(r"^( +)smoke:.*\n(?:\1 .*\n)*", text, re.M)]
    for block in as_an_editor_reads(blocks):
        smoke = block["smoke"]
        ((path, test),) = smoke["expect"]["json"].items()
        assert path.endswith(("text", "content"))
        assert test["contains"] not in json.dumps([SGLANG, VLLM, smoke["json"]])
