"""Locking and fetching, against mirrors on loopback."""

import base64
import hashlib
import json
import shutil
import zipfile

import pytest

from lab.mirror import manifest_entry, write_archive
from lab.programs import run
from lab.reports import finding
from lab.server import Server

FETCH = ["--fetch", "linux-x86_64"]


def lock(gpuform, toolkit, *arguments, **options):
    return gpuform.json("lock", gpuform.playbook({"toolkits": [toolkit]}), *arguments, **options)


def components(answer, platform="linux-x86_64"):
    return answer["toolkits"][0]["platforms"][platform]


def test_a_lock_keeps_its_pins_until_it_is_upgraded(gpuform, server, toolkit):
    server.pages["/redistrib_13.0.2.json"] = b"<html>a proxy's page</html>"
    assert "is not a manifest" in lock(gpuform, toolkit("13.0"), expect=1)["error"]
    server.pages.clear()
    assert "does not exist" in lock(gpuform, toolkit("13.0"), "--locked", expect=2)["error"]
    lock(gpuform, toolkit("13.0.1"))

    wider = toolkit("13.0", "nvcc")
    assert "does not fit" in lock(gpuform, wider, "--locked", expect=2)["error"]
    kept = lock(gpuform, wider)
    assert kept["toolkits"][0]["release"] == "13.0.1"
    assert sorted(components(kept)) == ["cccl", "crt", "cudart", "nvcc", "nvvm"]
    assert "127.0.0.1" not in (gpuform.folder / "play.lock").read_text()

    server.requests.clear()
    assert not lock(gpuform, wider, "--locked")["changed"] and server.requests == []
    assert components(lock(gpuform, toolkit("13.0"), "--upgrade")) == {"cudart": "13.0.96"}


def test_what_a_source_lacks_is_bad_input(gpuform, toolkit, redist):
    unknown = lock(gpuform, toolkit("12.7", mirror=str(redist)), expect=2)
    assert "play.yaml:1:" in unknown["error"] and "no CUDA 12.7" in unknown["error"]
    assert unknown["fix"] == "It has 12.8.1, 13.0.1, 13.0.2."
    assert "has no cublas" in lock(gpuform, toolkit("13.0.1", "cublas"), expect=2)["error"]
    assert not (gpuform.folder / "play.lock").exists()


def test_a_cut_download_is_resumed(gpuform, server, toolkit, cold_cache):
    server.cut_after, server.errors_left = 200_000, 2
    lock(gpuform, toolkit("13.0.1"), *FETCH)
    assert [start for _, start in server.archive_requests()][:3] == [0, 200_000, 400_000]


def test_a_download_that_cannot_finish_leaves_the_node_alone(
    gpuform, node, server, toolkit, cold_cache
):
    server.cut_after, server.ranges = 200_000, False
    stack, before = {"toolkits": [toolkit("13.0.1")]}, node.every_inode()
    report = gpuform.apply(stack, expect=1)
    assert report["outcome"] == "refused" and "again" in finding(report, "artifact.download")["fix"]
    assert node.every_inode() == before
    server.cut_after = None
    assert gpuform.apply(stack)["state"] == "verified"


def test_a_hash_mismatch_is_refused_and_not_cached(gpuform, node, server, toolkit, cold_cache):
    archive = next(server.folder.glob("cuda_cudart/*/*13.0.88*"))
    server.pages[f"/{archive.relative_to(server.folder)}"] = archive.read_bytes()[:-1] + b"!"
    stack, before = {"toolkits": [toolkit("13.0.1")]}, node.every_inode()
    summary = finding(gpuform.apply(stack, expect=1), "artifact.hash")["summary"]
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert archive.name in summary and sha256 in summary and node.every_inode() == before

    server.pages.clear()
    gpuform("plan", "play.yaml")
    (cold_cache / sha256).write_bytes(b"rotten")
    assert gpuform.apply(stack)["state"] == "verified"


def test_an_archive_that_escapes_its_folder_reaches_no_node(gpuform, node, tmp_path, cold_cache):
    victim = tmp_path / "victim"
    write_archive(
        tmp_path / "m/a.tar.xz",
        [("top/lib", str(tmp_path), 0o777), ("top/lib/victim", b"x", 0o644)],
    )
    entry = {"version": "13.0.88", "linux-x86_64": manifest_entry(tmp_path / "m", "a.tar.xz")}
    (tmp_path / "m/redistrib_13.0.1.json").write_text(json.dumps({"cuda_cudart": entry}))
    before = node.every_inode()
    report = gpuform.apply(
        {"toolkits": [{"version": "13.0", "mirror": "m", "components": "cudart"}]}, expect=1
    )
    assert "leads out of the archive's folder" in finding(report, "artifact.unsafe")["summary"]
    assert node.every_inode() == before and not victim.exists()


def test_downloads_go_through_a_proxy_and_agents_do_not(gpuform, node, server, toolkit, cold_cache):
    stack = {"toolkits": [toolkit("13.0.1", mirror="http://mirror.example.com")]}
    env = {"http_proxy": server.url, "https_proxy": server.url}
    assert gpuform.apply(stack, env=env)["state"] == "verified"
    assert [path.split("/")[2] for path, _ in server.requests] == ["mirror.example.com"] * 2


def test_a_private_authority_is_honoured(gpuform, redist, tmp_path):
    pem = tmp_path / "mirror.pem"
    subject = ["-subj", "/CN=mirror", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        *subject,
        "-keyout",
        pem,
        "-out",
        pem,
    )
    with Server(redist, pem) as server:
        toolkit = {"version": "13.0.1", "mirror": server.url, "components": "cudart"}
        assert "GPUFORM_CA_BUNDLE" in lock(gpuform, toolkit, expect=1)["fix"]
        assert lock(gpuform, toolkit, env={"GPUFORM_CA_BUNDLE": str(pem)})["changed"]


@pytest.fixture
def index(tmp_path, wheels):
    """A package index in the HTML form, whose cudart wheels have no hashes."""
    folder = tmp_path / "index"
    folder.mkdir()
    with Server(folder) as server:
        links = []
        for release, suffix in [("12.8.1", "-cu12"), ("13.0.1", "")]:
            version, name, path = wheels[release]["cudart"]
            shutil.copy(path, folder / name)
            server.pages[f"/simple/nvidia-cuda-runtime{suffix}/"] = (
                f'<a href="../../{name}">x</a>'.encode()
            )
            meta = folder / f"cuda_toolkit-{release}-py2.py3-none-any.whl"
            with zipfile.ZipFile(meta, "w") as wheel:
                line = (
                    f"Requires-Dist: nvidia-cuda-runtime{suffix}=={version}.*; extra == 'cudart'\n"
                )
                wheel.writestr(f"cuda_toolkit-{release}.dist-info/METADATA", line)
            sha256 = hashlib.sha256(meta.read_bytes()).hexdigest()
            links.append(f'<a data-requires-python=">=3" href="/{meta.name}#sha256={sha256}">x</a>')
        links.append('<a href="/cuda_toolkit-13.0.9-py3-none-any.whl" data-yanked="">x</a>')
        server.pages["/simple/cuda-toolkit/"] = "\n".join(links).encode()
        yield server


def test_wheels_come_from_the_users_index_and_its_password_goes_nowhere(gpuform, index, cold_cache):
    index.authorization = "Basic " + base64.b64encode(b"me:hunter2").decode()
    url = index.url.replace("://", "://me:hunter2@")
    env = {"PIP_CONFIG_FILE": gpuform.write("pip.conf", f"[global]\nindex_url = {url}/simple\n")}
    toolkit = {"version": "13.0", "source": "pypi", "components": "cudart"}
    assert components(lock(gpuform, toolkit, *FETCH, env=env)) == {"cudart": "13.0.88"}

    unknown = lock(gpuform, toolkit | {"version": "13.7"}, env=env, expect=2)
    assert unknown["fix"] == "It has 13.0.1."
    denied = lock(
        gpuform, toolkit, "--upgrade", env={"PIP_INDEX_URL": url.replace("2@", "22@")}, expect=1
    )
    assert "401" in denied["error"]
    assert "hunter2" not in f"{unknown}{denied}" + (gpuform.folder / "play.lock").read_text()


def test_the_wheels_of_cuda_12_have_no_nvcc(gpuform, index, cold_cache):
    error = lock(
        gpuform, {"version": "12.8", "source": "pypi", "mirror": str(index.folder)}, expect=2
    )
    assert (
        "wheels of CUDA 12.8.1 have no nvcc" in error["error"] and "source: nvidia" in error["fix"]
    )
