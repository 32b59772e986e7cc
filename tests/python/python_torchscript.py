"""PyTorch 2.16 hides TorchScript's Python functions, and keeps its C++ ones."""

import pytest
import torch

needs_python_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript in Python"
)
