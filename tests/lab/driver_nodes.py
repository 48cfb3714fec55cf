"""Lab nodes on which the driver can be changed: they have a simulated kernel, and can reboot."""

from lab.driver_layers import layers
from lab.gpus import STATE, state_text
from lab.nodes import Node, lab_cgroup
from lab.programs import TOP, wait_until

DESCRIBE_DRIVER = r"""
    find /usr/bin /usr/lib/x86_64-linux-gnu /usr/lib64 /usr/lib/firmware /usr/lib/modules /usr/src \
      /usr/lib/modprobe.d /var/lib/nvidia /etc/modprobe.d /etc/dkms /etc/systemd/system /etc/cdi \
      \( -path '*nvidia*' -o -name 'libcuda*' -o -name 'nv-*' -o -path '*/modprobe.d/*' \
         -o -name 'gpuform-[pr]*' \) \
      \( -type f -exec md5sum {} + -o -type l -printf '%p %l\n' \)
    sed -n '/^Package: /h; /^Status: hold/{g;s/Package:/held/p}' /var/lib/dpkg/status
    sed -n '/^Package: /h; /^Auto-Installed: 1/{g;s/Package:/automatic/p}' /var/lib/apt/extended_states
    sed 's/^/locked /' /etc/dnf/plugins/versionlock.list
    ls -d /sys/module/n*
    ps -eo comm= | sed -n 's/^nv/running nv/p'
    [ -z "$(ls /run/gpu-persistence)" ] || echo persistence mode"""


class DriverNode(Node):
    """A node with GPUs and the OLD driver. Creating it boots nothing.

    `kind` is where the driver came from: "ubuntu", "debian", "rpm", "runfile" or "none". `system`
    names a stock base. The other arguments are those of lab.gpus.state_text.
    """

    def __init__(self, number, kind="ubuntu", system=None, **gpus):
        super().__init__(number)
        lower = layers(kind, system)
        state = self.files / STATE[1:]
        state.parent.mkdir(parents=True)
        state.write_text(state_text(simulated_kernel=1, **gpus))
        (self.home / "base").symlink_to(lower)
        (self.home / "boots").touch()

    def set_gpus(self, version=None, **state):
        """Changes the GPUs for every driver, or only for that version."""
        which = f"@{version}" if version else ""
        with open(f"{self.root}{STATE}", "a") as file:
            file.writelines(f"{name}{which} {value}\n" for name, value in state.items())

    def boots(self):
        return len((self.home / "boots").read_text().splitlines())

    def wait_for_boot(self, number):
        wait_until(lambda: self.boots() >= number)
        state = ["systemctl", "is-system-running", "--wait"]
        wait_until(lambda: self.run(*state, expect=None).stdout.strip() in ("running", "degraded"))

    def reboot(self):
        boots = self.boots()
        self.run("systemctl", "reboot", expect=None)
        self.wait_for_boot(boots + 1)

    def stay_down(self):
        """After its next shutdown the node does not come back, until `boot`."""
        (self.home / "stays-down").touch()

    def wait_until_down(self, is_still_expected=lambda: True):
        def is_down():
            assert is_still_expected()
            return not (lab_cgroup() / str(self.number)).exists()

        wait_until(is_down)

    def write_cdi_spec(self, path):
        """Installs nvidia-ctk, and has it describe the present driver."""
        self.write("/usr/bin/nvidia-ctk", (TOP / "tests/lab/nvidia-ctk").read_text(), 0o755)
        self.sh(f"nvidia-ctk cdi generate --output={path}")

    def give_console_to_driver(self):
        """From now until the next boot, the driver can be seen not to unload."""
        self.sh("modprobe nvidia-drm")

    def jam_driver(self):
        """From now until the next boot, the driver does not unload, and nothing shows why."""
        self.write("/run/simulated-kernel/stuck", "")

    def kernel_events(self):
        """A line for each boot, and each load and unload of a module."""
        return (self.files / "var/log/simulated-kernel").read_text().splitlines()

    def loaded(self):
        """The version of the loaded module, or None."""
        file = self.root / "sys/module/nvidia/version"
        return file.read_text().strip() if file.exists() else None

    def smi(self, field):
        """What nvidia-smi says of each GPU."""
        return self.sh(f"nvidia-smi --query-gpu={field} --format=csv,noheader").splitlines()

    def driver_packages(self):
        """The version of each installed package of the driver."""
        if self.has("/usr/bin/apt-get"):
            query = "dpkg-query -W -f '${db:Status-Status} ${Package} ${Version}\\n'"
        else:
            query = "rpm -qa --qf 'installed %{NAME} %{VERSION}-%{RELEASE}\\n'"
        rows = [line.split() for line in self.sh(query).splitlines()]
        return {
            name: version.partition("-")[0] if status == "installed" else status
            for status, name, version in (row for row in rows if len(row) == 3)
            if ("nvidia" in name or "libcuda" in name) and status != "config-files"
        }

    def driver(self):
        """Lines for all of the driver that is on the disk or runs: equal means as it was."""
        lines = self.run("sh", "-c", DESCRIBE_DRIVER, expect=None).stdout.splitlines()
        lines += [f"package {name} {version}" for name, version in self.driver_packages().items()]
        return {*lines, f"loaded {self.loaded()}"}
