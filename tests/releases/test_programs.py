"""The first promise: a program written against a release keeps working."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from programs import succeed

import attnops  # noqa: F401 (registers the operators)

HERE = Path(__file__).parent
RELEASE = HERE / "0.1.0"
RELEASES = ["0.1.0", "0.2.0"]
FLAGS = [
    pytest.param(command, flags, id=f"{release}-{command}")
    for release in RELEASES
    for command, flags in json.loads((HERE / release / "stored/flags.json").read_text()).items()
]
SCHEMAS = [
    schema
    for release in RELEASES
    for schema in (HERE / release / "stored/schemas.txt").read_text().splitlines()
]


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_s_files_are_unchanged(release):
    subprocess.run(["sha256sum", "--check", "--quiet", f"{release}.sha256"], cwd=HERE, check=True)


def test_the_cpp_program(tmp_path):
    assert succeed("attnops_public_names", tmp_path) == "Every public name of 0.1.0 works\n"


def test_the_python_script(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    report = subprocess.check_output([sys.executable, RELEASE / "public_names.py"], text=True)
    assert report.endswith("Every public name of 0.1.0 works\n")


@pytest.mark.parametrize(("command", "flags"), FLAGS)
def test_no_flag_is_gone(command, flags):
    listed = re.findall(r"--[a-z][a-z-]*", succeed(*command.split(), "--help"))
    assert set(flags) - set(listed) == set()


def described(arguments):
    return [
        (a.name, str(a.real_type), a.N, a.kwarg_only, a.has_default_value(), a.default_value)
        for a in arguments
    ]


@pytest.mark.parametrize("text", SCHEMAS, ids=lambda text: text.partition("(")[0])
def test_a_schema_has_only_gained_defaults_at_its_end(text):
    """The private operators count too, since exported programs hold them."""
    released = torch._C.parse_schema(text)
    today = getattr(torch.ops.attnops, released.name.removeprefix("attnops::")).default._schema
    count = len(released.arguments)
    assert described(today.arguments[:count]) == described(released.arguments)
    assert described(today.returns) == described(released.returns)
    assert [a.name for a in today.arguments[count:] if not a.has_default_value()] == []
