"""Locking the user's own project, with the real uv and git, against an index on loopback."""

import base64
import json
import shutil

import pytest
from test_python_lock import X86, lock, pins, playbook, sha256, source_folder, versions

from lab.cpython import python_mirror
from lab.programs import run
from lab.real import uv_program
from lab.wheels import NATIVE, Index, build_wheel

PROJECT = """
[project]
name = "app"
version = "1.0"
requires-python = ">=3.11"
dependencies = {}
[project.optional-dependencies]
fast = ["extra"]
[dependency-groups]
dev = ["linter"]
"""


@pytest.fixture
def index(gpuform, cold_cache, tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as served:
        gpuform.env["PIP_INDEX_URL"] = served.simple
        for name in ("tiny", "extra", "linter", "winonly"):
            served.add(name, "1.0")
        served.add("server", "1.0", requires=["tiny<2"])
        yield served


def uv(gpuform, index, *arguments):
    env = gpuform.env | {"UV_DEFAULT_INDEX": index.simple}
    return run(uv_program(), *arguments, cwd=gpuform.folder, env=env).stdout


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return run("git", *identity, *arguments, cwd=folder).stdout.strip()


def commit(repository, version):
    shutil.rmtree(repository / "sub", ignore_errors=True)
    source_folder(repository / "sub", "kernels", version)
    git(repository, "add", "--all")
    git(repository, "commit", "--quiet", "--message", version)
    return git(repository, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    git(folder, "init", "--quiet", "--initial-branch=main")
    return folder


@pytest.fixture
def project(gpuform, index):
    """A package in the playbook's own folder, with its uv.lock. A newer `tiny` has come since."""
    source_folder(gpuform.folder, "app", "1.0")
    file = gpuform.folder / "pyproject.toml"
    needs = ["server", "winonly; sys_platform == 'win32'"]
    file.write_text(file.read_text() + PROJECT.format(json.dumps(needs)))
    uv(gpuform, index, "lock")
    index.add("tiny", "1.5")
    return file


@pytest.mark.parametrize("file", ["uv.lock", "pylock.toml", "requirements.txt"])
def test_a_project_s_lock_is_taken_as_it_is(gpuform, index, project, cold_cache, file):
    if file != "uv.lock":
        uv(gpuform, index, "export", "--no-dev", "--output-file", file)
    assert versions(gpuform, requirements=file) == {"app": "1.0", "server": "1.0", "tiny": "1.0"}
    # The lock lies in the project, and yet writing it has not changed the project.
    gpuform("lock", "play.yaml", "--locked")
    assert "://" not in (gpuform.folder / "play.lock").read_text()
    shutil.rmtree(cold_cache)
    gpuform("lock", "play.yaml", "--locked", "--fetch", X86)
    assert all((cold_cache / pin["sha256"]).exists() for pin in pins(gpuform).values())
    gpuform.write("new_module.py", "")
    assert "does not fit" in gpuform("lock", "play.yaml", "--locked", expect=2).stderr


def test_a_bundle_of_a_project_has_no_secrets(gpuform, project, cold_cache):
    gpuform.write(".env", "HF_TOKEN=hush\n")
    gpuform.write("inventory.yaml", "hosts: {gpu01.example.com: {vars: {token: hush}}}\n")
    git(gpuform.folder, "init", "--quiet")
    gpuform.write(".gitignore", "*.token\n*_pb2.py\n")
    gpuform.write("prod.token", "hush\n")
    (gpuform.folder / "app").mkdir(exist_ok=True)
    for name in ("__init__.py", "api_pb2.py", ".env"):
        gpuform.write(f"app/{name}", "")
    gpuform("cert", "issue", "alice", "--role", "viewer")
    gpuform("bundle", playbook(gpuform, requirements="uv.lock"))
    members = run("tar", "-tf", gpuform.folder / "play.bundle").stdout.split()
    assert {"backend.py", "api_pb2.py"} <= {name.rpartition("/")[2] for name in members}
    assert not [
        name for name in members if name.endswith((".pem", ".env", ".token", "inventory.yaml"))
    ]
    gpuform.write("later.token", "")
    gpuform("lock", "play.yaml", "--locked")
    gpuform.write("app/api_pb2.py", "# Generated anew.\n")
    assert "does not fit" in gpuform("lock", "play.yaml", "--locked", expect=2).stderr
    gpuform.write(".git/config", "[")
    assert "cannot tell what git ignores" in gpuform("bundle", "play.yaml", expect=None).stderr
    shutil.rmtree(gpuform.folder / ".git")
    shutil.rmtree(cold_cache)
    gpuform("bundle", "--load", "play.bundle", "--into", "site")
    (loaded,) = (gpuform.folder / "site").rglob("play.yaml")
    gpuform("lock", loaded, "--locked")


def test_a_project_s_lock_meets_the_playbook(gpuform, index, project):
    keys = {"requirements": "uv.lock"}
    assert "extra" in versions(gpuform, extras=["fast"], **keys)
    index.add("addon", "1.0", requires=["tiny>=1.5", "linter"])
    locked = lock(gpuform, packages=["addon"], **keys)[X86]
    assert (locked["wheels"]["tiny"], locked["wheels"]["linter"]) == ("1.0", "1.0")
    assert locked["broken"] == ["addon 1.0 requires tiny>=1.5, and the project makes it 1.0"]
    refusal = lock(gpuform, packages=["tiny==1.5"], expect=2, **keys)
    assert "asks for tiny==1.5, and its project has tiny 1.0" in json.dumps(refusal)
    index.add("tiny", "1.6", requires=["linter"])
    replaced = versions(gpuform, overrides=["tiny==1.6"], **keys)
    assert (replaced["tiny"], replaced["linter"]) == ("1.6", "1.0")


def write_project(gpuform, needs, settings=""):
    gpuform.write("pyproject.toml", PROJECT.format(json.dumps(needs)) + settings)


def test_packages_adds_an_extra_to_a_lock_s_package(gpuform, index):
    index.add("web", "1.0", requires=["tiny; extra == 'standard'"])
    mac = "winonly; sys_platform == 'darwin' and platform_release >= '20.0'"
    write_project(gpuform, ["web", mac])
    uv(gpuform, index, "lock")
    index.add("web", "2.0")
    more = ["web[standard]", "gone @ git+file:///absent ; sys_platform == 'darwin'"]
    assert versions(gpuform, requirements="uv.lock", packages=more) == {"web": "1.0", "tiny": "1.0"}


def test_a_pyproject_s_commit_keeps_its_own_needs(gpuform, index, repository, cold_cache, tmp_path):
    source = '[tool.uv.sources]\nkernels = {{git = "file://{}", subdirectory = "sub"}}\n'
    commit(repository, "1.0")
    write_project(gpuform, ["kernels"], source.format(repository))
    keys, first = {"requirements": "pyproject.toml"}, {"kernels": "1.0", "tiny": "1.0"}
    assert versions(gpuform, **keys) == first
    commit(repository, "2.0")
    build_wheel(repository / "sub", "kernels", "2.0", {"kernels.py": ""}, ["linter"])
    git(repository, "commit", "--quiet", "--all", "--message", "other needs")
    shutil.rmtree(cold_cache)
    assert versions(gpuform, "--locked", "--fetch", X86, **keys) == first
    wheel = f"{index.url}/extra-1.0-py3-none-any.whl"
    assert versions(gpuform, packages=[wheel], **keys) == first | {"extra": "1.0"}

    fork = tmp_path.with_suffix(".fork") / repository.name
    shutil.copytree(repository, fork)
    write_project(gpuform, ["kernels"], source.format(fork))
    assert versions(gpuform, **keys) == {"kernels": "2.0", "linter": "1.0"}


def test_a_project_s_private_index_keeps_its_login(gpuform, index, tmp_path):
    with Index(tmp_path.with_suffix(".own"), uv=False) as own:
        own.add("private", "1.0")
        own.authorization = "Basic " + base64.b64encode(b"me:hu/sh").decode()
        settings = f"""[[tool.uv.index]]
            name = "another-team"
            url = "{own.url}/theirs/simple"
            explicit = true
            [[tool.uv.index]]
            name = "our-own"
            url = "{own.simple}"
            explicit = true
            [tool.uv.sources]
            private = {{index = "our-own"}}"""
        write_project(gpuform, ["private"], settings)
        gpuform.env |= {"UV_INDEX_OUR_OWN_USERNAME": "me", "UV_INDEX_OUR_OWN_PASSWORD": "hu/sh"}
        gpuform.env["UV_INDEX_ANOTHER_TEAM_USERNAME"] = "them"
        uv(gpuform, index, "lock")
        assert versions(gpuform, requirements="uv.lock") == {"private": "1.0"}
        keys = {"requirements": "pyproject.toml", "exclude_newer": "2026-12-01"}
        assert versions(gpuform, **keys) == {"private": "1.0"}
        refusal = lock(gpuform, overrides=["private>=1"], expect=2, **keys)
        assert "`overrides` does not use" in refusal["error"]


def test_a_project_that_gives_nothing_or_needs_another_uv_says_so(gpuform, index):
    write_project(gpuform, [])
    assert lock(gpuform, requirements="pyproject.toml", expect=2)["id"] == "python.empty"
    write_project(gpuform, ["tiny"], '[tool.uv]\nrequired-version = ">=0.9"')
    assert versions(gpuform, requirements="pyproject.toml") == {"tiny": "1.0"}
    write_project(gpuform, ["tiny"], '[tool.uv]\nrequired-version = "0.9.1"')
    assert "requires uv ==0.9.1" in lock(gpuform, requirements="pyproject.toml", expect=2)["error"]


def test_a_lock_s_files_come_from_its_own_index_or_from_a_mirror(gpuform, index, project, tmp_path):
    with Index(tmp_path.with_suffix(".other")) as other:
        gpuform.env["PIP_INDEX_URL"] = other.simple
        assert versions(gpuform, requirements="uv.lock")["server"] == "1.0"
        (gpuform.folder / "play.lock").unlink()
        for wheel in index.folder.glob("[st]*-1.0-*"):
            shutil.move(wheel, other.folder)
        gpuform.env["XDG_CACHE_HOME"] = str(tmp_path.with_suffix(".cache"))
        assert versions(gpuform, requirements="uv.lock")["server"] == "1.0"


def test_a_pyproject_is_resolved_with_its_own_settings(gpuform, index, repository, tmp_path):
    first = commit(repository, "1.0")
    with Index(tmp_path.with_suffix(".own"), uv=False) as own:
        own.add("server", "1.0+cu130", requires=["tiny<2"])
        index.add("tiny", "2.0")
        settings = f"""
            [tool.uv]
            override-dependencies = ["tiny==2.0"]
            [[tool.uv.index]]
            name = "own"
            url = "{own.simple}"
            explicit = true
            [tool.uv.sources]
            server = {{index = "own"}}
            kernels = {{git = "file://{repository}", subdirectory = "sub", branch = "main"}}"""
        gpuform.write("pyproject.toml", PROJECT.format('["server", "kernels"]') + settings)
        wanted = {"kernels": "1.0", "server": "1.0+cu130", "tiny": "2.0"}
        assert versions(gpuform, requirements="pyproject.toml") == wanted
        commit(repository, "2.0")
        more = versions(gpuform, requirements="pyproject.toml", packages=["extra"])
        assert more == wanted | {"extra": "1.0"} and pins(gpuform)["kernels"]["commit"] == first


def test_a_project_for_other_hosts_is_refused(gpuform, index, project):
    refusal = json.dumps(lock(gpuform, requirements="uv.lock", version="3.10", expect=2))
    assert "uv.lock: it is for Python >=3.11, and the environment has 3.10" in refusal
    index.add("native", "1.0", tag=NATIVE)
    index.add("native", "1.0", tag="py3-none-macosx_11_0_arm64")
    gpuform.write("needs.in", "native")
    uv(gpuform, index, "pip", "compile", "needs.in", "--python-platform=macos", "-o", "pylock.toml")
    refusal = json.dumps(lock(gpuform, requirements="pylock.toml", expect=2))
    assert "python.platform" in refusal and "native-1.0-py3-none-macosx_11_0_arm64.whl" in refusal
    assert not (gpuform.folder / "play.lock").exists()


def test_a_branch_is_pinned_to_its_commit(gpuform, index, repository, cold_cache):
    first = commit(repository, "1.0")
    line = f"kernels @ git+file://{repository}@main#subdirectory=sub"
    assert versions(gpuform, packages=[line]) == {"kernels": "1.0", "tiny": "1.0"}
    second = commit(repository, "2.0")
    shutil.rmtree(cold_cache)
    assert versions(gpuform, packages=[line, "extra"])["kernels"] == "1.0"
    assert f"kernels is built from commit {first}" in gpuform("lock", "play.yaml").stdout
    assert versions(gpuform, "--upgrade", packages=[line])["kernels"] == "2.0"
    assert pins(gpuform)["kernels"]["commit"] == second
    assert versions(gpuform, packages=[line.replace("main", first[:9])])["kernels"] == "1.0"


def test_a_commit_that_is_gone_is_named_in_the_plan(gpuform, node, index, repository, cold_cache):
    commit(repository, "1.0")
    gone = commit(repository, "2.0")
    lock(gpuform, packages=[f"git+file://{repository}#subdirectory=sub"])
    git(repository, "reset", "--quiet", "--hard", "HEAD~")
    git(repository, "reflog", "expire", "--expire=now", "--all")
    git(repository, "gc", "--quiet", "--prune=now")
    shutil.rmtree(cold_cache)
    before = node.stack()
    for command in (["plan"], ["apply", "--yes"]):
        assert f"has no commit {gone}" in gpuform(*command, "play.yaml", expect=1).stdout
    assert node.stack() == before


def list_files(index, project, files):
    """Writes the project's page. Each of `files` is a wheel, with what else the page says of it."""
    entries = [
        {"filename": wheel.name, "url": f"/{wheel.name}", "hashes": {"sha256": sha256(wheel)}}
        | more
        for wheel, more in files
    ]
    links = [
        f'<a href="{one["url"]}#sha256={one["hashes"]["sha256"]}"'
        + (f' data-upload-time="{one["upload-time"]}"' if "upload-time" in one else "")
        + f">{one['filename']}</a>"
        for one in entries
    ]
    index.pages[f"/simple/{project}/"] = "\n".join(links).encode()


def test_exclude_newer_keeps_a_set_resolvable(gpuform, index):
    times = {
        "1.0": "2026-11-01T00:00:00Z",
        "1.1": "2026-12-01T22:00:00Z",
        "1.2": "2026-12-02T01:00:00Z",
    }
    list_files(
        index, "tiny", [(index.add("tiny", v), {"upload-time": t}) for v, t in times.items()]
    )
    gpuform.env["TZ"] = "Asia/Tokyo"
    assert versions(gpuform, packages=["tiny"], exclude_newer="2026-12-01") == {"tiny": "1.1"}
    assert versions(gpuform, packages=["tiny"], exclude_newer="2026-11-30") == {"tiny": "1.0"}
    # A vendor's index seldom gives upload times.
    keys = {"packages": ["server"], "exclude_newer": "2026-11-30"}
    assert versions(gpuform, indexes={index.simple: ["server"]}, **keys)["server"] == "1.0"
    assert "does not say when files were uploaded" in json.dumps(lock(gpuform, expect=2, **keys))


def test_the_last_entry_of_a_file_has_its_hash(gpuform, index):
    wheel = index.add("tiny", "1.0")
    stale = [(wheel, {"hashes": {"sha256": digit * 64}}) for digit in "01"]
    list_files(index, "tiny", [*stale, (wheel, {})])
    lock(gpuform, "--fetch", X86, packages=["tiny"], indexes={index.simple: ["tiny"]})
    assert pins(gpuform)["tiny"]["sha256"] == sha256(wheel)


def test_lock_names_what_an_override_breaks(gpuform, index):
    index.add("tiny", "2.0")
    index.add("easy", "1.0", requires=["tiny", "tiny<1; extra == 'old'"])
    keys = {"packages": ["server", "easy"], "overrides": ["tiny==2.0"]}
    broken = "server 1.0 requires tiny<2, and `overrides` makes it 2.0"
    assert lock(gpuform, **keys)[X86]["broken"] == [broken]
    assert f"warning: {broken}" in gpuform("lock", "play.yaml").stdout


def test_a_standalone_python_is_pinned_checked_and_bundled(gpuform, index, cold_cache, tmp_path):
    assert (
        "No Python 3.11 is pinned" in gpuform("lock", playbook(gpuform, packages=["tiny"])).stdout
    )
    with python_mirror(tmp_path) as mirror:
        gpuform.env |= mirror.env
        whole = mirror.pages[mirror.path]
        # gzip ignores its header's time, so only the hash can tell.
        mirror.pages[mirror.path] = whole[:4] + b"1234" + whole[8:]
        assert "Hash mismatch" in gpuform("lock", "play.yaml", "--fetch", X86).stdout
        mirror.pages[mirror.path] = whole
        assert (
            lock(gpuform, "--fetch", X86, packages=["tiny"])[X86]["interpreter"] == mirror.version
        )
        assert sha256(mirror.archive) in (gpuform.folder / "play.lock").read_text()
        shutil.rmtree(cold_cache)
        gpuform("bundle", "play.yaml", "--locked")
    shutil.rmtree(cold_cache)
    gpuform("bundle", "--load", "play.bundle", "--into", "site")
    assert (cold_cache / sha256(mirror.archive)).read_bytes() == whole
