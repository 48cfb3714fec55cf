"""Stand-in driver packages, with the names, relations and scripts' habits of NVIDIA's.

    apt_repository("ubuntu", {"570.172.08": source, "580.95.05": source})

Each `source` is that of the version's kernel modules, as lab.driver_files.DriverFiles takes it. The
libraries and programs need a loaded module of their own version. They read their GPUs from the file
lab.gpus.STATE, for which lab.gpus.state_text has the text.
"""

import dataclasses
import hashlib
import shutil
import tempfile
from pathlib import Path

from lab.caches import cached
from lab.driver_files import FABRIC_MANAGER, PERSISTENCED, DriverFiles, write_files
from lab.programs import run

DEB_LIBRARIES, RPM_LIBRARIES = "/usr/lib/x86_64-linux-gnu", "/usr/lib64"


@dataclasses.dataclass
class Package:
    name: str
    files: dict = dataclasses.field(default_factory=dict)
    # Packages of the same driver, which must have its version.
    needs: list[str] = dataclasses.field(default_factory=list)
    # A virtual name, of which only one provider can be installed.
    role: str = ""
    builds_modules: bool = False
    unit: str = ""


def companions(driver, lib, libraries, old_name):
    """Fabric Manager and NSCQ, whose names changed at 580."""
    is_old = driver.branch < 580
    manager = old_name if is_old else "nvidia-fabricmanager"
    nscq = f"libnvidia-nscq-{driver.branch}" if is_old else "libnvidia-nscq"
    files = driver.fabric_manager(lib)
    return [
        Package(manager, files, role="nvidia-fabricmanager", unit=FABRIC_MANAGER),
        Package(nscq, driver.nscq(libraries), role="libnvidia-nscq"),
    ]


def ubuntu_packages(driver):
    """NVIDIA's repository for Ubuntu, where the names carry the branch up to 580."""
    branch = f"-{driver.branch}" if driver.branch < 590 else ""
    firmware, common = f"nvidia-firmware{branch}", f"nvidia-kernel-common{branch}"
    compute, utils = f"libnvidia-compute{branch}", f"nvidia-utils{branch}"
    daemons = f"nvidia-compute-utils{branch}"
    libraries = driver.library(DEB_LIBRARIES, "libcuda")
    libraries |= driver.library(DEB_LIBRARIES, "libnvidia-ml")
    persistenced = driver.persistenced("/lib", "--no-persistence-mode")
    packages = [
        Package(firmware, driver.firmware("/lib")),
        Package(common, driver.kernel_settings("/lib"), [firmware], "nvidia-kernel-common"),
        Package(compute, libraries, role="libnvidia-compute"),
        Package(utils, driver.smi(), [compute], "nvidia-smi"),
        Package(daemons, persistenced, [compute], "nvidia-persistenced", unit=PERSISTENCED),
        *companions(driver, "/lib", DEB_LIBRARIES, f"nvidia-fabricmanager{branch}"),
    ]
    for flavor in ("-open", ""):
        source, dkms = f"nvidia-kernel-source{branch}{flavor}", f"nvidia-dkms{branch}{flavor}"
        packages += [
            Package(source, driver.module_source(bool(flavor)), role="nvidia-kernel-source"),
            Package(dkms, {}, [source, common], "nvidia-dkms-kernel", builds_modules=True),
            Package(f"nvidia-driver{branch}{flavor}", {}, [dkms, compute, utils, daemons]),
        ]
    return packages


def debian_packages(driver):
    """NVIDIA's repository for Debian, where every branch has the same names."""
    support = ["firmware-nvidia-gsp", "nvidia-kernel-support"]
    userspace = ["libcuda1", "libnvidia-ml1", "nvidia-persistenced"]
    modules = {"nvidia-kernel-open-dkms": True, "nvidia-kernel-dkms": False}
    return [
        Package("firmware-nvidia-gsp", driver.firmware("/lib")),
        Package("nvidia-kernel-support", driver.kernel_settings("/lib")),
        Package("libcuda1", driver.library(DEB_LIBRARIES, "libcuda")),
        Package("libnvidia-ml1", driver.library(DEB_LIBRARIES, "libnvidia-ml")),
        Package(
            "nvidia-persistenced", driver.persistenced("/lib"), ["libnvidia-ml1"], unit=PERSISTENCED
        ),
        Package("nvidia-driver-cuda", driver.smi(), userspace),
        Package("nvidia-open", {}, ["nvidia-kernel-open-dkms", "nvidia-driver-cuda"]),
        *(
            Package(name, driver.module_source(is_open), support, "nvidia-kernel", True)
            for name, is_open in modules.items()
        ),
        *companions(driver, "/lib", DEB_LIBRARIES, f"nvidia-fabricmanager-{driver.branch}"),
    ]


def rpm_packages(driver):
    common = driver.firmware("/usr/lib") | driver.kernel_settings("/usr/lib")
    userspace = ["nvidia-driver-cuda-libs", "nvidia-persistenced", "nvidia-kmod-common"]
    modules = {"kmod-nvidia-open-dkms": True, "kmod-nvidia-latest-dkms": False}
    return [
        Package("nvidia-kmod-common", common),
        Package("libnvidia-ml", driver.library(RPM_LIBRARIES, "libnvidia-ml")),
        Package(
            "nvidia-driver-cuda-libs", driver.library(RPM_LIBRARIES, "libcuda"), ["libnvidia-ml"]
        ),
        Package(
            "nvidia-persistenced",
            driver.persistenced("/usr/lib"),
            ["libnvidia-ml"],
            unit=PERSISTENCED,
        ),
        Package("nvidia-driver-cuda", driver.smi(), userspace),
        Package("nvidia-open", {}, ["kmod-nvidia-open-dkms", "nvidia-driver-cuda"]),
        *(
            Package(
                name, driver.module_source(is_open), ["nvidia-kmod-common"], "nvidia-kmod", True
            )
            for name, is_open in modules.items()
        ),
        *companions(driver, "/usr/lib", RPM_LIBRARIES, "nvidia-fabric-manager"),
    ]


DEB_SCHEMES = {"ubuntu": (ubuntu_packages, "0ubuntu1"), "debian": (debian_packages, "1")}
# A module that does not build fails the package.
DEB_DKMS_SCRIPTS = {
    "postinst": """[ "$1" = configure ] || exit 0
/usr/lib/dkms/common.postinst nvidia {version} /usr/share/nvidia "" "$2"
""",
    "prerm": """[ -z "$(dkms status -m nvidia -v {version})" ] || dkms remove -m nvidia -v {version} --all
""",
}
# As debhelper's do, these obey policy-rc.d, and go on if the daemon does not start.
DEB_UNIT_SCRIPTS = {
    "postinst": """[ "$1" = configure ] || exit 0
if deb-systemd-helper --quiet was-enabled {unit}; then deb-systemd-helper enable {unit}; fi
[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
deb-systemd-invoke restart {unit} || true
""",
    "prerm": """[ "$1" = remove ] && [ -d /run/systemd/system ] || exit 0
deb-systemd-invoke stop {unit} || true
""",
    "postrm": """[ "$1" != purge ] || deb-systemd-helper purge {unit}
""",
}
# A module that does not build leaves the package installed, with no word of it.
RPM_DKMS_SCRIPTS = {
    "post": """dkms add -m nvidia -v {version} -q || :
dkms build -m nvidia -v {version} -q || :
dkms install -m nvidia -v {version} -q --force || :""",
    "preun": "dkms remove -m nvidia -v {version} -q --all || :",
}
RPM_UNIT_SCRIPTS = {
    "post": '[ "$1" -gt 1 ] || systemctl enable --now {unit} || :',
    "preun": '[ "$1" -gt 0 ] || systemctl disable --now {unit} || :',
    "postun": '[ "$1" -eq 0 ] || systemctl try-restart {unit} || :',
}


def has_libraries(package):
    return any(path.endswith(".so.1") for path in package.files)


def build_deb(folder, package, version, revision):
    """Returns the package's entry for the repository's index."""
    whole = f"{version}-{revision}"
    depends = [f"{name} (= {whole})" for name in package.needs] + ["dkms"] * package.builds_modules
    fields = {"Package": package.name, "Version": whole, "Architecture": "amd64"}
    fields["Depends"] = ", ".join(depends)
    fields |= dict.fromkeys(("Provides", "Conflicts", "Replaces"), package.role)
    fields |= {"Maintainer": "tests <tests@example.com>", "Description": "stand-in for tests"}
    control = "".join(f"{name}: {value}\n" for name, value in fields.items() if value)
    scripts = (
        DEB_DKMS_SCRIPTS if package.builds_modules else DEB_UNIT_SCRIPTS if package.unit else {}
    )
    deb = folder / f"{package.name}_{whole}_amd64.deb"
    with tempfile.TemporaryDirectory() as scratch:
        stage = Path(scratch, "stage")
        write_files(stage, package.files | {"/DEBIAN/control": control})
        if has_libraries(package):
            (stage / "DEBIAN/triggers").write_text("activate-noawait ldconfig\n")
        for name, text in scripts.items():
            script = stage / "DEBIAN" / name
            script.write_text(
                "#!/bin/sh\nset -e\n" + text.format(version=version, unit=package.unit)
            )
            script.chmod(0o755)
        run("dpkg-deb", "-Znone", "--root-owner-group", "--build", stage, deb)
    sha256 = hashlib.sha256(deb.read_bytes()).hexdigest()
    return f"{control}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\nSHA256: {sha256}\n"


def build_apt_repository(folder, scheme, drivers, _contents):
    folder.mkdir()
    packages_of, revision = DEB_SCHEMES[scheme]
    stanzas = [
        build_deb(folder, package, driver.version, revision)
        for driver in drivers
        for package in packages_of(driver)
    ]
    (folder / "Packages").write_text("\n".join(stanzas))


def rpm_spec(package, version, stage):
    # Only the driver's own packages have an epoch.
    epoch = "" if package.role in ("nvidia-fabricmanager", "libnvidia-nscq") else "Epoch: 3"
    lines = [f"Name: {package.name}", f"Version: {version}", "Release: 1.el9", epoch]
    lines += ["Summary: stand-in for tests", "License: none", "AutoReqProv: no"]
    lines += [f"Requires: {name} = 3:{version}" for name in package.needs]
    lines += ["Requires: dkms"] * package.builds_modules
    if package.role:
        lines += [f"Provides: {package.role}", f"Conflicts: {package.role}"]
    lines += ["%description", "%install", f"cp -a {stage}/. %{{buildroot}}"]
    scripts = (
        RPM_DKMS_SCRIPTS if package.builds_modules else RPM_UNIT_SCRIPTS if package.unit else {}
    )
    if has_libraries(package):
        scripts = {"post": "ldconfig", "postun": "ldconfig"}
    for name, text in scripts.items():
        lines += [f"%{name}", text.format(version=version, unit=package.unit)]
    own_folders = {str(Path(path).parent) for path in package.files}
    lines += ["%files", *(f"%dir {path}" for path in own_folders if path.endswith(version))]
    return "\n".join([*lines, *package.files, ""])


def build_rpm(folder, package, version):
    with tempfile.TemporaryDirectory() as scratch:
        stage, spec = Path(scratch, "stage"), Path(scratch, "package.spec")
        stage.mkdir()
        write_files(stage, package.files)
        spec.write_text(rpm_spec(package, version, stage))
        defines = [f"_topdir {scratch}", "__os_install_post %{nil}", "_build_id_links none"]
        run("rpmbuild", "-bb", *(f"--define={one}" for one in defines), spec)
        for rpm in Path(scratch).glob("RPMS/*/*.rpm"):
            shutil.copy(rpm, folder)


def build_rpm_repository(folder, drivers, _contents):
    folder.mkdir()
    for driver in drivers:
        for package in rpm_packages(driver):
            build_rpm(folder, package, driver.version)
    # A node's real DKMS and shell are Debian's, of which rpm knows nothing.
    build_rpm(folder, Package("dkms"), "3.0.10")
    build_rpm(folder, Package("bash", role="/bin/sh"), "5.2")
    run("createrepo_c", folder)


def drivers_of(sources):
    """The drivers, and a text that changes whenever the files of their packages do."""
    drivers = [DriverFiles(version, source) for version, source in sources.items()]
    return drivers, Path(__file__).with_name("driver_files.py").read_text()


def apt_repository(scheme, sources):
    """A flat repository of the scheme "ubuntu" or "debian". `sources` has one for each version."""
    return cached(f"driver-{scheme}", build_apt_repository, scheme, *drivers_of(sources))


def rpm_repository(sources):
    """A repository for dnf, as NVIDIA's for RHEL is with its module streams set aside."""
    return cached("driver-rpm", build_rpm_repository, *drivers_of(sources))
