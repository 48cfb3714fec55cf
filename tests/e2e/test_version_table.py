"""`gpuform status --table`, and the same table from `gpuform serve`."""

from lab.drift import pip_command
from lab.programs import wait_until
from lab.serve import Serving
from lab.simulated import Simulated, hardware, node_state, with_torch
from lab.wheels import NATIVE, index, torch_files

__all__ = ["index"]


def test_the_command_and_the_dashboard_mark_the_same_hosts(gpuform):
    with Simulated(gpuform, 40) as fleet, Serving(gpuform) as serve:
        fleet.tell("gpu3[1-9]", node_state(report=hardware("NVIDIA A100", "535.247.01", 4)))
        fleet.tell("gpu07", node_state(report=hardware(count=7)))
        fleet.tell("gpu1[12]", node_state(report=with_torch("2.9.1", "12.8")))
        lines = [" ".join(line.split()) for line in gpuform("status", "--table").stdout.split("\n")]
        model = "RTX PRO 6000 Blackwell Server Edition"
        assert lines == [
            "HOSTS GPUS DRIVER TOOLKIT OTHER TOOLKITS TORCH NAMES",
            f"28 8 x {model} 580.105.08 13.0.1 12.8.1 2.9.1+cu130 "
            "gpu[01-06], gpu[08-10] and 19 more",
            f"2 8 x {model} 580.105.08 13.0.1 12.8.1 2.9.1+cu128 * gpu[11-12]",
            f"1 7 x {model} * 580.105.08 13.0.1 12.8.1 2.9.1+cu130 gpu07",
            "9 4 x A100 535.247.01 13.0.1 12.8.1 2.9.1+cu130 gpu[31-39]",
            "",
            "* is odd, on 3 hosts.",
            "40 hosts: 40 verified.",
            "",
        ]
        (row,) = gpuform.json("status", "--table", "gpu[11-12]")["table"]
        assert (row["hosts"], row["odd"]) == (["gpu11", "gpu12"], [])

        serve.wait_for(verified=40)
        fleet.mode("gpu40", "down")
        answer = gpuform.json("status", "--table", expect=3)
        unknown = dict.fromkeys(["gpus", "driver", "toolkit", "other_toolkits", "torch"])
        assert answer["table"][-1] == unknown | {"hosts": ["gpu40"], "odd": []}
        wait_until(lambda: serve.api("fleet")["table"] == answer["table"], 30)
        fleet.tell("gpu01", node_state(report={"state": "FAILED"}))
        assert "1 failed, 1 unreachable" in gpuform("status", "--table", expect=1).stdout


def test_a_real_host_tells_what_it_has_and_not_what_it_should(gpuform, node, runfile, index):
    def versions(**options):
        (row,) = gpuform.json("status", "--table", **options)["table"]
        return row["driver"], row["toolkit"], row["other_toolkits"], row["torch"]

    assert versions() == ("none", "none", "none", None)
    node.simulate_gpus()
    runfile(node, "12.8.1", "cuda_cudart", "libcurand")
    assert versions() == ("580.105.08", "12.8.1", "none", None)

    index.add("torch", "2.9.1", torch_files("13.0"), tag=NATIVE)
    newer = index.add("torch", "2.10.0", torch_files("12.8"), tag=NATIVE)
    python = {"name": "ml", "path": "/opt/ml", "version": "3.11", "index": index.simple}
    gpuform.apply({"python": [python | {"packages": ["torch==2.9.1"]}]})
    assert versions() == ("580.105.08", "12.8.1", "none", "2.9.1+cu130")
    node.sh(f"rm /usr/local/cuda; {pip_command(node, '/opt/ml', newer)}")
    assert versions(expect=1) == ("580.105.08", "none", "12.8.1", "2.10.0+cu128")
