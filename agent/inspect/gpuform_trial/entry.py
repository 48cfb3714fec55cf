"""Imports what a subject's command line would, without starting its work."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import os
import sys
import types

from .observer import Verdict, observer

# Functions whose call is as good as an import.
LOADERS = {"CDLL", "LoadLibrary", "load_library", "import_module"}
ARGUMENT_PARSING = {"ArgumentParser", "add_argument", "parse_args"}
# Programs that import a module or run a script which is named further on in their command line.
APP_SERVERS = {"uvicorn", "gunicorn", "hypercorn", "granian", "daphne"}
LAUNCHERS = {"torchrun", "torch.distributed.run", "accelerate", "deepspeed", "fastapi", "streamlit"}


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
    sys.modules.update(__trial__=module, __main__=module)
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
