"""Debian's real driver packages: the release's open modules, and an update's proprietary ones.

The packages are as Debian made them. Their modules are compiled natively, by the guest's own DKMS
and compiler, and with one change to the source: see WITHOUT_GPU.
"""

from guest.chroot import MEMOIZING, MODULE_BUILDS, Chroot
from guest.debian_packages import RELEASE, SECURITY, debian_repository, upstream_version
from lab.caches import cached
from lab.programs import DEV_CACHE, run

OPEN, PROPRIETARY = "nvidia-open-kernel-dkms", "nvidia-kernel-dkms"
USERSPACE = ["libcuda1", "libnvidia-ml1", "nvidia-smi", "nvidia-persistenced"]
DKMS_NAMES = ("nvidia-current-open", "nvidia-current")
NEWER_KERNEL = ["linux-image-cloud-amd64", "linux-headers-cloud-amd64"]
# NVIDIA's module refuses to load on a host that has neither a GPU nor an NVSwitch.
WITHOUT_GPU = """MAKE[0]="sed -i 's/(!is_nvswitch_present)/0/' nvidia/nv.c && ${MAKE[0]}"\n"""
# The results are named by their sources, so they outlast a change to the tests' own code.
BUILDS = DEV_CACHE / "guest-module-builds"
BUILD_SECONDS = 3 * 3600


def repository():
    return debian_repository({RELEASE: [OPEN, *USERSPACE], SECURITY: [PROPRIETARY, *USERSPACE]})


def newer_kernel_repository():
    return debian_repository({SECURITY: NEWER_KERNEL})


def version_of(modules):
    """The version of OPEN or of PROPRIETARY."""
    return upstream_version(repository(), modules)


def configure_dkms(chroot):
    for name in DKMS_NAMES:
        chroot.write(f"/etc/dkms/{name}.conf", MEMOIZING + WITHOUT_GPU)
    BUILDS.mkdir(exist_ok=True)
    chroot.mounts[MODULE_BUILDS] = BUILDS


def install(chroot, modules, **options):
    """Installs OPEN or PROPRIETARY, and the rest of the driver at the same version."""
    pin = "Package: src:nvidia-graphics-drivers\nPin: version {}-*\nPin-Priority: 1001\n"
    chroot.write("/etc/apt/preferences.d/driver", pin.format(version_of(modules)))
    chroot.install(repository(), modules, *USERSPACE, timeout=BUILD_SECONDS, **options)
    chroot.path("/etc/apt/preferences.d/driver").unlink()


def compile_modules(folder, modules, has_newer_kernel, _repositories):
    with Chroot(folder / "root") as chroot:
        configure_dkms(chroot)
        if has_newer_kernel:
            chroot.install(newer_kernel_repository(), *NEWER_KERNEL)
        # The release's driver does not compile for the newer kernel, which fails apt.
        install(chroot, modules, expect=100 if has_newer_kernel else 0)


def add_builds(chroot, modules, has_newer_kernel=False):
    """Lets the guest's DKMS build OPEN or PROPRIETARY at once. The first call takes minutes."""
    repositories = [repository(), *([newer_kernel_repository()] if has_newer_kernel else [])]
    cached("guest-compiled", compile_modules, modules, has_newer_kernel, repositories)
    run("cp", "-aT", BUILDS, chroot.path(MODULE_BUILDS))
