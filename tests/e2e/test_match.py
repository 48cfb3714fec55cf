"""`gpuform match`, on small wheels with the real break between torch 2.9 and 2.10."""

import json
import os
import shutil

import pytest

from lab.caches import online
from lab.programs import BIN
from lab.wheels import NATIVE, Index, build_wheel, kernel_files, library, torch_files

KERNEL = ["sgl-kernel==0.3.21", "--with", "torch"]


@pytest.fixture
def index(gpuform, cold_cache, tmp_path):
    with Index(tmp_path / "index", uv=False) as served:
        gpuform.env["PIP_INDEX_URL"] = served.simple
        served.add("torch", "2.9.1", torch_files("12.8"), tag=NATIVE)
        served.add("torch", "2.10.0", torch_files("12.8", "unsigned"), tag=NATIVE)
        served.add("torch", "2.11.0", torch_files("13.0", "unsigned"), tag=NATIVE)
        served.add("sgl-kernel", "0.3.21", kernel_files(12), tag=NATIVE)
        yield served


def candidates(answer):
    return {one["version"]: one for one in answer["candidates"]}


def reasons(answer):
    return {key: [why["id"] for why in one["reasons"]] for key, one in candidates(answer).items()}


def test_it_picks_the_torch_whose_symbols_fit(gpuform, index):
    index.add("torch", "2.9.2", torch_files(None), tag=NATIVE)
    index.add("torch", "2.12.0rc1", torch_files("12.8"), tag=NATIVE)
    index.add("torch", "2.9.3", torch_files("12.8"), tag="cp39-cp39-manylinux_2_28_x86_64")
    assert reasons(gpuform.json("match", *KERNEL)) == {
        "2.11.0": ["python.cuda", "abi.symbol"],
        "2.10.0": ["abi.symbol"],
        "2.9.2": ["python.cuda"],
        "2.9.1": [],
    }
    text = gpuform("match", *KERNEL).stdout
    assert "Parameter 4 differs" in text and "char const*, unsigned int, bool)" in text
    assert "packages: [sgl-kernel==0.3.21, torch==2.9.1]" in text
    assert gpuform.json("match", *KERNEL, "--python-version", "3.9")["best"] == "2.9.3"


def test_it_works_in_the_other_direction(gpuform, index):
    index.add("sgl-kernel", "0.4.0", kernel_files(12, "unsigned"), tag=NATIVE)
    for torch, kernel in ("2.9.1", "0.3.21"), ("2.10.0", "0.4.0"):
        answer = gpuform.json("match", f"torch=={torch}", "--with", "sgl-kernel")
        assert [key for key, why in reasons(answer).items() if not why] == [kernel]


def test_ranges_limits_and_cuda_narrow_it(gpuform, index, tmp_path):
    narrow = gpuform.json("match", KERNEL[0], "--with", "torch>=2.10,<2.11", expect=1)
    assert list(candidates(narrow)) == ["2.10.0"] and narrow["playbook"] is None
    assert gpuform.json("match", *KERNEL, "--limit", "1", expect=1)["untried"] == ["2.9.1"]
    assert "CUDA 13 is asked for" in gpuform("match", *KERNEL, "--cuda", "13.0", expect=1).stdout
    with Index(tmp_path / "cu130", uv=False) as extra:
        extra.add("torch", "2.9.1+cu130", torch_files("13.0"), tag=NATIVE)
        extra.add("sgl-kernel", "0.3.21+cu130", kernel_files(13), tag=NATIVE)
        answer = gpuform.json("match", *KERNEL, "--cuda", "13", "--extra-index-url", extra.simple)
    assert answer["playbook"] == "packages: [sgl-kernel==0.3.21+cu130, torch==2.9.1+cu130]"


def test_only_symbols_that_the_other_must_give_count(gpuform, index):
    source = """#include <string>
        extern "C" { void PyErr_Clear(), cudaFree(), cuInit(), numa_free(), own_helper(); }
        namespace c10 { __attribute__((weak)) void optional(); void gone(); }
        namespace c10::cuda { int device_count(); }
        std::string use() {
          PyErr_Clear(), cudaFree(), cuInit(), numa_free(), own_helper(), c10::optional(), MORE;
          return std::to_string(c10::cuda::device_count()); }"""
    helper = library('extern "C" void own_helper() {}')
    local = ["--with", "torch==2.9.1", "--no-index", "--find-links", str(index.folder)]
    for more, missing in ("0", []), ("c10::gone()", ["c10::gone()"]):
        needs = ("libc10_cuda.so", "libnuma.so.1")
        files = {"x/ops.so": library(source, None, needs, (f"-DMORE={more}",)), "x/own.so": helper}
        wheel = build_wheel(
            gpuform.folder, "ext", "1", files | {"x/script.so": "INPUT(a)"}, tag=NATIVE
        )
        (only,) = gpuform.json("match", wheel.name, *local, expect=len(missing))["candidates"]
        assert [why["needs"] for why in only["reasons"]] == missing and only["symbols"] == 1
    assert index.requests == []


def test_it_says_when_two_candidates_are_the_same_bytes(gpuform, index):
    index.add("torch", "2.10.0.post1", torch_files("12.8", "unsigned"), tag=NATIVE)
    shutil.copy(
        index.folder / f"torch-2.9.1-{NATIVE}.whl", index.folder / f"torch-2.9.1+cu128-{NATIVE}.whl"
    )
    text = gpuform("match", KERNEL[0], "--with", "torch<2.11").stdout
    assert "Its libraries are the same bytes as torch 2.10.0.post1's" in text
    assert "It is the same bytes as torch 2.9.1+cu128" in text


@pytest.mark.parametrize("ranges", [True, False])
def test_it_reads_what_it_needs_and_only_once(gpuform, index, cold_cache, ranges):
    unused = {"torch/lib/libunused.so": os.urandom(8 << 20)}
    wheel = index.add("torch", "2.9.1", torch_files("12.8") | unused, tag=NATIVE)
    index.ranges = ranges
    first = gpuform.json("match", *KERNEL)
    assert first["best"] == "2.9.1" and (index.sent[wheel.name] < 1 << 20) == ranges
    index.requests.clear()
    assert gpuform.json("match", *KERNEL) == first and index.archive_requests() == []
    for table in cold_cache.glob("symbols-1/*/0"):
        table.write_text("damaged")
    assert gpuform.json("match", *KERNEL) == first


def test_bad_input_is_named(gpuform, index):
    def error(*arguments):
        answer = gpuform.json("match", *arguments, expect=2)
        return f"{answer['error']} {answer['fix']}"

    index.add("pure", "1")
    assert "There is 0.3.21" in error("sgl-kernel==9", "--with", "torch")
    assert "no wheel of absent" in error("sgl-kernel", "--with", "absent")
    assert "not a requirement" in error("sgl-kernel", "--with", "torch=>2")
    assert "there is no " in error("absent-1-py3-none-any.whl", "--with", "torch")
    assert "no compiled libraries" in error("pure", "--with", "torch")
    assert "not a CUDA version" in error(*KERNEL, "--cuda", "cu130")

    wheel = index.add("torch", "2.9.5", torch_files("12.8"), tag=NATIVE)
    content = wheel.read_bytes()
    at = content.index(b"libc10_cuda.so") + 200
    wheel.write_bytes(content[:at] + b"damage" + content[at + 6 :])
    (index.folder / f"torch-2.9.4-{NATIVE}.whl").write_text("<html>a proxy's page</html>")
    answer = gpuform.json("match", *KERNEL)
    assert "libc10_cuda.so cannot be unpacked" in candidates(answer)["2.9.5"]["error"]
    assert "not a zip archive" in candidates(answer)["2.9.4"]["error"] and answer["best"] == "2.9.1"


@pytest.mark.heavy
def test_the_real_kernel_fits_torch_2_9_1_and_not_2_10():
    answer = json.loads(online(BIN / "gpuform", "match", *KERNEL, "--json").stdout)
    assert answer["best"] == "2.9.1" and candidates(answer)["2.9.1"]["symbols"] > 50
    reason = candidates(answer)["2.10.0"]["reasons"][0]
    assert "c10_cuda_check_implementation" in reason["needs"]
    assert reason["difference"].startswith("Parameter 4 differs")
