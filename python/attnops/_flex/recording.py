"""Runs a score_mod or a mask_mod once, on stand-ins that record it as a program.

torch.compile traces this file too, so it keeps to plain Python. Types are left to the library's
reader of programs, which C++ shares.
"""
# ruff: noqa: ANN401

import contextlib
import numbers
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnops._flex.operations import COMPARISONS, OPERATIONS, OPERATORS
from attnops._torch.private import guard_default_arguments

_MAX_INSTRUCTIONS = 512
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Recorder:
    def __init__(self, subject: str, device: torch.device) -> None:
        self.subject = subject
        self.device = device
        self.numbers: dict[str, int] = {}  # of each instruction's text, in order
        self.tensors: list[Tensor] = []
        self.records_gradients = torch.is_grad_enabled()

    def refuse(self, rule: str, got: str) -> NoReturn:
        raise RuntimeError(f"attnops::{self.subject} must {rule}, got {got}")

    def refuse_operation(self, name: str) -> NoReturn:
        self.refuse("use only the operations that the manual lists", name)

    def add(self, name: str, *operands: Any, last: str = "", may_learn: bool = False) -> "Value":
        text = name
        for operand in operands:
            value = self.value_of(operand)
            text = f"{text} {value.number}"
            may_learn = may_learn or (value.may_learn and name not in COMPARISONS)
        if may_learn and self.records_gradients and not torch.is_grad_enabled():
            self.refuse(
                "leave its gradients to attnops",
                f"{name.split()[0]} under no_grad or in an autograd.Function",
            )
        text = f"{text} {last}" if last else text
        if text not in self.numbers:
            if len(self.numbers) == _MAX_INSTRUCTIONS:
                self.refuse(f"have at most {_MAX_INSTRUCTIONS} instructions", "more")
            self.numbers[text] = len(self.numbers)
        return Value(self, self.numbers[text], may_learn)

    def cast(self, value: Any, like: Any) -> "Value":
        """`like` is a dtype, or something that has one."""
        dtype = like.dtype if isinstance(like, Tensor | Value) else like
        if isinstance(dtype, Value):
            return self.add("cast_like", value, dtype)
        dtype = _PYTHON_DTYPES.get(dtype, dtype) if isinstance(dtype, type) else dtype
        if not isinstance(dtype, torch.dtype):
            self.refuse("cast to a dtype", repr(like))
        if isinstance(value, Value) and value.known_dtype == dtype:
            return value  # as in PyTorch, so that an update in place reaches both names
        return self.add("cast", value, last=self.name_of(dtype)).known_as(dtype)

    def name_of(self, dtype: torch.dtype) -> str:
        if dtype not in _DTYPES:
            self.refuse(
                "cast to bool, uint8, a signed integer or a float of 16 to 64 bits", str(dtype)
            )
        return _DTYPES[dtype]

    def index(self, tensor: Tensor, indices: tuple[Any, ...]) -> "Value | Indexed":
        if len(indices) > tensor.dim():
            self.refuse(
                f"give {tensor.dim()} indices to a tensor of as many axes", str(len(indices))
            )
        if len(indices) < tensor.dim():
            return Indexed(self, tensor, indices)
        if tensor.dim() == 0 and tensor.device.type == "cpu" and self.device.type != "cpu":
            tensor = tensor.to(self.device)
        load = self.add(f"load {self._place_of(tensor)}", *indices, may_learn=tensor.requires_grad)
        return load.known_as(tensor.dtype)

    def _place_of(self, tensor: Tensor) -> int:
        places = [n for n, known in enumerate(self.tensors) if known is tensor]
        if not places:
            places.append(len(self.tensors))
            self.tensors.append(tensor)
        return places[0]

    def value_of(self, given: Any) -> "Value":
        if isinstance(given, Value):
            if given.recorder is not self:
                self.refuse("use its own arguments", "a value from another call")
            return given
        if isinstance(given, Indexed):
            self.refuse(
                "index every axis of a tensor before it computes with it",
                f"{len(given.indices)} indices for the shape {list(given.tensor.shape)}",
            )
        if isinstance(given, Tensor):
            return self.value_of(self.index(given, ()))
        return self._number(given)

    def _number(self, given: Any) -> "Value":
        if isinstance(given, _SYMBOLS) or (
            torch.compiler.is_compiling() and isinstance(given, int | float)
        ):
            from torch.fx.experimental import symbolic_shapes

            # A size that varies is captured, so that the program stays the same.
            if isinstance(given, int | torch.SymInt) and not symbolic_shapes.has_static_value(
                given
            ):
                size = torch.full((), given, dtype=torch.int64, device=self.device)
                return self.add(f"load_number {self._place_of(size)}")
            given = symbolic_shapes.guard_scalar(given)
        if isinstance(given, bool):
            return self.add("bool", last=str(int(given)))
        if isinstance(given, numbers.Integral):
            if not -(2**63) <= int(given) < 2**63:
                self.refuse("use integers that fit int64", str(given))
            return self.add("int", last=str(int(given)))
        if not isinstance(given, numbers.Real):
            self.refuse("use only its arguments, numbers and tensors", type(given).__name__)
        return self.add("float", last=repr(float(given)))


_DTYPES = {
    getattr(torch, name): name
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "bfloat16", "float32", "float64"),
    )
}

_PYTHON_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
# Such as __iadd__, and the plain operator of each.
_UPDATES = {f"__i{name[2:]}": name for name in OPERATORS if hasattr(operator, f"__i{name[2:]}")}


def _as_tuple(indices: Any) -> tuple[Any, ...]:
    return indices if isinstance(indices, tuple) else (indices,)


def _call(recorder: Recorder, name: str, args: Any, kwargs: Any) -> Any:
    if name in ("__getitem__", "getitem"):
        return recorder.index(args[0], _as_tuple(args[1]))
    if name in _UPDATES:
        target = recorder.value_of(args[0])
        updated = recorder.add("update", _call(recorder, _UPDATES[name], args, kwargs), target)
        target.number, target.may_learn = updated.number, updated.may_learn
        return target
    operation = OPERATIONS.get(OPERATORS.get(name, name))
    if operation is None:
        recorder.refuse_operation(name)
    return operation(recorder, *args, **kwargs)


def _recorder_among(values: Any) -> Recorder | None:
    for value in values:
        for each in value if isinstance(value, tuple | list) else (value,):
            if isinstance(each, StandIn):
                return each.recorder
    return None


def _dispatch(function: Any, args: Any, kwargs: Any) -> Any:
    """What does not depend on a stand-in, such as `2 * table`, is simply computed."""
    recorder = _recorder_among([*args, *kwargs.values()])
    if recorder is None:
        return function(*args, **kwargs)
    name = function.__name__
    if function is Tensor.where:
        args = (args[1], args[0], *args[2:])
    return _call(recorder, name, args, kwargs)


class StandIn:
    __array_ufunc__ = None  # so that a NumPy number leaves its operators to ours

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _dispatch(function, args, kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: self.recorder.add("where", condition, self, other)
        if name not in OPERATIONS:
            self.recorder.refuse_operation(name)
        return lambda *args, **kwargs: _call(self.recorder, name, (self, *args), kwargs)

    def __bool__(self) -> NoReturn:
        self.recorder.refuse(
            "not branch on its arguments. Use torch.where, &, | and ~",
            "a Python `if`, `and`, `or`, `not`, `min` or `max`",
        )

    def __index__(self) -> NoReturn:
        self.recorder.refuse(
            "not turn its arguments into Python numbers",
            "int(), float(), a function of `math`, or an index into a list",
        )

    def __iter__(self) -> NoReturn:
        self.recorder.refuse_operation("iteration")


def _operator(name: str, is_reflected: bool) -> Callable[..., Any]:
    def method(self: StandIn, *other: Any) -> Any:
        return _call(self.recorder, name, (*other, self) if is_reflected else (self, *other), {})

    return method


for _name in (*OPERATORS, *_UPDATES, "__matmul__"):
    setattr(StandIn, _name, _operator(_name, is_reflected=False))
    if hasattr(int, f"__r{_name[2:]}"):
        setattr(StandIn, f"__r{_name[2:]}", _operator(_name, is_reflected=True))


class Value(StandIn):
    """One number for each pair. One that does not know its dtype stands for it."""

    def __init__(self, recorder: Recorder, number: int, may_learn: bool) -> None:
        super().__init__(recorder)
        self.number = number
        self.may_learn = may_learn  # it rests on the score, or on a tensor that takes a gradient
        self.known_dtype: torch.dtype | None = None

    def known_as(self, dtype: torch.dtype) -> "Value":
        self.known_dtype = dtype
        return self

    @property
    def dtype(self) -> "torch.dtype | Value":
        return self if self.known_dtype is None else self.known_dtype

    @property
    def device(self) -> torch.device:
        return self.recorder.device


class Indexed(StandIn):
    """A captured tensor that has an index for only its first axes."""

    def __init__(self, recorder: Recorder, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        super().__init__(recorder)
        self.tensor = tensor
        self.indices = indices

    def __getitem__(self, indices: Any) -> "Value | Indexed":
        return self.recorder.index(self.tensor, (*self.indices, *_as_tuple(indices)))


class _Recording(TorchFunctionMode):
    """torch.compile would not otherwise ask a stand-in about `tensor[stand_in]`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _dispatch(func, args, kwargs or {})


def record(
    op: str, function: Any, device: torch.device, score_dtype: torch.dtype | None = None
) -> tuple[str, list[Tensor]]:
    """The program's text and its tensors. A function with no `score_dtype` is a mask_mod."""
    recorder = Recorder(f"{op}: {'mask_mod' if score_dtype is None else 'score_mod'}", device)
    if not callable(function):
        recorder.refuse("be a function", type(function).__name__)
    arguments = []
    if score_dtype is not None:
        arguments.append(recorder.add("score", may_learn=True).known_as(score_dtype))
    for name in ("batch", "head", "query", "key"):
        arguments.append(recorder.add(name).known_as(torch.int64))
    if torch.compiler.is_dynamo_compiling():
        guard_default_arguments()
    with _Recording() if torch.compiler.is_dynamo_compiling() else contextlib.nullcontext():
        result = function(*arguments)
    recorder.add("return", result)
    header = f"attnops 1 {recorder.name_of(torch.get_default_dtype())}"
    return ";".join([header, *recorder.numbers]), recorder.tensors
