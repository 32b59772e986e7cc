"""DTensor. Each rank attends to its own samples or heads, as the query is sharded.

An axis is counted from the end of the query. Any other sharding is gathered first.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from attnops._torch.private import add_dtensor_handlers, by_name, tree_leaves, tree_map_only

Call = dict[str, Any]
# Which axis of the named tensor goes with this axis of the query, if any.
AxisOf = Callable[[str, int], int | None]

_GRADIENTS = ("query", "key", "value", "attn_mask", "score_weight", "relative_bias")


def _sharded_axes(tensor: DTensor) -> list[int | None]:
    """For each axis of the mesh."""
    return [
        place.dim - tensor.dim() if type(place) is Shard and tensor.size(place.dim) > 1 else None
        for place in tensor.placements
    ]


def _run_sharded(
    operator: Callable[..., Any],
    call: Call,
    mesh: Any,  # noqa: ANN401
    splits: list[int | None],
    axis_of: AxisOf,
    result_names: list[str],
) -> list[Tensor]:
    def placements(name: str, tensor: Tensor, if_broadcast: Placement) -> list[Placement]:
        def placement(split: int | None) -> Placement:
            if split is None or name == "unused":
                return Replicate()
            axis = axis_of(name, split)
            if axis is None or tensor.dim() < -axis or tensor.size(axis) == 1:
                return if_broadcast
            return Shard(tensor.dim() + axis)

        return [placement(split) for split in splits]

    def local(name: str, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, DTensor):
            tensor = DTensor.from_local(tensor, mesh)
        wanted = placements(name, tensor, Replicate())
        # Without the detach, PyTorch 2.11 calls detach_, which its DTensor lacks.
        return cast(DTensor, tensor.detach()).redistribute(mesh, wanted).to_local()

    def shape_only(tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    def join(name: str, shard: Tensor, whole: Tensor) -> Tensor:
        strides = torch.empty_permuted(whole.shape, shard.dim_order(), device="meta").stride()
        # The gradient of what broadcasts is a sum over the shards.
        where = placements(name, whole, Partial())
        return DTensor.from_local(shard, mesh, where, shape=whole.shape, stride=strides)

    with torch.no_grad():
        # This also checks the call as the user made it, and alike on every rank.
        wholes = operator(**tree_map_only(Tensor, shape_only, call))
        shards = operator(
            **{
                name: tree_map_only(Tensor, lambda x, name=name: local(name, x), value)  # type: ignore[misc]
                for name, value in call.items()
            }
        )
        return [join(*each) for each in zip(result_names, shards, wholes, strict=True)]


def _check_distributed(operator_name: str, call: Call, needed: tuple[str, ...]) -> None:
    """A plain tensor that takes no gradient counts as replicated."""
    for name, value in call.items():
        for tensor in tree_leaves(value):
            is_plain = isinstance(tensor, Tensor) and not isinstance(tensor, DTensor)
            if is_plain and (name in needed or tensor.requires_grad):
                raise TypeError(
                    f"attnops::{operator_name}: beside a DTensor, {name} must be one too, "
                    f"got a plain tensor of shape {list(tensor.shape)}"
                )


def _attention(operator: Any, args: tuple[Any, ...], kwargs: Call) -> object:  # noqa: ANN401
    call = by_name(operator, args, kwargs)
    _check_distributed(call["op"], call, ("query", "key", "value"))
    query, on_grid = call["query"], bool(call.get("neighborhood"))
    is_packed = call["cu_seqlens_q"] is not None
    mesh, heads = query.device_mesh, -2 if on_grid or is_packed else -3
    last_batch_axis = -query.dim() if on_grid else -4
    splits = _sharded_axes(query)
    parts = math.prod(mesh.size(n) for n, split in enumerate(splits) if split == heads)
    heads_divide = not call["average_heads"] and all(
        x is None or x.dim() < 3 or x.size(heads) == 1 or x.size(heads) % parts == 0
        for x in (query, call["key"], call["value"])
    )
    splits = [
        split
        if split is not None and (heads_divide if split == heads else split <= last_batch_axis)
        else None
        for split in splits
    ]

    def axis_of(name: str, split: int) -> int | None:
        if name == "relative_bias" and on_grid:
            return 2 - query.dim() if split == heads else None  # type: ignore[no-any-return, unused-ignore]
        if name == "key_mask":
            return None if split == heads else split + 2
        if name in ("score_weight", "relative_bias", "alibi_slopes"):
            return (-1 if name == "alibi_slopes" else -2) if split == heads else None
        if name in ("query_lengths", "key_lengths"):
            return None if split == heads else -1
        if name in ("seed", "cu_seqlens_q", "cu_seqlens_k"):
            return None
        lacks_an_axis = name.startswith("lse") or (name.startswith("out") and call["average_heads"])
        return split + lacks_an_axis

    if call["seed"] is not None:
        # Each shard counts its samples and heads from 0, and would repeat the others' dropout mask.
        shard = 0
        for n, split in enumerate(splits):
            shard = shard if split is None else shard * mesh.size(n) + mesh.get_local_rank(n)
        call["seed"] = call["seed"] ^ shard
    if "wanted" in call:
        names = [name for name, wanted in zip(_GRADIENTS, call["wanted"], strict=True) if wanted]
        return _run_sharded(operator, call, mesh, splits, axis_of, names)
    names = ["out", "lse" if call["op"].endswith("with_lse") else "unused", "softmax"]
    return tuple(_run_sharded(operator, call, mesh, splits, axis_of, names))


def _merge(operator: Any, args: tuple[Any, ...], kwargs: Call) -> object:  # noqa: ANN401
    call = by_name(operator, args, kwargs)
    _check_distributed("merge_attention", call, ("outputs", "lses"))
    first, count = call["outputs"][0], len(call["outputs"])
    splits = [None if split == -1 else split for split in _sharded_axes(first)]
    is_backward = "out_gradient" in call
    results = _run_sharded(
        operator,
        call,
        first.device_mesh,
        splits,
        lambda name, split: split + name.startswith("lse"),
        ["out"] * count + ["lse"] * count if is_backward else ["out", "lse"],
    )
    return results if is_backward else tuple(results)


def _whole(operator: Any, args: tuple[Any, ...], kwargs: Call) -> object:  # noqa: ANN401
    """Every rank computes it all: an edge may join any nodes, and a function read any index."""
    call = by_name(operator, args, kwargs)
    name, results = ("flex_attention", 4) if "score_mod" in call else ("graph_attention", 2)
    _check_distributed(name, call, ("query", "key", "value"))
    mesh, is_backward = call["query"].device_mesh, "wanted" in call
    names = ["whole"] * (sum(call["wanted"]) if is_backward else results)
    wholes = _run_sharded(operator, call, mesh, [None] * mesh.ndim, lambda *_: None, names)
    return wholes if is_backward else tuple(wholes)


def register(_tensor_package: object) -> None:
    operators = torch.ops.attnops
    handlers = {
        operators._attention.default: _attention,
        operators._attention_backward.default: _attention,
        operators._graph_attention.default: _whole,
        operators._graph_attention_backward.default: _whole,
        operators._flex_attention.default: _whole,
        operators._flex_attention_backward.default: _whole,
        operators.merge_attention.default: _merge,
        operators._merge_attention_backward.default: _merge,
    }
    add_dtensor_handlers(DTensor, handlers)
