"""The guest's Debian 12, as a folder: a kernel, GRUB, systemd, udev, sshd, apt and DKMS.

Emulation makes everything about ten times as slow, so the system is trimmed. It has no manuals or
translations, only the kernel's modules in KEPT_MODULES, and none of the units in MASKED.
"""

import shutil

from lab.caches import cached, online
from lab.programs import run
from lab.stock import source_line

INSTALLED = """systemd systemd-sysv udev dbus kmod openssh-server iproute2 procps busybox
    initramfs-tools zstd e2fsprogs grub2-common grub-pc-bin mokutil openssl
    linux-image-cloud-amd64 linux-headers-cloud-amd64 dkms"""
# depmod reads every module, and DKMS runs it for each driver that it installs or removes.
KEPT_MODULES = """drivers/virtio/* drivers/block/virtio_blk.ko drivers/net/virtio_net.ko
    drivers/net/net_failover.ko net/core/failover.ko drivers/char/hw_random/virtio-rng.ko
    drivers/char/hw_random/rng-core.ko fs/overlayfs/* fs/efivarfs/*"""
MASKED = """getty.target serial-getty@.service apt-daily.timer apt-daily-upgrade.timer fstrim.timer
    e2scrub_all.timer e2scrub_reap.service dpkg-db-backup.timer systemd-tmpfiles-clean.timer
    systemd-logind.service systemd-binfmt.service systemd-pstore.service systemd-sysusers.service
    systemd-firstboot.service systemd-random-seed.service systemd-update-utmp.service
    systemd-update-utmp-runlevel.service systemd-journal-catalog-update.service
    systemd-network-generator.service systemd-journald-audit.socket modprobe@.service
    proc-sys-fs-binfmt_misc.automount dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount
    sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount"""
# Packages' scripts run on this machine's kernel while an image is built, and must not change it.
WITHOUT_MODULE_LOADING = ("setpriv", "--bounding-set=-sys_module", "--inh-caps=-sys_module")


def dpkg_filters():
    left_out = [f"/usr/share/{name}/*" for name in ("doc", "man", "info", "locale")]
    filters = [f"path-exclude={path}" for path in [*left_out, "/lib/modules/*/kernel/*"]]
    return filters + [f"path-include=/lib/modules/*/kernel/{path}" for path in KEPT_MODULES.split()]


def build_system(folder):
    root = folder / "root"
    folder.mkdir()
    options = ["--mode=root", "--variant=apt", f"--include={','.join(INSTALLED.split())}"]
    options += [f"--dpkgopt={one}" for one in dpkg_filters()]
    options.append("--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr")
    # A private mount namespace, so that an interrupted run leaves nothing mounted.
    confined = ["unshare", "--mount", *WITHOUT_MODULE_LOADING]
    online(*confined, "mmdebstrap", *options, "bookworm", root, source_line("debian12"))
    for name in ("etc/apt/sources.list", "etc/resolv.conf"):
        (root / name).write_text("")
    for unit in MASKED.split():
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    # systemd runs each generator at every boot and reload. Only that of fstab has work here.
    for generator in (root / "usr/lib/systemd/system-generators").iterdir():
        if generator.name != "systemd-fstab-generator":
            generator.unlink()
    shutil.copytree(root / "usr/lib/grub/i386-pc", root / "boot/grub/i386-pc")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "login-key")


def system():
    """A folder with the system in `root`, and the key that logs in to it in `login-key`."""
    return cached("guest-system", build_system)


def kernel_release():
    (modules,) = (system() / "root/usr/lib/modules").iterdir()
    return modules.name
