"""Locking Python environments with the real uv, against indexes on loopback."""

import base64
import hashlib
import json
import os
import shutil
import tarfile
import zipfile

import pytest

from lab.caches import online
from lab.programs import BIN, TOP, run
from lab.wheels import (
    NATIVE,
    UV_VERSION,
    Index,
    build_wheel,
    kernel_files,
    library,
    torch_files,
    uv_wheel,
)

X86, ARM = "linux-x86_64", "linux-sbsa"
ARM_TAG = "py3-none-manylinux_2_17_aarch64"
BACKEND = """import shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("{0}", wheel_directory)
    return "{0}"
"""


@pytest.fixture
def index(gpuform, cold_cache, tmp_path):
    """The default index. As on the public one, its torch 2.9.1 is for CUDA 12."""
    with Index(tmp_path / "index") as served:
        gpuform.env["PIP_INDEX_URL"] = served.simple
        served.add("nvidia-cublas-cu12", "12.8.4", tag=NATIVE)
        served.add("torch", "2.9.1", torch_files("12.8"), ["nvidia-cublas-cu12"], NATIVE)
        served.add("torch", "2.11.0", torch_files("13.0", "unsigned"), tag=NATIVE)
        served.add("sgl-kernel", "0.3.21", kernel_files(12), tag=NATIVE)
        served.add("flashinfer", "0.6", requires=["torch<2.10"])
        served.add("server", "1.0", requires=["flashinfer", "sgl-kernel", "tiny"])
        served.add("tiny", "1.0")
        yield served


def playbook(gpuform, accept=(), services=(), **keys):
    python = {"name": "ml", "path": "/opt/ml", "version": "3.11"} | keys
    stack = {"python": [python], "services": services}
    return gpuform.write("play.yaml", json.dumps({"stack": stack, "accept": accept}))


def lock(gpuform, *arguments, expect=0, **keys):
    answer = gpuform.json("lock", playbook(gpuform, **keys), *arguments, expect=expect)
    return answer["python"][0]["platforms"] if expect == 0 else answer


def versions(gpuform, *arguments, **keys):
    return lock(gpuform, *arguments, **keys)[X86]["wheels"]


def pins(gpuform):
    platform = json.loads((gpuform.folder / "play.lock").read_text())["python"][0]["platforms"][0]
    return {one["name"]: one for one in [*platform["wheels"], platform["installer"]]}


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def source_folder(folder, name, version, text=""):
    """Its build needs no other package."""
    wheel = build_wheel(folder, name, version, {f"{name}.py": text}, ["tiny"])
    (folder / "backend.py").write_text(BACKEND.format(wheel.name))
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return wheel


def test_a_lock_has_exact_wheels_and_their_cuda(gpuform, index):
    platforms = lock(gpuform, packages=["server"])
    builds = {"nvidia-cublas-cu12": "12", "sgl-kernel": "12", "torch": "12.8"}
    assert platforms[X86]["cuda"] == builds and "no wheels" in platforms[ARM]["unavailable"]
    locked, file = pins(gpuform), next(index.folder.glob("sgl_kernel*"))
    assert locked["uv"]["version"] == UV_VERSION and locked["uv"]["sha256"] == sha256(uv_wheel())
    assert locked["sgl-kernel"] == {
        "name": "sgl-kernel",
        "version": "0.3.21",
        "file": file.name,
        "sha256": sha256(file),
        "size": str(file.stat().st_size),
        "unpacked_size": str(sum(one.file_size for one in zipfile.ZipFile(file).infolist())),
        "cuda": "12",
        "via": ["server"],
    }
    assert "with torch 2.9.1 (CUDA 12.8), server 1.0" in gpuform("lock", "play.yaml").stdout


def test_pins_stay_and_a_fitting_lock_needs_no_index_and_no_uv(gpuform, index, cold_cache):
    assert "does not exist" in lock(gpuform, "--locked", packages=["tiny"], expect=2)["error"]
    lock(gpuform, packages=["tiny"])
    index.add("tiny", "2.0")
    wider = ["tiny", "sgl-kernel"]
    assert "does not fit" in lock(gpuform, "--locked", packages=wider, expect=2)["error"]
    assert versions(gpuform, packages=wider)["tiny"] == "1.0"

    shutil.rmtree(cold_cache)
    index.requests.clear()
    lock(gpuform, "--locked", packages=wider[::-1], imports=["tiny"])
    assert index.requests == [] and not cold_cache.exists()
    lock(gpuform, "--fetch", X86, packages=wider)
    assert all(
        sha256(cold_cache / one["sha256"]) == one["sha256"] for one in pins(gpuform).values()
    )
    assert versions(gpuform, "--upgrade", packages=wider)["tiny"] == "2.0"


def test_another_cuda_major_is_refused_naming_who_pulled_it_in(gpuform, index):
    refused = lock(gpuform, packages=["server"], cuda="13.0", expect=1)
    assert refused["id"] == "python.cuda" and not (gpuform.folder / "play.lock").exists()
    error = refused["error"]
    assert "torch 2.9.1 (pulled in by flashinfer, for server) is built for CUDA 12.8" in error
    assert "sgl-kernel 0.3.21 (pulled in by server)" in error and "come nvidia-cublas-cu12" in error

    mixed = ["torch==2.11.0", "sgl-kernel"]
    assert "as torch 2.11.0 is" in lock(gpuform, packages=mixed, expect=1)["error"]
    waiver = {"id": "python.cuda", "subject": "sgl-*"}
    assert "waived" in lock(gpuform, packages=mixed, accept=[waiver])[X86]["notes"][0]

    index.add("torch", "2.12.0", torch_files(None), tag=NATIVE)
    assert "without CUDA" in lock(gpuform, packages=["torch>2.11"], cuda=13, expect=1)["error"]


def test_what_works_with_either_major_is_no_alarm(gpuform, index):
    def needing(*sonames):
        return {f"x/{soname}.so": library(needs=(soname,)) for soname in sonames}

    index.add("both", "1", needing("libcudart.so.12", "libcudart.so.13"), tag=NATIVE)
    index.add("triton", "3.6", needing("libcupti.so.12"), tag=NATIVE)
    index.add("torchao", "0.9", needing("libcudart.so.12"), tag=NATIVE)
    index.add("app", "1", requires=["both", "triton", "torchao", "sgl-kernel; extra == 'old'"])
    locked = lock(gpuform, packages=["app", "torch"])[X86]
    assert locked["cuda"] == {"both": "12, 13", "torch": "13.0", "torchao": "12"}
    assert len(locked["notes"]) == 1 and "each host will try" in locked["notes"][0]


def test_the_torch_that_was_asked_for_is_not_replaced(gpuform, index):
    conflict = lock(gpuform, packages=["torch==2.11.0", "flashinfer"], expect=1)
    assert conflict["id"] == "python.torch" and "flashinfer" in conflict["error"]
    forced = lock(gpuform, packages=["torch==2.11.0"], overrides=["torch==2.9.1"], expect=1)
    assert "`overrides` replaces it with torch 2.9.1" in forced["error"]

    assert versions(gpuform, packages=["torch"])["torch"] == "2.11.0"
    moved = lock(gpuform, packages=["torch", "flashinfer"], expect=1)
    assert "would replace it with 2.9.1, for flashinfer" in moved["error"]
    assert (
        versions(gpuform, packages=["flashinfer"], overrides=["torch==2.11.0"])["torch"] == "2.11.0"
    )


def test_packages_come_only_from_their_own_index_and_no_token_is_kept(
    gpuform, index, tmp_path, cold_cache
):
    with Index(tmp_path / "cu130", uv=False) as own:
        own.hashes = False
        own.add("torch", "2.9.1+cu130", torch_files("13.0"), tag=NATIVE)
        own.add("sgl-kernel", "0.3.21+cu130", kernel_files(13), tag=NATIVE)
        own.add("tiny", "9.0")
        for server in index, own:
            server.authorization = "Basic " + base64.b64encode(b"me:s3cret").decode()
        gpuform.env["PIP_INDEX_URL"] = index.simple.replace("//", "//me:s3cret@")
        indexes = {own.simple.replace("//", "//me:s3cret@"): ["torch", "SGL_kernel"]}
        locked = versions(gpuform, packages=["server"], cuda="13.0", indexes=indexes)
        assert locked["torch"] == "2.9.1+cu130" and locked["sgl-kernel"] == "0.3.21+cu130"
        assert locked["tiny"] == "1.0" and not any("torch" in path for path, _ in index.requests)
        text = (gpuform.folder / "play.lock").read_text()
        assert "s3cret" not in text and "127.0.0.1" not in text

        shutil.rmtree(cold_cache)
        gpuform("lock", "play.yaml", "--locked", "--fetch", X86)
        assert (cold_cache / pins(gpuform)["torch"]["sha256"]).exists()
        absent = lock(gpuform, packages=["torch==2.11.0"], indexes=indexes, expect=2)
        assert "torch==2.11.0" in absent["error"] and "s3cret" not in json.dumps(absent)
        own.authorization = "another"
        denied = lock(gpuform, packages=["torch"], indexes=indexes, expect=1)
        assert "401" in denied["error"] and "s3cret" not in json.dumps(denied)


def test_another_index_brings_its_own_build_of_the_same_name(gpuform, index, tmp_path):
    lock(gpuform, packages=["sgl-kernel"])
    with Index(tmp_path / "cu130", uv=False) as own:
        wheel = own.add("sgl-kernel", "0.3.21", kernel_files(13), tag=NATIVE)
        lock(gpuform, packages=["sgl-kernel"], indexes={own.simple: "sgl-kernel"})
    assert pins(gpuform)["sgl-kernel"]["sha256"] == sha256(wheel)


def test_indexes_that_differ_before_an_at_sign_are_two(gpuform, index, tmp_path):
    with Index(tmp_path / "feeds", uv=False) as feeds:
        for major in (12, 13):
            wheel = feeds.add("sgl-kernel", "0.3.21", kernel_files(major), tag=NATIVE)
            page = f"/simple/cu{major}@Release/sgl-kernel/"
            feeds.pages[page] = f'<a href="{wheel.name}">x</a>'.encode()
            feeds.pages[page + wheel.name] = wheel.read_bytes()
            indexes = {f"{feeds.simple}/cu{major}@Release": "sgl-kernel"}
            lock(gpuform, packages=["sgl-kernel"], indexes=indexes)
            assert pins(gpuform)["sgl-kernel"]["sha256"] == sha256(wheel)


def test_no_deps_and_direct_urls_stand_in_for_what_others_want(gpuform, index, cold_cache):
    wheel = index.add("flashinfer", "0.7", requires=["absent"])
    index.pages[f"/direct/{wheel.name}"] = wheel.read_bytes()
    wheel.unlink()
    url = f"{index.url}/direct/{wheel.name}?token=s3cret"
    locked = versions(gpuform, packages=["server"], no_deps=[f"flashinfer @ {url}"])
    assert locked == {"flashinfer": "0.7", "server": "1.0", "sgl-kernel": "0.3.21", "tiny": "1.0"}
    assert "s3cret" not in (gpuform.folder / "play.lock").read_text()
    shutil.rmtree(cold_cache)
    gpuform("lock", "play.yaml", "--locked", "--fetch", X86)
    assert (cold_cache / pins(gpuform)["flashinfer"]["sha256"]).exists()
    wrong = lock(gpuform, no_deps=[f"{url}#sha256={'0' * 64}"], expect=1)
    assert wrong["id"] == "artifact.hash"


def test_a_changed_requirements_file_or_local_wheel_makes_the_lock_stale(gpuform, index):
    def goes_stale(change):
        gpuform("lock", "play.yaml")
        change()
        return "does not fit" in gpuform("lock", "play.yaml", "--locked", expect=2).stderr

    wheels = gpuform.folder / "wheels"
    shutil.copy(uv_wheel(), build_wheel(wheels, "linked", "1").parent)
    direct = build_wheel(gpuform.folder, "direct", "1")
    gpuform.write("requirements.txt", f"# Ours.\n--no-index\nlinked  # why\n./{direct.name}\n")
    playbook(gpuform, requirements="requirements.txt", find_links="wheels")
    assert goes_stale(lambda: build_wheel(wheels, "linked", "1", {"linked.py": "new"}))
    assert goes_stale(lambda: build_wheel(gpuform.folder, "direct", "1", {"direct.py": "new"}))
    gpuform("lock", "play.yaml")
    assert pins(gpuform)["direct"]["sha256"] == sha256(direct) and index.requests == []
    assert pins(gpuform)["linked"]["sha256"] == sha256(next(wheels.glob("linked*")))
    assert goes_stale(lambda: gpuform.write("requirements.txt", f"tiny --hash=sha256:{'0' * 64}"))
    assert "does not list" in gpuform("lock", "play.yaml", expect=1).stderr


def test_a_source_package_is_built_on_the_controller(gpuform, index, tmp_path, cold_cache):
    published = source_folder(tmp_path / "old-1.0", "old", "1.0")
    with tarfile.open(index.folder / "old-1.0.tar.gz", "w:gz") as archive:
        archive.add(published.parent, "old-1.0")
    ours = source_folder(gpuform.folder / "ours", "ours", "2.0")
    assert versions(gpuform, packages=["old", "./ours"]) == {
        "old": "1.0",
        "ours": "2.0",
        "tiny": "1.0",
    }
    assert pins(gpuform)["old"]["source"] == "old-1.0.tar.gz"

    shutil.rmtree(cold_cache)
    gpuform("lock", "play.yaml", "--locked", "--fetch", X86)
    assert (cold_cache / sha256(published)).exists() and (cold_cache / sha256(ours)).exists()
    source_folder(ours.parent, "ours", "2.0", "edited")
    gpuform("lock", "play.yaml")
    assert pins(gpuform)["ours"]["sha256"] == sha256(ours)
    (ours.parent / "backend.py").write_text("raise SystemExit('no compiler here')")
    assert "no compiler here" in gpuform("lock", "play.yaml", expect=1).stderr


def test_large_wheels_are_read_in_part_or_put_off(gpuform, index):
    index.add("uv", UV_VERSION, tag=ARM_TAG)
    data = {"big/data": os.urandom(65 << 20)}
    x86, arm = index.add("big", "1", data, tag=NATIVE), index.add("big", "1", data, tag=ARM_TAG)
    assert lock(gpuform, packages=["big"])[ARM]["wheels"] == {"big": "1"}
    assert index.sent[x86.name] < 1 << 20 and index.sent[arm.name] < 1 << 20

    index.ranges = False
    platforms = lock(gpuform, "--upgrade", packages=["big"])
    assert platforms[X86]["wheels"] == {"big": "1"} and platforms[ARM] == {"deferred": True}
    lock(gpuform, "--locked", packages=["big"])
    lock(gpuform, "--locked", "--fetch", ARM, packages=["big"], expect=2)
    assert lock(gpuform, "--fetch", ARM, packages=["big"])[ARM]["wheels"] == {"big": "1"}


def test_glibc_and_the_python_version_choose_the_wheel(gpuform, index):
    for tag in (
        "cp310-cp310-manylinux_2_28",
        "cp311-cp311-manylinux_2_28",
        "cp311-cp311-manylinux_2_35",
    ):
        index.add("native", "1", tag=f"{tag}_x86_64")
    for keys, chosen in [
        ({}, "311-manylinux_2_28"),
        ({"glibc": "2.35"}, "311-manylinux_2_35"),
        ({"version": "3.10"}, "310-"),
    ]:
        lock(gpuform, "--upgrade", packages=["native"], **keys)
        assert chosen in pins(gpuform)["native"]["file"]

    index.add("newer", "1", tag="py3-none-manylinux_2_35_x86_64")
    (index.folder / "newer-1.tar.gz").write_text("hours of compiling")
    assert "`glibc: 2.35`" in lock(gpuform, packages=["newer"], expect=2)["fix"]


def test_bad_packages_are_named(gpuform, index):
    def error(package, expect):
        return lock(gpuform, packages=[package], expect=expect)["error"]

    assert "is not a requirement" in error("tiny=1.0", 2)
    assert "play.yaml:1:" in error("absent", 2) and "absent was not found" in error("absent", 2)
    index.add("needy", "1", requires=["tiny>1", "server"])
    assert "needy depend on tiny>1" in error("needy", 2)

    cut = build_wheel(gpuform.folder, "cut", "1")
    cut.write_bytes(cut.read_bytes()[:-30])
    assert f"{cut.name} is damaged" in error(f"./{cut.name}", 1)
    altered = index.add("altered", "1")
    index.pages["/simple/altered/"] = index.page("altered")
    index.add("altered", "1", {"altered.py": "other"})
    assert f"{altered.name} does not match its hash" in error("altered", 1)
    (index.folder / uv_wheel().name).unlink()
    assert "wheel of uv" in error("tiny", 2) and not (gpuform.folder / "play.lock").exists()


def test_explain_shows_environments_and_services_without_secrets(gpuform, index):
    variables = {"HF_TOKEN": "s3cret", "STORE": "https://me:s3cret@store/x", "LEVEL": "SYS"}
    smoke = {"post": "http://127.0.0.1:30000/generate", "json": {"n": 4, "text": "4"}}
    service = {"unit": "sglang", "python": "ml", "environment": variables, "smoke": smoke}
    explain = ["plan", playbook(gpuform, packages=["torch"], services=[service]), "--local"]
    stack = gpuform.json(*explain, "--explain", "localhost")["stack"]
    assert stack["python"][0]["locked"] == {"torch": "2.11.0 for CUDA 13.0"}
    (shown,) = stack["services"]
    assert shown["environment"] == {"HF_TOKEN": "(hidden)", "STORE": "(hidden)", "LEVEL": "SYS"}
    assert shown["unit"] == "sglang.service" and shown["smoke"]["json"] == smoke["json"]
    assert "s3cret" not in gpuform(*explain, "--explain", "localhost").stdout


@pytest.mark.parametrize("file", sorted(TOP.glob("playbooks/*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_playbook_is_valid(file, tmp_path):
    assert "is valid" in run(BIN / "gpuform", "validate", file, cwd=tmp_path).stdout


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("packages", "cuda"),
    [
        (["sglang==0.5.9"], "12.8"),
        (["vllm==0.17.1"], "12.8"),
        (["sgl-kernel==0.3.21", "torch==2.10.0"], "12.8"),
        (["torch==2.11.0"], "13.0"),
    ],
    ids=["sglang", "vllm", "broken-abi", "cuda13"],
)
def test_real_sets_lock(gpuform, packages, cuda):
    file = gpuform.folder / playbook(gpuform, packages=packages, version="3.12", cuda=cuda)
    answer = json.loads(online(BIN / "gpuform", "lock", file, "--json").stdout)
    locked = answer["python"][0]["platforms"][X86]
    assert locked["cuda"]["torch"] == cuda and locked["notes"] == []
