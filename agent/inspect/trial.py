"""The Python side of a trial. The agent runs it with the subject's own interpreter, in isolation.

It reads a request from standard input, and takes its steps until one fails. For each step it adds a
line of JSON to the file `results`, whose keys are fields of facts.Trial.Step, with two more:
`traced`, the length of the loader's trace so far, and `inputs`, the paths that were read.

It must run on every Python 3 from 3.8, and import nothing that a user installs unless a step asks.
"""

from __future__ import annotations

import ast
import contextlib
import faulthandler
import glob
import importlib
import importlib.util
import json
import os
import sys
import traceback
import types
from typing import Any, Callable

# TensorFlow uses a GPU only if all of these load.
MATH_LIBRARIES = ("libcudart", "libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse")
# A larger package has too many optional parts for its imports to say anything.
MAX_SCANNED_FILES = 200
# Functions whose call is as good as an import.
LOADERS = {"CDLL", "LoadLibrary", "load_library", "import_module"}
ARGUMENT_PARSING = {"ArgumentParser", "add_argument", "parse_args"}
# Programs that import a module or run a script which is named further on in their command line.
APP_SERVERS = {"uvicorn", "gunicorn", "hypercorn", "granian", "daphne"}
LAUNCHERS = {"torchrun", "torch.distributed.run", "accelerate", "deepspeed", "fastapi", "streamlit"}


class Verdict(BaseException):
    """Ends a step with an outcome of facts.Trial.Step. A module's `except Exception` lets it by."""

    def __init__(self, outcome: str, why: str = "") -> None:
        super().__init__(why)
        self.outcome = outcome


class Observer:
    """Notes what a step reads and whom it tries to reach, and keeps it from serving."""

    def __init__(self) -> None:
        self.inputs: set[str] = set()
        self.hosts: set[str] = set()
        self.names: set[str] = set()
        self.uses: set[str] = set()
        self.unfound: set[str] = set()
        # The script that the subject starts, if any.
        self.script = ""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """As the last of sys.meta_path, it is asked only for what the others have not found."""
        self.unfound.add(name)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and isinstance(arguments[0], str):
            self.inputs.add(arguments[0])
        elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
            self.hosts.add(str(arguments[0]))
        elif event == "socket.connect":
            address = arguments[1]
            self.hosts.add(str(address[0] if isinstance(address, tuple) else address))
        elif event == "socket.bind" and isinstance(arguments[1], tuple) and arguments[1][1]:
            raise Verdict("NOT_ASKED", "it starts to listen as it is imported")


observer = Observer()


def parse_command(arguments: list[str]) -> tuple[str, str, list[str]]:
    """Splits Python's command line into "-m", "-c" or "", what that runs, and the rest."""
    words = arguments[1:]
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        letters = "" if flag.startswith("--") else flag[1:].lstrip("bBdEiIOPqsSuv")
        if letters[:1] in ("m", "c"):
            return "-" + letters[0], letters[1:] or "".join(words[:1]), words[len(letters) == 1 :]
        if letters in ("W", "X"):
            del words[:1]
    return "", "".join(words[:1]), words[1:]


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test)


def is_import(node: ast.AST) -> bool:
    if isinstance(node, ast.Try):
        return is_import(node.body[0])
    if isinstance(node, (ast.Expr, ast.Assign)) and isinstance(node.value, ast.Call):
        return getattr(node.value.func, "attr", getattr(node.value.func, "id", "")) in LOADERS
    return isinstance(node, (ast.Import, ast.ImportFrom))


def note_imports(node: ast.AST) -> None:
    """Notes the modules that the code imports anywhere, except where it allows for a failure."""
    if isinstance(node, ast.Import):
        observer.names.update(alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        observer.names.add(node.module.partition(".")[0])
    elif isinstance(node, ast.Attribute) and (getattr(node.value, "id", ""), node.attr) == (
        "torch",
        "compile",
    ):
        # On a GPU, it generates Triton's kernels.
        observer.names.add("triton")
    elif not isinstance(node, ast.Try):
        for child in ast.iter_child_nodes(node):
            note_imports(child)


def first_imports(tree: ast.Module) -> list[ast.stmt]:
    """The imports with which the `__main__` block begins, and the functions that it calls.

    They end at the first statement that could prepare or skip a later import. Reading the command
    line is not taken for one.
    """
    functions = {
        node.name: node.body
        for node in tree.body
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
    }
    imports: list[ast.stmt] = []

    def follow(body: list[ast.stmt]) -> None:
        for node in body:
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                imports.append(node)
                continue
            if not isinstance(node, (ast.Expr, ast.Assign, ast.Raise)):
                return
            calls = [one.func for one in ast.walk(node) if isinstance(one, ast.Call)]
            names = [getattr(one, "id", getattr(one, "attr", "")) for one in calls]
            own = [name for name in names if name in functions and name not in ARGUMENT_PARSING]
            if len(own) == 1:
                follow(functions.pop(own[0]))
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if own or not (is_text or ARGUMENT_PARSING.intersection(names)):
                return

    for node in tree.body:
        if isinstance(node, ast.If) and is_main_guard(node) and "NotEq" not in ast.dump(node.test):
            follow(node.body)
    return imports


def import_main(source: str | bytes, path: str, package: str = "") -> None:
    """Runs a program's top level, and of its `__main__` block only the first imports.

    A program that has no such block starts as it is run, so it is run only up to its last import.
    """
    tree = ast.parse(source, path)
    note_imports(tree)
    if any(map(is_main_guard, tree.body)):
        tree.body += first_imports(tree)
    else:
        while tree.body and not is_import(tree.body[-1]):
            tree.body.pop()
    module = types.ModuleType("__trial__")
    # pickle looks for a script's classes in __main__.
    sys.modules.update(__trial__=module, __main__=module, __runner__=sys.modules[__name__])
    module.__file__, module.__package__ = path, package
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))


def import_script(path: str) -> None:
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        sys.path[0], path = path, os.path.join(path, "__main__.py")
    with open(path, "rb") as file:
        source = file.read()
    if source.startswith(b"PK") or b"\nPK\3\4" in source[:200]:
        raise Verdict("NOT_ASKED", "it is a zip archive")
    import_main(source, os.path.abspath(path))


def import_runnable_module(name: str) -> None:
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(name + ".__main__")
    if spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    if spec.origin and spec.origin.endswith(".py"):
        with open(spec.origin, "rb") as file:
            import_main(file.read(), spec.origin, spec.parent or "")


def import_application(words: list[str]) -> None:
    """Imports the `module:attribute` that a server such as uvicorn is given."""
    words = [
        part for word in words for part in (word.split("=", 1) if word[:2] == "--" else [word])
    ]
    sys.path.insert(0, os.getcwd())
    for flag, value in zip(words, words[1:]):
        if flag in ("--app-dir", "--chdir", "--pythonpath", "--working-dir"):
            sys.path.insert(0, os.path.abspath(value))
        if flag in ("--chdir", "--working-dir"):
            os.chdir(value)
    for before, word in zip(["", *words], words):
        module, _, attribute = word.partition(":")
        is_name = all(part.isidentifier() for part in module.split("."))
        if (
            is_name
            and attribute.partition("(")[0].isidentifier()
            and before not in ("-b", "--bind", "-c", "--config")
        ):
            importlib.import_module(module)
            return
    raise Verdict("NOT_ASKED", "its command names no application")


def import_entry(arguments: list[str]) -> None:
    flag, target, rest = parse_command(arguments)
    if not target:
        raise Verdict("NOT_ASKED", "its command names no module or script")
    sys.argv = [target, *rest]
    if flag == "-m":
        import_runnable_module(target)
    elif flag == "-c":
        import_main(target, "<string>")
    else:
        import_script(target)
    program = os.path.basename(target)
    scripts = [word for word in rest if word.endswith(".py")]
    # Such a file or flag may set the application's path and variables.
    is_configured = os.path.exists("gunicorn.conf.py") or any(
        word.partition("=")[0] in ("-c", "--config", "-e", "--env", "--env-file") for word in rest
    )
    try:
        if program in APP_SERVERS:
            import_application(rest)
        elif program in LAUNCHERS and scripts:
            sys.argv = rest[rest.index(scripts[0]) :]
            import_script(scripts[0])
    except Exception as error:
        if is_configured or (program in LAUNCHERS and not isinstance(error, ImportError)):
            raise Verdict("NOT_ASKED", f"it may need what {program} sets up for it") from error
        raise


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


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".rstrip(": ")


def chain_of(error: BaseException) -> list[BaseException]:
    """The exception, and those that it was raised from."""
    chain = [error]
    while True:
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if cause is None or cause in chain:
            return chain
        chain.append(error := cause)


def frames_of(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [one for one in frames if one.filename != __file__ and "<frozen" not in one.filename]


def is_installed(path: str) -> bool:
    return "-packages/" in path or path.startswith(os.path.dirname(os.__file__))


def failed_in_import(error: BaseException) -> bool:
    """False if the subject's own code raised it, or made the call that did."""
    if isinstance(error, (ImportError, SyntaxError)):
        return True
    frames = frames_of(error)
    own = [index for index, frame in enumerate(frames) if not is_installed(frame.filename)]
    return not own or any(frame.name == "<module>" for frame in frames[own[-1] + 1 :])


def describe_failure(error: BaseException) -> dict[str, Any]:
    chain = chain_of(error)
    root = chain[-1]
    record: dict[str, Any] = {
        "outcome": "FAILED",
        "error": "\nfrom ".join(dict.fromkeys([describe(error), describe(root)])),
        "frames": [f"{one.filename}:{one.lineno}" for link in chain for one in frames_of(link)],
        "failed_in_import": int(failed_in_import(error)),
        "root_error": describe(root),
        "unfound_modules": sorted(observer.unfound - set(sys.modules)),
    }
    for link in chain:
        if isinstance(link, ModuleNotFoundError):
            record["missing_module"] = link.name
        elif isinstance(link, ImportError):
            record["lacking_file"] = link.path
        elif isinstance(getattr(link, "obj", None), types.ModuleType):
            record["lacking_file"] = vars(link.obj).get("__file__")  # type: ignore[attr-defined]
        elif isinstance(link, OSError) and link.errno:
            record.update(error_number=link.errno, error_path=str(link.filename or ""))
    return record


def sure_imports(body: list[ast.stmt]) -> list[str]:
    """The modules that a file imports as it is itself imported, without allowing for a failure."""
    names = []
    for node in body:
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
        elif isinstance(node, ast.If) and "TYPE_CHECKING" not in ast.dump(node.test):
            names += sure_imports(node.body + node.orelse)
    return names


def absent_modules_of(package: str) -> list[str]:
    """An import that stops for want of a GPU never reaches these, which would stop it with one."""

    def sources(name: str) -> list[str]:
        return [
            path
            for folder in sys.path
            for path in glob.glob(f"{glob.escape(folder)}/{name}", recursive=True)
        ]

    absent = set()
    files = sources(package + "/**/*.py")
    for path in files if len(files) <= MAX_SCANNED_FILES else []:
        with contextlib.suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
            for name in sure_imports(ast.parse(file.read()).body):
                top, inner = (name.split(".") + [""])[:2]
                is_installed_package = (
                    top != package and top in sys.modules and sources(top + "/__init__.py")
                )
                if (
                    inner
                    and is_installed_package
                    and f"{top}.{inner}" not in sys.modules
                    and not sources(f"{top}/{inner}*")
                ):
                    absent.add(f"{top}.{inner}")
    return sorted(absent)


def take_step(step: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    try:
        if step["after_torch"]:
            importlib.import_module("torch")
        if step["kind"] == "ENTRY":
            import_entry(request["arguments"])
            observer.uses.update(name.partition(".")[0] for name in list(sys.modules))
        elif step["kind"] == "BACK_END":
            ask_back_end(step["name"], request["has_gpu"])
        else:
            importlib.import_module(step["name"])
    except Verdict as verdict:
        return {"outcome": verdict.outcome, "error": str(verdict)}
    except BaseException as error:
        record = describe_failure(error)
        if not str(error):
            # An extension that is built for another NumPy prints why, and raises nothing more.
            sys.stderr.flush()
            with open(request["folder"] + "/output", errors="replace") as output:
                record["error"] += "\n" + output.read().strip().partition("\n\n")[0]
        if step["kind"] == "MODULE":
            record["absent_modules"] = absent_modules_of(step["name"])
        return record
    return {"outcome": "WORKED"}


def inputs_behind(path: str) -> list[str]:
    """Python reads a module's bytecode in place of its source, after a look at the source's time."""
    paths = [os.path.abspath(path)]
    with contextlib.suppress(ValueError):
        paths.append(importlib.util.source_from_cache(paths[0]))
    return paths


def main() -> None:
    request = json.load(sys.stdin)
    folder, pid = request["folder"], os.getpid()
    # A program that a module starts must not be traced as part of it.
    del os.environ["LD_DEBUG"], os.environ["LD_DEBUG_OUTPUT"]
    results, output, stack = (
        os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for name in ("results", "output", "stack")
    )
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(stack, all_threads=False)
    flag, target, _ = parse_command(request["arguments"])
    if target:
        sys.path[0] = os.getcwd() if flag else os.path.dirname(os.path.realpath(target))
    observer.script = "" if flag else target
    sys.addaudithook(observer.audit)
    sys.meta_path.append(observer)
    for step in request["steps"]:
        faulthandler.dump_traceback_later(request["seconds"], exit=True, file=stack)
        os.ftruncate(output, 0)
        record = take_step(step, request)
        # A module that forks returns here twice.
        if os.getpid() != pid:
            os._exit(0)
        trace = f"{folder}/trace.{pid}"
        record["traced"] = os.path.getsize(trace) if os.path.exists(trace) else 0
        observer.uses |= observer.names
        for name in ("inputs", "hosts", "names", "uses"):
            record[name] = sorted(getattr(observer, name).copy())
            getattr(observer, name).clear()
        record["inputs"] = [path for read in record["inputs"] for path in inputs_behind(read)]
        os.write(results, json.dumps(record, ensure_ascii=False).encode(errors="replace") + b"\n")
        if record["outcome"] == "FAILED":
            break
    # Nothing that a module has registered to run at exit is wanted.
    os._exit(0)


if __name__ == "__main__":
    main()
