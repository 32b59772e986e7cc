"""Attention over a sequence that is shared between ranks. See docs/reference/distributed.md."""

from typing import Any, Literal

import torch
import torch.distributed
from torch import Tensor

from attnops._torch.argument_types import names_wrong_types

__all__ = ["ring_attention", "slice_positions"]

if not hasattr(torch.ops.attnops, "_ring_attention"):
    raise ImportError("attnops was built without distributed support, or this PyTorch has none")

_Layout = Literal["contiguous", "zigzag"]
# Its transfers depend on the other ranks' lengths, which a compiler cannot trace.
_untraced_ring_attention = torch.compiler.disable(  # type: ignore[no-untyped-call, unused-ignore]
    lambda *inputs, **options: torch.ops.attnops._ring_attention(*inputs, **options)
)


def _is_zigzag(layout: str) -> bool:
    if layout not in ("contiguous", "zigzag"):
        raise ValueError(f"layout must be 'contiguous' or 'zigzag', got {layout!r}")
    return layout == "zigzag"


def slice_positions(length: int, rank: int, ranks: int, layout: _Layout = "contiguous") -> Tensor:
    """The positions that `rank` holds when `length` tokens are shared evenly."""
    positions: Tensor = torch.ops.attnops._slice_positions(length, rank, ranks, _is_zigzag(layout))
    return positions


@names_wrong_types
def ring_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    group: torch.distributed.ProcessGroup | None = None,
    layout: _Layout = "contiguous",
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    score: str = "dot",
    score_weight: Tensor | None = None,
    softcap: float | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    align_end: bool = False,
    relative_bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    query_offset: int = 0,
) -> Tensor:
    """This rank's slice of `attnops.attention` over the ranks' joined slices, (B, H, length, D).

    Every rank of the group must call it, and its backward pass, with the same options.
    """
    if torch.distributed.get_rank(group) < 0:
        raise ValueError(f"group must include this rank, {torch.distributed.get_rank()}")
    ranks: Any = torch.distributed.group.WORLD if group is None else group
    output: Tensor = _untraced_ring_attention(
        query,
        key,
        value,
        dropout_p=dropout_p,
        is_causal=is_causal,
        scale=scale,
        enable_gqa=enable_gqa,
        score=score,
        score_weight=score_weight,
        softcap=softcap,
        window_left=window_left,
        window_right=window_right,
        align_end=align_end,
        relative_bias=relative_bias,
        alibi_slopes=alibi_slopes,
        query_offset=query_offset,
        group_name=ranks.group_name,
        zigzag=_is_zigzag(layout),
    )
    return output
