"""FlashAttention 2's functions, on attnops's operators, in every dtype and on either device.

Inputs are (batch, length, heads, head size), and causality and windows put the last query at the
last key. docs/reference/flash-attention.md describes the arguments.
"""

from collections.abc import Sequence

from torch import Tensor

from attnops._flash import padded, varlen
from attnops._flash.arguments import Arguments
from attnops._flash.cache import flash_attn_with_kvcache

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

# With return_attn_probs: the output, its lse, and an empty tensor where dropout's mask would be.
_Result = Tensor | tuple[Tensor, Tensor, Tensor]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """Attention of `q`, (B, L, Hq, D), over `k` and `v`, (B, S, Hk, D)."""
    check = Arguments("flash_attn.flash_attn_func")
    check.check_shape("q", q, "batch", "queries", "heads", "head size")
    check.check_shape("k", k, q.size(0), "keys", "heads", q.size(3))
    check.check_shape("v", v, *k.shape[:3], "head size")
    check.check_probabilities(return_attn_probs, dropout_p)
    options = check.options(softmax_scale, causal, window_size, softcap) | {"dropout_p": dropout_p}
    if padded.has_own_slopes(check, alibi_slopes, q):
        out, lse = padded.attend_each(q, k.unbind(), v.unbind(), alibi_slopes, options)
    else:
        out, lse = padded.attend(q, k, v, alibi_slopes=alibi_slopes, **options)
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """`flash_attn_func`, with the keys and values in one tensor, (B, S, 2, Hk, D)."""
    k, v = Arguments("flash_attn.flash_attn_kvpacked_func").unpacked("kv", kv, "batch", "keys", 2)
    return flash_attn_func(
        q,
        k,
        v,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
    )


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """`flash_attn_func`, with all three inputs in one tensor, (B, L, 3, H, D)."""
    q, k, v = Arguments("flash_attn.flash_attn_qkvpacked_func").unpacked(
        "qkv", qkv, "batch", "length", 3
    )
    return flash_attn_func(
        q,
        k,
        v,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
    )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> _Result:
    """Attention within each of the sequences that lie end to end in (tokens, H, D)."""
    check = Arguments("flash_attn.flash_attn_varlen_func")
    check.check_probabilities(return_attn_probs, dropout_p)
    options = check.options(softmax_scale, causal, window_size, softcap)
    options |= {"dropout_p": dropout_p, "alibi_slopes": alibi_slopes}
    if block_table is None:
        bounds = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
        out, lse = varlen.attend(q, k, v, *bounds, **options)
    else:
        check.check_integers("cu_seqlens_q", cu_seqlens_q, "sequences + 1")
        check.check_integers("cu_seqlens_k", cu_seqlens_k, len(cu_seqlens_q))
        inputs, lengths = {"q": q, "k": k, "v": v}, ("cu_seqlens_k.diff()", cu_seqlens_k.diff())
        out, lse = varlen.attend_in_pages(
            check, inputs, cu_seqlens_q, max_seqlen_q, block_table, lengths, options
        )
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """`flash_attn_varlen_func`, with the keys and values in one tensor, (tokens, 2, Hk, D)."""
    k, v = Arguments("flash_attn.flash_attn_varlen_kvpacked_func").unpacked("kv", kv, "tokens", 2)
    return flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
    )


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """`flash_attn_varlen_func`, with all three inputs in one tensor, (tokens, 3, H, D)."""
    q, k, v = Arguments("flash_attn.flash_attn_varlen_qkvpacked_func").unpacked(
        "qkv", qkv, "tokens", 3
    )
    return flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens,
        cu_seqlens,
        max_seqlen,
        max_seqlen,
        dropout_p,
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes,
        deterministic,
        return_attn_probs,
    )
