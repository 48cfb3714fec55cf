"""The code is laid out as docs/architecture.md says."""

import re
import subprocess

import pytest

from lab.programs import TOP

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


def test_each_program_keeps_to_its_namespace():
    wrong = [
        path
        for path, text in SOURCES.items()
        if folder_of(path) != "common"
        and "namespace gpuform" in text
        and f"namespace gpuform::{path.split('/')[0]}" not in text
    ]
    assert wrong == []


def test_the_page_names_only_files_that_exist():
    paths = re.findall(r"`((?:agent|common|controller|proto|schema|tests)/[\w./]*)`", PAGE)
    assert paths and [path for path in paths if not (TOP / path).exists()] == []


def test_the_glossary_names_only_types_that_exist():
    glossary = PAGE.partition("## Glossary")[2].partition("\n## ")[0]
    names = re.findall(r"`([A-Z]\w+)`", glossary)
    protos = "".join(path.read_text() for path in (TOP / "proto").rglob("*.proto"))
    defined = re.findall(
        r"(?:struct|class|message|using) (\w+)", "".join(SOURCES.values()) + protos
    )
    assert names and set(names) - set(defined) == set()


def test_ids_are_spelt_only_in_the_catalogue():
    """A string would get past the compiler's check, and so would a test of an id's prefix."""
    rows = (TOP / "common/findings.def").read_text() + (TOP / "common/checks.def").read_text()
    ids = set(re.findall(r'GPUFORM_\w+\(\s*k\w+,\s*"(.+?)"', rows))
    banned = ids | {name.split(".")[0] + "." for name in ids}
    wrong = [
        f"{path}: {literal}"
        for path, text in SOURCES.items()
        for literal in re.findall(r'"(\w+\.\w*)"', re.sub(r"^\s*//.*", "", text, flags=re.M))
        if literal in banned
    ]
    assert "abi.symbol" in ids and wrong == []


@pytest.mark.parametrize(
    ("argument", "compiles"),
    [
        ("FindingId::kDiskFull", True),
        ("FindingId::kDiskFul", False),
        ("CheckId::kLoaderCache", False),
        ('"disk.full"', False),
    ],
)
def test_only_a_listed_id_compiles(argument, compiles):
    source = f"""#include "common/status.h"
        namespace gpuform {{ Status Full() {{ return Refused("full").Id({argument}); }} }}"""
    command = ["g++", "-std=c++20", "-fsyntax-only", f"-I{TOP}", "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert (done.returncode == 0) == compiles, done.stderr
