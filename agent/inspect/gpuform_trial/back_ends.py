"""Asks a framework whether it would run on a GPU."""

from __future__ import annotations

import contextlib
import glob
import importlib
import importlib.util
import os
import sys
from typing import Any, Callable

from .observer import Verdict, observer

# TensorFlow uses a GPU only if all of these load.
MATH_LIBRARIES = ("libcudart", "libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse")


def is_mapped(library: str, suffix: str = "") -> bool:
    with open("/proc/self/maps", errors="replace") as maps:
        return f"/{library}.so{suffix}" in maps.read()


def require_mapped(*libraries: str) -> None:
    missing = [library for library in libraries if not is_mapped(library)]
    if missing:
        raise RuntimeError("it cannot load " + ", ".join(missing))


def driver_has_gpu() -> bool:
    """Whether the driver itself offers a GPU here. Only then must a framework see one."""
    import ctypes

    count = ctypes.c_int()
    with contextlib.suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1")
        if driver.cuInit(0) == 0:
            driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value > 0


# Each of these raises if the framework would not run on a GPU. With no GPU at hand, it has the
# framework load the libraries that it would load for one.


def ask_torch(torch: Any, has_gpu: bool) -> None:
    if not torch.backends.cuda.is_built():
        raise Verdict("CPU_ONLY")
    if has_gpu:
        torch.cuda.init()


def ask_jax(jax: Any, has_gpu: bool) -> None:
    import ctypes

    folders = [glob.escape(os.path.join(folder, "jax_plugins")) for folder in sys.path]
    plugins = [path for folder in folders for path in sorted(glob.glob(folder + "/xla_cuda*"))]
    if not plugins:
        is_in_jaxlib = importlib.util.find_spec("jaxlib.cuda") is not None
        raise Verdict("NOT_ASKED" if is_in_jaxlib else "CPU_ONLY")
    name = os.path.basename(plugins[-1])
    plugin = importlib.import_module("jax_plugins." + name)
    if has_gpu:
        jax.devices("cuda")
        return
    # It preloads its libraries, and then fails for want of a GPU.
    with contextlib.suppress(Exception):
        plugin.initialize()
    package = name.replace("xla", "jax") + "_plugin"
    importlib.import_module(package + ".cuda_plugin_extension")
    versions: Any = importlib.import_module(package + "._versions")
    ctypes.CDLL(plugins[-1] + "/xla_cuda_plugin.so")
    # JAX's own check decides whether it falls to the CPU. Two of its calls need a GPU.
    versions.cuda_device_count = lambda: 0
    with contextlib.suppress(Exception):
        versions.cupti_get_version()
    if is_mapped("libcupti", "." + name[len("xla_cuda") :]):
        versions.cupti_get_version = versions.cupti_build_version
    checker = plugin if hasattr(plugin, "_check_cuda_versions") else jax._src.xla_bridge
    if not os.environ.get("JAX_SKIP_CUDA_CONSTRAINTS_CHECK"):
        checker._check_cuda_versions()
    # That leaves out cuSOLVER, which can be found from here only if it was preloaded.
    if hasattr(plugin, "_load_nvidia_libraries"):
        versions.cusolver_get_version()


def ask_tensorflow(tensorflow: Any, has_gpu: bool) -> None:
    import ctypes

    if not tensorflow.test.is_built_with_cuda():
        raise Verdict("CPU_ONLY")
    # TensorFlow calls this function only once it has seen a GPU, and has no public way to.
    folder = glob.escape(tensorflow.sysconfig.get_lib())
    library = ctypes.CDLL(glob.glob(folder + "/libtensorflow_framework.so.*")[0])
    names = [
        f"_ZN{scope}8internal9DsoLoader22TryDlopenCUDALibrariesEv"
        for scope in ("3tsl", "15stream_executor")
    ]
    functions = [getattr(library, name) for name in names if hasattr(library, name)]
    if not functions:
        raise Verdict("NOT_ASKED", "this release has no known way to load its CUDA libraries")
    # The argument is room for the status, where the compiler returns that through memory.
    functions[0](ctypes.create_string_buffer(64))
    require_mapped(*MATH_LIBRARIES)
    if has_gpu and not tensorflow.config.list_physical_devices("GPU"):
        raise RuntimeError("it lists no GPU, though the driver offers one")


def leaves_libraries_to_loader() -> bool:
    """Whether the subject's script uses ONNX Runtime, and has nothing preload NVIDIA's wheels."""
    with contextlib.suppress(OSError), open(observer.script, "rb") as file:
        source = file.read()
        return b"import onnxruntime" in source and not (b"preload" in source or b"torch" in source)
    return False


def ask_onnxruntime(onnxruntime: Any, has_gpu: bool) -> None:
    import ctypes

    provider = "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise Verdict("CPU_ONLY")
    if hasattr(onnxruntime, "preload_dlls") and not leaves_libraries_to_loader():
        onnxruntime.preload_dlls()
    model = importlib.import_module("onnxruntime.datasets").get_example("mul_1.onnx")
    # It loads the provider before it looks for a GPU.
    with contextlib.suppress(*([] if has_gpu else [Exception])):
        session = onnxruntime.InferenceSession(model, providers=[provider])
        if provider not in session.get_providers():
            raise RuntimeError("it runs the session on the CPU")
    if not is_mapped("libonnxruntime_providers_cuda"):
        # It only logs the loader's error, which this raises.
        ctypes.CDLL(onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_cuda.so")
        raise RuntimeError("it does not load its CUDA provider")


def ask_cupy(cupy: Any, has_gpu: bool) -> None:
    # CuPy compiles every kernel with NVRTC.
    importlib.import_module("cupy_backends.cuda.libs.nvrtc").getVersion()
    if has_gpu:
        cupy.cuda.runtime.getDeviceCount()


def ask_vllm(vllm: Any, has_gpu: bool) -> None:
    import ctypes

    # vLLM picks its platform by whether NVML lists a GPU.
    count = ctypes.c_uint()
    with contextlib.suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInitWithFlags(0) == 0:
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
            nvml.nvmlShutdown()
    if count.value == 0 or not importlib.util.find_spec("vllm.platforms"):
        return
    platform = importlib.import_module("vllm.platforms").current_platform
    if platform.is_cpu():
        raise Verdict("CPU_ONLY")
    if not platform.is_cuda():
        raise RuntimeError("it detects no CUDA platform, though NVML lists a GPU")


def ask_back_end(name: str, has_gpu: bool) -> None:
    ask: Callable[[Any, bool], None] = globals()["ask_" + name]
    try:
        ask(importlib.import_module(name), has_gpu and driver_has_gpu())
    except AttributeError as error:
        raise Verdict("NOT_ASKED", f"this release is not as gpuform knows it: {error}") from error
