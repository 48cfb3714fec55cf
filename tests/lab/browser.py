"""Debian's headless Chromium, driven by Playwright, and the parts of the dashboard."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from lab.programs import run

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path="/usr/bin/chromium-headless-shell", args=["--no-proxy-server"]
        )
        yield browser
        browser.close()


@contextlib.contextmanager
def tab(browser, url, **options):
    """A page that must raise no error, break no content policy and ask no other server."""
    faults, asked = [], []

    def note(message):
        # The tests themselves make requests fail.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        page.asked = asked
        yield page
    assert faults == []
    assert [one for one in asked if not one.startswith(url.partition("?")[0])] == []


def count(page, state):
    return page.locator(f".count[data-state='{state}']")


def expect_counts(page, **states):
    for state, amount in states.items():
        expect(count(page, state).locator("strong")).to_have_text(f"{amount:,}")


def tile(page, host):
    return page.locator(f".tile[data-host='{host}']")


def part(page, title):
    return page.locator("#host").get_by_role("region", name=title)


def certificate(folder, address, name="web"):
    """Flags for a self-signed certificate of an IP address, in NAME.pem and NAME.key."""
    run(
        *f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        f" -addext subjectAltName=IP:{address} -out {name}.pem -keyout {name}.key".split(),
        cwd=folder,
    )
    return ["--tls-cert", f"{name}.pem", "--tls-key", f"{name}.key"]
