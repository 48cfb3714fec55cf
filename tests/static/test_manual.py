"""The manual agrees with itself and with the programs. It needs no node."""

import re
import shlex
import textwrap

import pytest

from compat.command_line import both_programs
from lab.manual import BLOCK, PAGES, Step, blocks, shows
from lab.programs import BIN, TOP

FLAG = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
PLAYBOOK_KEYS = {"stack", "rollout", "drift", "accept"}
STACK_KEYS = {
    "requires",
    "driver",
    "toolkits",
    "default_toolkit",
    "libraries",
    "headers",
    "python",
    "services",
}
INVENTORY_KEYS = {"defaults", "groups", "hosts"}


@pytest.fixture(scope="module")
def flags():
    """Each command's flags, each as the list of its names."""
    return {
        command: [one.names for one in arguments if one.names[0].startswith("-")]
        for command, arguments in both_programs(BIN).items()
    }


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yields the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_and_anchor_resolves():
    dead = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert dead == []


def test_the_readme_leads_to_every_page():
    readme, *rest = PAGES
    assert set(rest) - {file for file, _ in links(readme)} == set()


def examples():
    """Yields the page, the kind and the text of each playbook and inventory."""
    for page in PAGES:
        for language, text in blocks(page.read_text()):
            keys = set(re.findall(r"^(\w+):", text, re.MULTILINE)) if language == "yaml" else set()
            if keys & PLAYBOOK_KEYS:
                yield page, "playbook", text
            elif keys & STACK_KEYS:
                yield page, "playbook", "stack:\n" + textwrap.indent(text, "  ")
            elif keys & INVENTORY_KEYS or (language == "ini" and page.name == "hosts.md"):
                yield page, "inventory", text
    for file in (TOP / "playbooks").glob("*.yaml"):
        yield file, "playbook", file.read_text()


def test_every_playbook_and_inventory_is_valid(gpuform):
    (gpuform.folder / "inventory.yaml").unlink()
    refused, kinds = [], set()
    for page, kind, text in examples():
        file = gpuform.write("example", text)
        arguments = [file] if kind == "playbook" else ["playbook.yaml", "-i", file]
        if (done := gpuform("validate", *arguments, expect=None)).returncode != 0:
            refused.append(f"{page.name}: {done.stderr}")
        kinds.add(kind)
    assert refused == [] and kinds == {"playbook", "inventory"}


def test_the_page_of_commands_has_every_command_and_flag_and_no_other(flags):
    own, _, shared = (
        prose(TOP / "docs/commands.md").replace("\\|", " ").partition("## Shared flags")
    )
    shared = set(FLAG.findall(shared.partition("\n## ")[0]))
    listed = {}
    for usage, named in re.findall(r"^\| (`gpuform.*?) \|.*\|(.*)\|$", own, re.MULTILINE):
        for command in re.findall(r"`(gpuform[a-z -]*?)(?: [A-Z\[][^`]*)?`", usage):
            listed[command] = set(FLAG.findall(named))
    groups = {"gpuform", "gpuform-agent", "gpuform cert", "gpuform records", "gpuform rollout"}
    assert set(listed) == set(flags) - groups
    for command, known in flags.items():
        named = listed.get(command, set())
        assert [names for names in known if not set(names) & (named | shared)] == [], command
        assert named <= {name for names in known for name in names}, command
    assert shared <= {name for known in flags.values() for names in known for name in names}


def test_every_command_in_an_example_has_only_real_flags(flags):
    calls = [
        shlex.split(call, comments=True)
        for page in PAGES
        for language, text in blocks(page.read_text())
        if language in ("sh", "console")
        for call in re.findall(
            r"^(?:\$ )?(?:sudo )?(gpuform(?:-agent)? [^|&;\\\n]*)", text, re.MULTILINE
        )
    ]
    assert calls
    for words in calls:
        command = next(name for n in (3, 2, 1) if (name := " ".join(words[:n])) in flags)
        assert " " in command or words[1].startswith("-"), words
        known = {name for names in flags[command] for name in names}
        assert {word for word in words if FLAG.fullmatch(word)} <= known, words


def test_a_guide_that_is_wrong_about_an_output_is_caught():
    printed = "gpu01: drifted\n  when  2026-01-01T00:00:00Z\n  by    pip\n"
    for true in ("gpu01: drifted\n...\n", "gpu01: ...\nwhen 2027-02-02T10:00:00Z\n...\nby pip\n"):
        assert shows(true, printed)
    for false in ("", "gpu01: verified\n...\n", "gpu01: drifted\nby pip\n", "...\nby pip\nmore\n"):
        assert not shows(false, printed)
    assert Step("gpuform drift", "...\n").fault(1, printed, "")
    assert not Step("gpuform drift  # exits with 1", "...\n").fault(1, printed, "")
    assert Step("gpuform gc", "...\nChange 1 host? [y/N] y\n").fault(0, printed, "")


def test_a_list_of_hosts_is_not_a_list_of_inventories(gpuform):
    for given, words in [("inventory.yaml,other.yaml", "takes one inventory"), (",", "is empty")]:
        assert words in gpuform("validate", "playbook.yaml", "-i", given, expect=2).stderr
