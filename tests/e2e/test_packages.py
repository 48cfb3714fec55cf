"""The real apt and dnf, on repositories of NVIDIA's binaries under NVIDIA's names."""

import json

import pytest

from lab.caches import cached
from lab.fixtures import HUB
from lab.packages import build_rpm_repository
from lab.programs import wait_until
from lab.reports import check, finding, summaries
from lab.server import Server


def from_apt(version, *components):
    return {"version": version, "source": "apt", "components": components}


def test_apt_installs_components_and_the_default_does_not_move(gpuform, node, apt):
    apt(node, "cuda-cudart-dev-12-8")
    stack = {
        "toolkits": [from_apt("13.0", "cudart")],
        "packages": ["libnuma1"],
        "libraries": ["libcudart.so.13"],
    }
    before = node.every_inode()
    assert "cuda-cudart-dev-13-0 13.0.88-1" in summaries(
        gpuform.host("plan", gpuform.playbook(stack))
    )
    assert node.every_inode() == before

    assert check(gpuform.apply(stack), "packages.installed")["result"] == "pass"
    assert node.sh("realpath /usr/local/cuda") == "/usr/local/cuda-12.8"
    gpuform.apply(stack | {"default_toolkit": "13.0"})
    assert node.sh("readlink /usr/local/cuda /etc/alternatives/cuda").split() == [
        "/etc/alternatives/cuda",
        "/usr/local/cuda-13.0",
    ]
    gpuform("rollback", "node1", "--yes")
    assert node.sh("realpath /usr/local/cuda") == "/usr/local/cuda-12.8"

    node.sh("rm /usr/local/cuda-13.0/include/cuda_runtime.h; dpkg --remove libnuma1")
    drifted = gpuform.host("status", expect=1)
    assert (
        finding(drifted, "drift.packages")
        and finding(drifted, "drift.toolkit")["cause"] == "it lacks cudart"
    )
    assert "reinstall cuda-cudart-dev-13-0" in summaries(gpuform.apply(stack))


def test_a_plain_default_link_does_not_move_either(gpuform, node, apt, runfile):
    runfile(node, "12.8.1", "cuda_cudart")
    apt(node)
    gpuform.apply({"toolkits": [from_apt("13.0", "cudart")]})
    assert node.sh("realpath /usr/local/cuda") == "/usr/local/cuda-12.8"


@pytest.mark.memoized_nvcc
def test_auto_bridges_what_the_repository_lacks_and_says_why(gpuform, node, apt):
    apt(node, "libcurand-dev-12-8", without=["libcurand-dev-13-0"])
    need = {"toolkit": "13.0", "need": ["curand.h"]}
    stack = {"toolkits": [from_apt("12.8", "curand"), from_apt("13.0", "nvcc")], "headers": [need]}
    refused = gpuform.apply(stack | {"headers": [need | {"via": "install"}]}, expect=1)
    assert "have no libcurand-dev-13-0" in finding(refused, "packages.missing")["summary"]
    assert "since the node's repositories have no libcurand-dev-13-0" in summaries(
        gpuform.apply(stack)
    )

    apt(node)
    assert gpuform.apply(stack)["bridges"] == []
    assert (
        node.sh("dpkg --verify libcurand-dev-12-8; find /usr/local/cuda-13.0/include/ -type l")
        == ""
    )


def test_an_order_that_touches_the_driver_or_removes_anything_is_refused(gpuform, node, apt):
    apt(node, "libnuma1", "trainer")
    before = node.every_inode()
    for stack, expected, words in [
        ({"packages": ["cuda-13-0"]}, "packages.driver", "nvidia-open"),
        ({"packages": ["rival"]}, "packages.removal", "would remove libnuma1"),
        ({"packages": ["libnuma."]}, "packages.missing", "no libnuma."),
        (
            {"toolkits": [{"version": "12.8", "state": "absent"}]},
            "toolkit.in_use",
            "no other default",
        ),
    ]:
        assert words in finding(gpuform.apply(stack, expect=1), expected)["summary"]
    stack = {
        "toolkits": [{"version": "12.8", "state": "absent"}, from_apt("13.0", "cudart")],
        "default_toolkit": "13.0",
    }
    assert (
        "would remove trainer"
        in finding(gpuform.apply(stack, expect=1), "packages.removal")["summary"]
    )
    assert node.every_inode() == before


def test_packages_are_listed_as_left_behind_after_an_undo(gpuform, node, apt):
    apt(node)
    report = gpuform.apply({"packages": ["libnuma1"], "libraries": ["libnuma.so.1"]}, expect=1)
    assert (
        report["outcome"] == "rolled_back"
        and "libnuma1" in finding(report, "packages.left")["summary"]
    )


def test_a_held_lock_is_waited_for_with_a_deadline(gpuform, node, apt):
    apt(node)
    hold = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX)"
    node.write("/srv/hold.py", f"{hold}; open('/run/held', 'w'); time.sleep(600)")
    node.sh("systemd-run --unit holder python3 /srv/hold.py")
    wait_until(lambda: node.has("/run/held"))
    stack = {"packages": ["libnuma1"]}
    assert (
        "(python3) still holds"
        in finding(gpuform.apply(stack, "--package-wait", "1", expect=1), "packages.lock")[
            "summary"
        ]
    )

    waiting = gpuform.start("apply", "play.yaml", "--yes", "--json")
    assert "waiting for process" in waiting.stderr.readline()
    node.sh("systemctl stop holder")
    assert json.loads(waiting.communicate()[0])["hosts"][0]["state"] == "verified"


def test_dnf_completes_and_retires_a_toolkit_that_rpm_owns(gpuform, node, redist, toolkit):
    with Server(cached("dnf", build_rpm_repository, redist) / "RPMS", address=HUB) as repository:
        node.write(
            "/etc/yum.repos.d/cuda.repo",
            f"[cuda]\nname=cuda\nbaseurl={repository.url}\ngpgcheck=0\n",
        )
        node.write("/etc/dnf/vars/releasever", "9\n")
        # Debian keeps rpm's database in the caller's home.
        node.write("/etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
        node.sh("rm /usr/bin/apt-get; dnf install --assumeyes cuda-cudart-13-0")

        finding(gpuform.apply({"packages": ["cuda-13-0"]}, expect=1), "packages.driver")
        stack = {"toolkits": [toolkit("13.0.1")], "packages": ["numactl-libs"]}
        report = gpuform.apply(stack)
        assert report["toolkits"][0][
            "layout"
        ] == "rpm" and "cuda-cudart-devel-13-0 13.0.88-1" in summaries(report)
        assert gpuform.apply(stack)["outcome"] == "unchanged"

        gpuform.apply({"toolkits": [{"version": "13.0", "state": "absent"}]})
        assert node.sh("rpm -qa --qf '%{NAME} '") == "numactl-libs" and not node.has(
            "/usr/local/cuda-13.0"
        )


def test_retiring_the_package_that_brought_the_driver_leaves_it_wanted(gpuform, node, apt):
    apt(node, "cuda-13-0")
    gpuform.apply({"toolkits": [{"version": "13.0", "state": "absent"}]})
    node.sh("apt-get --yes autoremove")
    assert "nvidia-open" in node.packages() and "cuda-13-0" not in node.packages()


def test_a_rollback_installs_a_retired_toolkits_packages_again(gpuform, node, apt):
    apt(node, "cuda-cudart-dev-12-8", "cuda-cudart-dev-13-0")
    old, new = from_apt("12.8", "cudart"), from_apt("13.0", "cudart")
    stack = {"toolkits": [old, new], "default_toolkit": "13.0"}
    gpuform.apply(stack)
    retired = gpuform.apply(stack | {"toolkits": [{"version": "12.8", "state": "absent"}, new]})
    assert "undone only by a rollback to `source: apt`" in summaries(retired)
    assert "cuda-cudart-dev-12-8" not in node.packages()
    assert gpuform.host("rollback", "node1", "--yes")["state"] == "verified"
    assert "cuda-cudart-dev-12-8" in node.packages()


def test_a_toolkit_of_only_runtime_packages_is_kept_and_completed(gpuform, node, apt, toolkit):
    apt(node, "cuda-cudart-12-8")
    existing = gpuform.apply({"toolkits": [{"version": "12.8", "source": "existing"}]})
    assert "only runtime libraries" in check(existing, "toolkit.components")["evidence"]
    assert gpuform.apply({"toolkits": [toolkit("12.8")]})["toolkits"][0]["layout"] == "apt"
    assert "cuda-cudart-dev-12-8" in node.packages()


def test_packages_and_gpuforms_own_toolkits_keep_out_of_each_other(gpuform, node, apt, toolkit):
    apt(node)
    refused = gpuform.apply({"toolkits": [toolkit("12.8")], "packages": ["trainer"]}, expect=1)
    assert (
        "would write into /usr/local/cuda-12.8" in finding(refused, "toolkit.mismatch")["summary"]
    )

    stack = {"toolkits": [toolkit("13.0.1")], "default_toolkit": "13.0"}
    gpuform.apply(stack)
    gpuform.apply(stack | {"toolkits": [toolkit("13.0.1"), from_apt("12.8", "cudart")]})
    gpuform("rollback", "node1", "--to", "0", "--yes")
    assert node.sh("realpath /usr/local/cuda") == "/usr/local/cuda-12.8"


def test_dpkg_that_lost_power_is_finished_by_the_next_apply_and_not_at_boot(gpuform, node, apt):
    apt(node)
    node.write("/etc/systemd/system/daemon.service", "[Service]\nExecStart=sleep 600\n")
    node.sh("touch /run/slow")
    controller = gpuform.start("apply", gpuform.playbook({"packages": ["daemon"]}), "--yes")
    node.wait_for_stall()
    node.cut_power()
    controller.communicate()
    node.boot()
    finding(gpuform.host("status", expect=1), "change.interrupted")
    assert gpuform.host("apply", "play.yaml", "--yes")["state"] == "verified"
    assert node.sh("systemctl is-active daemon") == "active"
