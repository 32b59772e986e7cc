"""Jagged nested tensors, whose values are already packed sequences."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from attnops._torch.private import jagged_axis, known_lengths


def any_nested(query: object, key: object, value: object) -> bool:
    """A tracer's proxy counts as dense."""
    return (
        getattr(query, "is_nested", None) is True
        or getattr(key, "is_nested", None) is True
        or getattr(value, "is_nested", None) is True
    )


class Packed(NamedTuple):
    tokens: Tensor  # (tokens, ...)
    starts: Tensor  # (B + 1)
    longest: int  # a bound


def _packed(name: str, batch: Any, shape: tuple[str, ...]) -> Packed:  # noqa: ANN401
    axis = shape.index("length")
    if batch.is_nested and batch.layout != torch.jagged:
        raise TypeError(
            f"{name} must be dense or have layout torch.jagged, got a strided nested tensor. If a "
            "TransformerEncoder made it, call attnops.convert on that"
        )
    if batch.dim() != len(shape) or (batch.is_nested and jagged_axis(batch) != axis):
        raise ValueError(
            f"with jagged inputs, {name} must have shape ({', '.join(shape)}), where only the "
            f"length may vary, got {list(batch.shape)}"
        )
    if not batch.is_nested:
        length = batch.size(axis)
        starts = torch.arange(batch.size(0) + 1, device=batch.device) * length
        return Packed(batch.movedim(axis, 1).flatten(0, 1), starts, length)
    if batch.lengths() is not None:
        raise ValueError(
            f"{name} must have its sequences end to end, got one with holes between them, as "
            "torch.nested.narrow makes. Call contiguous() on it"
        )
    tokens = batch.values().movedim(axis - 1, 0)
    _, longest = known_lengths(batch)
    return Packed(tokens, batch.offsets(), tokens.size(0) if longest is None else longest)


def pack_inputs(
    query: Tensor, key: Tensor, value: Tensor, shape: tuple[str, ...]
) -> tuple[Packed, Packed, Packed]:
    """`shape` names their axes. A dense one is a batch of equal lengths."""
    queries = _packed("query", query, shape)
    keys = queries if key is query else _packed("key", key, shape)
    values = keys if value is key else _packed("value", value, shape)
    if key.size(0) != query.size(0):
        raise ValueError(f"key must have query's {query.size(0)} sequences, got {key.size(0)}")
    axis = shape.index("length")
    if key.size(0) != value.size(0) or (
        key.size(axis) != value.size(axis) and not keys.starts.equal(values.starts.to(keys.starts))
    ):
        raise ValueError(
            f"value must have key's lengths, {keys.starts.diff().tolist()}, "
            f"got {values.starts.diff().tolist()}"
        )
    return queries, keys, values


def unpack_like(query: Any, tokens: Tensor, axis: int) -> Tensor:  # noqa: ANN401
    """The result shares the query's offsets, so that the two can be added."""
    if not query.is_nested:
        return tokens.unflatten(0, (query.size(0), query.size(axis))).movedim(1, axis)  # type: ignore[no-any-return, no-untyped-call, unused-ignore]
    shortest, longest = known_lengths(query)
    jagged = torch.nested.nested_tensor_from_jagged(
        tokens, query.offsets(), min_seqlen=shortest, max_seqlen=longest
    )
    return jagged if axis == 1 else jagged.transpose(1, axis)


def refuse_with_jagged(**arguments: object) -> None:
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            raise ValueError(f"with jagged inputs, {name} must be None, got {list(value.shape)}")
        if value:
            raise ValueError(f"with jagged inputs, {name} must be {type(value)()}, got {value}")


def attend_jagged(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:  # noqa: ANN401
    """Takes the options of `attention`."""
    padded_only = ("attn_mask", "query_offset", "query_lengths", "key_lengths")
    refuse_with_jagged(**{name: options.pop(name) for name in padded_only})
    q, k, v = pack_inputs(query, key, value, ("batch", "heads", "length", "depth"))
    out = torch.ops.attnops.attention_packed(
        q.tokens, k.tokens, v.tokens, q.starts, k.starts, q.longest, k.longest, **options
    )
    return unpack_like(query, out, 2)
