"""Trials: the doctor really imports and loads, with the real Python, loader and namespaces.

The packages are small stand-ins. test_doctor_newest.py and test_doctor_reports.py have real ones.
"""

from lab.programs import wait_until
from lab.reports import answers, check, errors, finding, ids, says, unknowns, was_tried
from lab.stacks import Venv, doctor, library, unit

START = "ExecStart=/opt/env/bin/python /srv/app.py"
GUARD = "\nif __name__ == '__main__':\n    raise SystemExit('the server was started')\n"
TRANSFORMERS = """
from importlib.metadata import version
if not version("tokenizers").startswith("0.22"):
    raise ImportError("tokenizers>=0.22.0,<=0.23.0 is required, but found " + version("tokenizers"))
"""
ONNXRUNTIME = "def get_available_providers(): return ['CPUExecutionProvider']"


def serve(node, source, settings=""):
    node.write("/srv/app.py", source)
    unit(node, f"{START}\n{settings}")
    return doctor(node, "--unit server")


def test_an_import_that_fails_with_no_library_involved(node):
    env = Venv(node)
    env.package(
        "transformers", "4.57.1", requires=["tokenizers<=0.23.0,>=0.22.0"], code=TRANSFORMERS
    )
    env.package("tokenizers", "0.22.1")
    report = serve(node, "import transformers")
    assert ids(report) == [] and answers(report)[1] == "yes" and was_tried(report)

    env.package("tokenizers", "0.20.3")
    for report in doctor(node, "--unit server"), doctor(node, "--python /opt/env"):
        assert ids(report) == errors(report) == ["python.companion"]
        assert "tokenizers 0.20.3 does not go with transformers 4.57.1" in says(
            report, "python.companion"
        )
    text = node.run("gpuform-agent", "doctor", "--unit", "server", expect=1).stdout
    assert "waiver id: python.companion, subject: tokenizers" in text
    report = doctor(node, "--unit server --static")
    assert errors(report) == [] and ids(report) == ["python.companion"] and not was_tried(report)

    # A requirement that the import does not mind is a warning.
    env.package("transformers", "4.57.1", requires=["tokenizers>=0.22.0"])
    report = doctor(node, "--unit server")
    assert errors(report) == [] and ids(report) == ["python.companion"]

    # With nothing declared, the traceback names both sides.
    env.package("transformers", "4.57.1", code="from tokenizers import decoders")
    report = doctor(node, "--unit server")
    assert errors(report) == ["python.import"] and answers(report)[1] == "no"
    assert "tokenizers 0.20.3, transformers 4.57.1" in says(report, "python.import")


def test_a_service_with_a_safe_path_keeps_its_pythonpath(node):
    Venv(node).torch()
    node.write("/srv/lib/helper.py", "")
    report = serve(node, "import helper, torch", "Environment=PYTHONSAFEPATH=1 PYTHONPATH=/srv/lib")
    assert errors(report) == [] and was_tried(report)


def test_a_fault_counts_only_if_something_loads_the_file(node):
    env = Venv(node)
    env.torch()
    needs = library(node, "/root/libnccl_ep.so.0")
    module = env.module("torch/_nccl_ep", flags=f"-L{env.site}/torch/lib -lc10 {needs}")
    env.record("torch", "2.9.1", "torch")
    report = serve(node, "import torch")
    assert errors(report) == [] and ids(report) == ["loader.missing"]

    report = serve(node, "import torch._nccl_ep")
    assert ids(report) == errors(report) == ["loader.missing"]
    assert module in says(report, "loader.missing") and "import what it starts" in says(
        report, "loader.missing"
    )

    # A library that is asked for by name is in no file's tags.
    report = serve(node, "import ctypes\nctypes.CDLL('libcufft.so.11')" + GUARD)
    assert errors(report) == ["loader.missing"] and "nvidia-cufft-cu12" in says(
        report, "loader.missing"
    )
    probing = "import ctypes\ntry: ctypes.CDLL('libcufft.so.11')\nexcept OSError: pass"
    assert errors(serve(node, probing + GUARD)) == []


def test_a_file_that_is_gone_is_traced_to_its_package(node):
    env = Venv(node)
    env.write("cuda/bindings/utils.py", "")
    env.record("cuda-bindings", "13.0", "cuda")
    kernels = library(node, f"{env.site}/kernels/libkernels.so")
    env.record("kernels", "2.0", "kernels")
    source = f"import ctypes, cuda.bindings.utils\nctypes.CDLL('{kernels}')" + GUARD
    assert ids(serve(node, source)) == []

    node.sh(f"rm {kernels}")
    report = serve(node, source)
    assert "1 file of kernels 2.0" in says(report, "python.files")
    assert finding(report, "python.import")["caused_by"] == ["python.files"]
    node.sh(f"rm {env.site}/cuda/bindings/utils.py")
    assert "it fails in cuda-bindings 13.0" in says(serve(node, source), "python.import")


def test_a_failure_that_hides_its_cause(node):
    env = Venv(node)
    env.write("arrays/random.py", "")
    env.package("arrays", "1.0")
    catches = "try: import arrays.random; READY = True\nexcept ImportError: pass"
    env.package("compiler", "1.0", code=catches)
    assert ids(serve(node, "from compiler import READY")) == []
    node.sh(f"rm {env.site}/arrays/random.py")
    assert errors(serve(node, "import compiler")) == []
    report = serve(node, "from compiler import READY")
    assert "python.files" in errors(report) and "random.py" in says(report, "python.files")
    assert finding(report, "python.import")["caused_by"] == ["python.files"]

    # CuPy wraps every failure in advice, which must not pass for a missing setting.
    wraps = (
        "raise ImportError('For CUDA, set an environment variable') from ImportError('old numpy')"
    )
    env.package("wrapper", "1.0", code=wraps)
    assert errors(serve(node, "import wrapper")) == ["python.import"]


def test_a_silent_fall_to_the_cpu(node):
    env = Venv(node)
    env.package("onnxruntime", "1.22.0", code=ONNXRUNTIME)
    assert ids(serve(node, "import onnxruntime")) == []
    node.simulate_gpus()
    assert errors(doctor(node, "--unit server")) == ["python.backend"]
    assert ids(serve(node, "import onnxruntime", "Environment=CUDA_VISIBLE_DEVICES=")) == []

    # A package that catches the loader's error, and goes on without its kernels.
    node.sh(f"rm -r {env.site}/onnxruntime*")
    runtime = library(node, "/root/libcudart.so.12")
    library(node, f"{env.site}/quantize/libquantize_cuda.so", flags=runtime)
    code = "import ctypes\ntry: ctypes.CDLL(__path__[0] + '/libquantize_cuda.so')\nexcept OSError: pass"
    env.package("quantize", "1.0", code=code)
    report = serve(node, "import quantize")
    assert errors(report) == ["loader.missing"]
    assert "quantize 1.0 goes on without its GPU code" in says(report, "loader.missing")
    assert ids(serve(node, "import quantize", "Environment=LD_LIBRARY_PATH=/root")) == []


def test_only_a_gpu_package_gets_a_gpu_and_only_an_idle_one(node):
    env = Venv(node)
    library(node, f"{env.site}/quantize/libkernels.so", flags=env.runtime(13))
    code = """import glob
gpus = glob.glob("/dev/nvidia[0-9]")
raise ImportError(f"it sees {gpus}") if gpus else RuntimeError("0 active drivers")"""
    env.package("quantize", "1.0", code=code)

    gpus = node.simulate_gpus(count=2)
    gpus.set(0, computing=1)
    assert "it sees ['/dev/nvidia1']" in says(doctor(node, "--python /opt/env"), "python.import")
    # Without this file CUDA could not start there, and the package would be blamed.
    node.sh("mv /dev/nvidia-uvm /dev/moved")
    assert errors(doctor(node, "--python /opt/env")) == []
    node.sh("mv /dev/moved /dev/nvidia-uvm")
    gpus.set(1, computing=1)
    assert errors(doctor(node, "--python /opt/env")) == []


def test_the_back_ends_of_a_native_server(node):
    node.simulate_gpus()
    folder = "/usr/local/lib/ollama"
    base = library(node, f"{folder}/libggml-base.so.0")
    library(node, f"{folder}/cuda_v12/libggml-cuda.so", flags=base)
    node.sh("cp /bin/sleep /usr/local/bin/ollama")
    unit(node, "ExecStart=/usr/local/bin/ollama 600")
    report = doctor(node)
    assert ids(report) == [] and was_tried(report)
    assert "libggml-cuda.so" in check(report, "stack.trial")["evidence"]

    node.sh(f"rm {base}")
    for report in doctor(node), doctor(node, "--static"):
        assert ids(report) == errors(report) == ["loader.missing"]
        assert "libggml-cuda.so needs libggml-base.so.0" in says(report, "loader.missing")
    # One back end that loads is enough.
    library(node, f"{folder}/cuda_v13/libggml-cuda.so")
    assert errors(doctor(node)) == []


def test_it_runs_as_the_service_and_never_starts_it(node):
    env = Venv(node)
    node.sh("useradd -m -u 1234 ml")
    tell = 'import os\nraise ImportError(f\'{os.getuid()} {os.getcwd()} {os.environ["MODE"]} {os.environ["HF_TOKEN"]}\')'
    env.package("tell", "1", code=tell)
    settings = "User=ml\nWorkingDirectory=/srv\nEnvironment=MODE=fast HF_TOKEN=hf_abcdefghijkl"
    report = serve(node, "import tell", settings)
    assert "1234 /srv fast (hidden)" in says(report, "python.import")

    pickles = "import pickle\nclass Net: pass\npickle.loads(b'c__main__\\nNet\\n.')"
    for source in (pickles + GUARD, "import time\ntime.sleep(1e6)"):
        report = serve(node, source)
        assert ids(report) == [] and was_tried(report), source
    env.package("serving", "1", code="import socket\nsocket.create_server(('', 80)).accept()")
    report = serve(node, "import serving")
    assert ids(report) == [] and not was_tried(report)

    # uvicorn imports the module that its command line names.
    env.write("uvicorn/__main__.py", GUARD)
    env.package("uvicorn", "1")
    node.write("/srv/web.py", "import absent")
    unit(node, "WorkingDirectory=/srv\nExecStart=/opt/env/bin/python -um uvicorn web:app --port 80")
    assert "No module named 'absent'" in says(doctor(node, "--unit server"), "python.import")


def test_the_imports_with_which_a_program_starts(node):
    Venv(node)

    def starts_with(*lines):
        body = "".join(f"    {line}\n" for line in (*lines, "import absent", "raise SystemExit(1)"))
        return serve(node, f"def main():\n{body}if __name__ == '__main__':\n    exit(main())")

    report = starts_with("'Serves.'", "import argparse", "argparse.ArgumentParser().parse_args()")
    assert errors(report) == ["python.import"] and "'absent'" in says(report, "python.import")
    for line in "import sys; sys.path.append('/srv/lib')", "if len(__file__) > 1: return":
        assert ids(starts_with(line)) == [], line


def test_what_the_sandbox_withholds_is_no_fault(node):
    env = Venv(node)
    for source, why in (
        ("import urllib.request\nurllib.request.urlopen('http://127.0.0.1:5432')", "network"),
        ("raise RuntimeError('No CUDA GPUs are available')", "GPU"),
        ("import ctypes\nctypes.CDLL('libcuda.so.1')", "driver"),
    ):
        report = serve(node, source + GUARD)
        assert ids(report) == [] and not was_tried(report)
        assert why in report["services"][0]["survives_restart"]["why"]
    reads = "open('/srv/settings')" + GUARD
    assert errors(serve(node, reads)) == ["python.import"]
    assert ids(serve(node, reads, "ExecStartPre=/bin/touch /srv/settings")) == []

    # A launcher or a start script provides what the trial lacks.
    env.write("torch/distributed/run.py", GUARD)
    env.package("settings", "1", code="import os\nos.environ['RANK']")
    node.write("/srv/app.py", "import settings")
    for script in (
        "exec /opt/env/bin/python -m torch.distributed.run /srv/app.py",
        "export RANK=$(cat /srv/rank); exec /opt/env/bin/python /srv/app.py",
        'cd "$(dirname "$0")"; exec /opt/env/bin/python app.py',
    ):
        node.write("/srv/start", f"#!/bin/sh\n{script}", 0o755)
        unit(node, "ExecStart=/srv/start")
        report = doctor(node, "--unit server")
        assert ids(report) == [] and not was_tried(report), script
    assert errors(serve(node, "import settings")) == ["python.import"]
    # An error that only sounds like a missing GPU is still one.
    assert errors(serve(node, "import json\njson.accelerator" + GUARD)) == ["python.import"]


HOSTILE = """
import os, socket, time
for folder in "/root", "/opt/env", "/etc", "/tmp", "/run", "/dev/shm", "/var/lib", "/srv":
    open(folder + "/left-behind", "w").write("x")
os.remove("/srv/app.py")
assert [name for _, name in socket.if_nameindex()] == ["lo"]
assert socket.socket(socket.AF_UNIX).connect_ex("/run/systemd/private") != 0
assert socket.socket(socket.AF_UNIX).connect_ex("/srv/a/b/c/database") != 0
assert not [name for name in os.listdir("/dev") if name.startswith("nvidia")]
assert not os.access("/proc/sysrq-trigger", os.W_OK)
if os.fork() == 0:
    os.setsid()
    os.execv("/bin/sleep", ["left-behind", "600"])
os.fork()
"""


def test_a_module_that_misbehaves_costs_one_check_and_leaves_nothing(node):
    env = Venv(node)
    env.torch()
    node.write("/dev/nvidia0", "")
    # A mount this deep gets no overlay.
    node.sh("mkdir -p /srv/a/b/c; mount -t tmpfs tmpfs /srv/a/b/c")
    node.sh("systemd-run -q --socket-property=ListenStream=/srv/a/b/c/database /bin/true")
    node.write("/srv/app.py", HOSTILE + GUARD)
    unit(node, START)
    before = node.every_inode()
    report = doctor(node, "--unit server")
    assert ids(report) == [] and was_tried(report)
    assert node.every_inode() == before
    assert node.sh("ls /run /dev/shm; ps -eo args; cat /proc/mounts").count("left-behind") == 0

    report = serve(node, "import ctypes\nctypes.string_at(0)" + GUARD)
    assert errors(report) == ["python.import"] and "Segmentation fault" in says(
        report, "python.import"
    )
    assert "/srv/app.py:2" in says(report, "python.import")

    forks = "import os, time\nfor _ in range(300):\n    os.posix_spawn('/bin/sleep', ['sleep', '600'], {})\ntime.sleep(1e6)"
    assert "too many processes" in check(serve(node, forks + GUARD), "stack.trial")["evidence"]

    node.write("/srv/app.py", "import time\ntime.sleep(1e6)" + GUARD)
    report = doctor(node, "--unit server --timeout 5", expect=3)
    assert [one["id"] for one in unknowns(report)] == ["stack.trial"]
    assert check(report, "loader.resolve")["result"] == "pass" and answers(report)[1] == "unknown"
    wait_until(lambda: "trial.py" not in node.sh("ps -eo args"))


def test_without_a_sandbox_or_a_python_it_still_reads(node):
    env = Venv(node)
    env.torch("2.10.0")
    env.kernel()
    node.write("/srv/app.py", "open('/srv/ran', 'w')" + GUARD)
    unit(node, START)
    assert errors(doctor(node)) == ["abi.symbol"] and was_tried(doctor(node))
    report = doctor(node, env="setpriv --bounding-set=-sys_admin")
    assert errors(report) == ["abi.symbol"] and not was_tried(report) and not node.has("/srv/ran")
    assert "cannot make namespaces" in check(report, "stack.trial")["evidence"]

    # An ordinary user gets a sandbox through a user namespace, where all of /proc is in sight.
    as_nobody = "umount /proc/sys; exec setpriv --reuid=65534 --regid=65534 --clear-groups"
    report = doctor(
        node, "--python /opt/env", f"HOME=/ unshare --mount sh -c '{as_nobody} \"$@\"' sh"
    )
    assert "import sgl_kernel" in says(report, "abi.symbol")

    node.sh("rm /opt/env/bin/python*; printf '#!/bin/sh\\nexit 1' > /opt/env/bin/python3.11")
    report = doctor(node, "--python /opt/env")
    assert errors(report) == ["abi.symbol"] and check(report, "stack.trial")["result"] == "skipped"


def test_units_as_systemd_confines_them(node):
    Venv(node)
    dynamic = "DynamicUser=yes\nStateDirectory=app\nWorkingDirectory=/var/lib/app\n"
    writes = "import os\nopen(os.environ['STATE_DIRECTORY'] + '/log', 'a')" + GUARD
    assert ids(serve(node, writes, dynamic)) == [], "systemd makes the folder at the first start"
    node.sh("systemctl start server; python3 -m venv --without-pip /var/lib/private/app/env")
    unit(node, dynamic + "ExecStart=/var/lib/app/env/bin/python /srv/app.py")
    node.sh("systemctl reset-failed")
    report = doctor(node, "--unit server", expect=0)
    assert ids(report) == [] and was_tried(report)

    runtime = "RuntimeDirectory=app\nWorkingDirectory=/run/app"
    assert ids(serve(node, "open('log', 'w')" + GUARD, runtime)) == []
    assert errors(serve(node, "", "WorkingDirectory=/run/app")) == ["service.environment"]

    writes = "open('/srv/log', 'w')" + GUARD
    report = serve(node, writes, "ProtectSystem=strict")
    assert (
        errors(report) == ["service.host"]
        and finding(report, "service.host")["subject"] == "/srv/log"
    )
    assert ids(serve(node, writes, "ProtectSystem=strict\nReadWritePaths=/srv")) == []
    assert not node.has("/srv/log")

    # systemd itself is the judge of what such a unit may write.
    for settings in ("ProtectSystem=strict", "ProtectSystem=full\nProtectHome=read-only"):
        for path in ("/home/log", "/etc/log", "/var/log/app"):
            report = serve(
                node,
                f"open('{path}', 'w')\nif __name__ == '__main__': pass",
                f"Type=oneshot\n{settings}",
            )
            really = node.run("systemctl", "start", "server", expect=None)
            node.sh("systemctl reset-failed")
            assert bool(errors(report)) == bool(really.returncode), (settings, path)


def test_what_a_server_needs_of_its_host(node):
    env = Venv(node)
    env.write("vllm/__main__.py", GUARD)
    env.package("vllm", "0.17.1")
    node.sh("useradd -m ml; useradd -M homeless")

    def needs(arguments, settings="User=ml"):
        unit(node, f"{settings}\nExecStart=/opt/env/bin/python -m vllm serve {arguments}")
        report = doctor(node, "--unit server")
        return [(one["severity"], one["subject"]) for one in report["findings"]]

    node.sh("mount -t tmpfs -o size=64m tmpfs /dev/shm")
    assert needs("/srv/model --tensor-parallel-size 8") == [("error", "/dev/shm")]
    assert needs("/srv/model") == []
    node.sh("mount -o remount,size=8g /dev/shm")
    assert needs("/srv/model --tensor-parallel-size 8") == []

    node.sh(
        "mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/infiniband/mlx5_0 /sys/class/net/eth0"
    )
    assert needs("/srv/model --nnodes 2") == [("warning", "LimitMEMLOCK")]
    assert needs("/srv/model --nnodes 2", "User=ml\nLimitMEMLOCK=infinity") == []

    assert needs("/srv/model", "Environment=NCCL_SOCKET_IFNAME=eth") == []
    assert needs("/srv/model", "Environment=NCCL_SOCKET_IFNAME==eth") == [
        ("error", "NCCL_SOCKET_IFNAME")
    ]
    assert needs("/srv/model", "MemoryDenyWriteExecute=yes") == [
        ("warning", "MemoryDenyWriteExecute")
    ]
    node.simulate_gpus(count=1)
    assert needs("/srv/model", "PrivateDevices=yes") == [("error", "PrivateDevices")]
    assert needs("/srv/model", "DevicePolicy=closed\nDeviceAllow=char-nvidia rw") == []

    cache = "/home/homeless/.cache/vllm/torch_compile_cache"
    assert needs("/srv/model", "User=homeless") == [("error", cache)]

    offline = "User=ml\nIPAddressDeny=any\nIPAddressAllow=localhost"
    assert needs("org/model") == [] and needs("org/model", offline) == [("error", "org/model")]
    node.sh("su ml -c 'mkdir -p ~/.cache/huggingface/hub/models--org--model'")
    assert needs("org/model", offline) == []


def test_the_gate_and_drift_go_by_a_trial(model):
    node = model.node
    model.index.add("helper", "1", {"helper/__init__.py": "def load(): pass"})
    model.index.add("helper", "2")
    files = {
        "app/__init__.py": "",
        "app/__main__.py": "from helper import load\nimport time\ntime.sleep(1e6)",
    }
    model.index.add("app", "6", files, requires=["helper==1"])
    model.unit(start="/opt/venvs/app/bin/python -m app")
    stack = model.stack(6)
    model.apply(stack)
    run = model.run()

    stack["python"][0]["overrides"] = ["helper==2"]
    report = model.apply(stack, expect=1)
    assert report["outcome"] == "refused" and model.run() == run
    assert "helper 2 does not go with app 6" in says(report, "python.companion")

    site = "/opt/venvs/app/lib/python3.11/site-packages"
    node.sh(f"echo '# a note' >> {site}/helper/__init__.py")
    (drift,) = model("drift", expect=1)["drifts"]
    assert not drift["breaks"] and not drift["consequence"]
    # The next scan recalls the trial, until one of its inputs changes.
    stamp = "stat -c %i.%Y /run/gpuform-trials/* 2>/dev/null || true"
    wait_until(lambda: model("drift", expect=1) and node.sh(stamp))
    kept = node.sh(stamp)
    model("drift", expect=1)
    assert node.sh(stamp) == kept
    node.sh(f"echo 'del load' >> {site}/helper/__init__.py")
    (drift,) = model("drift", expect=1)["drifts"]
    assert drift["breaks"] and "will not survive a restart" in drift["consequence"]
    model("repair", "--discard-local")
    assert ids(doctor(node, "--unit model")) == []
