"""Mirrors that stall or lie. Cut downloads and wrong bytes are in test_sources.py."""

import fcntl
import hashlib
import json
from functools import partial

from lab.bad_mirror import BadMirror
from lab.conditions import side_by_side
from lab.programs import BIN, run
from lab.server import Server

FETCH = ["--fetch", "linux-x86_64", "--json"]
# The files that are affected, and words of the error and of its fix.
FAULTS = {
    "silent": (".json", "too slow", "GPUFORM_MIRROR_TIMEOUT"),
    "stalling": (".xz", "too slow", "GPUFORM_MIRROR_TIMEOUT"),
    "dribbling": (".xz", "too slow", "GPUFORM_MIRROR_TIMEOUT"),
    "short": (".xz", "does not match its hash", "Repair the mirror"),
    "long": (".xz", "1 bytes remaining", "name a `mirror`"),
    "huge": (".xz", "is larger than 16", "Check the mirror"),
    "endless_page": (".json", "is larger than 64", "Check the mirror"),
    "looping": (".xz", "redirects", "Check the mirror"),
    "far": (".json", "an address of over 8", "Check the mirror"),
    "local": (".xz", "redirects to a less safe", "Check the mirror"),
    "portal": (".xz", "is a web page", "login page"),
}


def test_no_mirror_holds_a_command_for_ever_or_spoils_the_cache(gpuform, redist, toolkit):
    archive = next(redist.glob("cuda_cudart/*/*13.0.88*")).read_bytes()
    sha256 = hashlib.sha256(archive).hexdigest()

    def prepare(name):
        cache = gpuform.folder / name / "gpuform/v1"
        cache.mkdir(parents=True)
        stack = {"toolkits": [toolkit("13.0.1", mirror=f"{mirror.url}/{name}")]}
        playbook = gpuform.write(f"{name}.yaml", json.dumps({"stack": stack}))
        return ["lock", playbook, *FETCH], cache, {"XDG_CACHE_HOME": str(gpuform.folder / name)}

    def fail_and_recover(fault, ending, error, fix):
        command, cache, env = prepare(fault)
        mirror.affected_suffix[fault] = ending
        failed = gpuform(*command, env=env | {"GPUFORM_MIRROR_TIMEOUT": "2"}, expect=1)
        told = json.loads(failed.stdout)
        assert error in told["error"] and fix in told["fix"], (fault, told)
        assert not (cache / sha256).exists()
        del mirror.affected_suffix[fault]
        gpuform(*command, env=env)
        assert (cache / sha256).read_bytes() == archive

    def endless_body_on_a_small_disk():
        command, cache, env = prepare("endless")
        mirror.affected_suffix["endless"] = ".xz"
        script = f'mount -t tmpfs -o size=16m tmpfs {cache}; "$@"; du -sk {cache} >&2'
        isolated = ["unshare", "--mount", "sh", "-c", script, "sh", BIN / "gpuform", *command]
        done = run(*isolated, cwd=gpuform.folder, env=gpuform.env | env)
        assert "gives no length, and has not ended" in json.loads(done.stdout)["error"]
        assert int(done.stderr.splitlines()[-1].split()[0]) < 100

    def lock_of_a_stopped_gpuform():
        command, cache, env = prepare("fellow")
        with (cache / f"{sha256}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert "waiting for another gpuform" in gpuform(*command, env=env).stderr
        assert (cache / sha256).read_bytes() == archive

    def bad_time_out():
        command, _, env = prepare("variable")
        told = gpuform(*command, env=env | {"GPUFORM_MIRROR_TIMEOUT": "2m"}, expect=2).stdout
        assert "GPUFORM_MIRROR_TIMEOUT is '2m'" in told

    with BadMirror(redist) as mirror:
        scenarios = [partial(fail_and_recover, fault, *words) for fault, words in FAULTS.items()]
        side_by_side(
            *scenarios, endless_body_on_a_small_disk, lock_of_a_stopped_gpuform, bad_time_out
        )


def test_a_login_page_is_not_pinned_as_a_wheel(gpuform, tmp_path, cold_cache):
    wheel = "cuda_toolkit-13.0.1-py2.py3-none-any.whl"
    with Server(tmp_path) as index:
        index.pages["/cuda-toolkit/"] = f'<a href="/{wheel}">x</a>'.encode()
        index.pages[f"/{wheel}"] = b"<html>Log in</html>"
        stack = {"toolkits": [{"version": "13.0", "source": "pypi", "mirror": index.url}]}
        assert "is a web page" in gpuform.json("lock", gpuform.playbook(stack), expect=1)["error"]
    assert not (gpuform.folder / "play.lock").exists() and not list(cold_cache.iterdir())
