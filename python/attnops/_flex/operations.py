"""The functions and methods of tensors that a score_mod or a mask_mod may use.

Each takes a Recorder, and then PyTorch's own arguments under their own names.
"""
# ruff: noqa: ANN401

from collections.abc import Callable
from typing import Any

import torch

Operation = Callable[..., Any]


def _of_one(name: str) -> Operation:
    return lambda recorder, input: recorder.add(name, input)


def _of_two(name: str) -> Operation:
    return lambda recorder, input, other: recorder.add(name, input, other)


def _sum(name: str) -> Operation:
    def operation(recorder: Any, input: Any, other: Any, *, alpha: Any = None) -> Any:
        return recorder.add(
            name, input, other if alpha is None else recorder.add("mul", other, alpha)
        )

    return operation


def _logical(name: str) -> Operation:
    def operation(recorder: Any, input: Any, other: Any = None) -> Any:
        inputs = [input] if name == "not" else [input, other]
        return recorder.add(name, *[recorder.cast(each, torch.bool) for each in inputs])

    return operation


def _cast_to(dtype: torch.dtype) -> Operation:
    return lambda recorder, input: recorder.cast(input, dtype)


def _extreme(name: str) -> Operation:
    def operation(recorder: Any, input: Any, other: Any = None) -> Any:
        if other is None or isinstance(other, int):
            recorder.refuse_operation(f"{name[:3]} as a reduction")
        return recorder.add(name, input, other)

    return operation


def _div(recorder: Any, input: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode not in (None, "floor"):
        recorder.refuse_operation(f"div with rounding_mode={rounding_mode!r}")
    return recorder.add("div" if rounding_mode is None else "floor_divide", input, other)


def _clamp(recorder: Any, input: Any, min: Any = None, max: Any = None) -> Any:
    input = input if min is None else recorder.add("clamp_min", input, min)
    return input if max is None else recorder.add("clamp_max", input, max)


def _relu(recorder: Any, input: Any, inplace: bool = False) -> Any:
    if inplace:
        recorder.refuse_operation("relu with inplace=True")
    return recorder.add("relu", input)


def _to(
    recorder: Any,
    input: Any,
    *targets: Any,
    dtype: Any = None,
    device: Any = None,
    non_blocking: bool = False,
) -> Any:
    """Every value is on the call's device already."""
    for target in (*targets, dtype):
        if target is not None and not isinstance(target, torch.device | str):
            input = recorder.cast(input, target)
    return input


def _full(
    recorder: Any, input: Any, fill_value: Any, *, dtype: Any = None, device: Any = None
) -> Any:
    return recorder.cast(fill_value, input if dtype is None else dtype)


def _new_full(recorder: Any, input: Any, size: Any, fill_value: Any, **options: Any) -> Any:
    if len(size) > 0:
        recorder.refuse("make only tensors of no axes", f"the shape {list(size)}")
    return _full(recorder, input, fill_value, **options)


_OF_ONE = (
    *("abs", "neg", "floor", "exp", "exp2", "log", "log2", "log1p"),
    *("sqrt", "rsqrt", "tanh", "sigmoid", "sin", "cos"),
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_OF_TWO = ("mul", "floor_divide", "remainder", "minimum", "maximum", *COMPARISONS)
_CASTS = ("bool", "short", "int", "long", "half", "bfloat16", "float", "double")

OPERATIONS: dict[str, Operation] = {
    **{name: _of_one(name) for name in _OF_ONE},
    **{name: _of_two(name) for name in _OF_TWO},
    **{name: _cast_to(getattr(torch, name)) for name in _CASTS},
    **{f"bitwise_{name}": _of_two(name) for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor", "not")},
    "add": _sum("add"),
    "sub": _sum("sub"),
    "div": _div,
    "true_divide": _of_two("div"),
    "pow": lambda recorder, input, exponent: recorder.add("pow", input, exponent),
    "square": lambda recorder, input: recorder.add("pow", input, 2),
    "reciprocal": lambda recorder, input: recorder.add("div", 1, input),
    "positive": lambda recorder, input: input,
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": lambda recorder, input, min: _clamp(recorder, input, min=min),
    "clamp_max": lambda recorder, input, max: _clamp(recorder, input, max=max),
    "relu": _relu,
    "bitwise_not": _of_one("not"),
    "bitwise_left_shift": _of_two("shift_left"),
    "bitwise_right_shift": _of_two("shift_right"),
    "where": lambda recorder, condition, input, other: recorder.add(
        "where", condition, input, other
    ),
    "to": _to,
    "type": lambda recorder, input, dtype: recorder.cast(input, dtype),
    "type_as": lambda recorder, input, other: recorder.cast(input, other),
    "byte": _cast_to(torch.uint8),
    "char": _cast_to(torch.int8),
    "full_like": _full,
    "zeros_like": lambda recorder, input, **options: _full(recorder, input, 0, **options),
    "ones_like": lambda recorder, input, **options: _full(recorder, input, 1, **options),
    "new_full": _new_full,
    "new_zeros": lambda recorder, x, size, **options: _new_full(recorder, x, size, 0, **options),
    "new_ones": lambda recorder, x, size, **options: _new_full(recorder, x, size, 1, **options),
}

# Python's operators, and the operation of each.
OPERATORS = {
    **{f"__{name}__": name for name in ("add", "sub", "mul", "pow", "neg", "abs")},
    **{f"__{name}__": name for name in COMPARISONS},
    **{f"__{name}__": f"bitwise_{name}" for name in ("and", "or", "xor")},
    "__truediv__": "div",
    "__floordiv__": "floor_divide",
    "__mod__": "remainder",
    "__pos__": "positive",
    "__invert__": "bitwise_not",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
}
