"""The operators as typed functions. docs/operators.md describes every argument.

TorchScript cannot compile keyword-only arguments, so none is marked as such.
"""

from typing import Any

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined, unused-ignore]

from attnops._jagged import any_nested, attend_jagged
from attnops._library import load_library

load_library()


def _with_values(mask: Tensor | None, query: Tensor) -> Tensor | None:
    return mask if is_scripting() else _unless_causal_bias(mask, query.device)


def _unless_causal_bias(mask: Any, device: torch.device) -> Any:  # noqa: ANN401
    """What `causal_upper_left` and `causal_lower_right` return holds no values, but only a rule."""
    if not hasattr(mask, "seq_len_kv"):
        return mask
    queries, keys = mask.seq_len_q, mask.seq_len_kv
    offset = keys - queries if mask.variant.name == "LOWER_RIGHT" else 0
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(offset)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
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
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
) -> Tensor:
    """query (..., Hq, L, D), key (..., Hk, S, D), value (..., Hv, S, Dv) -> (..., Hq, L, Dv).

    The first eight arguments are those of `scaled_dot_product_attention`. The inputs may also be
    jagged nested tensors of (B, H, length, D).
    """
    if not is_scripting():  # noqa: SIM102 (TorchScript skips only the body of this exact test)
        if any_nested(query, key, value):
            return attend_jagged(
                query,
                key,
                value,
                attn_mask=attn_mask,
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
                query_lengths=query_lengths,
                key_lengths=key_lengths,
            )
    result: Tensor = torch.ops.attnops.attention(
        query,
        key,
        value,
        _with_values(attn_mask, query),
        dropout_p,
        is_causal,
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
        query_lengths=query_lengths,
        key_lengths=key_lengths,
    )
    return result


def attention_with_lse(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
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
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention`'s result, and the log of each softmax's denominator, (..., Hq, L)."""
    result: tuple[Tensor, Tensor] = torch.ops.attnops.attention_with_lse(
        query,
        key,
        value,
        _with_values(attn_mask, query),
        dropout_p,
        is_causal,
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
        query_lengths=query_lengths,
        key_lengths=key_lengths,
    )
    return result


def attention_weights(
    query: Tensor,
    key: Tensor,
    attn_mask: Tensor | None = None,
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
    query_lengths: Tensor | None = None,
    key_lengths: Tensor | None = None,
    average_heads: bool = False,
) -> Tensor:
    """The softmax itself, (..., Hq, L, S), or its mean over heads, (..., L, S)."""
    result: Tensor = torch.ops.attnops.attention_weights(
        query,
        key,
        _with_values(attn_mask, query),
        is_causal,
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
        query_lengths=query_lengths,
        key_lengths=key_lengths,
        average_heads=average_heads,
    )
    return result


def attention_packed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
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
) -> Tensor:
    """Attention within each of B sequences stored end to end, as (tokens, H, D)."""
    result: Tensor = torch.ops.attnops.attention_packed(
        query,
        key,
        value,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        dropout_p,
        is_causal,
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
    )
    return result


def merge_attention(outputs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Joins `attention_with_lse` results over disjoint sets of keys into that over their union."""
    result: tuple[Tensor, Tensor] = torch.ops.attnops.merge_attention(outputs, lses)
    return result


def build_info() -> str:
    """The version, LibTorch's version, the CPU path in use and the CUDA architectures."""
    result: str = torch.ops.attnops.build_info()
    return result
