"""Turns a copy of the guest's system into a disk that boots, with no loop device and no mount."""

import struct
from pathlib import Path

from guest.system import kernel_release, system
from lab.programs import run

MODULES = Path(__file__).with_name("modules")
# These are in QEMU's own network, which guest.machine connects to this machine.
GUEST_ADDRESS, REPOSITORY_ADDRESS = "10.0.2.15", "10.0.2.4"
# The guest prints this on its console once sshd runs, and the agent if it has one.
BOOTED = "The guest has booted."
SECTOR, FIRST_SECTOR, DISK_BYTES = 512, 2048, 8 << 30
# It has no `panic=`, so a panic hangs the guest, as it does a stock Debian. The second line saves
# time. With random addresses, QEMU would translate a program and its libraries anew for each run.
COMMAND_LINE = (
    "root=LABEL=root ro console=ttyS0 net.ifnames=0"
    " quiet mitigations=off cryptomgr.notests audit=0 init_on_alloc=0 norandmaps"
)
NETWORK_UNIT = f"""[Unit]
Before=network.target
Wants=network.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip address add {GUEST_ADDRESS}/24 dev eth0
ExecStart=ip link set eth0 up

[Install]
WantedBy=multi-user.target
"""
BOOTED_UNIT = f"""[Unit]
After=ssh.service network.target gpuform-agent.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -c 'echo {BOOTED} >/dev/console'

[Install]
WantedBy=multi-user.target
"""


def recipe():
    """The texts that a disk is made by, for the key of a cache that holds one."""
    here = Path(__file__).parent
    files = [here / name for name in ("disk.py", "chroot.py", "memoized-build")]
    return [system(), *(file.read_text() for file in [*files, MODULES / "gpu_bus.c"])]


def add_gpus(chroot, count):
    """Has the initramfs load gpu_bus.c, so that udev finds the GPUs as it would real ones."""
    modules = f"/lib/modules/{kernel_release()}"
    chroot.write("/tmp/bus/gpu_bus.c", (MODULES / "gpu_bus.c").read_text())
    chroot.write("/tmp/bus/Kbuild", "obj-m := gpu_bus.o\n")
    chroot.sh(f"""
        make -C {modules}/build M=/tmp/bus; cd /tmp/bus; strip -g gpu_bus.ko
        {modules}/build/scripts/sign-file sha256 /var/lib/dkms/mok.key /var/lib/dkms/mok.pub gpu_bus.ko
        cp gpu_bus.ko {modules}/kernel; rm -r /tmp/bus; depmod {kernel_release()}
        echo gpu_bus gpus={count} >>/etc/initramfs-tools/modules""")


def configure_host(chroot):
    chroot.write("/etc/hostname", "guest\n")
    chroot.write("/etc/hosts", "127.0.0.1 localhost guest\n")
    chroot.write("/etc/fstab", "LABEL=root / ext4 defaults 0 0\n")
    chroot.write("/root/.ssh/authorized_keys", (system() / "login-key.pub").read_text())
    chroot.write("/etc/ssh/sshd_config.d/guest.conf", "UsePAM no\n")
    chroot.write("/etc/apt/sources.list", f"deb [trusted=yes] http://{REPOSITORY_ADDRESS} ./\n")
    chroot.write("/etc/systemd/system/address.service", NETWORK_UNIT)
    chroot.write("/etc/systemd/system/booted.service", BOOTED_UNIT)
    chroot.sh("""
        systemctl enable address booted; systemctl set-default multi-user.target
        systemd-machine-id-setup; rm -rf /usr/sbin/policy-rc.d /var/lib/apt/lists/*""")


def configure_boot(chroot):
    kernel = kernel_release()
    chroot.write("/etc/initramfs-tools/conf.d/guest", "MODULES=list\nRESUME=none\n")
    chroot.sh(f"""
        printf '%s\\n' virtio_pci virtio_blk virtio_net virtio-rng >>/etc/initramfs-tools/modules
        update-initramfs -u -k {kernel}
        grub-mkimage -O i386-pc -p '(hd0,msdos1)/boot/grub' -o /boot/grub/core.img biosdisk part_msdos ext2""")
    # Once this file exists, kernel packages run update-grub, which fails in a chroot.
    entry = f"linux /boot/vmlinuz-{kernel} {COMMAND_LINE}\ninitrd /boot/initrd.img-{kernel}\nboot\n"
    chroot.write("/boot/grub/grub.cfg", entry)


def master_boot_record(grub):
    """GRUB's first stage, and one bootable Linux partition that fills the disk."""
    code = (grub / "i386-pc/boot.img").read_bytes()[:440]
    sectors = DISK_BYTES // SECTOR - FIRST_SECTOR
    return struct.pack("<440s6xB3xB3xII48xH", code, 0x80, 0x83, FIRST_SECTOR, sectors, 0xAA55)


def write_disk(chroot, disk):
    """Writes a sparse raw image."""
    configure_host(chroot)
    configure_boot(chroot)
    grub = chroot.path("/boot/grub")
    with open(disk, "wb") as image:
        image.write(master_boot_record(grub) + (grub / "core.img").read_bytes())
        image.truncate(DISK_BYTES)
    offset = FIRST_SECTOR * SECTOR
    # The guest would otherwise spend its first minutes zeroing the tables of inodes.
    options = f"offset={offset},nodiscard,assume_storage_prezeroed=1"
    size = f"{(DISK_BYTES - offset) >> 10}k"
    run("mkfs.ext4", "-q", "-F", "-L", "root", "-E", options, "-d", chroot.root, disk, size)
