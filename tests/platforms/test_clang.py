"""The library built by Clang on this machine, under the tests of the operators and the modules."""

import sys
from pathlib import Path

import pytest
import torch
from other_builds import BUILD, build, run

FOLDER = BUILD / "platforms/clang"
COMPILER = Path(sys.prefix) / "tools/clang-tools/bin/clang++-22"
PROGRAMS = [f"attnops_{name}tests" for name in ("", "core_", "schedule_", "nn_")]


@pytest.mark.skipif(not COMPILER.exists(), reason="needs the Clang that scripts/lint.sh fetches")
def test_the_operators_and_the_modules():
    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    (googletest,) = (line for line in cache if line.startswith("GTest_DIR:"))
    build(
        FOLDER,
        torch.__path__[0],
        PROGRAMS,
        f"-DCMAKE_CXX_COMPILER={COMPILER}",
        f"-D{googletest}",
        "-DATTNOPS_BUILD_TESTS=ON",
        "-DATTNOPS_FULL_TESTS=OFF",
        "-DATTNOPS_SANITIZED_TESTS=OFF",
    )
    chosen = r"^(core|schedule|modules(\.packed_.*)?|operators\.(portable|avx.*|amx|neon.*))$"
    print(
        run("ctest", "--test-dir", FOLDER, "-R", chosen, "--output-on-failure", "--no-tests=error")
    )
