"""Loads the library that ATTNOPS_LIBRARY names, as a user of the bare operators would."""

import os

import pytest
import torch

if "ATTNOPS_LIBRARY" not in os.environ:
    raise pytest.UsageError("Set ATTNOPS_LIBRARY to the path of libattnops.so, or run ctest.")
torch.ops.load_library(os.environ["ATTNOPS_LIBRARY"])


@pytest.fixture(autouse=True)
def _seed() -> None:
    torch.manual_seed(0)
