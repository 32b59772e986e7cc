"""The programs take each flag that the manual gives them."""

import re

import pytest
from pages import ROOT
from programs import succeed

FLAG = r"(?<![\w-])--[a-z][a-z-]*"
# Those whose section has a table.
PROGRAMS = ["seq2seq train", "tagger", "vision", "graph nodes", "graph molecules"]
PROGRAMS += ["translate", "transcribe", "generate"]


def flags_in_tables(text):
    """Those in the first column, where a table lists its own."""
    return set(re.findall(FLAG, " ".join(re.findall(r"^\|[^|]*", text, flags=re.MULTILINE))))


def section(heading):
    page = (ROOT / "docs/reference/programs.md").read_text("utf-8")
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", page, flags=re.MULTILINE | re.DOTALL)[1]


def listed_by(*commands):
    helps = [succeed(*command.split(), "--help") for command in commands]
    return set(re.findall(FLAG, " ".join(helps)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_has_the_flags_of_its_section(program):
    documented = flags_in_tables(section(program))
    assert documented
    assert documented - listed_by(program) == set()


@pytest.mark.parametrize(
    ("heading", "program"),
    [("Flags for training", "seq2seq train"), ("Flags for decoding", "translate")],
)
def test_the_shared_flags_are_there(heading, program):
    documented = flags_in_tables(section(heading))
    assert documented
    assert documented - listed_by(program) == set()


def test_the_benchmark_has_the_flags_of_the_guide():
    documented = flags_in_tables((ROOT / "docs/guide/compare.md").read_text("utf-8"))
    assert documented
    assert documented - listed_by("attnops_bench") == set()
