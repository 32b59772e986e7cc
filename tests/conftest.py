"""Every Python test runs on the library that ATTNOPS_LIBRARY names.

A later `import attnops` keeps that library. A test that does not import the package therefore
runs where none is installed.
"""

import os

import pytest
import torch

if "ATTNOPS_LIBRARY" not in os.environ:
    raise pytest.UsageError("Set ATTNOPS_LIBRARY to the path of libattnops.so, or run ctest.")
torch.ops.load_library(os.environ["ATTNOPS_LIBRARY"])


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)
