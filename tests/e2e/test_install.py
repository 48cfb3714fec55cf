"""The packages, the tarballs and `cmake --install`, on nodes that have nothing else of gpuform."""

import os
import shutil

import pytest

from lab.dist import (
    PACKAGED,
    UNIT,
    add_libraries,
    apply_locally,
    certify,
    dist,
    newer,
    running_program,
    send,
    shown,
)
from lab.fixtures import HUB
from lab.programs import TOP, run, wait_until
from lab.reports import finding, summaries
from lab.server import Server

pytestmark = pytest.mark.unsanitized

OWN = "/usr/local/bin/gpuform-agent"
POLICY = "/etc/gpuform/policy.yaml"
LOADS = "python3 -c \"import ctypes; ctypes.CDLL('libcudart.so.13')\""
SHARED = [
    "cloud-init.yaml",
    "drain/slurm-drain",
    "gpuform-alerts.yml",
    "playbook.schema.json",
    "playbooks/side-by-side.yaml",
    "postgresql.sql",
]


@pytest.fixture
def host(bare):
    return bare(1)[0]


@pytest.fixture
def stack(redist):
    """One toolkit, from a mirror that nodes reach too."""
    with Server(redist, address=HUB) as mirror:
        toolkit = {"version": "13.0.1", "mirror": mirror.url, "components": ["cudart"]}
        yield {"toolkits": [toolkit], "default_toolkit": "13.0"}


def does_the_main_job(node, stack, prefix):
    report = apply_locally(node, stack)
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    node.sh(LOADS)
    node.sh(f"cd {prefix}/share/gpuform; ls {' '.join(SHARED)}; test -x drain/slurm-drain")
    node.sh(f"gpuform validate {prefix}/share/gpuform/playbooks/side-by-side.yaml")
    assert (
        node.sh(f"systemd-analyze verify --man=no {UNIT}.service gpuform-serve.service 2>&1") == ""
    )


def restarts(node, command):
    before = shown(node, "InvocationID")
    node.sh(command)
    wait_until(lambda: shown(node, "InvocationID") != before and running_program(node))


def test_the_debs_are_installed_used_upgraded_and_purged(gpuform, host, stack, tmp_path):
    add_libraries(host)
    as_found = host.stack()
    host.sh(
        f"apt-get install --yes --no-install-recommends {send(host, dist('gpuform_*.deb'), dist('gpuform-*.deb'))}"
    )
    assert host.stack() == as_found
    assert (shown(host, "UnitFileState"), shown(host, "ActiveState")) == ("disabled", "inactive")
    assert host.sh("systemctl list-units --failed --no-legend 'gpuform*'") == ""
    does_the_main_job(host, stack, "/usr")

    # The packaged controller enrolls its own host, and takes the package's agent for its own.
    host.write(POLICY, "version: 1\n")
    host.sh("""cd /root/job; ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519
        cat ~/.ssh/id_ed25519.pub >> ~/.ssh/authorized_keys
        gpuform init; echo 'hosts: {node1: {address: 127.0.0.1, port: 7500}}' > inventory.yaml
        gpuform enroll --accept-new-host-keys --yes""")
    assert running_program(host) == PACKAGED and not host.has(OWN)

    kept, applied = "cat /etc/gpuform/tls/*.pem", host.stack()
    certificates = host.sh(kept)
    restarts(host, f"apt-get install --yes {send(host, dist('gpuform-*.deb'))} --reinstall")
    assert "verified, generation 1" in host.sh("cd /root/job; gpuform status")
    host.sh("apt-get purge --yes gpuform")
    restarts(host, f"dpkg --install {send(host, newer(dist('gpuform-*.deb'), tmp_path))}")
    assert host.sh(f"tail -c 5 /proc/{shown(host, 'MainPID')}/exe") == "newer"
    assert host.sh(kept) == certificates and host.stack() == applied

    host.sh("dpkg --remove gpuform-agent")
    assert not running_program(host) and host.sh(kept) == certificates
    host.sh("dpkg --install /srv/newer.deb")
    assert running_program(host) == PACKAGED

    host.sh("apt-get purge --yes gpuform-agent")
    assert not host.sh("pgrep gpuform || true") and host.stack() == applied
    left = host.sh("find /etc /usr /var/cache -path '*gpuform*' -not -type d | sort")
    assert left.split() == [POLICY, "/etc/ld.so.conf.d/00-gpuform.conf"]
    host.sh(f"ldconfig; {LOADS}")
    report = gpuform.host("status", "--ssh", "--verify")
    assert (report["state"], report["generation"]) == ("verified", 1)


def test_a_package_and_enrolling_get_along(gpuform, host, tmp_path):
    deb = send(host, dist("gpuform-*.deb"))
    run("tar", "-C", tmp_path, "-xf", dist("gpuform-agent-*.tar.gz"), "--strip-components=1")
    same = ["enroll", "--yes", "--agent", tmp_path / "bin/gpuform-agent"]
    host.write(POLICY, "version: 1\n")
    host.sh(f"dpkg --install {deb}")
    # A package alone does not mean that the host is to have a daemon.
    assert gpuform.host("repair", "node1", "--yes")["outcome"] == "unchanged"

    (tmp_path / "broken").write_text('#!/bin/sh\n[ "$1" = --version ]')
    gpuform(*same)
    failed = gpuform.host("enroll", "--yes", "--agent", tmp_path / "broken", expect=1)
    assert failed["outcome"] == "rolled_back" and running_program(host) == PACKAGED

    assert "in place of the package's" in summaries(gpuform.host("enroll", "--yes"))
    assert running_program(host) == OWN
    assert f"{OWN} runs in place" in host.sh(f"dpkg --install {deb}")
    assert f"delete {OWN}" in summaries(gpuform.host(*same))
    assert running_program(host) == PACKAGED and gpuform.host(*same)["outcome"] == "unchanged"

    host.sh(f"systemctl stop {UNIT}")
    assert summaries(gpuform.host("repair", "node1", "--yes")) == f"start {UNIT}.service"
    named = f"/etc/systemd/system/{UNIT}.service.d/named.conf"
    host.write(named, f"[Service]\nExecStart=\nExecStart={PACKAGED} serve\n")
    host.sh("systemctl daemon-reload")
    refused = gpuform.host("enroll", "--yes", expect=1)
    assert "Upgrade the package" in finding(refused, "agent.install")["fix"]
    host.sh(f"rm {named}")

    assert "stop and disable" in summaries(gpuform.host("unenroll", "node1", "--yes"))
    assert gpuform.host("unenroll", "node1")["outcome"] == "unchanged"
    assert not running_program(host) and host.sh("dpkg --verify gpuform-agent") == ""

    # What `enroll` has installed outlasts a package that comes and goes.
    host.sh("dpkg --purge gpuform-agent")
    gpuform("enroll", "--yes")
    first_run = shown(host, "InvocationID")
    host.sh(f"dpkg --install {deb}; dpkg --purge gpuform-agent")
    assert (shown(host, "InvocationID"), shown(host, "UnitFileState")) == (first_run, "enabled")
    assert gpuform.host("status")["state"] == "unmanaged" and host.has(POLICY)

    # Its unit in /etc now runs the package's agent, which is removed and comes back.
    host.sh(f"dpkg --install {deb}")
    gpuform(*same)
    host.sh(f"dpkg --remove gpuform-agent; dpkg --install {deb}")
    assert running_program(host) == PACKAGED and shown(host, "UnitFileState") == "enabled"


def test_the_rpms(gpuform, host, stack):
    rpm = send(host, dist("gpuform-agent-*.rpm"))
    needs = {line.partition("(")[0] for line in host.sh(f"rpm -qp --requires {rpm}").splitlines()}
    system = {"/bin/bash", "ld-linux-x86-64.so.2", "libc.so.6", "libgcc_s.so.1", "libm.so.6"}
    assert "libc.so.6" in needs and needs <= system | {"rpmlib", "rtld"}
    certify(gpuform, host)
    # Here those belong to dpkg.
    host.sh(f"rpm --nodeps --install {rpm}")
    assert running_program(host) == PACKAGED and shown(host, "UnitFileState") == "enabled"
    run("tar", "-C", gpuform.folder, "-xf", dist("gpuform-[0-9]*.tar.gz"), "--strip-components=1")
    assert gpuform.host("enroll", "--agent", "bin/gpuform-agent")["outcome"] == "unchanged"
    assert gpuform.apply(stack)["state"] == "verified"

    applied = host.stack()
    restarts(host, f"rpm --nodeps --reinstall {rpm}")
    assert gpuform.host("status")["state"] == "verified"

    controller = send(host, dist("gpuform-[0-9]*.rpm"))
    needs = set(host.sh(f"rpm -qp --requires {controller}").splitlines())
    agent = host.sh("rpm -q --qf '%{NAME} = %{VERSION}-%{RELEASE}' gpuform-agent")
    # RHEL's libcurl provides no symbol version.
    assert agent in needs and [one for one in needs if "curl" in one] == ["libcurl.so.4()(64bit)"]
    add_libraries(host)
    host.sh(f"rpm --nodeps --install {controller}; cd /usr/share/gpuform; ls {' '.join(SHARED)}")
    assert "verified, generation 1" in host.sh("gpuform status --local")
    assert shown(host, "UnitFileState", "gpuform-serve") == "disabled"
    host.sh("rpm --erase gpuform gpuform-agent")
    assert not host.sh("pgrep gpuform; find /etc/systemd /usr -name '*gpuform*'", expect=None)
    assert not running_program(host) and host.stack() == applied
    host.sh(f"ldconfig; {LOADS}")


def test_the_tarballs(gpuform, host, stack):
    unpack = "tar -C /usr/local --strip-components=1 --no-overwrite-dir -xf"
    host.sh(f"{unpack} {send(host, dist('gpuform-agent-*.tar.gz'))}")
    certify(gpuform, host)
    host.sh(f"systemctl enable --now {UNIT}")
    assert gpuform.host("status")["state"] == "unmanaged"
    gpuform("unenroll", "node1", "--yes")
    assert not running_program(host) and host.has(OWN)

    host.sh(f"rm {OWN}; {unpack} {send(host, dist('gpuform-[0-9]*.tar.gz'))}")
    add_libraries(host)
    does_the_main_job(host, stack, "/usr/local")


@pytest.mark.heavy
def test_cmake_installs_from_a_clone(host, stack, tmp_path):
    clone = tmp_path / "clone"
    run("git", "-c", "safe.directory=*", "clone", f"file://{TOP}", clone)
    there = {"cwd": clone, "env": os.environ | {"CCACHE_BASEDIR": str(clone)}}
    run("cmake", "--preset", "default", **there)
    run("cmake", "--build", "build", "--target", "gpuform", "gpuform-agent", "-j2", **there)
    there["env"]["DESTDIR"] = str(tmp_path / "root")
    run("cmake", "--install", "build", **there)
    shutil.rmtree(clone)
    host.copy_in(tmp_path / "root/usr/local", "/usr/local")
    add_libraries(host)
    does_the_main_job(host, stack, "/usr/local")


@pytest.mark.heavy
def test_lintian_finds_no_error():
    run("lintian", "--allow-root", "--fail-on=error", dist("gpuform_*.deb"), dist("gpuform-*.deb"))
