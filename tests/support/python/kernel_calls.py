"""Shows what reaches the kernel."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class KernelCalls(TorchDispatchMode):
    """Within it, `calls` gains the arguments of each forward pass, by name."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.attnops._attention.default:
            names = [argument.name for argument in operator._schema.arguments]
            self.calls.append(dict(zip(names, args, strict=False)) | (kwargs or {}))
        return operator(*args, **(kwargs or {}))
