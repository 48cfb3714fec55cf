"""Stock Debian systems for nodes, and repositories of the Debian packages that they may install.

A stock system has what a cloud image has. It has no compiler, no Python headers and no ensurepip.
"""

import shutil
import tempfile
from pathlib import Path

from lab.caches import cached, online
from lab.programs import run

SUITES = {"debian12": "bookworm", "debian13": "trixie"}
INSTALLED = "systemd,systemd-sysv,dbus,openssh-server,sudo,python3,ca-certificates,iproute2,procps"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# As in make-base: a node starts only the journal, D-Bus, sshd and the early units that those need.
MASKED = """console-getty.service getty.target apt-daily.timer apt-daily-upgrade.timer fstrim.timer
    e2scrub_all.timer e2scrub_reap.service dpkg-db-backup.timer systemd-binfmt.service
    systemd-sysctl.service systemd-pstore.service systemd-logind.service systemd-remount-fs.service
    systemd-journal-flush.service systemd-initctl.socket systemd-journald-audit.socket"""
WANTED = """dbus.service systemd-journald.service systemd-machine-id-commit.service
    systemd-tmpfiles-setup.service systemd-user-sessions.service"""


def source_line(system):
    """The system's suite on the Debian mirror that this machine's apt uses."""
    query = ["--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    mirrors = run("apt-get", "indextargets", *query).stdout.split()
    assert mirrors, "apt knows no Debian mirror: run apt-get update"
    return f"deb [signed-by={KEYRING}] {mirrors[0]} {SUITES[system]} main"


def trim_boot(root):
    units, own_units = root / "usr/lib/systemd/system", root / "etc/systemd/system"
    for unit in MASKED.split():
        (own_units / unit).symlink_to("/dev/null")
    for target in ("sysinit", "multi-user", "timers"):
        for link in (units / f"{target}.target.wants").glob("*"):
            if link.name not in WANTED.split():
                link.unlink()
    (own_units / "default.target").symlink_to("/lib/systemd/system/multi-user.target")
    for generator in (root / "usr/lib/systemd/system-generators").iterdir():
        generator.unlink()
    # Without this folder, the journal stays in memory.
    shutil.rmtree(root / "var/log/journal")


def build_system(folder, system):
    root = folder / "root"
    folder.mkdir()
    options = ["--mode=root", "--variant=apt", f"--include={INSTALLED}"]
    if system == "debian12":
        # Otherwise Perl is installed, only to merge /usr.
        options.append("--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr")
    # A private mount namespace, so that an interrupted run leaves nothing mounted.
    online("unshare", "--mount", "mmdebstrap", *options, SUITES[system], root, source_line(system))
    (root / "etc/machine-id").write_text("")
    (root / "etc/apt/sources.list").write_text("")
    (root / "etc/resolv.conf").write_text("")
    (root / "var/lib/dbus/machine-id").unlink(missing_ok=True)
    trim_boot(root)


def stock_root(system):
    """The root file system of "debian12" or "debian13", which its nodes are overlays of."""
    return cached(f"stock-{system}", build_system, system) / "root"


def build_repository(folder, system, root, packages):
    (folder / "partial").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "sources.list").write_text(source_line(system) + "\n")
        settings = {
            "Dir::Etc::sourcelist": f"{scratch}/sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": f"{scratch}/lists",
            "Dir::State::status": root / "var/lib/dpkg/status",
            "Dir::State::extended_states": f"{scratch}/extended_states",
            "Dir::Cache": scratch,
            "Dir::Cache::archives": folder,
            "Debug::NoLocking": 1,
        }
        apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
        online(*apt, "--error-on=any", "update")
        online(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    (folder / "partial").rmdir()
    # apt writes a version's epoch as %3a, which it would decode again in a file: URL.
    for deb in list(folder.glob("*%*.deb")):
        deb.rename(deb.with_name(deb.name.replace("%", "_")))
    (folder / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=folder).stdout)


def stock_repository(system, packages):
    """A flat repository of those packages, and of what they need beyond the stock system."""
    inputs = system, stock_root(system), sorted(packages)
    return cached(f"packages-{system}", build_repository, *inputs)
