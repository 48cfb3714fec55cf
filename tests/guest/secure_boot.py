"""UEFI firmware that enforces Secure Boot, with Debian's signed shim and GRUB."""

import shutil
import struct
import uuid
from pathlib import Path

from guest.debian_packages import RELEASE, debian_repository, package_file
from lab.programs import run

# Its variables hold Microsoft's keys, with which shim is signed.
FIRMWARE = Path("/usr/share/OVMF/OVMF_CODE_4M.ms.fd")
VARIABLES = Path("/usr/share/OVMF/OVMF_VARS_4M.ms.fd")
# The packages' files, by their names on the EFI system partition.
LOADERS = {
    "BOOTX64.EFI": ("shim-signed", "usr/lib/shim/shimx64.efi.signed"),
    "grubx64.efi": ("grub-efi-amd64-signed", "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed"),
}
GRUB_SETTINGS = "search --label root --set=root\nconfigfile /boot/grub/grub.cfg\n"

SHIM = uuid.UUID("605dab50-e046-4300-abb6-3dd810dd8b23").bytes_le
X509_CERTIFICATE = uuid.UUID("a5c059a1-94e4-4aa7-87b5-ab155c2bf072").bytes_le
# EDK II's AUTHENTICATED_VARIABLE_HEADER: a mark, the state, the attributes, fields that only signed
# variables use, the sizes of the name and the data, and the vendor.
VARIABLE_HEADER = struct.Struct("<HBxI28xII16s")
VARIABLE_MARK, ADDED, NON_VOLATILE_UNTIL_BOOT = 0x55AA, 0x3F, 0x3
# The headers of the firmware volume and of its variable store come first.
FIRST_VARIABLE = 0x48 + 0x1C


def with_enrolled_key(variables, certificate):
    """Adds the variable MokList to a store, as shim does when someone enrolls a key at the console."""
    store, end = bytearray(variables), FIRST_VARIABLE
    while (header := VARIABLE_HEADER.unpack_from(store, end))[0] == VARIABLE_MARK:
        end += VARIABLE_HEADER.size + header[3] + header[4]
        end += -end % 4
    entry = SHIM + certificate
    keys = X509_CERTIFICATE + struct.pack("<III", 28 + len(entry), 0, len(entry)) + entry
    name = "MokList\0".encode("utf-16-le")
    fields = VARIABLE_MARK, ADDED, NON_VOLATILE_UNTIL_BOOT, len(name), len(keys), SHIM
    variable = VARIABLE_HEADER.pack(*fields) + name + keys
    store[end : end + len(variable)] = variable
    return store


def fill_system_partition(folder, scratch):
    repository = debian_repository({RELEASE: [package for package, _ in LOADERS.values()]})
    for name in ("BOOT", "debian"):
        (folder / "EFI" / name).mkdir(parents=True)
        (folder / "EFI" / name / "grub.cfg").write_text(GRUB_SETTINGS)
    for name, (package, path) in LOADERS.items():
        run("dpkg-deb", "--extract", package_file(repository, package), scratch)
        shutil.copy(scratch / path, folder / "EFI/BOOT" / name)


def secure_boot_options(folder, certificate):
    """QEMU's options for a guest that trusts a certificate in DER. Their files are put in `folder`."""
    partition, variables = folder / "partition", folder / "variables.fd"
    fill_system_partition(partition, folder / "packages")
    variables.write_bytes(with_enrolled_key(VARIABLES.read_bytes(), certificate))
    return [
        *("-machine", "q35,smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={FIRMWARE}"),
        *("-drive", f"if=pflash,format=raw,file={variables}"),
        *("-drive", f"if=virtio,format=raw,readonly=on,file=fat:{partition}"),
    ]
