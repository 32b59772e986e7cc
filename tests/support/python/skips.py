"""Marks for the tests that some builds and runs leave out."""

import os

import pytest
import torch

# PyTorch 2.16 hides TorchScript's Python functions, and keeps its C++ ones.
HAS_PYTHON_TORCHSCRIPT = hasattr(torch.jit, "script")
NO_PYTHON_TORCHSCRIPT = "this PyTorch has no TorchScript in Python"
HAS_EXPORT = os.environ.get("ATTNOPS_TORCHSCRIPT") != "0"

needs_python_torchscript = pytest.mark.skipif(
    not HAS_PYTHON_TORCHSCRIPT, reason=NO_PYTHON_TORCHSCRIPT
)
needs_export = pytest.mark.skipif(not HAS_EXPORT, reason="this build has ATTNOPS_TORCHSCRIPT=OFF")
IS_SAMPLE = os.environ.get("ATTNOPS_FULL_TESTS") == "0"
only_in_full = pytest.mark.skipif(IS_SAMPLE, reason="scripts/test.sh --full runs it")


def in_full(*values):
    """A test's parameters that the sample leaves out."""
    return pytest.param(*values, marks=only_in_full)


def script(function_or_module):
    """torch.jit.script, or else skips the test."""
    if not HAS_PYTHON_TORCHSCRIPT:
        pytest.skip(NO_PYTHON_TORCHSCRIPT)
    return torch.jit.script(function_or_module)


def geometric():
    """The module torch_geometric, or else skips the test or the whole file."""
    if not HAS_PYTHON_TORCHSCRIPT:
        pytest.skip(
            "PyTorch Geometric needs torch.jit.script to be imported", allow_module_level=True
        )
    import torch_geometric

    return torch_geometric
