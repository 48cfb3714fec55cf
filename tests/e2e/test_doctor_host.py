"""gpu.health, driver.* and packages.state. The GPUs and the driver are simulated."""

from lab.nodes import check, wait_until
from lab.stacks import Venv, answers, doctor, errors, ids, library, says, unit


def kernels(report):
    return [c["result"] for c in report["checks"] if c["id"] == "gpu.kernel"]


def test_a_host_with_no_gpu_is_fine_and_is_left_as_it_was(node):
    node.sh("systemctl stop gpuform-agent; mount -t tmpfs tmpfs /tmp")
    before = node.every_inode()
    report = doctor(node)
    assert ids(report) == [] and check(report, "gpu.health")["result"] == "skipped"
    assert node.every_inode() == before


def test_a_kernel_runs_on_each_idle_gpu(node, runfile):
    node.simulate_gpus(count=3, BUSY=1)
    report = doctor(node)
    assert ids(report) == [] and sorted(kernels(report)) == ["pass", "pass", "skipped"]
    assert "the driver compiled" in check(report, "gpu.kernel", "0000:01:00.0")["evidence"]
    runfile(node, "13.0.1", "cuda_nvrtc")
    node.simulate_gpus(count=3, WRONG=2)
    report = doctor(node)
    assert "NVRTC compiled" in check(report, "gpu.kernel", "0000:01:00.0")["evidence"]
    assert errors(report) == ["gpu.health"] and "0000:03:00.0 computes wrong" in says(
        report, "gpu.health"
    )
    assert kernels(doctor(node, "--static")) == []


def test_a_sick_gpu_is_named_by_its_bus_id(node):
    for fault, words in (
        ("LOST", "0000:05:00.0 cannot be opened"),
        ("ECC", "0000:05:00.0 has uncorrected"),
    ):
        node.simulate_gpus(**{fault: 4})
        report = doctor(node, "--static")
        assert errors(report) == ["gpu.health"] and words in says(report, "gpu.health")

    node.simulate_gpus(count=7)
    node.sh("cp -r /sys/bus/pci/devices/0000:07:00.0 /sys/bus/pci/devices/0000:08:00.0")
    assert "The bus has 8 GPUs, and the driver offers 7" in says(
        doctor(node, "--static"), "gpu.health"
    )
    # A container is given only some of its host's GPUs.
    node.write("/.dockerenv", "")
    report = doctor(node, "--static")
    assert ids(report) == [] and check(report, "driver.reboot")["result"] == "skipped"


def test_a_driver_that_is_too_old(node):
    env = Venv(node)
    for driver, cuda, expected in (
        ("580.105.08", "12.8", []),
        ("580.105.08", "13.1", []),
        ("570.124.06", "13.0", ["driver.old"]),
    ):
        node.sh(f"rm -rf {env.site}/*")
        env.torch(cuda=cuda)
        node.simulate_gpus(driver=driver, count=1)
        report = doctor(node, "--python /opt/env")
        assert errors(report) == expected
    assert "580 or later" in says(report, "driver.old") and "nvidia-open" in says(
        report, "driver.old"
    )

    user = library(node, "/opt/user.so", flags=library(node, "/usr/lib/libcudart.so.13"))
    assert errors(doctor(node, f"--elf {user}")) == ["driver.old"]
    library(node, "/opt/compat/libcuda.so.580.95.05", flags="-Wl,-soname,libcuda.so.1")
    node.sh("ldconfig -n /opt/compat")
    assert errors(doctor(node, f"--elf {user}", "LD_LIBRARY_PATH=/opt/compat")) == []

    node.simulate_gpus(count=1)
    node.sh(
        "sed -i 's/Open Kernel Module for x86_64/x86_64 Kernel Module/' /proc/driver/nvidia/version"
    )
    assert "proprietary" in says(doctor(node), "driver.old")


def test_what_survives_a_restart_and_a_reboot(node):
    node.simulate_gpus(count=1)
    unit(node, "Environment=CUDA_VISIBLE_DEVICES=0\nExecStart=/bin/sleep 600", start=True)
    node.write("/lib/modules/6.1.0-9-amd64/updates/dkms/nvidia.ko", "")
    node.write("/lib/modules/6.1.0-30-amd64/left-by-a-removed-kernel", "")
    node.write("/boot/vmlinuz-6.1.0-9-amd64", "")
    assert answers(doctor(node)) == ["yes", "yes", "yes"]

    node.simulate_gpus(count=1, nvml_error=18)
    node.sh("rm /usr/lib/libcuda.so*")
    library(node, "/usr/lib/libcuda.so.580.126.09", flags="-Wl,-soname,libcuda.so.1")
    node.sh("ldconfig")
    report = doctor(node)
    assert errors(report) == ["driver.mismatch"] and answers(report) == ["yes", "no", "yes"]
    assert "580.105.08" in says(report, "driver.mismatch") and "580.126.09" in says(
        report, "driver.mismatch"
    )

    node.simulate_gpus(count=1)
    node.write("/boot/vmlinuz-6.1.0-30-amd64", "")
    report = doctor(node)
    assert errors(report) == ["driver.reboot"] and answers(report) == ["yes", "yes", "no"]
    assert "6.1.0-30-amd64" in says(report, "driver.reboot")


def add_package(node, name, state, version):
    stanza = (
        f"Package: {name}\nStatus: install ok {state}\nArchitecture: all\nVersion: {version}\n\n"
    )
    node.sh("cat >> /var/lib/dpkg/status", input=stanza)


def test_fabric_manager_matters_only_with_an_nvswitch(node):
    node.simulate_gpus(count=1)
    add_package(node, "nvidia-fabricmanager", "installed", "580.95.05-1")
    assert ids(doctor(node)) == []
    node.sh("mkdir -p /proc/driver/nvidia-nvswitch/devices/0000:09:00.0")
    assert "Fabric Manager is 580.95.05" in says(doctor(node), "driver.mismatch")


def test_the_package_manager(node):
    assert node.has("/var/lib/dpkg/lock-frontend") and ids(doctor(node)) == []
    add_package(node, "cuda-drivers", "unpacked", "1")
    add_package(node, "nvidia-dkms-580", "half-configured", "1")
    report = doctor(node)
    assert (
        errors(report) == ["packages.state"]
        and report["findings"][0]["subject"] == "nvidia-dkms-580"
    )
    hold = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); open('/run/held', 'w'); time.sleep(600)"
    node.sh(f'systemd-run -q python3 -c "{hold}"')
    wait_until(lambda: node.has("/run/held"))
    assert "(python3) holds apt's lock" in says(doctor(node), "packages.state")


def test_one_cause_on_many_hosts_is_shown_once(gpuform, boot):
    nodes = boot(3)
    for node in nodes[:2]:
        node.sh("ln -s /usr/local/cuda-12.4 /usr/local/cuda")
    text = gpuform("doctor", expect=1).stdout
    assert text.count("toolkit.link") == 1 and "on     node1, node2" in text
    assert [host["state"] for host in gpuform.hosts("doctor", expect=1)] == [
        "failed",
        "failed",
        "verified",
    ]
    nodes[2].cut_power()
    assert gpuform.host("doctor", "node3", expect=3)["state"] == "unreachable"
