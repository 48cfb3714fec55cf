"""What scripts, other clients and older programs rely on, as one promise to a line.

Run as a program, it adds what is new to protocol.txt and command_line.txt, and removes nothing.
"""

import re
import subprocess
from pathlib import Path

from compat.command_line import both_programs

HERE = Path(__file__).resolve().parent
TOP = HERE.parents[1]
# These pass only between an agent and its own children, which are the same program.
UNRELEASED = re.compile(r"gpuform\.(facts|probe|watch\.(Job|Answer|Target))\b")


def descriptors(folder):
    """protoc's own reading of the .proto files, as nested maps of lists."""
    files = sorted(folder.rglob("*.proto"))
    compiled = subprocess.check_output(["protoc", f"-I{folder}", "-o/dev/stdout", *files])
    decode = ["--decode=google.protobuf.FileDescriptorSet", "google/protobuf/descriptor.proto"]
    nesting = [{}]
    for line in subprocess.check_output(["protoc", *decode], input=compiled).decode().splitlines():
        key, _, value = line.strip().partition(" ")
        if key == "}":
            nesting.pop()
        elif value == "{":
            nesting[-1].setdefault(key, []).append(inner := {})
            nesting.append(inner)
        else:
            nesting[-1][key.rstrip(":")] = value.strip('"').lstrip(".")
    return nesting[0]["file"]


def field_shape(field, message):
    words = [field.get("type_name") or field["type"].removeprefix("TYPE_").lower()]
    if field["label"] == "LABEL_REPEATED":
        words.insert(0, "repeated")
    elif "proto3_optional" in field:
        words.insert(0, "optional")
    elif "oneof_index" in field:
        words += ["in oneof", message["oneof_decl"][int(field["oneof_index"])]["name"]]
    return " ".join(words)


def promises_in(scope, name):
    """`scope` is a file or a message."""
    for field in scope.get("field", []):
        yield f"{name}.{field['name']} = {field['number']}: {field_shape(field, scope)}"
    for enum in scope.get("enum_type", []):
        for value in enum["value"]:
            yield f"{name}.{enum['name']}.{value['name']} = {value['number']}"
    for service in scope.get("service", []):
        for rpc in service["method"]:
            takes = "stream " * ("client_streaming" in rpc) + rpc["input_type"]
            gives = "stream " * ("server_streaming" in rpc) + rpc["output_type"]
            yield f"{name}.{service['name']}/{rpc['name']}({takes}) returns ({gives})"
    for message in scope.get("message_type", []) + scope.get("nested_type", []):
        yield from promises_in(message, f"{name}.{message['name']}")


def protocol(folder):
    lines = [line for file in descriptors(folder) for line in promises_in(file, file["package"])]
    return {line for line in lines if not UNRELEASED.match(line)}


def argument_promises(argument, position):
    *short, name = argument.names
    kind = re.match(r"[\w.]*", argument.usage)[0]
    if name.startswith("-"):
        yield f"{name} takes a value" if kind else f"{name} is a switch"
    else:
        yield f"{name} is argument {position}"
    yield from (f"{one} is {name}" for one in short)
    if "..." in argument.usage:
        yield f"{name} takes several"
    for choices in re.findall(r"\{(.*?)\}", argument.usage):
        yield from (f"{name} takes {one}" for one in choices.split(","))
    for default in re.findall(r"(?<! in)(?: \[|=)(\S+?)\]?(?: |$)", argument.usage):
        yield f"{name} defaults to {default}"
    for variable in re.findall(r"\(Env:(\w+)\)", argument.usage):
        yield f"{name} reads ${variable}"


def command_line(commands):
    lines = set()
    for command, arguments in commands.items():
        # On one line, so that a new argument that is required breaks it.
        required = [one.names[-1] for one in arguments if "REQUIRED" in one.usage]
        lines.add(f"{command}: requires {' '.join(required) or 'nothing'}")
        for position, argument in enumerate(arguments, 1):
            if argument.names[-1] != "--help":
                lines |= {f"{command}: {one}" for one in argument_promises(argument, position)}
    return lines


def promised(name):
    return set((HERE / name).read_text().splitlines())


def broken(name, today):
    return sorted(promised(name) - today)


if __name__ == "__main__":
    for name, today in {
        "protocol.txt": protocol(TOP / "proto"),
        "command_line.txt": command_line(both_programs(TOP / "build/bin")),
    }.items():
        print(f"{name}: {len(today - promised(name))} lines added")
        (HERE / name).write_text("".join(f"{line}\n" for line in sorted(today | promised(name))))
