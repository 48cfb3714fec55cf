"""Faults from public bug reports, rebuilt from the real wheels, each with a healthy twin."""

import dataclasses

import pytest

from lab.caches import cached
from lab.real import COMPILER, SITE, boot_with, build_environment, equip
from lab.reports import errors, says
from lab.stacks import doctor, link_stub, unit

pytestmark = pytest.mark.heavy

TORCH = "torch==2.9.1 numpy"
WHISPER = (
    "faster-whisper==1.0.2 onnxruntime==1.18.0 numpy==1.26.4 requests nvidia-cudnn-cu12==9.2.0.82"
)
VLLM = "vllm==0.7.2 transformers==4.48.2 nvidia-ml-py==12.570.86 setuptools==75.8.0"
JAX = "jax==0.6.2 jax-cuda12-plugin==0.6.2"
ONNXRUNTIME = "onnxruntime-gpu[cuda,cudnn]==1.32.0"


@dataclasses.dataclass
class Case:
    """`broken` and `healthy` are each a list of installs. A unit's line may stand among them."""

    app: str
    broken: list[str]
    healthy: list[str] | None
    finding: str
    names: list[str]
    is_error: bool = True


CASES = {
    # https://github.com/SYSTRAN/faster-whisper/issues/885
    "cudnn-of-another-major": Case(
        "import faster_whisper",
        [
            f"{WHISPER} ctranslate2==4.3.1",
            f"Environment=LD_LIBRARY_PATH=/opt/env/{SITE}/nvidia/cudnn/lib",
        ],
        [
            f"{WHISPER} ctranslate2==4.5.0",
            f"Environment=LD_LIBRARY_PATH=/opt/env/{SITE}/nvidia/cudnn/lib",
        ],
        "loader.missing",
        ["ctranslate2 4.3.1", "libcudnn_ops_infer.so.8"],
    ),
    # https://github.com/microsoft/onnxruntime/issues/21063
    "built-for-numpy-1": Case(
        "import onnxruntime",
        ["onnxruntime==1.18.0 numpy==2.0.0", "Environment=CUDA_VISIBLE_DEVICES="],
        ["onnxruntime==1.18.0 numpy==1.26.4", "Environment=CUDA_VISIBLE_DEVICES="],
        "python.import",
        ["onnxruntime 1.18.0", "numpy 2.0.0"],
    ),
    # https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1492
    "module-removed-from-triton": Case(
        "import bitsandbytes",
        ["torch==2.6.0 bitsandbytes==0.45.0 numpy==1.26.4 setuptools"],
        ["torch==2.6.0 bitsandbytes==0.45.2 numpy==1.26.4 setuptools"],
        "python.import",
        ["bitsandbytes 0.45.0", "triton.ops", "triton 3.2.0"],
        is_error=False,
    ),
    # https://github.com/jamiepine/voicebox/issues/877
    "no-c-compiler": Case(
        "import torch, triton",
        [TORCH, "Environment=PATH=/opt/env/bin"],
        [TORCH],
        "toolkit.host",
        ["C compiler"],
    ),
    # https://github.com/pytorch/pytorch/issues/143651
    "no-generated-code": Case(
        "import torch",
        [TORCH, "MemoryDenyWriteExecute=true"],
        [TORCH],
        "service.host",
        ["MemoryDenyWriteExecute"],
        is_error=False,
    ),
    # https://github.com/NVIDIA/nccl/issues/1837
    "no-such-interface": Case(
        "import torch",
        [TORCH, "Environment=NCCL_SOCKET_IFNAME=eth2"],
        [TORCH, "Environment=NCCL_SOCKET_IFNAME=eth0"],
        "service.host",
        ["NCCL_SOCKET_IFNAME names eth2"],
    ),
    # https://github.com/JeffSHF/ColabDock/issues/28
    "jax-for-the-cpu": Case(
        "import jax",
        ["jax==0.5.3"],
        ["jax==0.5.3", "Environment=JAX_PLATFORMS=cpu"],
        "python.backend",
        ["jax 0.5.3", "runs on the CPU"],
    ),
    # https://github.com/vllm-project/vllm/issues/12847
    "hidden-module": Case(
        "import vllm",
        [VLLM, "pynvml==11.5.3"],
        [VLLM],
        "python.overlap",
        ["pynvml 11.5.3 hides", "nvidia-ml-py"],
    ),
    # https://github.com/BasedHardware/omi/issues/7181
    "no-ffmpeg": Case(
        "import torchcodec",
        [f"{TORCH} torchcodec==0.9.1"],
        None,
        "loader.missing",
        ["torchcodec 0.9.1", "FFmpeg"],
    ),
    # https://github.com/vllm-project/vllm-ascend/issues/477
    "torchvision-of-another-torch": Case(
        "import torchvision",
        ["torch==2.5.1 numpy==1.26.4 pillow", "--no-deps torchvision==0.21.0"],
        ["torch==2.5.1 numpy==1.26.4 torchvision==0.20.1"],
        "abi.symbol",
        ["torchvision 0.21.0", "torch 2.5.1"],
    ),
    "old-tokenizers": Case(
        "import transformers",
        ["transformers==4.57.1", "--no-deps tokenizers==0.20.3"],
        ["transformers==4.57.1"],
        "python.companion",
        ["transformers 4.57.1", "tokenizers 0.20.3"],
    ),
    "cpu-wheel-over-gpu-wheel": Case(
        "import onnxruntime\nonnxruntime.preload_dlls()",
        [ONNXRUNTIME, "onnxruntime==1.32.0"],
        [ONNXRUNTIME],
        "python.overlap",
        ["onnxruntime 1.32.0", "onnxruntime-gpu 1.32.0"],
    ),
    "wheels-that-nothing-preloads": Case(
        "import onnxruntime",
        [ONNXRUNTIME],
        None,
        "loader.unreachable",
        ["onnxruntime-gpu 1.32.0", "libcudart.so.13"],
    ),
    "cudnn-below-an-extra": Case(
        "",
        [JAX, "--no-deps nvidia-cudnn-cu12==9.1.0.70"],
        None,
        "python.companion",
        ["jax-cuda12-plugin 0.6.2", ">=9.8"],
    ),
    "cupy-with-few-libraries": Case(
        "import cupy",
        ["cupy-cuda12x==14.0.1 nvidia-cuda-runtime-cu12 nvidia-cuda-nvrtc-cu12"],
        None,
        "loader.missing",
        ["libcufft.so.11", "nvidia-cufft-cu12"],
        is_error=False,
    ),
}


def diagnose(boot, app, parts, equip_more=None, arguments=""):
    installs = [part for part in parts if not part[0].isupper()]
    node = boot_with(boot, {"/opt/env": cached("wheels", build_environment, *installs)})
    equip(node)
    node.simulate_gpus(whole=True, count=1, capability=80)
    if equip_more:
        equip_more(node)
    node.write("/srv/app.py", app)
    settings = "\n".join(part for part in parts if part not in installs)
    unit(node, f"ExecStart=/opt/env/bin/python /srv/app.py\n{settings}")
    return doctor(node, arguments)


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_named(boot, name):
    case = CASES[name]
    report = diagnose(boot, case.app, case.broken, arguments="" if case.app else "--unit server")
    print([(one["severity"], one["summary"]) for one in report["findings"]])
    assert all(words in says(report, case.finding) for words in case.names), report["findings"]
    assert errors(report).count(case.finding) == case.is_error
    assert case.is_error or errors(report) == []


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.healthy])
def test_the_twin_is_healthy(boot, name):
    case = CASES[name]
    report = diagnose(boot, case.app, case.healthy)
    assert errors(report) == [], report["findings"]
    assert not any(case.names[0] in one["summary"] for one in report["findings"])


def test_deepspeed_with_a_compiler_of_another_major(boot, runfile):
    def add_compiler(node):
        runfile(node, "13.0.1", *COMPILER)
        link_stub(node, "/usr/local/cuda-13.0")

    parts = [
        "torch==2.6.0 numpy==1.26.4 setuptools",
        "deepspeed==0.16.4",
        "Environment=PATH=/opt/env/bin:/usr/bin",
    ]
    report = diagnose(boot, "import deepspeed", parts, add_compiler)
    assert "toolkit.mismatch" in errors(report), report["findings"]
    assert "CUDA 13.0, and torch 2.6.0 is for CUDA 12.4" in says(report, "toolkit.mismatch")
    assert "header.missing" not in [one["id"] for one in report["findings"]]


def test_flashinfer_writes_among_its_cubins(boot):
    parts = ["--no-deps flashinfer-python==0.6.8 flashinfer-cubin==0.6.8", "User=ml"]
    report = diagnose(
        boot, "", parts, lambda node: node.sh("useradd -m ml"), "--static --gpu-arch 10.0"
    )
    assert "service.host" in errors(report)
    assert "must write /opt/env/" + SITE + "/flashinfer_cubin/cubins" in says(
        report, "service.host"
    )
