"""A real torch environment, provisioned; and real FlashInfer's build before and after an apply."""

import json

import pytest

from lab.caches import fetch
from lab.reports import check, says
from lab.stacks import unit

pytestmark = pytest.mark.heavy

BUILD = (
    "CUDA_HOME=/usr/local/cuda PATH=/opt/env/bin:$PATH FLASHINFER_CUDA_ARCH_LIST=12.0f MAX_JOBS=2"
    " python -c 'from flashinfer.jit.sampling import gen_sampling_module as m; m().build(False)'"
)
# None of these needs a GPU.
MORE_BUILDS = """
import torch, triton, triton.language as tl
from torch.utils.cpp_extension import load_inline
from triton.backends.compiler import GPUTarget
@triton.jit
def fill(out):
    tl.store(out, 1.0)
triton.compile(triton.compiler.ASTSource(fill, {"out": "*fp32"}), target=GPUTarget("cuda", 90, 32))
torch.compile(lambda x: x.sin() + 1)(torch.ones(8))
load_inline("one", "int one() { return 1; }", no_implicit_headers=True, is_python_module=False)
"""
CACHES = "/root/.cache/flashinfer /root/.cache/torch_extensions /root/.triton/cache /tmp/torchinductor_root"


def test_flashinfer_builds_once_it_has_curands_headers(gpuform, node):
    python = {"name": "env", "path": "/opt/env", "version": "3.11", "cuda": "12.8"}
    python |= {
        "packages": ["torch==2.9.1", "flashinfer-python==0.6.7", "setuptools"],
        "imports": ["torch", "flashinfer"],
    }
    stack = {
        "requires": {"gpus": {"compute_capability": "12.0"}},
        "toolkits": [
            {"version": "12.8.1", "source": "pypi", "components": ["curand"]},
            {"version": "13.0.1", "source": "pypi", "components": ["nvcc"]},
        ],
        "default_toolkit": "13.0",
        "python": [python],
    }
    accept = [{"id": "header.missing", "reason": "to see it fail"}]
    gpuform.write("play.yaml", json.dumps({"name": "test", "stack": stack, "accept": accept}))
    fetch(gpuform.folder / "play.yaml")
    report = gpuform.host("apply", "play.yaml", "--yes")
    assert "imported torch, flashinfer" in check(report, "python.import")["evidence"]
    assert "curand.h" in says(report, "header.missing")
    assert "curand.h: No such file" in node.sh(f"{BUILD} 2>&1 || true")

    stack["headers"] = [{"toolkit": "13.0", "need": ["curand.h"], "via": "bridge"}]
    fetch(gpuform.folder / gpuform.playbook(stack))
    assert gpuform.apply(stack)["state"] == "verified"
    node.sh(BUILD)
    assert node.has("/root/.cache/flashinfer/0.6.7/120f/cached_ops/sampling/sampling.so")

    # All that the real compilers have written is known by its layout, and nothing else is.
    node.write("/root/builds.py", MORE_BUILDS)
    # inductor needs Python's headers, and hashes with openssl.
    for path in ("include/python3.11", "include/x86_64-linux-gnu/python3.11", "bin/openssl"):
        node.copy_in(f"/usr/{path}", f"/usr/{path}")
    node.sh("PATH=/opt/env/bin:$PATH python /root/builds.py")
    node.sh(f'for cache in {CACHES}; do [ -n "$(ls $cache)" ]; echo mine > $cache/notes; done')
    unit(node, "ExecStart=/opt/env/bin/python -c 'import time; time.sleep(1e6)'", "model")
    gpuform.apply(stack | {"services": [{"unit": "model", "python": "env", "toolkit": "13.0"}]})
    left = node.sh(f"find {CACHES} -type f").split()
    assert left == [f"{cache}/notes" for cache in CACHES.split()]
