"""The checks that keep the programs starting on every supported distribution."""

import re

import pytest

from lab.programs import BIN, TOP, run

CHECK = TOP / "tools/check-portable"


def test_the_controller_uses_only_what_the_oldest_libcurl_has():
    listed = set((TOP / "cmake/libcurl-7.76.txt").read_text().split())
    sources = "".join(
        path.read_text() for path in (TOP / "controller").rglob("*") if path.suffix in (".cc", ".h")
    )
    used = set(re.findall(r"\bCURL(?:OPT|INFO|PROTO|AUTH|SSLOPT|UPART|U)_\w+", sources))
    assert "CURLOPT_URL" in used and used - listed == set()


@pytest.mark.parametrize(
    ("function", "flags", "complaint"),
    [
        ("arc4random", [], "needs GLIBC_2.36 of libc.so.6, where the limit is GLIBC_2.34, for: arc4random"),
        ("getpid", ["-Wl,-z,pack-relative-relocs"], "needs GLIBC_ABI_DT_RELR"),
        ("__cxa_rethrow", ["-lstdc++"], "needs libstdc++.so.6"),
        ("curl_easy_init", ["-lcurl"], "needs CURL_OPENSSL_4 of libcurl.so.4"),
        ("OPENSSL_strcasecmp", ["-lcrypto"], "needs OPENSSL_3.0.3 of libcrypto.so.3"),
        ("EVP_sm4_cbc", ["-lcrypto"], "RHEL's OpenSSL lacks: EVP_sm4_cbc"),
        ("gnutls_fips140_context_init", ["-lgnutls"], "needs GNUTLS_3_7_3 of libgnutls.so.30"),
        ("crc32_combine_gen", ["-lz"], "needs ZLIB_1.2.12 of libz.so.1"),
        ("getpid", ["-Wl,-rpath,/srv/lib"], "looks for libraries in /srv/lib"),
    ],
)  # fmt: skip
def test_a_program_that_some_host_could_not_start_is_refused(tmp_path, function, flags, complaint):
    source = f"void {function}(void); int main(void) {{ {function}(); }}"
    run("cc", "-w", "-xc", "-", "-o", tmp_path / "program", *flags, input=source)
    assert complaint in run(CHECK, "controller", tmp_path / "program", expect=1).stderr


def test_the_agent_may_need_less_than_the_controller():
    run(CHECK, "controller", BIN / "gpuform")
    assert "needs libcurl.so.4" in run(CHECK, "agent", BIN / "gpuform", expect=1).stderr
