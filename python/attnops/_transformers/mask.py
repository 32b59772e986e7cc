"""Hugging Face's masks, as options of the operator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from attnops._torch.private import make_wrapper_subclass, tree_map_only, version_of
from attnops._transformers.cache import take_latest_cache
from attnops._transformers.models import takes_bool_masks
from attnops._transformers.packing import is_compiling_for_cpu, starts_of
from attnops._transformers.private import is_same_rule, unpack_rule

_NEEDED = {"batch_size", "q_length", "kv_length", "mask_function", "dtype", "device"}
_MEANING = "attnops_meaning"
_VERSION = "attnops_version"
_COMPILER_READS_CLOSURES = torch.__version__ >= "2.14"


@dataclass
class Meaning:
    """What `make_mask` knew of a mask. One that a model has since derived from it has none."""

    # The operator's options that, with `starts`, say the same as the mask. None if there are none.
    options: dict[str, Any] | None = None
    # Of packed sequences, through the batch's rows laid end to end.
    starts: Tensor | None = None
    is_padded: bool | Tensor = False  # a tensor in a graph
    cache: object = None


def meaning_of(mask: Tensor) -> Meaning:
    meaning: Meaning | None = getattr(mask, _MEANING, None)
    if meaning is None:
        return Meaning()
    if meaning.options is None or isinstance(mask, LazyMask) or not _writes(mask).size(0):
        return meaning
    return Meaning(is_padded=meaning.is_padded, cache=meaning.cache)


# A compiler cannot branch on a tensor's version. It runs these two on its stand-in for the mask,
# and can branch on a result's size.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator, unused-ignore]
def _note_version(mask: Tensor) -> Tensor:
    if not mask.is_inference():
        setattr(mask, _VERSION, version_of(mask))
    return mask.new_empty(0)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator, unused-ignore]
def _writes(mask: Tensor) -> Tensor:
    """Empty only if the mask is known to be as it was made."""
    is_unwritten = hasattr(mask, _VERSION) and getattr(mask, _VERSION) == version_of(mask)
    return mask.new_empty(0 if is_unwritten else 1)


class LazyMask(Tensor):
    """The (B, 1, L, S) mask that a model expects, which has no elements until something reads them.

    Our attention takes its meaning instead. A model that slices the mask, adds to it or attends by
    itself gets the real one, and so stays right.
    """

    dense: Callable[[], Any]

    def __new__(cls, request: dict[str, Any]) -> "LazyMask":
        shape = request["batch_size"], 1, request["q_length"], request["kv_length"]
        dtype = torch.bool if _is_bool(request) else request["dtype"]
        mask: LazyMask = make_wrapper_subclass(cls, shape, dtype=dtype, device=request["device"])
        mask.dense = cache(partial(_dense_mask, request | {"allow_is_bidirectional_skip": False}))
        return mask

    @classmethod
    def __torch_dispatch__(  # type: ignore[override, unused-ignore]
        cls, operator: Callable[..., object], types: object, args: object, kwargs: object = None
    ) -> object:
        def materialise(mask: LazyMask) -> object:
            # The operator may write to it, and then the options would no longer describe it.
            meaning = meaning_of(mask)
            meaning.options = meaning.starts = None
            return mask.dense()

        dense_args, dense_kwargs = tree_map_only(LazyMask, materialise, (args, kwargs or {}))
        return operator(*dense_args, **dense_kwargs)


def make_mask(**request: Any) -> Tensor | None:  # noqa: ANN401
    """Takes the arguments of `masking_utils.sdpa_mask`, and gives a mask that means the same."""
    q_offset, kv_offset = request.get("q_offset", 0), request.get("kv_offset", 0)
    given = request.get("attention_mask")
    meaning = Meaning(cache=take_latest_cache())
    has_values = not is_tracing(given) and not (given is not None and given.is_meta)
    # A static cache gives a tensor.
    is_known = not isinstance(q_offset, Tensor) and all(name in request for name in _NEEDED)
    is_real = None
    if given is not None and is_known:
        keys = request["kv_length"]
        is_real = given[:, kv_offset : kv_offset + keys].bool()
        is_real = functional.pad(is_real, [0, keys - is_real.size(1)])
        meaning.is_padded = not is_real.all() if has_values else ~is_real.all()

    if has_values and is_known:
        meaning.options, meaning.starts = _pattern(request)
    if meaning.options is not None:
        if meaning.options:
            meaning.options["query_offset"] = q_offset - kv_offset
        if is_real is not None and meaning.is_padded:
            meaning.options |= _padding_options(is_real)
        is_plain = not meaning.options and meaning.starts is None
        if is_plain and request.get("allow_is_bidirectional_skip"):
            return None
        mask: Tensor | None = LazyMask(request)
    else:
        # A compiler needs a real tensor, and leaves it out if attention takes its meaning.
        mask = _dense_mask(request)
        is_whole = is_known and given is None and q_offset == 0 and kv_offset == 0
        if (
            _COMPILER_READS_CLOSURES
            and mask is not None
            and is_compiling_for_cpu(mask)
            and is_whole
        ):
            meaning.options, meaning.starts = _pattern(request)
            _note_version(mask)
    if mask is not None:
        setattr(mask, _MEANING, meaning)
    return mask


def _is_bool(request: dict[str, Any]) -> bool:
    return bool(takes_bool_masks(type(request.get("config"))))


def _dense_mask(request: dict[str, Any]) -> Tensor | None:
    make: Any = masking_utils.sdpa_mask if _is_bool(request) else masking_utils.eager_mask
    mask: Tensor | None = make(**request | {"allow_is_causal_skip": False})
    return mask


def _pattern(request: dict[str, Any]) -> tuple[dict[str, Any] | None, Tensor | None]:
    """A Meaning's options and starts. There are no options for some patterns, such as chunks."""
    given_rule, starts = _without_packing(request)
    known: list[tuple[str, tuple[int, ...], dict[str, Any]]] = [
        ("causal_mask_function", (), {"is_causal": True}),
        ("bidirectional_mask_function", (), {}),
    ]
    if size := request.get("local_size"):
        causal, both_sides = {"is_causal": True}, {"window_left": size, "window_right": size}
        known += [
            ("sliding_window_causal_mask_function", (size,), causal | {"window_left": size - 1}),
            ("sliding_window_bidirectional_mask_function", (size,), both_sides),
        ]
    for name, sizes, options in known:
        # A rule that transformers renames only costs its models a dense mask.
        rule = getattr(masking_utils, name, None)
        if rule and is_same_rule(rule(*sizes) if sizes else rule, given_rule):
            return options, starts
    return None, None


def _without_packing(request: dict[str, Any]) -> tuple[object, Tensor | None]:
    """The rule within each sequence, and their starts, if `position_ids` split the batch."""
    whole = request["mask_function"]
    within, numbers = unpack_rule(masking_utils, whole)
    if (
        numbers is None
        or numbers.is_meta
        or numbers.shape != (request["batch_size"], request["q_length"])
        or request["kv_length"] != request["q_length"]
        or request.get("q_offset", 0) != 0
        or request.get("kv_offset", 0) != 0
        # A model may use this rule for numbers of its own, which need not rise.
        or (request.get("use_vmap") and (is_tracing(numbers) or (numbers.diff() < 0).any()))
    ):
        return whole, None
    # The known rules depend on distances alone, which the sequences' own positions keep.
    return within, starts_of(numbers)


def _padding_options(is_real: Tensor) -> dict[str, Tensor]:
    """is_real is (B, S)."""
    if (is_real[:, 1:] <= is_real[:, :-1]).all():
        return {"key_lengths": is_real.sum(1)}
    return {"attn_mask": is_real[:, None, None, :]}
