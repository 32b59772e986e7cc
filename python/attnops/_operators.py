"""The operators as typed functions. docs/reference/operators.md describes every argument.

TorchScript cannot compile keyword-only arguments, so none is marked as such.
"""

from typing import Any

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined, unused-ignore]

from attnops._torch.argument_types import names_wrong_types
from attnops._torch.jagged import any_nested, attend_jagged
from attnops._torch.library import load_library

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


@names_wrong_types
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
    precision: str | None = None,
) -> Tensor:
    """Fused attention. Its first eight arguments are those of `scaled_dot_product_attention`.

    All options combine. Query i sits at position p = i + query_offset among the keys j. Lengths and
    per-head tensors need inputs of (B, H, length, D), which may also be jagged nested tensors.

    Args:
        query: (..., Hq, L, D), in float64, float32, bfloat16 or float16.
        key: (..., Hk, S, D). Leading axes broadcast. Beside a float32 query, key and value may both
            be bfloat16 or both float16.
        value: (..., Hv, S, Dv).
        attn_mask: Broadcasts to (..., Hq, L, S). A bool mask is true where a key is visible. A
            float mask is added to the scores, and may be learned.
        dropout_p: The probability of dropping each weight. Pass 0 when evaluating.
        is_causal: Keeps only the keys with j <= p.
        scale: Multiplies the scores. By default it is 1 / sqrt(D) for "dot", sqrt(D) for "cosine"
            and 1 for "additive".
        enable_gqa: Lets Hk and Hv be divisors of Hq, so that groups of query heads share them.
        score: "dot", "cosine", or "additive", which is the sum of w * tanh(q + k).
        score_weight: The additive score's w, (D) or (Hq, D).
        softcap: With a cap c, each scaled score becomes c * tanh(score / c).
        window_left: Keeps only the keys with j >= p - window_left.
        window_right: Keeps only the keys with j <= p + window_right.
        align_end: Puts the last query at the last key, as decoding with a cache needs.
        relative_bias: (Hq or 1, 2R + 1). Adds the entry clamp(j - p, -R, R) + R to each score.
        alibi_slopes: (Hq). Subtracts slope * abs(j - p) from each score.
        query_offset: Moves every query's position, and may be negative.
        query_lengths: An integer tensor (B): how many queries of each sample are real. The others
            get an output of 0.
        key_lengths: An integer tensor (B): how many keys of each sample are real. Padding costs no
            time, and may hold anything.
        precision: "int8" allows both products in 8 bits, with a relative error of up to 3%. It is
            for inference, and a call that would record a gradient is an error.

    Returns:
        (..., Hq, L, Dv). A query that sees no key gets 0.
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
                precision=precision,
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
        precision=precision,
    )
    return result


@names_wrong_types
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
    precision: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention`'s result, and the log of each softmax's denominator, (..., Hq, L).

    The arguments are those of `attention`. Both results are differentiable.
    """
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
        precision=precision,
    )
    return result


@names_wrong_types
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
    """The softmax itself, (..., Hq, L, S). It is differentiable.

    Args:
        average_heads: Gives the mean over heads, (..., L, S), without holding each head's matrix.

    The other arguments are those of `attention`.
    """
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


@names_wrong_types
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
    precision: str | None = None,
) -> Tensor:
    """Attention within each of B sequences stored end to end, as (tokens, H, D).

    Args:
        cu_seqlens_q: An integer tensor (B + 1): 0, and then where each sequence's queries end.
            Tokens past the last end get an output of 0.
        cu_seqlens_k: The same for the keys and values.
        max_seqlen_q: At least the most queries that a sequence has.
        max_seqlen_k: At least the most keys that a sequence has.

    The other arguments are those of `attention`. Positions count from each sequence's start.
    """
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
        precision=precision,
    )
    return result


@names_wrong_types
def attention_packed_with_lse(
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
    precision: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention_packed`'s result, and the log of each softmax's denominator, (tokens, Hq)."""
    result: tuple[Tensor, Tensor] = torch.ops.attnops.attention_packed_with_lse(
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
        precision=precision,
    )
    return result


@names_wrong_types
def merge_attention(outputs: list[Tensor], lses: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Joins `attention_with_lse` results over disjoint sets of keys into that over their union.

    Args:
        outputs: Each part's output, (..., H, L, Dv).
        lses: Each part's lse, (..., H, L).
    """
    result: tuple[Tensor, Tensor] = torch.ops.attnops.merge_attention(outputs, lses)
    return result


def build_info() -> str:
    """The version, LibTorch's version, the CPU path in use and the CUDA architectures."""
    result: str = torch.ops.attnops.build_info()
    return result
