"""Names an argument of the wrong type, where PyTorch would print the operator's whole schema."""

import functools
import inspect
import numbers
import reprlib
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_AS_NUMBERS = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
# For each annotation, its name in a message and what PyTorch takes for it.
_KINDS: dict[Any, tuple[str, tuple[type, ...]]] = {
    Tensor: ("a Tensor", (Tensor,)),
    bool: ("a bool", (numbers.Integral, *_AS_NUMBERS)),
    int: ("an int", (numbers.Integral, *_AS_NUMBERS)),
    float: ("a float", (numbers.Real, *_AS_NUMBERS)),
    str: ("a str", (str,)),
    NoneType: ("None", (NoneType,)),
}


def names_wrong_types(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The arguments are only looked at once a call has failed."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except (RuntimeError, AttributeError):
            if torch.compiler.is_dynamo_compiling():  # which cannot read annotations
                raise
            signature = inspect.signature(function)
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                hint = signature.parameters[name].annotation
                if not _fits(value, hint):
                    raise RuntimeError(
                        f"attnops::{function.__name__}: {name} must be {_name_of(hint)}, "
                        f"got {type(value).__name__} {reprlib.repr(value)}"
                    ) from None
            raise

    # TorchScript has no try.
    vars(call)["__prepare_scriptable__"] = lambda: function
    return call


def _fits(value: object, hint: object) -> bool:
    if get_origin(hint) is UnionType:
        return any(_fits(value, each) for each in get_args(hint))
    if get_origin(hint) is list:
        return isinstance(value, list | tuple) and all(_fits(x, *get_args(hint)) for x in value)
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    return hint not in _KINDS or isinstance(value, _KINDS[hint][1])


def _name_of(hint: object) -> str:
    if get_origin(hint) is UnionType:
        return " or ".join(map(_name_of, get_args(hint)))
    if get_origin(hint) is list:
        return f"a list of {get_args(hint)[0].__name__}"
    return _KINDS[hint][0]
