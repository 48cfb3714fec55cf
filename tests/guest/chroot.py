"""A copy of the guest's system in which commands run natively, before it becomes a disk."""

import shutil

from guest.system import WITHOUT_MODULE_LOADING, system
from lab.programs import TOP, run

# Where memoized-build keeps its results.
MODULE_BUILDS = "/var/cache/module-builds"
MEMOIZED_BUILD = TOP / "tests/guest/memoized-build"
# DKMS reads /etc/dkms/NAME.conf after the module's own dkms.conf. It runs CLEAN twice, in a fresh
# copy of the source that it deletes afterwards, and each run starts the kernel's build system.
MEMOIZING = """MAKE[0]="memoized-build $kernelver '${MAKE[0]}'"\nCLEAN=true\n"""
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


class Chroot:
    """A context manager, which deletes the copy at its end. It has no network and runs no service."""

    def __init__(self, root):
        self.root = root
        # This machine's folders, by the paths at which commands see them.
        self.mounts = {}
        root.parent.mkdir(exist_ok=True)
        run("cp", "-aT", system() / "root", root)
        self.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n", 0o755)
        self.write("/usr/bin/memoized-build", MEMOIZED_BUILD.read_text(), 0o755)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.root)

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, text, mode=0o644):
        file = self.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)

    def sh(self, script, **options):
        """Runs a script that stops at its first error, and returns what it printed."""
        binds = [f"mount --bind --mkdir {one} {self.path(at)}" for at, one in self.mounts.items()]
        mount_and_run = "; ".join([f"mount -t proc proc {self.root}/proc", *binds, 'exec "$@"'])
        namespaces = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
        clean = ["env", "-i", f"PATH={PATH}", "DEBIAN_FRONTEND=noninteractive"]
        inside = [*WITHOUT_MODULE_LOADING, "chroot", self.root, *clean, "sh", "-ec", script]
        return run(*namespaces, "sh", "-ec", mount_and_run, "sh", *inside, **options).stdout.strip()

    def install(self, repository, *packages, **options):
        """Installs packages from a flat repository on this machine."""
        self.mounts["/mnt"] = repository
        self.write("/etc/apt/sources.list", "deb [trusted=yes] file:/mnt ./\n")
        install = f"apt-get install --yes --no-install-recommends {' '.join(packages)}"
        self.sh(f"apt-get update; {install}", **options)
