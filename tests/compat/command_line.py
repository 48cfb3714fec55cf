"""The commands and flags of a program, as its --help gives them."""

import re
import subprocess
from dataclasses import dataclass

ARGUMENT = re.compile(r"  (?P<names>\S+)(?: (?P<usage>\S.*?))?(?:  .*)?")


@dataclass
class Argument:
    # A flag's long name is last. A positional argument has one, in capitals.
    names: list
    # Such as "TEXT:{node,viewer} [node] REQUIRED". Empty for a switch.
    usage: str


def parse_help(text):
    """Returns its arguments, and its subcommands' names."""
    sections = {}
    for heading, body in re.findall(r"^(\w+):\n((?: .*\n)+)", text, re.MULTILINE):
        sections[heading] = [m for m in map(ARGUMENT.fullmatch, body.splitlines()) if m]
    arguments = [
        Argument(m["names"].split(","), re.sub(r" ?(Needs|Excludes):.*", "", m["usage"] or ""))
        for m in sections.get("Positionals", []) + sections["Options"]
    ]
    return arguments, [m["names"] for m in sections.get("Subcommands", [])]


def commands(program, *words):
    """Maps each command, such as "gpuform cert issue", to its arguments."""
    text = subprocess.check_output([program, *words, "--help"], text=True)
    arguments, subcommands = parse_help(text)
    found = {" ".join([program.name, *words]): arguments}
    for name in subcommands:
        found |= commands(program, *words, name)
    return found


def both_programs(folder):
    return commands(folder / "gpuform") | commands(folder / "gpuform-agent")
