"""A GPU host is verified only if it, and each of its services, gets the driver's own libcuda."""

from lab.drift import Watch, kinds, playbook
from lab.reports import check, finding, says
from lab.stacks import doctor, library, unit

DRIVER = "/usr/lib/libcuda.so.580.105.08"
LIB = "/usr/local/cuda-13.0/lib64"
DROP_INS = "/etc/systemd/system/server.service.d"
SONAME = "-Wl,-soname,libcuda.so.1"


def stack_with(mode, **more):
    return {"services": [{"unit": "server", "environment": {"MODE": mode}}]} | more


def serve(gpuform, node, **more):
    node.simulate_gpus(count=1)
    unit(node, "User=nobody\nExecStart=/bin/sleep 9999")
    return gpuform.apply(stack_with("fast", **more))


def run_of(node):
    return node.sh("systemctl show -P InvocationID server")


def set_library_path(node, folder):
    node.write(f"{DROP_INS}/path.conf", f"[Service]\nEnvironment=LD_LIBRARY_PATH={folder}\n")
    node.sh("systemctl daemon-reload")


def fault(gpuform, finding_id):
    report = gpuform.host("status", expect=1)
    assert report["state"] == "failed"
    return finding(report, finding_id)


def test_a_deleted_libcuda_refuses_an_apply_but_no_repair_or_rollback(gpuform, node):
    serve(gpuform, node)
    gpuform("apply", playbook(gpuform, stack_with("slow"), drift={"action": "repair"}), "--yes")
    gpuform("status")
    running = run_of(node)
    node.sh(f"rm {DRIVER}")
    missing = fault(gpuform, "loader.missing")
    assert "lib/libcuda.so.1" in missing["cause"] and "version 580.105.08" in missing["fix"]
    assert "Xid" not in str(doctor(node)["findings"])

    refused = gpuform.apply(stack_with("other"), expect=1)
    assert refused["outcome"] == "refused" and run_of(node) == running
    with Watch(gpuform) as watch:
        watch.next(lambda state: state["state"] == "failed")
        node.sh(f"rm {DROP_INS}/90-gpuform.conf")
        watch.next(lambda state: "repaired" in kinds(state))
    assert node.has(f"{DROP_INS}/90-gpuform.conf") and run_of(node) == running
    back = gpuform.host("rollback", "node1", "--yes", expect=None)
    assert (back["outcome"], back["generation"]) == ("changed", 1)


def test_a_copy_of_the_stub_is_named(gpuform, node, toolkit):
    serve(gpuform, node, toolkits=[toolkit("13.0.1")], default_toolkit="13.0")
    gpuform("status")
    # It wins only at the next ldconfig, and then for certain.
    for step in (f"cp {LIB}/stubs/libcuda.so {LIB}/libcuda.so.1", "ldconfig"):
        node.sh(step)
        stub = fault(gpuform, "loader.stub")
        assert f"{LIB}/libcuda.so.1" in stub["cause"]
        assert stub["fix"].startswith(f"Remove {LIB}/libcuda.so.1, and run ldconfig")
    report = doctor(node)
    assert f"Remove {LIB}/libcuda.so.1" in says(report, "loader.stub")
    assert "Xid" not in str(report["findings"]) and "Take " not in says(report, "loader.stub")
    node.sh(f"rm {LIB}/libcuda.so.1; ldconfig")
    assert gpuform.host("status")["state"] == "verified"


def test_what_a_units_library_path_puts_ahead_of_the_driver(gpuform, node):
    serve(gpuform, node)
    node.sh("mkdir -p /opt/cuda/stubs")
    set_library_path(node, "/opt/cuda/stubs")
    gpuform("status")
    library(node, "/opt/cuda/stubs/libcuda.so.1", "int cuInit() { return 34; }")
    stub = fault(gpuform, "loader.stub")
    assert stub["subject"] == "server.service" and "/opt/cuda/stubs/libcuda.so.1" in stub["cause"]
    assert stub["fix"] == f"Take /opt/cuda/stubs out of LD_LIBRARY_PATH ({DROP_INS}/path.conf:2)."

    # Forward compatibility works only with a newer library. To call cuInit would crash the probe.
    source = 'void abort(); char* getenv(); int cuInit() { getenv("A"); abort(); }'
    for version in ("575.57.08", "590.44.01"):
        library(node, f"/opt/{version}/compat/libcuda.so.{version}", source, SONAME)
        node.sh(f"ldconfig -n /opt/{version}/compat")
    set_library_path(node, "/opt/575.57.08/compat")
    assert "error 803" in fault(gpuform, "loader.stub")["cause"]
    set_library_path(node, "/opt/590.44.01/compat")
    report = gpuform.host("status")
    assert "libcuda.so.590.44.01" in check(report, "driver.load", "server.service")["evidence"]
    assert "libcuda.so.580.105.08" in check(report, "driver.load", "libcuda.so.1")["evidence"]
    assert check(gpuform.host("status"), "driver.load", "server.service")["cached"]

    # It is loaded as the service's user.
    set_library_path(node, "")
    node.sh(f"chmod 600 {DRIVER}")
    assert "Let every user read" in fault(gpuform, "loader.missing")["fix"]


def test_a_host_with_no_gpu_needs_no_libcuda(gpuform, node):
    library(node, "/opt/cuda/stubs/libcuda.so.1", "int cuInit() { return 34; }")
    unit(node, "ExecStart=/bin/sleep 9999")
    report = gpuform.apply(stack_with("fast"))
    assert report["state"] == "verified"
    assert not any(one["id"].startswith("driver.") for one in report["checks"])
