"""Fused attention operators for PyTorch. Importing this package registers `torch.ops.attnops`."""

from importlib.metadata import version as _version

from attnops import nn
from attnops._convert import convert
from attnops._operators import (
    attention,
    attention_packed,
    attention_weights,
    attention_with_lse,
    build_info,
    merge_attention,
)

__version__ = _version("attnops")
__all__ = [
    "attention",
    "attention_packed",
    "attention_weights",
    "attention_with_lse",
    "build_info",
    "convert",
    "merge_attention",
    "nn",
    "register_transformers",
]


def register_transformers() -> None:
    """Makes Hugging Face models accept `attn_implementation="attnops"`."""
    from attnops._transformers_version import check_version

    check_version()
    from attnops._transformers import register

    register()
