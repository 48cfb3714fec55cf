"""What the doctor reads from a running host: NVML, the driver, /proc and the package lock.

The GPUs and the driver are simulated. tests/agent/diagnose has the faults that follow from facts.
"""

from lab.programs import wait_until
from lab.reports import answers, check, errors, ids, says
from lab.stacks import doctor, library, unit


def kernels(report):
    return [c["result"] for c in report["checks"] if c["id"] == "gpu.kernel"]


def test_a_host_with_no_gpu_is_fine_and_is_left_as_it_was(node):
    node.sh("systemctl stop gpuform-agent; mount -t tmpfs tmpfs /tmp")
    before = node.every_inode()
    report = doctor(node)
    assert ids(report) == [] and check(report, "gpu.health")["result"] == "skipped"
    assert node.every_inode() == before

    assert node.has("/var/lib/dpkg/lock-frontend")
    hold = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); open('/run/held', 'w'); time.sleep(600)"
    node.sh(f'systemd-run -q python3 -c "{hold}"')
    wait_until(lambda: node.has("/run/held"))
    assert "(python3) holds apt's lock" in says(doctor(node), "packages.state")


def test_a_kernel_runs_on_each_idle_gpu(node, runfile):
    node.simulate_gpus(count=3).set(1, computing=1)
    report = doctor(node)
    assert ids(report) == [] and sorted(kernels(report)) == ["pass", "pass", "skipped"]
    assert "the driver compiled" in check(report, "gpu.kernel", "0000:01:00.0")["evidence"]
    runfile(node, "13.0.1", "cuda_nvrtc")
    node.simulate_gpus(count=3).set(2, computes_wrongly=1)
    report = doctor(node)
    assert "NVRTC compiled" in check(report, "gpu.kernel", "0000:01:00.0")["evidence"]
    assert errors(report) == ["gpu.health"] and "0000:03:00.0 computes wrong" in says(
        report, "gpu.health"
    )
    assert kernels(doctor(node, "--static")) == []


def test_what_nvml_and_the_kernel_say_of_the_gpus_and_the_driver(node):
    for fault, words in (
        ("lost", "0000:05:00.0 cannot be opened"),
        ("ecc_errors", "0000:05:00.0 has uncorrected"),
    ):
        node.simulate_gpus().set(4, **{fault: 1})
        report = doctor(node, "--static")
        assert errors(report) == ["gpu.health"] and words in says(report, "gpu.health")

    node.simulate_gpus(count=1)
    unit(node, "Environment=CUDA_VISIBLE_DEVICES=0\nExecStart=/bin/sleep 600", start=True)
    assert answers(doctor(node)) == ["yes", "yes", "yes"]
    node.sh(
        "sed -i 's/Open Kernel Module for x86_64/x86_64 Kernel Module/' /proc/driver/nvidia/version"
    )
    assert "proprietary" in says(doctor(node), "driver.old")

    # NVML's error 18 alone shows that the libraries are not the module's.
    node.simulate_gpus(count=1, nvmlInit_v2=18)
    assert "another version" in says(doctor(node), "driver.mismatch")
    node.sh("rm /usr/lib/libcuda.so*")
    library(node, "/usr/lib/libcuda.so.580.126.09", flags="-Wl,-soname,libcuda.so.1")
    node.sh("ldconfig")
    report = doctor(node)
    assert errors(report) == ["driver.mismatch"] and answers(report) == ["yes", "no", "yes"]
    text = says(report, "driver.mismatch")
    assert "580.105.08" in text and "580.126.09" in text


def test_one_cause_on_many_hosts_is_shown_once(gpuform, boot):
    nodes = boot(3)
    for node in nodes[:2]:
        node.sh("ln -s /usr/local/cuda-12.4 /usr/local/cuda")
    text = gpuform("doctor", expect=1).stdout
    assert text.count("error  toolkit.link") == 1 and "on     node1, node2" in text
    assert [host["state"] for host in gpuform.hosts("doctor", expect=1)] == [
        "failed",
        "failed",
        "verified",
    ]
    nodes[2].cut_power()
    assert gpuform.host("doctor", "node3", expect=3)["state"] == "unreachable"
