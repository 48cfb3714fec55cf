"""What a host makes of an environment: its plan's blockers, losses, and folders to write in."""

import json

from lab.drift import pip_command
from lab.reports import error_text, errors, says, summaries
from lab.stacks import unit
from lab.wheels import NATIVE, index, torch_files

__all__ = ["index"]
SITE = "/opt/ml/lib/python3.11/site-packages"


def stack(index, *packages, **keys):
    python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "index": index.simple}
    return {"python": [python | {"packages": packages or ["tool"]} | keys]}


def plan(gpuform, wanted, expect=0):
    return gpuform.host("plan", gpuform.playbook(wanted), expect=expect)


def test_a_plan_lists_all_that_blocks_a_host(gpuform, node, index, toolkit, server):
    node.simulate_gpus(driver="570.86.10", count=2)
    node.sh("python3 -m venv --without-pip /opt/ml; : >/etc/apt/sources.list")
    index.add("vllm", "1.0", requires=["triton"], tag="py3-none-manylinux_2_39_x86_64")
    index.add("triton", "1.0")
    wanted = stack(
        index, "vllm", glibc="2.39", interpreter="/opt/ml/bin/python", editable=["/srv/x"]
    )
    wanted |= {"requires": {"gpus": {"count": 8}}, "toolkits": [toolkit("13.0")]}
    wanted |= {"packages": ["no-such"], "services": [{"unit": "absent"}]}
    before = node.stack()
    report = gpuform.apply(wanted, expect=1)
    assert errors(report) == [
        "driver.old",
        "gpu.health",
        "packages.missing",
        "packages.missing",
        "service.unit",
        "python.platform",
        "python.interpreter",
        "python.path",
    ], error_text(report)
    text = error_text(report)
    assert (
        "triton in 'ml' needs Python.h, and the node's repositories have no python3.11-dev" in text
    )
    assert "the node has glibc 2.36, and in 'ml', vllm 1.0 needs 2.39" in text
    assert "the interpreter /opt/ml/bin/python is in /opt/ml, which gpuform replaces" in text
    assert node.stack() == before and not node.has("/var/lib/gpuform/blobs/*")

    node.simulate_gpus(driver="580.105.08")
    index.add("torch", "2.12.0", torch_files("13.2"), tag=NATIVE)
    later = stack(index, "torch", glibc="2.39") | {"toolkits": [toolkit("13.0")]}
    text = says(plan(gpuform, later | {"default_toolkit": "13.0"}), "python.platform")
    assert "locked for glibc 2.39, and the node has 2.36" in text
    assert "CUDA 13.2, which is later than driver 580.105.08" in text and "toolkit 13.0" in text
    unknown = plan(gpuform, stack(index, version="3.99"), expect=1)
    assert "uv knows of no Python 3.99" in says(unknown, "python.interpreter")


def test_a_host_that_cannot_reach_its_repositories_does_without_headers(gpuform, node, index):
    index.add("triton", "1.0")
    index.add("torch", "2.12.0", torch_files("13.0"), ["triton"], tag=NATIVE)
    node.write("/etc/apt/apt.conf", 'Acquire {http::Proxy "http://127.0.0.1:9"; Retries 0;};')
    wanted = stack(index, "torch")
    assert "python3.11-dev is for triton" in summaries(plan(gpuform, wanted))
    report = gpuform.apply(wanted)
    assert "python3.11-dev could not be installed" in says(report, "packages.missing")
    assert [change["resource"] for change in report["changes"]] == ["python"]
    assert gpuform.apply(wanted)["outcome"] == "unchanged"


def test_only_what_was_asked_for_is_a_loss_and_pip_stays(gpuform, node, index):
    index.add("pip", "26.0", {"pip/__main__.py": "print('pip runs')"})
    old = [
        index.add("framework", "1.0", requires=["kit[blas]", "shared"]),
        index.add("kit", "12.8", requires=["nvidia-cublas-cu12; extra == 'blas'"]),
        index.add("nvidia-cublas-cu12", "12.8"),
        index.add("shared", "1.0"),
        index.add("notebook", "1.0", requires=["widgets"]),
        index.add("widgets", "1.0"),
    ]
    index.add("framework", "2.0")
    node.sh(f"python3 -m venv --without-pip /opt/ml; {pip_command(node, '/opt/ml', *old)}")
    # Only these three were named to pip.
    node.sh(
        f"cd {SITE}; ls -d *-info/REQUESTED | grep -Ev '^(framework|shared|notebook)' | xargs rm"
    )
    node.write("/opt/ml/bin/pip", "#!/bin/sh\nsys.exit(\nsys.exit()", 0o755)
    wanted = stack(index, "framework==2.0")
    report = plan(gpuform, wanted)
    lost = [line.split()[1] for line in report["plan"]["losses"]]
    assert lost == ["notebook", "shared"]
    assert "only other packages needed: kit, nvidia-cublas-cu12, widgets" in summaries(report)

    gpuform.apply(wanted, "--discard-local")
    assert gpuform.apply(wanted)["outcome"] == "unchanged"
    gpuform.apply(stack(index, "framework==2.0", "tool"))
    assert node.sh("/opt/ml/bin/python -m pip") == "pip runs"
    assert "switch" not in summaries(gpuform.host("rollback", "node1", "--yes"))
    assert node.sh("/opt/ml/bin/python -m pip") == "pip runs"
    assert node.sh("ls /opt/gpuform/trees | wc -l") == "2"
    gpuform.apply(stack(index, name="new", path="/opt/new"), "--discard-local")
    assert not node.has("/opt/new/lib/python3.11/site-packages/pip")


def test_services_may_write_among_the_cubins(gpuform, node, index):
    files = {"flashinfer_cubin/__init__.py": "", "flashinfer_cubin/cubins/a/one.cubin": "1"}
    index.add("flashinfer-cubin", "1.0", files)
    node.sh("useradd one; useradd two; useradd other")
    for user in ("one", "two"):
        unit(
            node,
            f"User={user}\nExecStart=/opt/ml/bin/python -c 'import signal; signal.pause()'",
            user,
        )
    services = {"services": [{"unit": user, "python": "ml"} for user in ("one", "two")]}
    wanted = stack(index, "flashinfer-cubin", "tool", writable=["tool/cache"]) | services
    gpuform.apply(wanted)

    def writes(user, script):
        return not node.run(
            "runuser", "-u", user, "--", "sh", "-ec", f"cd {SITE}; {script}", expect=None
        ).returncode

    cubins = "flashinfer_cubin/cubins"
    assert writes("two", f"mkdir {cubins}/b tool/cache/c; echo 22 > {cubins}/a/one.cubin")
    assert writes("one", f"ln -s ../a/one.cubin {cubins}/b/link; touch tool/cache/c/new")
    assert not writes("other", f"touch {cubins}/x") and not writes("one", "touch tool/x.py")
    assert gpuform.host("status", "--verify")["state"] == "verified"
    assert not gpuform.host("doctor")["findings"]
    index.add("more", "1.0")
    later = stack(index, "flashinfer-cubin", "tool", "more", writable=["tool/cache"]) | services
    assert not plan(gpuform, later)["plan"]["losses"]
    node.sh(f"rm -r {SITE}/{cubins}")
    assert gpuform.host("status", expect=None)["state"] == "drifted"
    typo = gpuform.apply(stack(index, writable=["tools/cache"]) | services, expect=1)
    assert "no package of 'ml' has the folder tools" in json.dumps(typo)


def test_wheels_that_share_paths_give_the_same_bytes(gpuform, node, index):
    # The wheel that must win is the smallest, so that it would be the first to finish.
    for name, count in (("dsl-base", 400), ("dsl-cu12", 400), ("dsl-cu13", 0), ("dsl-extra", 400)):
        own = {f"dsl/{name}/{number}.txt": name for number in range(count)}
        index.add(name, "1.0", own | {f"dsl/shared{number}.txt": name for number in range(20)})
    index.add("top", "1.0", requires=["dsl-base", "dsl-cu12", "dsl-cu13", "dsl-extra"])
    gpuform.apply(stack(index, "top", cuda="13"))
    assert node.sh(f"cat {SITE}/dsl/shared*") == "dsl-cu13" * 20
    assert node.sh(f"find {SITE}/dsl -type f | wc -l") == "1220"
