"""The units' watchdogs, under real systemd."""

from lab.dist import UNIT, add_libraries, dist, send, shown
from lab.programs import wait_until

# The agent allows itself a sixth of this to take a connection, even on a busy machine.
SECONDS = 18
# Stops every thread of the agent but the first, which is the one that talks to systemd.
FREEZE = """
import ctypes, os, sys
SEIZE, INTERRUPT, EVERY_THREAD = 0x4206, 0x4207, 0x40000000
for thread in set(os.listdir(f"/proc/{sys.argv[1]}/task")) - {sys.argv[1]}:
    for request in SEIZE, INTERRUPT:
        ctypes.CDLL(None).ptrace(request, int(thread), None, None)
while True:
    os.waitpid(-1, EVERY_THREAD)
"""


def shorten_watchdog(node, unit):
    node.write(
        f"/etc/systemd/system/{unit}.service.d/quick.conf", f"[Service]\nWatchdogSec={SECONDS}\n"
    )
    node.sh(f"systemctl daemon-reload; systemctl restart {unit}")


def outlives_the_deadline(node, unit):
    def last_beat():
        return int(shown(node, "WatchdogTimestampMonotonic", unit))

    first = last_beat()
    wait_until(lambda: last_beat() > first + SECONDS * 10**6)
    assert shown(node, "NRestarts", unit) == "0"


def is_restarted(node, unit):
    wait_until(lambda: shown(node, "NRestarts", unit) == "1")
    assert "Watchdog timeout" in node.sh(f"journalctl --sync; journalctl -u {unit}")
    wait_until(lambda: shown(node, "ActiveState", unit) == "active")


def test_a_long_change_is_left_alone_and_a_deaf_agent_is_restarted(gpuform, node, toolkit):
    assert shown(node, "WatchdogUSec") == "3min"
    shorten_watchdog(node, UNIT)
    node.stall("ldconfig")
    playbook = gpuform.playbook({"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"})
    with gpuform.start("apply", playbook, "--yes") as apply:
        try:
            node.wait_for_stall()
            outlives_the_deadline(node, UNIT)
        finally:
            node.release()
        said = apply.communicate()
        assert apply.returncode == 0, said

    # Idle, it beats too, and asking itself leaves nothing in the log.
    beat, log = shown(node, "WatchdogTimestampMonotonic"), f"journalctl -q -u {UNIT}"
    wait_until(lambda: shown(node, "WatchdogTimestampMonotonic") != beat)
    assert "andshak" not in node.sh(log) and "no connections" not in node.sh(log)

    node.write("/srv/freeze.py", FREEZE)
    node.sh(f"systemd-run python3 /srv/freeze.py {shown(node, 'MainPID')}")
    is_restarted(node, UNIT)
    assert "the agent takes no connections" in node.sh(log)
    assert gpuform.host("status")["state"] == "verified"


def test_serve_is_confined_and_is_restarted_if_it_hangs(bare):
    (node,), unit = bare(1), "gpuform-serve"
    add_libraries(node)
    node.sh(f"dpkg --install {send(node, dist('gpuform_*.deb'), dist('gpuform-*.deb'))}")
    node.write(
        "/etc/gpuform/inventory.yaml", "hosts: {node1: {address: 127.0.0.1, transport: ssh}}"
    )
    node.sh("""cd ~/.ssh; ssh-keygen -q -N '' -t ed25519 -f id_ed25519; cat *.pub > authorized_keys
        echo "127.0.0.1 $(cat /etc/ssh/ssh_host_ed25519_key.pub)" > known_hosts""")
    shorten_watchdog(node, unit)
    wait_until(lambda: 'hosts{state="unmanaged"} 1' in (node.get(7448, "/metrics") or ""))
    outlives_the_deadline(node, unit)

    inside = f"nsenter --mount --target {shown(node, 'MainPID', unit)} touch"
    node.sh(f"{inside} /root/.local/state/gpuform/serve.db")
    for path in ["/root/.ssh/authorized_keys", "/etc/passwd", "/var/lib/x"]:
        assert "Read-only" in node.sh(f"{inside} {path} 2>&1", expect=1)

    node.sh(f"systemctl kill --signal STOP {unit}")
    is_restarted(node, unit)
