"""A guest as a host of gpuform's: its agent, and what a test reads of its driver and its service."""

import contextlib
import json
import subprocess

from guest.machine import ADDRESS
from lab.programs import BIN, TOP

SERVER_URL = "http://127.0.0.1:8000/"


@contextlib.contextmanager
def managed(guest, gpuform):
    """Starts an agent in a guest, and makes that the controller's one host.

    At the end it prints the guest's logs, which pytest shows if the test has failed.
    """
    with guest:
        guest.wait_for_boot()
        gpuform("cert", "issue", guest.name)
        gpuform.write("inventory.yaml", json.dumps({"hosts": {guest.name: {"address": ADDRESS}}}))
        files = {
            "/usr/local/bin/gpuform-agent": BIN / "gpuform-agent",
            "/etc/systemd/system/gpuform-agent.service": TOP / "deploy/gpuform-agent.service",
            "/etc/gpuform/tls": gpuform.folder / "certs" / guest.name,
        }
        guest.copy_in(files)
        guest.sh("systemctl enable --now gpuform-agent; sync")
        try:
            yield guest
        finally:
            print_logs(guest)


def print_logs(guest):
    for boot in range(len(guest.consoles)):
        print(f"Console of boot {boot}:\n{guest.console(boot)}")
    # A guest that hangs has no more to say.
    with contextlib.suppress(subprocess.TimeoutExpired):
        journal = "journalctl --lines=200 --output=short-monotonic -u 'gpuform*' -u server"
        print(guest.sh(journal, expect=None, timeout=60))


def stack(version, **driver):
    """A stack with that driver, and with guest.stand_in's server, which must answer on it."""
    smoke = {"get": SERVER_URL, "expect": {"contains": version}}
    service = {"unit": "server", "ready": {"get": SERVER_URL}, "smoke": smoke}
    return {"driver": {"version": version} | driver, "services": [service]}


def loaded_driver(guest):
    """The version of the module that runs, or ""."""
    return guest.sh("cat /sys/module/nvidia/version", expect=None)


def answer(guest):
    """The driver's version that guest.stand_in's server gives, or "" if it does not answer."""
    return guest.sh(f"busybox wget -qO- {SERVER_URL}", expect=None)


def server_run(guest):
    """Changes whenever the server is started."""
    return guest.sh("systemctl show -P InvocationID -P ActiveState server")


def installed_driver(guest):
    """All that decides which driver the guest boots with: equal before and after means as it was."""
    return guest.sh("""
        dpkg-query -W -f '${db:Status-Abbrev}${Package} ${Version}\\n' | grep -v '^.[cn]'
        apt-mark showauto; dkms status
        for module in /lib/modules/*/updates/dkms/*; do
            [ ! -e $module ] || echo $module $(modinfo -F version $module)
        done
        ldconfig -p | grep -E 'libcuda|libnvidia' | sed 's/.*=> //' | xargs -r realpath
        find /etc/modprobe.d /etc/modules-load.d /lib/modprobe.d -xtype f | sort | xargs md5sum
        find /etc/systemd/system -mindepth 1 ! -type d | sort""").splitlines()


def wait_for_recovery(guest):
    """Waits until the guest has ended its change by itself, through any further boots."""
    # A change removes its copy of the agent as it ends.
    has_ended = "[ -e /opt/gpuform/recovery-agent ] || echo yes"
    guest.wait_for(lambda: guest.is_up() and guest.sh(has_ended, expect=None))
