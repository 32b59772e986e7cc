"""Hugging Face's masks, as options of the operator."""

from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils


class LazyMask(Tensor):
    """The (B, 1, L, S) mask of eager attention, which has no elements until something reads them.

    Our attention takes `options` instead. A model that slices the mask, adds to it or attends by
    itself gets the real one, and so stays right.
    """

    options: dict[str, Any]
    dense: Callable[[], Tensor]

    def __new__(cls, options: dict[str, Any], request: dict[str, Any]) -> "LazyMask":
        shape = request["batch_size"], 1, request["q_length"], request["kv_length"]
        mask: LazyMask = Tensor._make_wrapper_subclass(
            cls, shape, dtype=request["dtype"], device=request["device"]
        )
        mask.options = options
        mask.dense = cache(partial(masking_utils.eager_mask, **request))
        return mask

    @classmethod
    def __torch_dispatch__(  # type: ignore[override, unused-ignore]
        cls, operator: Callable[..., object], types: object, args: object, kwargs: object = None
    ) -> object:
        def materialise(mask: LazyMask) -> Tensor:
            # The operator may write to it, and then the options would no longer describe it.
            mask.options = {"attn_mask": mask.dense()}
            return mask.dense()

        dense_args, dense_kwargs = tree_map_only(LazyMask, materialise, (args, kwargs or {}))
        return operator(*dense_args, **dense_kwargs)


def make_mask(**request: Any) -> Tensor | None:  # noqa: ANN401
    """Takes the arguments of `masking_utils.eager_mask`, and gives a mask that means the same."""
    q_offset, kv_offset = request.get("q_offset", 0), request.get("kv_offset", 0)
    # Options would be frozen into a graph. A static cache, which is made for one, gives a tensor.
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
    options = None if is_traced or isinstance(q_offset, Tensor) else _pattern_options(request)
    if options is None:
        dense: Tensor | None = masking_utils.eager_mask(**request)
        return dense
    if options:
        options["query_offset"] = q_offset - kv_offset

    keys = request["kv_length"]
    is_real = masking_utils.prepare_padding_mask(request.get("attention_mask"), keys, kv_offset)
    if is_real is not None:
        options |= _padding_options(is_real[:, kv_offset : kv_offset + keys].bool())
    if not options and request.get("allow_is_bidirectional_skip"):
        return None
    return LazyMask(options, request | {"allow_is_bidirectional_skip": False})


def _pattern_options(request: dict[str, Any]) -> dict[str, Any] | None:
    """None for a pattern that options cannot describe, such as chunks or packed sequences."""
    known: list[tuple[object, dict[str, Any]]] = [
        (masking_utils.causal_mask_function, {"is_causal": True}),
        (masking_utils.bidirectional_mask_function, {}),
    ]
    if size := request.get("local_size"):
        known += [
            (
                masking_utils.sliding_window_causal_mask_function(size),
                {"is_causal": True, "window_left": size - 1},
            ),
            (
                masking_utils.sliding_window_bidirectional_mask_function(size),
                {"window_left": size, "window_right": size},
            ),
        ]
    pattern = request.get("mask_function", masking_utils.causal_mask_function)
    return next((options for rule, options in known if _is_same_rule(rule, pattern)), None)


def _is_same_rule(first: object, second: object) -> bool:
    """Whether two closures run the same code on the same values."""
    if isinstance(first, FunctionType) and isinstance(second, FunctionType):
        captured = [tuple(c.cell_contents for c in f.__closure__ or ()) for f in (first, second)]
        return first.__code__ is second.__code__ and _is_same_rule(*captured)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_is_same_rule, first, second))
    return isinstance(first, int) and isinstance(second, int) and first == second


def _padding_options(is_real: Tensor) -> dict[str, Tensor]:
    """is_real is (B, S)."""
    if is_real.all():
        return {}
    if (is_real[:, 1:] <= is_real[:, :-1]).all():
        return {"key_lengths": is_real.sum(1)}
    return {"attn_mask": is_real[:, None, None, :]}
