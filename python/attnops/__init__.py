"""Fused attention operators for PyTorch. Importing this package registers `torch.ops.attnops`."""

from importlib.metadata import version as _version
from typing import TYPE_CHECKING as _TYPE_CHECKING

from attnops import _import_hook, _transformers, flash_attn, nn
from attnops._activation import activate, activated, activation_counts, deactivate
from attnops._convert import convert, revert
from attnops._flash.varlen import varlen_attn
from attnops._flat_batch import flatten_batch
from attnops._flex.attention import flex_attention
from attnops._flex.block_mask import create_block_mask
from attnops._graph import graph_attention, graph_attention_weights
from attnops._layers import layer_norm, linear, pack_weight, packed_size, rms_norm
from attnops._neighborhood import neighborhood_attention, neighborhood_attention_with_lse
from attnops._operators import (
    attention,
    attention_packed,
    attention_packed_with_lse,
    attention_weights,
    attention_with_lse,
    build_info,
    merge_attention,
)
from attnops._optimize import optimization_report, optimize

if _TYPE_CHECKING:
    from torch.nn.attention.flex_attention import (
        AuxOutput,
        AuxRequest,
        BlockMask,
        FlexKernelOptions,
        and_masks,
        create_mask,
        noop_mask,
        or_masks,
    )

__version__ = _version("attnops")
__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "FlexKernelOptions",
    "activate",
    "activated",
    "activation_counts",
    "and_masks",
    "attention",
    "attention_packed",
    "attention_packed_with_lse",
    "attention_weights",
    "attention_with_lse",
    "build_info",
    "convert",
    "create_block_mask",
    "create_mask",
    "deactivate",
    "flash_attn",
    "flatten_batch",
    "flex_attention",
    "graph_attention",
    "graph_attention_weights",
    "layer_norm",
    "linear",
    "merge_attention",
    "neighborhood_attention",
    "neighborhood_attention_with_lse",
    "nn",
    "noop_mask",
    "optimization_report",
    "optimize",
    "or_masks",
    "pack_weight",
    "packed_size",
    "register_transformers",
    "revert",
    "rms_norm",
    "varlen_attn",
]

_import_hook.install()


def __getattr__(name: str) -> object:
    """The names that are PyTorch's own. Their module is slow to import, so it waits for a use."""
    if name not in __all__:
        raise AttributeError(f"module 'attnops' has no attribute {name!r}")
    import torch.nn.attention.flex_attention as native

    return getattr(native, name)


def register_transformers() -> None:
    """Makes Hugging Face models accept `attn_implementation="attnops"`."""
    _transformers.register()
