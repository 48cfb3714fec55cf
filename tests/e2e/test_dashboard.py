"""The dashboard of a real `gpuform serve`, in headless Chromium."""

import json
import re
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from lab.browser import certificate, chromium, count, expect_counts, part, tab, tile
from lab.fixtures import HUB
from lab.serve import Serving
from lab.simulated import Simulated, drift, hardware, node_state, now, with_torch

# On one worker, so that Chromium starts once.
pytestmark = pytest.mark.xdist_group("dashboard")

TORCH = "torch 2.9.1+cu130 became 2.10.0"
NO_RESTART = "sglang.service still serves but will not survive a restart"
REPOINTED = "/usr/local/cuda now leads to cuda-12.8"


def torch(**more):
    return drift("drift.python", "/opt/venvs/sglang", TORCH, consequence=NO_RESTART, **more)


def repointed():
    return drift("drift.toolkit", "/usr/local/cuda", REPOINTED)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def fleet(gpuform):
    """40 hosts in four racks. The first ten are in a group."""
    with Simulated(gpuform, 40) as agents:
        for index, host in enumerate(agents.hosts.values()):
            host["labels"] = {"rack": f"r{index // 10 + 1}"}
        groups = {"serving": {"hosts": agents.names[:10]}}
        gpuform.write("inventory.yaml", json.dumps({"hosts": agents.hosts, "groups": groups}))
        yield agents


@pytest.fixture
def serve(gpuform, fleet):
    with Serving(gpuform) as started:
        yield started


@pytest.fixture
def page(browser, serve):
    with tab(browser, serve.url) as opened:
        expect_counts(opened, verified=40)
        yield opened


def expect_hosts(page, *numbers):
    expect(page.locator(".tile span")).to_have_text([f"gpu{number:02}" for number in numbers])


def style(element, name, pseudo=None):
    script = "(element, [name, pseudo]) => getComputedStyle(element, pseudo)[name]"
    return element.evaluate(script, [name, pseudo])


def test_each_state_has_its_own_sign_and_one_cause_is_shown_once(page, fleet):
    fleet.tell("gpu0[1-8]", node_state(torch()))
    fleet.tell("gpu09", node_state(repointed(), torch()))
    fleet.tell("gpu10", node_state(repointed()))
    for host, state in {"gpu11": "FAILED", "gpu12": "PENDING", "gpu13": "UNMANAGED"}.items():
        fleet.tell(host, node_state(report={"state": state}))
    fleet.mode("gpu1[4-6]", "down")
    expect_counts(
        page, breaking=9, drifted=1, failed=1, pending=1, unmanaged=1, unreachable=3, verified=24
    )
    states = ["breaking drift", "drifted", "failed", "pending", "unmanaged", "unreachable"]
    hosts = dict(zip(fleet.names[8:], states, strict=False)) | {"gpu40": "verified"}
    for host, state in hosts.items():
        expect(tile(page, host)).to_have_accessible_name(f"{host}: {state}")
    assert len({style(tile(page, host), "content", "::before") for host in hosts}) == 7
    expect(page).to_have_title("(14) gpuform")

    causes = page.locator(".cause")
    expect(causes.filter(has_text=TORCH)).to_have_count(1)
    expect(causes.first).to_contain_text(f"9 hosts{TORCH}{NO_RESTART}")
    expect(causes.filter(has_text="Unreachable")).to_have_text([re.compile("3 hosts")])
    causes.filter(has_text=REPOINTED).get_by_role("link", name="2 hosts").click()
    expect_hosts(page, 9, 10)

    light = style(page.locator("body"), "backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert style(page.locator("body"), "backgroundColor") != light


def test_filters_combine_and_are_kept_in_the_url(page, fleet):
    fleet.tell("gpu[01]2", node_state(torch()))
    fleet.tell("gpu3[89]", node_state(report={"playbook": "older", "state": "PENDING"}))
    expect_counts(page, breaking=2, pending=2)
    count(page, "breaking").click()
    expect_hosts(page, 2, 12)
    count(page, "pending").click(modifiers=["Shift"])
    expect_hosts(page, 2, 12, 38, 39)
    page.get_by_label("Group", exact=True).select_option("serving")
    expect_hosts(page, 2)
    expect_counts(page, verified=9, breaking=1, pending=0)
    page.reload()
    expect_hosts(page, 2)
    expect(page.get_by_label("Group", exact=True)).to_have_value("serving")
    page.go_back()
    expect_hosts(page, 2, 12, 38, 39)

    page.get_by_role("link", name="Clear filters").click()
    page.get_by_label("Label", exact=True).select_option("rack=r4")
    expect_hosts(page, *range(31, 41))
    page.get_by_label("Name", exact=True).fill("gpu?9, 40")
    expect_hosts(page, 39, 40)
    page.get_by_label("Playbook", exact=True).select_option("older")
    expect_hosts(page, 39)
    assert urlsplit(page.url).query == "name=gpu%3F9%2C+40&label=rack%3Dr4&playbook=older"
    page.get_by_label("Name", exact=True).fill("[(")
    expect(page.locator("#grid")).to_have_text("No host matches these filters.")

    page.get_by_role("link", name="Clear filters").click()
    page.get_by_label("Arrange").select_option("group")
    expect(page.locator("#grid h3")).to_have_text(["serving10", "No group30"])


def test_a_host_is_opened_by_keyboard_and_updates_in_place(page, fleet):
    bridge = {"toolkit": "13.0", "component": "curand", "donor": "/usr/local/cuda-12.8"}
    finding = {"id": "abi.symbol", "summary": "sgl-kernel cannot load", "fix": "gpuform match"}
    report = {"bridges": [bridge | {"headers": ["curand.h"]}], "findings": [finding]}
    changed = torch(by="pip, by alice", paths=["torch/version.py"], path_count=3000)
    events = [{"number": 1, "at": now(), "kind": "DRIFTED", "summary": TORCH}]
    fleet.tell("gpu02", node_state(changed, report=report, events=events))
    page.keyboard.press("/")
    page.keyboard.type("gpu0")
    # Four lists, "Clear filters" and the two views come before the grid.
    for key in ["Tab"] * 8 + ["ArrowRight", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#host h2")).to_have_text("gpu02")
    for title, text in {
        "Drifts": "pip, by alice",
        "Findings": "gpuform match",
        "GPUs": "8 × NVIDIA RTX PRO 6000",
        "Toolkits": "CUDA 13.0.1 default",
        "Bridges": "curand in 13.0",
        "Checks": "nvcc 13.0.1 compiled and linked for sm_120",
        "History": TORCH,
    }.items():
        expect(part(page, title)).to_contain_text(text)

    page.get_by_text("3,000 files").click()
    panel = page.locator("#host")
    panel.evaluate("panel => panel.scrollTop = 700")
    top = part(page, "Toolkits").bounding_box()["y"]
    hold = {"until": now() + 3600_000, "actor": "bob@ops", "reason": "debugging"}
    fleet.tell("gpu02", node_state(repointed(), changed, report=report, hold=hold))
    expect(panel).to_contain_text("Held by bob@ops")
    expect(part(page, "Drifts")).to_contain_text(REPOINTED)
    assert part(page, "Toolkits").bounding_box()["y"] == pytest.approx(top, abs=1)
    expect(page.get_by_text("3,000 files")).to_be_focused()
    expect(page.get_by_text("torch/version.py")).to_be_visible()

    fleet.mode("gpu02", "down")
    expect(panel).to_contain_text("What follows is its last report")
    page.keyboard.press("Escape")
    expect(tile(page, "gpu02")).to_be_focused()

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#host h2")).to_have_text("gpu05")
    assert panel.bounding_box()["width"] == 360


def test_odd_versions_lead_to_their_hosts_and_a_host_shows_its_gpus_health(page, fleet):
    rows = page.locator("#versions tbody tr")
    expect(rows).to_have_text([re.compile(r"^408 x RTX PRO 6000.*2\.9\.1\+cu130")])
    xid = {"bus_id": "0000:00:00.0", "code": 79, "error_class": "REBOOT", "count": 1}
    faulty = hardware(first={"lost": True}, nvlinks=18) | {"xids": [xid]}
    fleet.tell("gpu07", node_state(report=faulty))
    fleet.tell("gpu1[12]", node_state(report=with_torch("2.10.0", "12.8")))
    fleet.mode("gpu40", "down")
    expect(page.locator("#versions .odd")).to_have_text(
        ["2.10.0+cu128 odd", re.compile(r"^7 x RTX PRO 6000.*, 1 lost odd$")]
    )
    expect(rows.last).to_have_text("1" + "unknown" * 5 + "gpu40")
    expect(page.locator("#versions h2")).to_contain_text("3 odd hosts")

    rows.nth(1).get_by_role("link", name="2", exact=True).click()
    expect_hosts(page, 11, 12)
    expect(rows).to_have_text([re.compile("cu128 odd")])
    page.go_back()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator("#versions").evaluate("card => card.scrollWidth == card.clientWidth")
    rows.get_by_role("link", name="gpu07").click()
    expect(part(page, "GPUs").locator("li")).to_have_text(
        [re.compile("^lost1 × "), re.compile("^no fault reported7 × .*18 NVLinks up, 7 peers")]
    )
    expect(part(page, "Xids")).to_contain_text("calls for a reboot1 timeXid 79 on 0000:00:00.0")

    fleet.tell("gpu07", node_state(report={"gpus": []}))
    expect(part(page, "GPUs").locator("li")).to_have_text([re.compile("^health unknown8 × ")])


def test_markup_from_nodes_and_urls_stays_text(page, fleet, serve):
    def marked(*fields):
        return {field: f'"><img src=x><b id=made>{field}</b></script>&amp;' for field in fields}

    report = marked("playbook") | {
        "checks": [marked("id", "subject", "evidence", "checked_at")],
        "findings": [marked("cause", "fix", "summary") | {"details": [marked("label", "text")]}],
        "toolkits": [marked("release", "path", "source")],
        "bridges": [marked("toolkit", "component", "donor", "reason")],
        "gpus": [marked("model")],
        "xids": [marked("bus_id", "text")],
    }
    changed = torch() | marked("summary", "consequence", "from", "to", "by")
    events = [{"number": 1, "at": now(), "kind": "DRIFTED"} | marked("summary")]
    more = marked("repair_trouble", "watch_trouble") | {"hold": marked("actor"), "events": events}
    fleet.tell("gpu01", node_state(changed, report=report, **more))
    tile(page, "gpu01").click()
    for text in marked(
        *[
            "playbook",
            "id",
            "subject",
            "evidence",
            "cause",
            "fix",
            "summary",
            "label",
            "text",
            "release",
            "path",
            "source",
            "toolkit",
            "component",
            "donor",
            "reason",
            "consequence",
            "from",
            "to",
            "by",
            "repair_trouble",
            "watch_trouble",
            "actor",
            "model",
        ]
    ).values():
        expect(page.locator("#host")).to_contain_text(text)
    for place in ("#causes", "#events"):
        expect(page.locator(place)).to_contain_text(changed["summary"])
    expect(page.locator("#versions")).to_contain_text(report["gpus"][0]["model"])
    expect(page.locator("#made, main img")).to_have_count(0)

    page.goto(serve.url + "?host=<b id=made>x&cause=<b id=made>&group=<b id=made>")
    expect(page.locator("#host")).to_contain_text("the inventory has no host '<b id=made>x'")
    expect(page.locator("#made")).to_have_count(0)


def test_it_says_when_it_has_lost_the_controller_and_comes_back(page, gpuform, fleet, serve):
    lost = page.locator("#lost")
    serve.process.send_signal(signal.SIGSTOP)
    try:
        expect(lost).to_contain_text("Lost the controller: it does not answer")
    finally:
        serve.process.send_signal(signal.SIGCONT)
    expect(lost).to_be_empty()

    serve.kill()
    expect(lost).to_contain_text(re.compile(r"cannot be reached\. This is the fleet as of \d\d:"))
    expect(page.locator("#link")).to_have_text("Not updating")
    fleet.tell("gpu07", node_state(torch()))
    with Serving(gpuform, "--listen", urlsplit(serve.url).netloc):
        expect_counts(page, breaking=1, verified=39)
        expect(lost).to_be_empty()


def test_a_browser_gives_the_token_over_tls_and_never_in_a_url(browser, gpuform, fleet):
    token = "0123456789abcdef+/="
    flags = [*certificate(gpuform.folder, HUB), "--token-file", gpuform.write("token", token)]
    with (
        Serving(gpuform, "--listen", f"{HUB}:0", *flags) as serve,
        tab(browser, serve.url + "?group=serving", ignore_https_errors=True) as page,
    ):
        for wrong in ("wrong", "pässword ✓"):
            page.get_by_label("Token").fill(wrong)
            page.keyboard.press("Enter")
            expect(page.locator("#refusal")).to_have_text("That is not the token.")
        expect(page.locator(".tile")).to_have_count(0)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect_counts(page, verified=10)
        page.reload()
        expect_counts(page, verified=10)
        assert "0123456789" not in " ".join([*page.asked, serve.log()])


def test_a_thousand_hosts_fit_on_a_screen_and_stay_live(browser, gpuform):
    with (
        Simulated(gpuform, 1000) as fleet,
        Serving(gpuform) as serve,
        tab(browser, serve.url) as page,
    ):
        expect(count(page, "verified")).to_contain_text("1,000", timeout=300_000)
        expect(page.locator(".tile")).to_have_count(1000)
        expect(tile(page, "gpu1000")).to_be_in_viewport()
        tile(page, "gpu0450").focus()
        fleet.tell("gpu0[1-4]??", node_state(torch()))
        expect_counts(page, breaking=400)
        expect(page.locator(".cause")).to_have_text([re.compile("400 hosts.*and 396 more")])
        expect(tile(page, "gpu0450")).to_be_focused()
        page.get_by_label("Name", exact=True).fill("gpu099")
        expect(page.locator(".tile span")).to_have_text([f"gpu099{n}" for n in range(10)])
