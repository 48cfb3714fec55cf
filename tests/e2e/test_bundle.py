"""A bundle takes a playbook to a controller that has no index, no mirror and an empty cache."""

import hashlib
import json
import shutil
import tarfile

import pytest

from lab.controller import Controller
from lab.images import tar
from lab.programs import BIN, run
from lab.reports import check
from lab.wheels import UV_VERSION, Index, build_wheel


@pytest.fixture
def site(gpuform, tmp_path):
    """The controller at the other end. It shares only the certificate authority."""
    (tmp_path / "site").mkdir()
    far = Controller(tmp_path / "site", tmp_path / "site-cache")
    far.env["GPUFORM_STATE"] = gpuform.env["GPUFORM_STATE"]
    return far


def files_of(controller):
    return sorted(str(path.relative_to(controller.folder)) for path in controller.folder.rglob("*"))


def test_a_bundle_is_applied_with_no_network(
    gpuform, node, site, toolkit, server, tmp_path, cold_cache
):
    home = tmp_path / "repo"
    build_wheel(home / "wheels", "direct", "1.0")
    build_wheel(tmp_path / "links", "linked", "1.0")
    arm = build_wheel(tmp_path / "links", "native", "1.0", tag="py3-none-manylinux_2_17_aarch64")
    build_wheel(tmp_path / "links", "native", "1.0", tag="py3-none-manylinux_2_17_x86_64")
    (home / "plays").mkdir()
    (home / "requirements.txt").write_text(
        "-c pins.txt\nserved\n./wheels/direct-1.0-py3-none-any.whl"
    )
    (home / "pins.txt").write_text("served==1.0\n")
    with Index(tmp_path / "index") as index:
        index.add("served", "1.0")
        index.add("uv", UV_VERSION, tag="py3-none-manylinux_2_17_aarch64")
        python = {"name": "env", "path": "/opt/env", "version": "3.11", "index": index.simple}
        python |= {"requirements": "../requirements.txt", "packages": ["linked", "native"]}
        python |= {"find_links": str(tmp_path / "links"), "imports": ["served", "direct", "linked"]}
        stack = {"toolkits": [toolkit("13.0")], "python": [python], "packages": ["make"]}
        (home / "plays/gpu.yaml").write_text(json.dumps({"stack": stack}))
        assert (
            "--locked forbids"
            in gpuform("bundle", "repo/plays/gpu.yaml", "--locked", expect=2).stderr
        )
        written = gpuform.json("bundle", "repo/plays/gpu.yaml")
        first = (tmp_path / "gpu.bundle").read_bytes()
        gpuform("bundle", "repo/plays/gpu.yaml", "--locked")
        assert (tmp_path / "gpu.bundle").read_bytes() == first
    assert "OS packages are not in the bundle" in written["notes"][0]
    assert arm.name in [one["name"] for one in written["artifacts"]], "or the lock would not fit"
    server.shutdown()
    server.server_close()
    for folder in (home, tmp_path / "links", cold_cache):
        shutil.rmtree(folder)

    loaded = site.json("bundle", "--load", "../gpu.bundle")
    assert (loaded["playbook"], loaded["fingerprint"]) == ("plays/gpu.yaml", written["fingerprint"])
    site("lock", "plays/gpu.yaml", "--locked", "--fetch", "linux-x86_64")
    report = site.host("apply", "plays/gpu.yaml", "--locked", "--yes", "-i", "../inventory.yaml")
    assert (report["outcome"], report["state"]) == ("changed", "verified")
    assert check(report, "toolkit.library")["result"] == "pass"
    node.sh("/opt/env/bin/python -c 'import served, direct, linked, native'")


def test_what_a_lock_gained_for_an_older_update_is_bundled(gpuform, node, toolkit, runfile, server):
    manifests = [
        json.loads((server.folder / f"redistrib_13.0.{n}.json").read_text()) for n in (1, 2)
    ]
    manifests[1]["libcurand"] = manifests[1]["cuda_cudart"]
    server.pages["/redistrib_13.0.2.json"] = json.dumps(manifests[1]).encode()
    runfile(node, "13.0.1", "cuda_cudart")
    gpuform.apply({"toolkits": [toolkit("13.0", "cudart", "curand")]})
    names = [one["name"] for one in gpuform.json("bundle", "play.yaml")["artifacts"]]
    assert manifests[0]["libcurand"]["linux-x86_64"]["relative_path"].rpartition("/")[2] in names


@pytest.fixture
def bundle(gpuform, toolkit):
    gpuform("bundle", gpuform.playbook({"toolkits": [toolkit("13.0")]}), "-o", "b")
    return gpuform.folder / "b"


def forge(change, members=None):
    """A bundle whose manifest is changed, but matches its fingerprint."""
    file = {
        "name": "p.yaml",
        "sha256": hashlib.sha256(b"").hexdigest(),
        "size": 0,
        "mode": 420,
        "link": "",
    }
    manifest = {"bundle_version": 1, "playbook": "p.yaml", "files": [file]}
    manifest |= {"platforms": [], "artifacts": [], "notes": []}
    text = json.dumps(manifest | change(file)).encode()
    first = {
        "gpuform-bundle.json": text,
        "gpuform-bundle.sha256": hashlib.sha256(text).hexdigest().encode(),
    }
    return tar(first | {"files/p.yaml": b""} | (members or {}))


def test_a_bad_bundle_loads_nothing(site, bundle, tmp_path):
    good = bundle.read_bytes()
    with tarfile.open(bundle) as archive:
        members = archive.getmembers()
    cases = [
        (good[:cut], "bundle.damaged")
        for cut in (600, members[-1].offset, len(good) // 2, -1024, -1)
    ]
    for at in [member.offset_data + member.size // 2 for member in members] + [members[-1].offset]:
        cases.append((good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], "bundle.damaged"))
    cases += [(other, "bundle.foreign") for other in (b"", b"stack: {}\n", tar({"a": b"b"}))]
    cases += [
        (forge(lambda file: {"bundle_version": 2}), "bundle.version"),
        (forge(lambda file: {}, {"files/extra": b""}), "bundle.damaged"),
        (
            forge(lambda file: {"files": [file, file | {"name": "../x"}]}, {"files/../x": b""}),
            "bundle.damaged",
        ),
        (
            forge(lambda file: {"files": [file | {"link": ".."}, file | {"name": "p.yaml/x"}]}),
            "bundle.damaged",
        ),
        (forge(lambda file: {"artifacts": [file | {"sha256": "../x"}]}), "bundle.damaged"),
    ]
    for content, expected in cases:
        (tmp_path / "bad").write_bytes(content)
        status = 1 if expected == "bundle.damaged" else 2
        assert site.json("bundle", "--load", "../bad", expect=status)["id"] == expected
        assert files_of(site) == []
        for kept in (tmp_path / "site-cache").glob("gpuform/v1/*"):
            assert hashlib.sha256(kept.read_bytes()).hexdigest() == kept.name


def test_no_file_of_the_user_is_replaced(gpuform, site, bundle):
    assert (
        gpuform.json("bundle", "play.yaml", "-o", "play.lock", expect=2)["id"] == "bundle.conflict"
    )
    site.write("play.yaml", "mine")
    refused = site.json("bundle", "--load", bundle, expect=1)
    assert refused["id"] == "bundle.conflict" and "play.yaml" in refused["error"]
    assert files_of(site) == ["play.yaml"] and (site.folder / "play.yaml").read_text() == "mine"

    # A second load changes nothing, and a pipe serves as a file does.
    site("bundle", "--load", bundle, "--into", "new")
    piped = f"cat {bundle} | {BIN}/gpuform bundle --load /dev/stdin --into new"
    run("sh", "-c", piped, cwd=site.folder, env=site.env)
    assert files_of(site) == ["new", "new/play.lock", "new/play.yaml", "play.yaml"]


def test_a_source_folder_and_a_wheel_named_by_its_full_path(gpuform, site, tmp_path, cold_cache):
    far = build_wheel(tmp_path / "elsewhere", "far", "1.0")
    source = tmp_path / "repo/tool"
    built = build_wheel(source, "tool", "1.0")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (source / "backend.py").write_text(
        f"import shutil\ndef build_wheel(to, *a, **k):\n shutil.copy('{built.name}', to)\n return '{built.name}'\n"
    )
    (source / "dangling").symlink_to("nowhere")
    with Index(tmp_path / "index") as index:
        python = {"name": "env", "path": "/opt/env", "version": "3.11", "index": index.simple}
        stack = {"python": [python | {"packages": ["./tool", str(far)]}]}
        (tmp_path / "repo/p.yaml").write_text(json.dumps({"stack": stack}))
        (tmp_path / "repo/p.yaml").chmod(0o600)
        gpuform("bundle", "repo/p.yaml")
    assert (tmp_path / "p.bundle").stat().st_mode & 0o777 == 0o600
    for folder in ("repo", "elsewhere"):
        shutil.rmtree(tmp_path / folder)
    note, of_python = site.json("bundle", "--load", "../p.bundle")["notes"]
    assert of_python == "Python 3.11 is not in the bundle. Hosts need their own."
    assert f"is loaded as outside{far}" in note
    site.write("p.yaml", (site.folder / "p.yaml").read_text().replace(str(far), f"./outside{far}"))
    site("lock", "p.yaml", "--locked", "--fetch", "linux-x86_64")
