"""The real dnf, on a repository that has both gpgcheck and repo_gpgcheck."""

import pytest

from lab.caches import cached
from lab.fixtures import HUB
from lab.reports import says, summaries
from lab.server import Server
from lab.signed_rpms import build_signed_repository

METADATA = "/repodata/repomd.xml"
IMPORT = "dnf makecache --repo signed"


@pytest.fixture
def repository(node):
    """The node has only dnf, and this repository, whose key it has not imported."""
    with Server(cached("signed-rpms", build_signed_repository) / "RPMS", address=HUB) as server:
        sign_as(server, "publisher")
        node.write(
            "/etc/yum.repos.d/signed.repo",
            f"[signed]\nname=signed\nbaseurl={server.url}\ngpgkey={server.url}/publisher.key\n"
            "gpgcheck=1\nrepo_gpgcheck=1\n",
        )
        node.write("/etc/dnf/vars/releasever", "9\n")
        # Debian keeps rpm's database in the caller's home.
        node.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        node.sh("rm /usr/bin/apt-get; rpm --initdb")
        yield server


def sign_as(server, signer):
    server.pages[f"{METADATA}.asc"] = (server.folder / f"{METADATA[1:]}.{signer}").read_bytes()


def refusal(gpuform, package):
    return says(gpuform.apply({"packages": [package]}, expect=1), "packages.state")


def disk(node):
    """But for the folder of a query's scratch files, and what any reader of rpm's database touches."""
    touched = ("/tmp ", "/var/lib/rpm/rpmdb.sqlite-")
    return {line for line in node.every_inode().splitlines() if not line.startswith(touched)}


def installed(node):
    return set(node.sh("rpm -qa --qf '%{NAME} '").split()) - {"gpg-pubkey"}


# RHEL's dnf fails at a repository that it cannot verify, and Fedora's goes on without it.
@pytest.mark.parametrize(
    "settings",
    ["skip_if_unavailable=False", "skip_if_unavailable=True\ncachedir=/srv/$basearch/$releasever"],
    ids=["strict", "skipping"],
)
def test_only_what_an_imported_key_has_signed_is_installed(gpuform, node, repository, settings):
    node.write("/etc/dnf/dnf.conf", f"[main]\n{settings}\n")
    before = disk(node)
    said = refusal(gpuform, "first")
    assert "has not imported the key of the repository signed" in said and IMPORT in said
    assert (repository.folder.parent / "fingerprint").read_text() in said.replace(" ", "")
    assert disk(node) == before

    node.sh(IMPORT, input="y\n")
    before = disk(node)
    plan = gpuform.host("plan", gpuform.playbook({"packages": ["first"]}))
    assert "install first 1-1" in summaries(plan) and disk(node) == before
    assert gpuform.apply({"packages": ["first"]})["state"] == "verified"

    said = refusal(gpuform, "foreign")
    assert "GPG check FAILED" in said and "foreign-1-1" in said and "`gpgkey` does not list" in said

    bad = "cannot verify the signature of the repository signed"
    repository.pages[METADATA] = (repository.folder / METADATA[1:]).read_bytes() + b"\n"
    assert bad in refusal(gpuform, "second")
    del repository.pages[METADATA]
    sign_as(repository, "stranger")
    assert bad in refusal(gpuform, "second")
    assert installed(node) == {"first"}
