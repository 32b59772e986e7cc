"""PEFT's LoRA, which takes a module that refuses the fast path to have separate projections."""

import functools
from types import ModuleType

import torch

from attnops.nn import MultiheadAttention


def register(layers: ModuleType) -> None:
    wrap = layers.MultiheadAttention.__init__

    @functools.wraps(wrap)
    def wrap_ours_too(
        self: object, base_layer: torch.nn.Module, *args: object, **kwargs: object
    ) -> None:
        if not isinstance(base_layer, MultiheadAttention):
            wrap(self, base_layer, *args, **kwargs)
            return
        base_layer._allow_fast_path()
        try:
            wrap(self, base_layer, *args, **kwargs)
        finally:
            base_layer._refuse_fast_path()

    layers.MultiheadAttention.__init__ = wrap_ours_too
