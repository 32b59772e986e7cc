"""Marks for the tests that some builds cannot run."""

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


def script(function_or_module):
    """torch.jit.script, or else skips the test."""
    if not HAS_PYTHON_TORCHSCRIPT:
        pytest.skip(NO_PYTHON_TORCHSCRIPT)
    return torch.jit.script(function_or_module)
