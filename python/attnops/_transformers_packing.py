"""Sequences that share the rows of a Hugging Face model's batch.

Their starts count through the batch's rows laid end to end. Heads are (B, H, length, D).
"""

from typing import Any

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing

from attnops._operators import attention_packed

# The starts of the queries' sequences, and of the keys'.
Split = tuple[Tensor, Tensor]

_PADDED_ONLY = ("attn_mask", "key_lengths")


def given_split(
    query_starts: Tensor | None, key_starts: Tensor | None, query: Tensor, key: Tensor
) -> list[Split]:
    if query_starts is None and key_starts is None:
        return []
    if query_starts is None or key_starts is None or query_starts.shape != key_starts.shape:
        shapes = [None if x is None else list(x.shape) for x in (query_starts, key_starts)]
        raise ValueError(
            f"cu_seq_lens_q and cu_seq_lens_k must have one shape, got {shapes[0]} and {shapes[1]}"
        )
    split = query_starts.flatten(), key_starts.flatten()
    if not (is_tracing(query) or query.is_meta):
        for side, starts, heads in zip("qk", split, (query, key), strict=True):
            # Some models hand the text's lengths on to a vision tower.
            if (starts.diff() < 0).any() or starts[-1:].tolist() != [heads.size(0) * heads.size(2)]:
                raise ValueError(
                    f"cu_seq_lens_{side} must rise to the {heads.size(0) * heads.size(2)} tokens "
                    f"of this attention, got {starts.tolist()}. If they are for another part of "
                    "the model, leave them out, and let position_ids split the batch"
                )
    return [split]


def same_sequence_mask(split: Split, query: Tensor, key: Tensor) -> Tensor:
    """(B, 1, L, S)"""

    def sequence_numbers(starts: Tensor, heads: Tensor) -> Tensor:
        batch, _, length, _ = heads.shape
        tokens = torch.arange(batch * length, device=heads.device).view(batch, 1, length)
        return torch.bucketize(tokens, starts.to(tokens), right=True)

    of_queries, of_keys = sequence_numbers(split[0], query), sequence_numbers(split[1], key)
    # A compiler gets here with a padded batch too, whose lengths count only its real tokens.
    is_padded = split[1][-1] != key.size(0) * key.size(2)
    return (of_queries.unsqueeze(3) == of_keys.unsqueeze(2)) | is_padded.to(key.device)


def attend_packed(
    query: Tensor, key: Tensor, value: Tensor, splits: list[Split], options: dict[str, Any]
) -> Tensor | None:
    """(B, L, H, D), within the sequences that all the splits leave. None if that takes a mask."""
    batch, _, length, _ = query.shape
    if (
        is_tracing(query)
        or query.is_meta
        or (key.size(0), key.size(2)) != (batch, length)
        or options.get("query_offset")
        or any(name in options for name in _PADDED_ONLY)
        or not all(of_queries.equal(of_keys.to(of_queries)) for of_queries, of_keys in splits)
    ):
        return None
    rows = torch.arange(batch + 1, device=query.device) * length
    cuts = torch.cat([rows, *(starts.to(rows) for starts, _ in splits)])
    starts = torch.unique(cuts.clamp(0, batch * length))
    longest = int(starts.diff(prepend=rows[:1]).max())
    q, k, v = (heads.transpose(1, 2).flatten(0, 1) for heads in (query, key, value))
    options = {name: option for name, option in options.items() if name != "query_offset"}
    out = attention_packed(q, k, v, starts, starts, longest, longest, **options)
    return torch.unflatten(out, 0, (batch, length)).contiguous()
