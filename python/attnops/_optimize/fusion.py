"""Applies an activation in the same pass as the linear layer before it.

Only the module that calls the two can fuse them, since anyone else who calls the linear layer must
get its plain result. Its source says whether one feeds the other, and nothing else.
"""

import ast
import functools
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from attnops._optimize.linear import PackedLinear, is_plain
from attnops._optimize.report import Notes
from attnops._roles import (
    Method,
    Role,
    StandIn,
    class_path,
    give_role,
    is_being_recorded,
    is_intercepted,
    role_of,
    stock_class_of,
    why_no_role,
)
from attnops._torch.private import has_stock_activations, is_every_call_watched

_ACTIVATION_CLASSES = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "timm.layers.activations.GELU": "gelu",
    "timm.layers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.SiLUActivation": "silu",
}
_ACTIVATION_FUNCTIONS = {"gelu": functional.gelu, "relu": functional.relu, "silu": functional.silu}


class _Pair(NamedTuple):
    """The names of a method, and of two attributes that it calls as `activation(linear(x))`."""

    method: str
    linear: str
    activation: str


class _Fused:
    """Stands for a linear layer and the activation after it."""

    def __init__(self, linear: Any, activation: Any, name: str) -> None:  # noqa: ANN401
        self.linear, self.activation, self.name = linear, activation, name

    def __call__(self, x: Tensor) -> Any:  # noqa: ANN401
        if is_plain(x):
            out = role_of(self.linear).apply(self.linear, x, self.name)  # type: ignore[union-attr]
            if out is not None:
                return out
        return self.activation(self.linear(x))


class FusedMethod(Role):
    def __init__(self, method: str, linear: str, activation: str) -> None:
        self.method, self.linear, self.activation = method, linear, activation

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        # The method's code may have been reloaded, or be newer than a pickle of this role.
        if _may_fuse() and (self.linear, self.activation) in _pairs_in_method(stock):
            linear, activation = (getattr(module, x, None) for x in (self.linear, self.activation))
            if name := _fusable(linear, activation):
                fused = _Fused(linear, activation, name)
                module = StandIn(module, **{self.linear: fused, self.activation: _unchanged})
        return stock(module, *args, **kwargs)


class FusedSequence(Role):
    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if not _may_fuse():
            return stock(module, *args, **kwargs)
        steps: list[Any] = []
        for step in module:
            name = _fusable(steps[-1], step) if steps else None
            steps.append(_Fused(steps.pop(), step, name) if name else step)
        return stock(steps, *args, **kwargs)  # Sequential's forward only iterates over itself.


def fuse_activations(model: nn.Module, notes: Notes) -> None:
    for module in model.modules():
        if why_no_role(module) or not any(map(_is_ours, module.children())):
            continue
        if isinstance(module, nn.MultiheadAttention):  # Ours asks any role for its projections.
            continue
        if type(module) is nn.Sequential:
            role: Role = FusedSequence()
            linears = [x for x, following in pairwise(module) if _fusable(x, following)]
        else:
            linears = []
            for pair in _pairs_in(stock_class_of(module)):
                linear: Any = getattr(module, pair.linear, None)
                if _fusable(linear, getattr(module, pair.activation, None)):
                    role, linears = FusedMethod(*pair), [linear]
                    break
        if linears:
            give_role(module, role)
            if all(x.weight.dtype is torch.float32 and x.weight.is_cpu for x in linears):
                notes.take("activations", module, "fused with the linear layer")


def _unchanged(x: Tensor) -> Tensor:
    return x


def _may_fuse() -> bool:
    is_watched = is_being_recorded() or torch.is_grad_enabled() or is_every_call_watched()
    return not is_watched and has_stock_activations()


def _is_ours(linear: object) -> bool:
    """A role outlasts an assignment to `__class__`."""
    return (
        isinstance(linear, nn.Module)
        and isinstance(role_of(linear), PackedLinear)
        and stock_class_of(linear) is not type(linear)
    )


def _fusable(linear: Any, activation: Any) -> str | None:  # noqa: ANN401
    """The activation's name for `linear`, unless someone would miss the call of either module."""
    if not _is_ours(linear) or is_intercepted(linear):
        return None
    if not isinstance(activation, nn.Module):
        return next((name for name, f in _ACTIVATION_FUNCTIONS.items() if f is activation), None)
    if is_intercepted(activation):
        return None
    if type(activation) is nn.GELU:
        return {"none": "gelu", "tanh": "gelu_tanh"}.get(activation.approximate)
    return _ACTIVATION_CLASSES.get(class_path(activation))


def _pairs_in(kind: type) -> list[_Pair]:
    methods = (
        name
        for base in kind.__mro__
        if base not in nn.Module.__mro__
        for name in vars(base)
        if not name.startswith("__")
    )
    return [
        _Pair(name, *attributes)
        for name in dict.fromkeys(methods)
        for attributes in _pairs_in_method(inspect.getattr_static(kind, name))
    ]


def _pairs_in_method(method: object) -> list[tuple[str, str]]:
    if not isinstance(method, FunctionType) or method.__closure__ or hasattr(method, "__wrapped__"):
        return []
    return _pairs_in_code(method.__code__)


@functools.cache
def _pairs_in_code(code: CodeType) -> list[tuple[str, str]]:
    """Only in a method that a stand-in can serve: one that does no more than read attributes."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return []
    nodes = list(ast.walk(tree))
    reads = Counter(filter(None, map(_attribute_read, nodes)))
    if reads.total() != sum(isinstance(x, ast.Name) and x.id == "self" for x in nodes):
        return []
    if not reads.keys() <= set(code.co_names):  # The file has changed since its import.
        return []
    pairs = (map(_attribute_called, calls) for calls in _nested_calls(nodes))
    return [(x, y) for x, y in pairs if x and y and reads[x] == reads[y] == 1]


def _nested_calls(nodes: list[ast.AST]) -> Iterator[tuple[ast.AST, ast.AST]]:
    """The `f(x)` and `g(...)` of `g(f(x))`, and of `y = f(x)` with `y = g(y)` on the next line."""
    for node in nodes:
        if isinstance(node, ast.Call) and node.args:
            yield node.args[0], node
        body = getattr(node, "body", None)
        for statements in pairwise(body if isinstance(body, list) else ()):
            match statements:
                case (
                    ast.Assign(targets=[ast.Name(id=given)], value=inner),
                    ast.Assign(
                        targets=[ast.Name(id=replaced)],
                        value=ast.Call(args=[ast.Name(id=taken)]) as outer,
                    ),
                ) if given == taken == replaced:
                    yield inner, outer


def _attribute_read(node: ast.AST) -> str | None:
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Load()):
            return name
    return None


def _attribute_called(node: ast.AST) -> str | None:
    """With one argument."""
    match node:
        case ast.Call(func=callee, args=[argument], keywords=[]):
            return None if isinstance(argument, ast.Starred) else _attribute_read(callee)
    return None
