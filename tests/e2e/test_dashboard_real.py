"""The dashboard with real agents, a real rollout and a real drift."""

import json
import re

from playwright.sync_api import expect

from lab.browser import chromium, expect_counts, part, tab, tile
from lab.serve import Serving


def test_real_nodes_are_rolled_out_to_and_one_drifts(gpuform, boot, toolkit):
    nodes = boot(2)
    hook = "until [ -s status ]; do sleep 0.1; done; xargs test 0 = <status"
    drain = {"before": ["sh", "-c", hook], "after": ["true"]}
    hosts = {node.name: {"address": node.address} for node in nodes}
    gpuform.write("inventory.yaml", json.dumps({"defaults": {"drain": drain}, "hosts": hosts}))
    for node in nodes:
        node.simulate_gpus()
    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    playbook = gpuform.playbook(stack | {"libraries": ["libcudart.so.13"]})
    with (
        chromium() as browser,
        Serving(gpuform) as serve,
        tab(browser, serve.url + "?host=node1") as page,
    ):
        expect_counts(page, unmanaged=2)
        rollout = page.locator("#rollout")
        with gpuform.start("apply", playbook, "--yes") as applying:
            try:
                expect(rollout).to_contain_text(re.compile("running.*apply of test.*0 of 2 done"))
                expect(rollout.locator(".turn").first).to_contain_text("drainingnode1")
                expect(tile(page, "node1")).to_contain_text("draining")
            finally:
                gpuform.write("status", "1")
                applying.communicate()
        expect(rollout).to_contain_text(re.compile("stopped.*gpuform rollout resume 1"))
        expect(rollout.locator(".turn").first).to_contain_text("it could not be drained")
        gpuform.write("status", "0")
        gpuform("rollout", "resume")
        expect(rollout).to_contain_text(re.compile("finished.*2 of 2 done"))
        expect_counts(page, verified=2)
        expect(part(page, "GPUs")).to_contain_text("8 × NVIDIA RTX PRO 6000")
        expect(part(page, "Checks")).to_contain_text("libcudart.so.13")

        nodes[0].sh("rm /etc/ld.so.conf.d/00-gpuform.conf; ldconfig")
        expect_counts(page, breaking=1)
        expect(part(page, "Drifts")).to_contain_text("00-gpuform.conf")
        expect(part(page, "History")).to_contain_text("drifted")
        gpuform("apply", playbook, "--yes")
        expect_counts(page, verified=2)
