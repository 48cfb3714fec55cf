"""A dnf repository whose packages and metadata are signed with real OpenPGP keys."""

import contextlib
import os
import tempfile

from lab.programs import run

# The publisher signs the metadata, and every package but `foreign`.
SIGNERS = {"first": "publisher", "second": "publisher", "foreign": "stranger"}


@contextlib.contextmanager
def gnupg_home():
    """Yields an environment with an empty keyring."""
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"GNUPGHOME": home}
        try:
            yield env
        finally:
            run("gpgconf", "--kill", "gpg-agent", env=env)


def build_signed_repository(folder):
    """RPMS has the repository, with NAME.key and repodata/repomd.xml.NAME for each signer."""
    folder.mkdir()
    spec = "Name: all\nVersion: 1\nRelease: 1\nSummary: for tests\nLicense: none\n%description\n"
    for name in SIGNERS:
        spec += (
            f"%package -n {name}\nSummary: for tests\n%description -n {name}\n%files -n {name}\n"
        )
    (folder / "all.spec").write_text(spec)
    run("rpmbuild", "-bb", f"--define=_topdir {folder}", folder / "all.spec")
    repository = folder / "RPMS"
    metadata = repository / "repodata/repomd.xml"
    with gnupg_home() as env:

        def gpg(*arguments):
            return run("gpg", "--batch", "--armor", "--passphrase=", *arguments, env=env).stdout

        for signer in set(SIGNERS.values()):
            gpg("--quick-generate-key", f"{signer}@example.com", "rsa2048", "sign", "never")
            (repository / f"{signer}.key").write_text(gpg("--export", signer))
        for name, signer in SIGNERS.items():
            defines = [f"--define=_gpg_name {signer}", "--define=__gpg /usr/bin/gpg"]
            run("rpmsign", *defines, "--addsign", *repository.glob(f"*/{name}-*.rpm"), env=env)
        run("createrepo_c", repository)
        for signer in set(SIGNERS.values()):
            gpg("--local-user", signer, "-o", f"{metadata}.{signer}", "--detach-sign", metadata)
        listed = gpg("--with-colons", "--fingerprint", "publisher")
    (folder / "fingerprint").write_text(listed.partition("\nfpr:")[2].split(":")[8])
