"""flash_attn_with_kvcache."""

from collections.abc import Sequence

import torch
from torch import Tensor

from attnops._flash import padded
from attnops._flash.arguments import Arguments
from attnops._flash.pages import pages_in_use

_ARGUMENTS = Arguments("flash_attn.flash_attn_with_kvcache")


def _rotated(x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool) -> Tensor:
    """`x` is (B, L, H, D). `cos` and `sin` are (B, L or 1, R), and turn its first 2R features."""
    half = cos.size(-1)
    dtype = torch.promote_types(x.dtype, torch.float32)
    cos, sin = cos[:, :, None].to(dtype), sin[:, :, None].to(dtype)
    axis = -1 if is_interleaved else -2
    pairs = torch.unflatten(x[..., : 2 * half], -1, (half, 2) if is_interleaved else (2, half))
    first, second = pairs.unbind(axis)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., 2 * half :]], -1)


def _with_rotary(
    q: Tensor,
    k: Tensor,
    tables: tuple[Tensor, Tensor],
    starts: Tensor,
    queries_advance: bool,
    is_interleaved: bool,
) -> tuple[Tensor, Tensor]:
    cos, sin = tables
    _ARGUMENTS.check_shape("rotary_cos", cos, "positions", "pairs")
    _ARGUMENTS.check_shape("rotary_sin", sin, *cos.shape)
    if 2 * cos.size(1) > q.size(3):
        raise _ARGUMENTS.refuse(f"rotary_cos must have at most {q.size(3) // 2} columns", cos)
    counts = (q.size(1) if queries_advance else 1, k.size(1))
    most = cos.size(0) - max(counts)
    _ARGUMENTS.check_values("cache_seqlens", starts, most, f"{most}, to fit in rotary_cos")
    places = [starts[:, None] + torch.arange(count, device=starts.device) for count in counts]
    q, k = (
        _rotated(x, cos[at], sin[at], is_interleaved) for x, at in zip((q, k), places, strict=True)
    )
    return q, k


def _lengths_before(
    cache_seqlens: int | Tensor | None, q: Tensor, capacity: int, added: int
) -> Tensor:
    lengths = capacity if cache_seqlens is None else cache_seqlens
    if isinstance(lengths, int):
        lengths = torch.full((q.size(0),), lengths, device=q.device)
    _ARGUMENTS.check_integers("cache_seqlens", lengths, q.size(0))
    bound = f"{capacity - added}, the cache's {capacity} places less the {added} new keys"
    _ARGUMENTS.check_values("cache_seqlens", lengths, capacity - added, bound)
    return lengths


def _cache_rows(cache_batch_idx: Tensor | None, q: Tensor, cache: Tensor) -> Tensor:
    if cache_batch_idx is None:
        if cache.size(0) < q.size(0):
            raise _ARGUMENTS.refuse(f"k_cache must have a row for q's {q.size(0)} samples", cache)
        return torch.arange(q.size(0), device=q.device)
    _ARGUMENTS.check_integers("cache_batch_idx", cache_batch_idx, q.size(0))
    last = cache.size(0) - 1
    _ARGUMENTS.check_values("cache_batch_idx", cache_batch_idx, last, f"{last}, the last row")
    return cache_batch_idx


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Writes any new `k` and `v` into the caches at `cache_seqlens`, and attends over the caches.

    It records no gradient. docs/reference/flash-attention.md describes the arguments.
    """
    check = _ARGUMENTS
    options = check.options(softmax_scale, causal, window_size, softcap)
    check.check_shape("q", q, "batch", "queries", "heads", "head size")
    check.check_shape("k_cache", k_cache, "rows", "places", "heads", q.size(3))
    check.check_shape("v_cache", v_cache, *k_cache.shape[:3], "head size")
    batch = q.size(0)
    by_sample = padded.has_own_slopes(check, alibi_slopes, q)
    capacity = k_cache.size(1)
    if block_table is not None:
        check.check_integers("block_table", block_table, batch, "pages")
        capacity *= block_table.size(1)
        for name, given in [("cache_batch_idx", cache_batch_idx), ("cache_leftpad", cache_leftpad)]:
            if given is not None:
                raise check.refuse(f"{name} must be None with a block_table", given)

    added = 0
    if k is not None and v is not None:
        check.check_shape("k", k, batch, "new keys", *k_cache.shape[2:])
        check.check_shape("v", v, batch, k.size(1), *v_cache.shape[2:])
        for name, new, cache in [("k", k, k_cache), ("v", v, v_cache)]:
            if new.dtype != cache.dtype:
                raise check.refuse(f"{name} must have its cache's dtype, {cache.dtype}", new)
        if cache_seqlens is None:
            raise check.refuse("cache_seqlens must say where k and v go", None)
        added = k.size(1)
    elif k is not None or v is not None:
        raise check.refuse("k and v must be given together", "only one")
    starts = _lengths_before(cache_seqlens, q, capacity, added)
    ends = starts + added
    if cache_leftpad is not None:
        check.check_integers("cache_leftpad", cache_leftpad, batch)
        check.check_values("cache_leftpad", cache_leftpad, starts, "the row's cache_seqlens")
    if rotary_cos is not None or rotary_sin is not None:
        if rotary_cos is None or rotary_sin is None or k is None:
            raise check.refuse(
                "rotary_cos, rotary_sin, k and v must be given together", "only some"
            )
        advance = causal or max(window_size) >= 0
        q, k = _with_rotary(q, k, (rotary_cos, rotary_sin), starts, advance, rotary_interleaved)

    columns = starts[:, None] + torch.arange(added, device=starts.device)
    if block_table is None:
        rows = _cache_rows(cache_batch_idx, q, k_cache)
        if added > 0 and cache_batch_idx is not None and len(set(rows.tolist())) < batch:
            raise check.refuse("cache_batch_idx must not repeat a row with new keys", rows.tolist())
        places = rows[:, None], columns
    else:
        rows = pages_in_use(check, block_table, ends, k_cache)
        places = rows.gather(1, columns // k_cache.size(1)), columns % k_cache.size(1)
    if k is not None and v is not None:
        # With no queries, this only has the operator check the rest, before anything is written.
        slopes = alibi_slopes[0] if by_sample and alibi_slopes is not None else alibi_slopes
        padded.attend(q[:, :0], k, v, alibi_slopes=slopes, **options)
        k_cache[places], v_cache[places] = k, v

    if block_table is not None:
        k_cache, v_cache = k_cache[rows].flatten(1, 2), v_cache[rows].flatten(1, 2)
    if by_sample or cache_batch_idx is not None or cache_leftpad is not None:
        own_rows = range(batch) if cache_batch_idx is None else cache_batch_idx.tolist()
        firsts = [0] * batch if cache_leftpad is None else cache_leftpad.tolist()
        spans = list(zip(own_rows, map(slice, firsts, ends.tolist()), strict=True))
        keys, values = ([cache[span] for span in spans] for cache in (k_cache, v_cache))
        out, lse = padded.attend_each(q, keys, values, alibi_slopes, options)
    else:
        options |= {"alibi_slopes": alibi_slopes, "key_lengths": ends}
        out, lse = padded.attend(q, k_cache[:batch], v_cache[:batch], **options)
    return (out, lse) if return_softmax_lse else out
