"""Toolkits that something else installed are kept, added to, and retired."""

import json
import zipfile

import pytest

from lab.caches import online
from lab.programs import wait_until
from lab.reports import check, finding, summaries


def test_an_existing_toolkit_is_verified_and_not_touched(gpuform, node, runfile):
    stack = {"toolkits": [{"version": "12.8", "source": "existing"}]}
    finding(gpuform.apply(stack, expect=1), "toolkit.absent")
    runfile(node, "12.8.1", "cuda_cudart")
    before = node.stack()
    assert check(gpuform.apply(stack), "toolkit.library")["result"] == "pass"
    assert node.stack() == before

    stack["toolkits"][0]["components"] = ["cudart", "curand"]
    assert (
        "lacks curand" in finding(gpuform.apply(stack, expect=1), "toolkit.incomplete")["summary"]
    )
    node.sh("rm -r /usr/local/cuda-12.8")
    assert gpuform.host("status", expect=1)["state"] == "drifted"


@pytest.mark.parametrize("version_json", [True, False])
def test_a_toolkit_is_completed_from_its_own_update(
    gpuform, node, toolkit, runfile, server, version_json
):
    # The mirror's 13.0.2 gets cuRAND too, and the test can tell which of the two was used.
    manifests = [
        json.loads((server.folder / f"redistrib_13.0.{n}.json").read_text()) for n in (1, 2)
    ]
    manifests[1]["libcurand"] = manifests[0]["libcurand"] | {"version": "10.4.0.99"}
    server.pages["/redistrib_13.0.2.json"] = json.dumps(manifests[1]).encode()
    runfile(node, "13.0.1", "cuda_cudart")
    node.sh("ln -s /gone/curand.h /usr/local/cuda/include/curand.h")
    if not version_json:
        node.sh("rm /usr/local/cuda/version.json")
    before = node.stack().splitlines()

    stack = {"toolkits": [toolkit("13.0", "cudart", "curand")]}
    report = gpuform.apply(stack)
    assert "curand 10.4.0.35" in summaries(report)
    assert "is CUDA 13.0.1, not 13.0.2, and is kept" in finding(report, "toolkit.update")["summary"]
    server.requests.clear()
    assert gpuform.apply(stack, "--locked")["outcome"] == "unchanged" and server.requests == []

    node.sh("rm /usr/local/cuda/lib64/libcurand.so")
    assert gpuform.host("status", expect=1)["state"] == "drifted"
    gpuform.apply(stack)
    gpuform("rollback", "node1", "--yes")
    gpuform("gc", "--keep", "0", "--yes")
    assert [
        line for line in node.stack().splitlines() if not line.startswith("/opt/gpuform")
    ] == before


def test_wheels_are_used_where_they_are(gpuform, node, wheels, tmp_path):
    for component in ["nvcc", "crt", "nvvm", "cccl", "cudart"]:
        with zipfile.ZipFile(wheels["13.0.1"][component][2]) as wheel:
            wheel.extractall(tmp_path / "site")
    site = "/opt/ml/lib/python3.12/site-packages"
    node.sh("mkdir -p /opt/ml/lib/python3.12")
    node.copy_in(tmp_path / "site", site)
    node.sh(f"chmod -R +x {site}/nvidia/cu13/bin {site}/nvidia/cu13/nvvm/bin; chown 1000 /opt/ml")
    stack = {"toolkits": [{"version": "13.0", "source": "existing"}], "default_toolkit": "13.0"}
    assert "/opt/ml" in finding(gpuform.apply(stack, expect=1), "toolkit.access")["summary"]

    node.sh("chown 0 /opt/ml")
    report = gpuform.apply(stack)
    assert (
        report["toolkits"][0]["layout"] == "wheel"
        and check(report, "toolkit.compile")["result"] == "pass"
    )
    assert node.sh("readlink /usr/local/cuda-13.0") == f"{site}/nvidia/cu13"
    assert gpuform.apply(stack)["outcome"] == "unchanged"


@pytest.mark.heavy
def test_a_conda_environment_is_used_where_it_is(gpuform, node, tmp_path):
    packages = ["cuda-nvcc-impl", "cuda-nvrtc-dev", "cuda-cudart-dev", "cuda-version=12.8"]
    online(
        "micromamba",
        "create",
        "--yes",
        "--prefix",
        tmp_path / "env",
        "-c",
        "conda-forge",
        *packages,
    )
    node.copy_in(tmp_path / "env", "/opt/conda")
    stack = {"toolkits": [{"version": "12.8", "source": "existing"}], "default_toolkit": "12.8"}
    report = gpuform.apply(stack)
    assert (
        report["toolkits"][0]["layout"] == "conda"
        and "sm_120a" in check(report, "toolkit.compile")["evidence"]
    )
    assert not node.loader_gives("libstdc++.so.6").startswith(("/opt", "/usr/local"))
    assert gpuform.apply(stack)["outcome"] == "unchanged"


def test_retirement_lists_every_user_and_can_be_rolled_back_until_gc(
    gpuform, node, toolkit, runfile
):
    runfile(node, "12.8.1", "cuda_cudart")
    lib = "/usr/local/cuda-12.8/lib64"
    using = {
        "toolkits": [{"version": "12.8", "source": "existing"}],
        "libraries": ["libcudart.so.12"],
    }
    gpuform.apply(using)
    node.write("/srv/serve.sh", "#!/bin/sh\nexport CUDA_HOME=/usr/local/cuda-12.8\n", 0o755)
    node.write("/etc/systemd/system/model.service", "[Service]\nExecStart=/srv/serve.sh\n")
    node.write("/etc/ld.so.conf.d/mine.conf", f"{lib}\n")
    node.sh(
        f"cc -shared -xc /dev/null -Wl,-rpath,{lib} -o /opt/ops.so; ln -s {lib}/libcudart.so /srv/link"
    )
    node.sh("systemd-run --unit old -E LD_PRELOAD=libcudart.so.12 sleep 600")
    # The drift watch's probes load libraries at any moment. This one waits for its request for ever.
    probe = "LD_PRELOAD=libcudart.so.12 exec -a /proc/self/exe gpuform-agent probe <>/run/request"
    node.sh(f"mkfifo /run/request; systemd-run --unit probe bash -c '{probe}'")
    maps = "cat /proc/$(systemctl show -P MainPID probe)/maps"
    wait_until(lambda: "libcudart" in node.sh(maps))

    retired = {"toolkits": [{"version": "12.8", "state": "absent"}]}
    users = finding(gpuform.apply(retired, expect=1), "toolkit.in_use")["summary"]
    for user in [
        "(sleep) has loaded",
        "model.service uses /srv/serve.sh",
        "mine.conf",
        "/opt/ops.so has the RUNPATH",
        "/srv/link",
        "/usr/local/cuda leads to it",
    ]:
        assert user in users
    # Each file is listed with only one process, so the retirement below shows that the probe is none.
    node.sh(
        "systemctl stop old; rm /srv/serve.sh /srv/link /opt/ops.so /etc/ld.so.conf.d/mine.conf"
    )

    current = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    retired = current | {"toolkits": retired["toolkits"] + current["toolkits"]}
    gpuform.apply(retired)
    gpuform.apply(current)
    assert not node.has("/usr/local/cuda-12.8") and node.loader_gives("libcudart.so.12") is None
    assert gpuform.host("rollback", "node1", "--to", "1", "--yes")["state"] == "verified"
    assert node.has("/usr/local/cuda/include/cuda.h") and node.has(
        "/etc/ld.so.conf.d/cuda-12-8.conf"
    )

    gpuform.apply(retired)
    # A rollback needs it; and gpuform did not make it.
    for options in (["--discard-local"], ["--keep", "0"]):
        assert "for good" not in summaries(gpuform.host("gc", *options, "--yes"))
    assert "for good" in summaries(gpuform.host("gc", "--discard-local", "--yes"))
    assert node.sh("find /usr/local /etc/ld.so.conf.d -name '*12?8*'") == ""
    finding(gpuform.host("rollback", "node1", "--yes", expect=1), "rollback.none")


def test_retirement_and_gc_leave_other_peoples_things_alone(gpuform, node, toolkit, runfile):
    runfile(node, "12.8.1", "cuda_cudart")
    root, absent = "/usr/local/cuda-12.8", {"version": "12.8", "state": "absent"}
    gpuform.apply({"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"})
    # Without default_toolkit the link would go back to 12.8.
    stack = {"toolkits": [absent, toolkit("13.0.1")]}
    assert (
        "no other default" in finding(gpuform.apply(stack, expect=1), "toolkit.in_use")["summary"]
    )

    stack["default_toolkit"] = "13.0"
    node.sh(
        f"mkdir /home/work {root}/samples; touch /home/work/notes; mount --bind /home/work {root}/samples"
    )
    assert (
        "samples is a mount point"
        in finding(gpuform.apply(stack, expect=1), "toolkit.in_use")["summary"]
    )
    node.sh(f"umount {root}/samples")

    # A container with a CUDA of its own at the same path.
    node.write(
        "/run/contained", f"mount -t tmpfs own {root}; cp /bin/sleep {root}; exec {root}/sleep 600"
    )
    node.sh("systemd-run unshare --mount sh /run/contained")
    wait_until(lambda: node.sh("pgrep -x sleep || true"))
    node.sh("rm /run/contained")
    gpuform.apply(stack)

    node.sh("mount --bind /home/work /usr/local/.cuda-12.8.kept*/samples")
    assert (
        "mounted on"
        in finding(gpuform.host("gc", "--yes", "--discard-local"), "gc.in_use")["summary"]
    )
    assert node.has("/home/work/notes")


def test_a_toolkit_that_is_usr_local_cuda_itself_stays_there(gpuform, node, toolkit, runfile):
    runfile(node, "12.8.1", "cuda_cudart")
    node.sh("rm /usr/local/cuda; mv /usr/local/cuda-12.8 /usr/local/cuda")
    report = gpuform.apply({"toolkits": [toolkit("12.8")], "default_toolkit": "12.8"})
    assert report["toolkits"][0]["layout"] == "runfile"
    assert node.sh("readlink /usr/local/cuda-12.8") == "/usr/local/cuda"
    finding(
        gpuform.apply({"toolkits": [{"version": "12.8", "state": "absent"}]}, expect=1),
        "toolkit.link",
    )
