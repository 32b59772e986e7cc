"""Sequences that share the rows of a Hugging Face model's batch.

Their starts count through the batch's rows laid end to end. Heads are (B, H, length, D).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.utils.import_utils import is_tracing

from attnops._operators import attention_packed
from attnops._torch.private import assert_values

# The starts of the queries' sequences, and of the keys'.
Split = tuple[Tensor, Tensor]

_PADDED_ONLY = ("attn_mask", "key_lengths")


def require(condition: Tensor, message: str) -> None:
    """In a graph, whose values come later, it is checked as that runs."""
    if is_tracing(condition):
        assert_values(condition, message)
    elif not condition.is_meta and not condition:
        raise ValueError(message)


def starts_of(sequence_numbers: Tensor) -> Tensor:
    """From (B, L) numbers that rise at each new sequence. Shapes in a graph cannot follow values,
    so there is a start for every token, and those that are left over give empty sequences.
    """
    is_first = functional.pad(sequence_numbers.diff() > 0, [1, 0], value=True).flatten()
    tokens = torch.arange(is_first.size(0) + 1, device=is_first.device)
    return tokens.where(functional.pad(is_first, [0, 1]), is_first.size(0)).sort().values


def given_split(
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    query: Tensor,
    key: Tensor,
    is_padded: bool | Tensor,
) -> list[Split]:
    """Beside padding, lengths with at most a sequence for each row only describe those rows, as
    transformers' flash back end takes them to. Any others count the padding too.
    """
    if query_starts is None and key_starts is None:
        return []
    if query_starts is None or key_starts is None or query_starts.shape != key_starts.shape:
        shapes = [None if x is None else list(x.shape) for x in (query_starts, key_starts)]
        raise ValueError(
            f"cu_seq_lens_q and cu_seq_lens_k must have one shape, got {shapes[0]} and {shapes[1]}"
        )

    are_rows = is_padded
    if is_padded is not False:
        sequences = (query_starts.flatten().diff() > 0).sum().to(query.device)
        are_rows = (sequences <= query.size(0)) & is_padded
        if is_padded is True and not is_tracing(query) and not query.is_meta and are_rows:
            return []

    def checked(side: str, starts: Tensor, heads: Tensor) -> Tensor:
        tokens = heads.size(0) * heads.size(2)
        starts = starts.flatten().to(heads.device, torch.long)
        if isinstance(are_rows, Tensor):
            starts = starts.masked_fill(are_rows, tokens)
        rises = (starts.diff(prepend=starts.new_zeros(1)) >= 0).all() & (
            starts[-1:] == tokens
        ).any()
        is_known = not (is_tracing(heads) or heads.is_meta)
        if not (is_known and rises):
            rule = f"cu_seq_lens_{side} must rise to the "
            rule += (
                f"{tokens} tokens of this attention, got {starts.tolist()}"
                if is_known
                else "tokens of this attention"
            )
            # Some models hand the text's lengths on to a vision tower.
            require(
                rises,
                rule + ". If they are for another part of the model, leave them out, and let "
                "position_ids split the batch",
            )
        return starts

    return [(checked("q", query_starts, query), checked("k", key_starts, key))]


def same_sequence_mask(split: Split, query: Tensor, key: Tensor) -> Tensor:
    """(B, 1, L, S)"""

    def sequence_numbers(starts: Tensor, heads: Tensor) -> Tensor:
        batch, _, length, _ = heads.shape
        tokens = torch.arange(batch * length, device=heads.device).view(batch, 1, length)
        return torch.bucketize(tokens, starts.to(tokens), right=True)

    of_queries, of_keys = sequence_numbers(split[0], query), sequence_numbers(split[1], key)
    return of_queries.unsqueeze(3) == of_keys.unsqueeze(2)


def attend_packed(
    query: Tensor, key: Tensor, value: Tensor, splits: list[Split], options: dict[str, Any]
) -> Tensor | None:
    """(B, L, H, D), within the sequences that all the splits leave. None if that takes a mask."""
    batch, _, length, _ = query.shape
    if (
        query.is_meta
        or (key.size(0), key.size(2)) != (batch, length)
        or options.get("query_offset")
        or any(name in options for name in _PADDED_ONLY)
    ):
        return None
    rows = torch.arange(batch + 1, device=query.device) * length
    query_starts, key_starts = (
        torch.cat([rows, *(split[side].to(rows) for split in splits)]) for side in (0, 1)
    )
    if not is_tracing(query):
        if not query_starts.equal(key_starts):
            return None
        query_starts = key_starts = torch.unique(query_starts)
        longest = int(query_starts.diff(prepend=rows[:1]).max())
    elif is_compiling_for_cpu(query):
        # Only without a rule on positions may a sequence's queries and keys start apart.
        if batch > 1 or len(splits) > 1 or options.get("is_causal") or "window_left" in options:
            require(
                (query_starts == key_starts).all(),
                "in a compiled model, cu_seq_lens_q and cu_seq_lens_k must be equal here",
            )
        query_starts, key_starts, longest = query_starts.sort()[0], key_starts.sort()[0], length
    else:
        return None
    q, k, v = (heads.transpose(1, 2).flatten(0, 1) for heads in (query, key, value))
    options = {name: option for name, option in options.items() if name != "query_offset"}
    out = attention_packed(q, k, v, query_starts, key_starts, longest, longest, **options)
    return torch.unflatten(out, 0, (batch, length)).contiguous()


def is_compiling_for_cpu(tensor: Tensor) -> bool:
    """A GPU would start blocks for each empty sequence, and ONNX stores a score for every pair."""
    compiler = torch.compiler
    return compiler.is_dynamo_compiling() and not compiler.is_exporting() and tensor.is_cpu
