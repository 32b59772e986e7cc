"""These tests use the installed package, as `scripts/test.sh` leaves it."""

import pytest
import torch

import attnops  # noqa: F401 (the shared samples need the operators as they are imported)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
