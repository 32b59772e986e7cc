"""Weights that are mapped from their checkpoint, as `from_pretrained` leaves them.

`pack_weight` can watch only memory that PyTorch owns, so these must first be copied there.
"""

import os

import torch
from torch import Tensor

from attnops._layers import pack_weight, packed_size
from attnops._optimize.memory_maps import private_file_maps
from attnops._torch.private import has_other_views


class WeightMover:
    """Collects the weights to move, so that none moves unless `optimize` succeeds."""

    def __init__(self) -> None:
        self.weights: list[Tensor] = []
        self.spans = [span for span, path in private_file_maps() if _is_checkpoint(path)]

    def add(self, weight: Tensor) -> str | None:
        """Or gives why this CPU weight will get no packed copy, to follow "its weight"."""
        if weight.layout is not torch.strided or not weight.is_contiguous():
            return "is not contiguous"
        if weight.is_shared():  # type: ignore[no-untyped-call, unused-ignore]
            return "is in shared memory"
        if packed_size(pack_weight(weight.detach()[:1])):  # One row tells for the whole storage.
            return None
        # It may move only if nothing else could see a write to it, or make one.
        if has_other_views(weight) or not any(weight.data_ptr() in span for span in self.spans):
            return "shares its memory with NumPy, a file or another tensor"
        self.weights.append(weight)
        return None

    def move(self) -> None:
        for weight in self.weights:
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.detach().clone()


def _is_checkpoint(path: bytes) -> bool:
    """By its first bytes, since a cache's files have no suffix. NumPy maps other files."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        start = file.read(9)
    return start[8:] == b"{" or start.startswith(b"PK\3\4")  # safetensors, or torch.save
