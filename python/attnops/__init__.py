"""Fused attention operators for PyTorch. Importing this package registers `torch.ops.attnops`."""

from importlib.metadata import version as _version

from attnops import _import_hook, _transformers, flash_attn, nn
from attnops._activation import activate, activated, activation_counts, deactivate
from attnops._convert import convert, revert
from attnops._flash.varlen import varlen_attn
from attnops._flat_batch import flatten_batch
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

__version__ = _version("attnops")
__all__ = [
    "activate",
    "activated",
    "activation_counts",
    "attention",
    "attention_packed",
    "attention_packed_with_lse",
    "attention_weights",
    "attention_with_lse",
    "build_info",
    "convert",
    "deactivate",
    "flash_attn",
    "flatten_batch",
    "graph_attention",
    "graph_attention_weights",
    "layer_norm",
    "linear",
    "merge_attention",
    "neighborhood_attention",
    "neighborhood_attention_with_lse",
    "nn",
    "optimization_report",
    "optimize",
    "pack_weight",
    "packed_size",
    "register_transformers",
    "revert",
    "rms_norm",
    "varlen_attn",
]

_import_hook.install()


def register_transformers() -> None:
    """Makes Hugging Face models accept `attn_implementation="attnops"`."""
    _transformers.register()
