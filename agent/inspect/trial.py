"""The Python side of a trial. The agent runs it with the subject's own interpreter, in isolation.

It reads a request from standard input, and takes its steps until one fails. For each step it adds a
line of JSON to the file `results`, whose keys are fields of facts.Trial.Step, with two more:
`traced`, the length of the loader's trace so far, and `inputs`, the paths that were read.

It must run on every Python 3 from 3.8, and import nothing that a user installs unless a step asks.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import importlib.util
import json
import os
import sys
from typing import Any

# Under PYTHONSAFEPATH, Python leaves the script's folder out. main() replaces that first entry.
if getattr(sys.flags, "safe_path", False):
    sys.path.insert(0, os.path.dirname(__file__))

from gpuform_trial.back_ends import ask_back_end
from gpuform_trial.entry import import_entry, parse_command
from gpuform_trial.failures import absent_modules_of, describe_failure
from gpuform_trial.observer import Verdict, observer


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
    # The subject's program will take the name __main__, and this module must outlive that.
    sys.modules["__runner__"] = sys.modules[__name__]
    # Imports make many objects and little garbage, so frequent collections only cost time.
    gc.set_threshold(1_000_000)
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
