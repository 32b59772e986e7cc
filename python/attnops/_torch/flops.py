"""FlopCounterMode. As for PyTorch's own kernels, masks do not lower the count."""

import math
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from attnops._torch.private import by_name


def _pairs(call: dict[str, Any], softmax: Tensor) -> int:
    """Of a query and a key, over all heads."""
    if windows := call.get("neighborhood"):
        # Six numbers for each axis, of which the first is the kernel and the third the dilation.
        axes = zip(softmax.shape[1:-2], windows[::6], windows[2::6], strict=True)
        keys = math.prod(min(kernel, -(-size // dilation)) for size, kernel, dilation in axes)
        return math.prod(softmax.shape[:-1]) * keys  # type: ignore[no-any-return, unused-ignore]
    if call.get("cu_seqlens_q") is None:
        return math.prod(softmax.shape[:-1]) * call["key"].size(-2)  # type: ignore[no-any-return]
    query_starts, key_starts = call["cu_seqlens_q"], call["cu_seqlens_k"]
    if type(query_starts) is Tensor and not query_starts.is_meta:
        pairs = int((query_starts.diff().long() * key_starts.diff()).sum())
    else:
        pairs = (query_starts.size(0) - 1) * call["max_seqlen_q"] * call["max_seqlen_k"]
    return softmax.size(1) * pairs


def _depths(call: dict[str, Any]) -> tuple[int, int]:
    return call["query"].size(-1), 0 if call["value"] is None else call["value"].size(-1)


def _forward(*args: object, out_val: tuple[Tensor, ...], **kwargs: object) -> int:
    call = by_name(torch.ops.attnops._attention.default, args, kwargs)
    return 2 * _pairs(call, out_val[2]) * sum(_depths(call))


def _of_gradients(call: dict[str, Any]) -> int:
    """The scores again, and two gradients for each of the two products."""
    depth, value_depth = _depths(call)
    return 2 * _pairs(call, call["softmax"]) * (3 * depth + 2 * value_depth)


def _backward(*args: object, **kwargs: object) -> int:
    return _of_gradients(by_name(torch.ops.attnops._attention_backward.default, args, kwargs))


def _on_edges(*args: object, out_val: tuple[Tensor, ...], **kwargs: object) -> int:
    call = by_name(torch.ops.attnops._graph_attention.default, args, kwargs)
    return 2 * out_val[1].numel() * sum(_depths(call))


def _on_edges_backward(*args: object, **kwargs: object) -> int:
    """Two gradients for each of the two products."""
    call = by_name(torch.ops.attnops._graph_attention_backward.default, args, kwargs)
    return 4 * math.prod(call["weights"].shape) * sum(_depths(call))


def _flex(*args: object, out_val: tuple[Tensor, ...], **kwargs: object) -> int:
    call = by_name(torch.ops.attnops._flex_attention.default, args, kwargs)
    return 2 * _pairs(call, out_val[3]) * sum(_depths(call))


def _flex_backward(*args: object, **kwargs: object) -> int:
    return _of_gradients(by_name(torch.ops.attnops._flex_attention_backward.default, args, kwargs))


def register(flop_counter: ModuleType) -> None:
    operators = torch.ops.attnops
    # A program may have its own formulas for these.
    flop_counter.flop_registry.setdefault(operators._attention, _forward)
    flop_counter.flop_registry.setdefault(operators._attention_backward, _backward)
    flop_counter.flop_registry.setdefault(operators._flex_attention, _flex)
    flop_counter.flop_registry.setdefault(operators._flex_attention_backward, _flex_backward)
    flop_counter.flop_registry.setdefault(operators._graph_attention, _on_edges)
    flop_counter.flop_registry.setdefault(operators._graph_attention_backward, _on_edges_backward)
