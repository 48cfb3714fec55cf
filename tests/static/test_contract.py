"""Nothing that was released is removed or changed. tests/compat/README.md says how to add to it."""

import shutil

import pytest

from compat import contract
from compat.command_line import both_programs, parse_help
from lab.programs import BIN, TOP, run


@pytest.fixture(scope="module")
def commands():
    return both_programs(BIN)


def test_the_protocol_and_the_stored_records_keep_their_promises():
    assert contract.broken("protocol.txt", contract.protocol(TOP / "proto")) == []


def test_the_command_lines_keep_their_promises(commands):
    assert contract.broken("command_line.txt", contract.command_line(commands)) == []


def test_rollout_commands_still_take_the_inventory_that_their_help_hides(gpuform):
    assert gpuform.json("rollout", "status", "-i", "other.yaml")["rollout"] is None


@pytest.mark.parametrize(
    ("file", "old", "new", "lost"),
    [
        ("internal/stored", "uint32 changes = 2;", "", "Node.changes"),
        ("internal/stored", "uint32 changes = 2;", "uint32 changes = 99;", "Node.changes"),
        ("internal/stored", "uint32 changes = 2;", "string changes = 2;", "Node.changes"),
        ("internal/stored", "repeated Owned owned", "Owned owned", "Node.owned"),
        ("internal/lock", "string release = 2;", "string update = 2;", "Toolkit.release"),
        ("v1/report", " DRIFTED = ", " ADRIFT = ", "State.DRIFTED"),
        ("v1/agent", "rpc Status(", "rpc State(", "Agent/Status"),
        ("v1/agent", "rpc Status(", "rpc Status(stream ", "Agent/Status"),
        ("internal/stored", "uint32 changes = 2;", "uint32 changes = 2; bool added = 99;", None),
    ],
)
def test_an_edit_to_a_proto_file_is_caught_unless_it_adds(tmp_path, file, old, new, lost):
    path = shutil.copytree(TOP / "proto", tmp_path / "proto") / f"gpuform/{file}.proto"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    broken = contract.broken("protocol.txt", contract.protocol(tmp_path / "proto"))
    assert [lost in line for line in broken] == ([True] if lost else [])


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("  --out ", "  --folder ", "--out takes a value"),
        ("-y,--yes", "--yes", "-y is --yes"),
        ("--yes ", "--yes TEXT ", "--yes is a switch"),
        ("825", "365", "--days defaults to 825"),
        (",viewer}", "}", "--role takes viewer"),
        ("Options:\n", "Options:\n  --new TEXT REQUIRED\n", "requires NAMES"),
        ("Options:\n", "Options:\n  --new TEXT\n", None),
        (",viewer}", ",viewer,auditor}", None),
    ],
)
def test_a_change_to_a_flag_is_caught_unless_it_adds(commands, old, new, lost):
    text = run(BIN / "gpuform", "cert", "issue", "--help").stdout
    assert old in text
    changed = commands | {"gpuform cert issue": parse_help(text.replace(old, new))[0]}
    broken = contract.broken("command_line.txt", contract.command_line(changed))
    assert f"gpuform cert issue: {lost}" in broken if lost else broken == []


def test_a_command_that_goes_is_caught(commands):
    rest = {name: one for name, one in commands.items() if name != "gpuform-agent stdio"}
    broken = contract.broken("command_line.txt", contract.command_line(rest))
    assert "gpuform-agent stdio: requires nothing" in broken
