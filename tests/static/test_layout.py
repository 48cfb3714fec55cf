"""The code is laid out as docs/architecture.md says."""

import re
from collections import Counter

from lab.nodes import TOP

PAGE = (TOP / "docs/architecture.md").read_text()
SOURCES = {
    str(path.relative_to(TOP)): path.read_text()
    for half in ("agent", "common", "controller")
    for path in (TOP / half).rglob("*")
    if path.suffix in (".cc", ".h")
}


def folder_of(path):
    return "common" if path.startswith("common/") else path.rsplit("/", 1)[0]


def test_a_folder_includes_only_those_above_it():
    cells = re.findall(r"^\| (`(?:agent|controller)/.*?) \|", PAGE, re.M)
    order = ["common", *re.findall(r"`(.+?)`", " ".join(cells)), "agent", "controller"]
    assert set(order) == {folder_of(path) for path in SOURCES}
    wrong = [
        f"{path} includes {header}"
        for path, text in SOURCES.items()
        for header in re.findall(r'#include "((?:agent|controller)/.+)"', text)
        if header.split("/")[0] != path.split("/")[0]
        or order.index(folder_of(header)) > order.index(folder_of(path))
    ]
    assert wrong == []


def test_no_two_headers_define_the_same_type():
    """The unit tests link both programs, and the linker would merge the two types' methods."""
    definition = r"^(?:struct|class|enum class) (\w+)(?: final)?(?: : .*)? \{"
    headers = "\n".join(text for path, text in SOURCES.items() if path.endswith(".h"))
    counts = Counter(re.findall(definition, headers, re.M))
    assert "Draft" in counts and [name for name in counts if counts[name] > 1] == []


def test_the_page_names_only_files_that_exist():
    paths = re.findall(r"`((?:agent|common|controller|proto|schema|tests)/[\w./]*)`", PAGE)
    assert paths and [path for path in paths if not (TOP / path).exists()] == []


def test_every_finding_of_the_doctor_has_a_kind_and_is_documented():
    kinds = set(re.findall(r'\{"(\w+\.\w+)",', SOURCES["common/finding_kinds.cc"]))
    doctor = "\n".join(
        text
        for path, text in SOURCES.items()
        if folder_of(path) in ("agent/diagnose", "agent/doctor")
    )
    reported = set(re.findall(r'\bAdd\([^";]*"(\w+\.\w+)"', doctor))
    assert "abi.symbol" in reported and reported - kinds == set()
    manual = (TOP / "docs/findings.md").read_text()
    assert [kind for kind in kinds if f"`{kind}`" not in manual] == []
