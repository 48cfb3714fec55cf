"""Playbooks from container images."""

import gzip
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab.images import HardLink, docker_archive, oci_archive, tar
from lab.programs import BIN, run
from lab.reports import says
from lab.wheels import Index, library

CUDA = "usr/local/cuda-13.0"
SITE = "usr/local/lib/python3.11/dist-packages"
ENV = ["PATH=/usr/local/cuda/bin:/usr/bin", "HF_TOKEN=hunter2"]
TAG = "example.com/serve:1"


def package(name, version):
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    return {
        f"{SITE}/{name}/__init__.py": b"",
        f"{SITE}/{name}-{version}.dist-info/METADATA": metadata.encode(),
        f"{SITE}/{name}-{version}.dist-info/RECORD": f"{name}/__init__.py,,\n".encode(),
    }


def layers(torch="2.9.1"):
    """What the later layers hide would show in the playbook, if it were not hidden."""
    base = {
        "usr/bin/python3.11": Path("/usr/bin/python3.11").read_bytes()[:4096],
        "usr/bin/python3": "python3.11",
        "usr/lib/python3.11/os.py": b"",
        "usr/local/cuda-12.8/include/cuda.h": b"#define CUDA_VERSION 12080\n",
        "usr/local/cuda-12.8/lib64/libcudart.so.12": library(soname="libcudart.so.12"),
        f"{CUDA}/": None,
        "usr/local/cuda": "/etc/alternatives/cuda",
        "etc/alternatives/cuda": f"/{CUDA}",
        "etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n",
    } | package("stale", "0.1")
    toolkit = {
        "usr/local/.wh.cuda-12.8": b"",
        "srv/version.json": json.dumps({"cuda": {"version": "13.0.1"}}).encode(),
        "usr/local/cuda/version.json": HardLink("srv/version.json"),
        "usr/local/cuda/include/cuda.h": b"#define CUDA_VERSION 13000\n",
        "usr/local/cuda/include/cuda_runtime.h": b"",
        "usr/local/cuda/lib64/libcudart.so.13": library(soname="libcudart.so.13"),
        "srv/model.safetensors": bytes(2 << 20),
    }
    python = package("torch", torch) | {f"{SITE}/.wh..wh..opq": b""} | package("numpy", "1.20")
    python[f"{SITE}/torch/version.py"] = b"cuda = '13.0'\n"
    return [tar(base), tar({}), tar(toolkit), tar({}), tar(python)]


@pytest.fixture
def adopt(gpuform, cold_cache):
    def read(content, *arguments, **options):
        (gpuform.folder / "image").write_bytes(content)
        adopted = gpuform.json("adopt", "--image", "image", "--yes", *arguments, **options)
        assert list((cold_cache.parent / "images").iterdir()) == []
        return adopted

    return read


def test_an_images_versions_are_built_on_a_host(gpuform, node, adopt, server, tmp_path):
    text = adopt(docker_archive({TAG: layers()}, ENV))["playbooks"][0]["text"]
    assert not [word for word in ("as_found", "hunter2", "stale", "12.8") if word in text]
    gpuform("validate", "adopted.yaml")
    with Index(tmp_path / "index") as index:
        # In the image, someone forced a numpy that this torch does not take.
        files = {"torch/__init__.py": "", "torch/version.py": "cuda = '13.0'\n"}
        index.add("torch", "2.9.1", files, requires=["numpy>=2"])
        for version in ("1.20", "2.0"):
            index.add("numpy", version)
        mirrored = text.replace("source: nvidia", f"source: nvidia\n      mirror: {server.url}")
        gpuform.write("adopted.yaml", mirrored)
        report = gpuform.host("apply", "adopted.yaml", "--yes", env={"PIP_INDEX_URL": index.simple})
    assert report["state"] == "verified" and report["toolkits"][0]["release"] == "13.0.1"
    assert node.sh("readlink /usr/local/cuda").endswith("cuda-13.0")
    assert node.sh("ls -d /opt/venvs/*/lib/*/site-packages/numpy-*").endswith("-1.20.dist-info")


def test_every_layout_gives_the_same_playbook(gpuform, adopt):
    old = docker_archive({TAG: layers()}, ENV)
    expected = adopt(old)["playbooks"][0]["text"]
    assert "torch==2.9.1\n" in expected
    platforms = {"arm64": layers("2.8.0"), "amd64": layers()}
    oci = oci_archive(TAG, platforms, ENV)
    for content in (gzip.compress(old, 1), oci, oci_archive(TAG, platforms, ENV, docker=True)):
        assert adopt(content, "--platform", "linux-x86_64")["playbooks"][0]["text"] == expected
    assert "torch==2.8.0" in adopt(oci, "--platform", "linux-sbsa")["playbooks"][0]["text"]

    two = docker_archive({TAG: layers(), "example.com/serve:2": layers("2.9.1+cu130")})
    assert "example.com/serve:2 for linux/amd64" in adopt(two, expect=2)["error"]
    adopted = adopt(two, "--tag", "serve:2")
    assert "2.9.1+cu130" in says(adopted["hosts"][0], "adopt.unrebuildable")
    gpuform("validate", "adopted.yaml")


def test_an_ordinary_user_can_read_an_image():
    with tempfile.TemporaryDirectory() as folder:
        for program in ("gpuform", "gpuform-agent"):
            shutil.copy(BIN / program, folder)
        Path(folder, "image").write_bytes(docker_archive({TAG: layers()}, ENV))
        os.chown(folder, 65534, 65534)
        user = {"user": 65534, "group": 65534, "extra_groups": [], "umask": 0o077}
        command = ["./gpuform", "adopt", "--image", "image", "-o", "-"]
        assert "torch==2.9.1" in run(*command, cwd=folder, env={"HOME": folder}, **user).stdout
        assert list(Path(folder, ".cache/gpuform/images").iterdir()) == []


def test_a_bad_image_is_refused_and_stays_in_its_folder(gpuform, adopt, tmp_path):
    good = docker_archive({TAG: layers()})
    for content, expected in (
        (b"FROM scratch\n", "image.foreign"),
        (layers()[0], "image.foreign"),
        (good[: len(good) // 2], "image.damaged"),
        (gzip.compress(good, 1)[:-2000], "image.damaged"),
        (good.replace(b"Version: 1.20", b"Version: 1.21"), "image.damaged"),
        (tar({"manifest.json": b'[{"Config": 7}]'}), "image.damaged"),
        (docker_archive({TAG: [tar({"../../x": b""})]}), "image.damaged"),
        (docker_archive({TAG: [tar({".wh...": b""})]}), "image.damaged"),
        (docker_archive({TAG: [tar({"a": "b", "b": "a", "a/x": b""})]}), "image.damaged"),
    ):
        assert adopt(content, expect=2)["id"] == expected

    mine = tmp_path / "mine"
    mine.mkdir()
    (mine / "file").write_text("mine")
    links = {"absolute": str(mine), "climbing": "../" * 30 + str(mine), "file": f"{mine}/file"}
    through = {"hard": HardLink("absolute/file"), "file": b"theirs", "absolute/new": b""}
    through |= {"climbing/.wh.file": b"", "absolute/.wh..wh..opq": b""}
    assert adopt(docker_archive({TAG: [tar(links), tar(through)]}), expect=1)["id"] == "image.empty"
    assert [(f.name, f.read_text(), f.stat().st_nlink) for f in mine.iterdir()] == [
        ("file", "mine", 1)
    ]
    assert not (gpuform.folder / "adopted.yaml").exists()
