"""Attention on FlashAttention's layout, (B, L, H, D)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnops._flash.arguments import Arguments
from attnops._operators import attention_with_lse


def attend(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
    out, lse = attention_with_lse(
        q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options
    )
    return out.transpose(1, 2).contiguous(), lse


def has_own_slopes(arguments: Arguments, alibi_slopes: Tensor | None, q: Tensor) -> bool:
    """Whether each sample has a row of them, which one call of an operator cannot apply."""
    if not isinstance(alibi_slopes, Tensor) or alibi_slopes.dim() != 2:
        return False
    arguments.check_shape("alibi_slopes", alibi_slopes, q.size(0), q.size(2))
    return True


def attend_each(
    q: Tensor,
    keys: Sequence[Tensor],
    values: Sequence[Tensor],
    alibi_slopes: Tensor | None,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor]:
    """One call for each sample, whose keys and values are (S, H, D) with an S of its own."""
    if not keys:
        return attend(q, q, q, **options)
    slopes = [None] * len(keys) if alibi_slopes is None else alibi_slopes.expand(len(keys), -1)
    results = [
        attend(query[None], key[None], value[None], alibi_slopes=own, **options)
        for query, key, value, own in zip(q.unbind(), keys, values, slopes, strict=True)
    ]
    return torch.cat([out for out, _ in results]), torch.cat([lse for _, lse in results])
