"""Runs the programs of the build folder that ATTNOPS_PROGRAMS names."""

import os
import subprocess

import pytest


def command(name, *arguments):
    if "ATTNOPS_PROGRAMS" not in os.environ:
        pytest.skip("ATTNOPS_PROGRAMS does not name the build's bin folder")
    return [os.path.join(os.environ["ATTNOPS_PROGRAMS"], name), *map(str, arguments)]


def run(*words, stdin=""):
    return subprocess.run(
        command(*words),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        check=False,
    )


def succeed(*words, stdin=""):
    """Returns standard output."""
    result = run(*words, stdin=stdin)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def fail(*words, stdin=""):
    """Returns standard error. A crash is no clean failure."""
    result = run(*words, stdin=stdin)
    assert result.returncode > 0, result.stdout + result.stderr
    return result.stderr
