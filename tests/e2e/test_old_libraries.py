"""The controller on conda-forge's builds of libraries as old as those of RHEL 9 and Ubuntu 22.04."""

import re
import shlex
import ssl
import urllib.request

import pytest

from lab.browser import certificate
from lab.programs import BIN, TOP, run
from lab.real import from_conda_forge
from lab.serve import Serving
from lab.server import Server
from lab.webhook import Webhook

pytestmark = [pytest.mark.heavy, pytest.mark.unsanitized]

CURL = "libcurl=7.76.1"
# Each is an environment of its own, since that libcurl is built with OpenSSL 1.1.
OLD = ["libgcc-ng=11.2.0", "libzlib=1.2.11", "openssl=3.0.0", CURL, "gnutls=3.7.6"]
# That GnuTLS needs this, and does not say so.
OLD.append("gmp=6.2.1")


@pytest.fixture
def old_controller(gpuform, monkeypatch):
    """From now on `gpuform` runs with glibc 2.34's loader, and with no library of this machine."""
    (root,) = from_conda_forge("sysroot_linux-64=2.34").glob("x86_64-conda-linux-gnu/sysroot")
    folders = [root / "lib64", *(from_conda_forge(one) / "lib" for one in OLD)]
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"]
    loader.append(":".join(map(str, folders)))
    listed = run(*loader, "--list", BIN / "gpuform")
    assert "libcurl.so.4 =>" in listed.stdout and listed.stderr == ""
    assert not re.search(r"=> /(usr/)?lib", listed.stdout)

    wrapper = gpuform.folder / "old/gpuform"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, loader))} {BIN}/gpuform "$@"\n')
    wrapper.chmod(0o755)
    for module in ("controller", "serve"):
        monkeypatch.setattr(f"lab.{module}.BIN", wrapper.parent)
    return gpuform


def test_the_list_of_libcurls_names_holds_for_7_76():
    names = re.findall(r"^\w+$", (TOP / "cmake/libcurl-7.76.txt").read_text(), re.MULTILINE)
    uses = "".join(f"(void){name};" for name in names)
    source = (
        f"#include <curl/curl.h>\nstatic_assert(LIBCURL_VERSION_MINOR == 76); void f() {{{uses}}}"
    )
    headers = from_conda_forge(CURL) / "include"
    run("c++", "-fsyntax-only", f"-I{headers}", "-xc++", "-", input=source)


def test_it_enrolls_locks_applies_and_serves(old_controller, bare, redist, index, cold_cache):
    gpuform, folder = old_controller, old_controller.folder
    (node,) = bare(1)
    gpuform("enroll", "--yes", "--agent", BIN / "gpuform-agent")

    tls = certificate(folder, "127.0.0.1")
    both = folder / "both.pem"
    both.write_text((folder / "web.pem").read_text() + (folder / "web.key").read_text())
    with Server(redist, certificate=both) as mirror:
        python = {"name": "app", "path": "/opt/app", "version": "3.11", "index": index.simple}
        stack = {
            "toolkits": [{"version": "13.0.1", "mirror": mirror.url, "components": ["cudart"]}],
            "python": [python | {"packages": ["tool"], "imports": ["tool"]}],
        }
        playbook = gpuform.playbook(stack)
        assert "GPUFORM_CA_BUNDLE" in gpuform.json("lock", playbook, expect=1)["fix"]
        gpuform.env["GPUFORM_CA_BUNDLE"] = str(folder / "web.pem")
        mirror.cut_after = 200_000
        assert gpuform.apply(stack)["state"] == "verified"
        assert mirror.archive_requests()[1][1] == 200_000

    with Webhook() as webhook, Serving(gpuform, *tls, "--alert-wait=1s", env=webhook.env) as serve:
        trust = ssl.create_default_context(cafile=folder / "web.pem")
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        with urllib.request.build_opener(*handlers).open(serve.url + "metrics") as answer:
            assert b"gpuform_build_info" in answer.read()
        node.sh("rm /usr/local/cuda-13.0/lib64/libcudart.so.13")
        assert webhook.next()["names"] == [node.name]
