"""How `optimize` changes one module, in a way that `revert` can undo.

The module gets a role, and becomes an instance of a subclass that hands one method to that role.
A wrapper in the module's own `forward` attribute would be simpler, but DataParallel's replicas
would then all call the original module.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from attnops._torch.private import children_of, hooks_of

REPORT = "_attnops_report"  # the attribute of the whole model
_ROLE = "_attnops_role"
_STOCK = "_attnops_stock_class"

# A method of the stock class, which takes the module first.
Method = Callable[..., Any]


class Role:
    """It never holds its module, which may be copied or pickled along with it."""

    # The method that `run` stands in for. With None, the module keeps its class.
    method: str | None = "forward"

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        return stock(module, *args, **kwargs)

    def begin(self, module: nn.Module) -> None:
        """The module has been given this role."""

    def end(self, module: nn.Module) -> None:
        """Undoes `begin`."""

    def start_training(self) -> None:
        """The module has been put in training mode."""


class StandIn:
    """A module as a stock method sees it, with some attributes replaced for one call alone."""

    def __init__(self, module: nn.Module, **replaced: object) -> None:
        self.stood_in_for = module
        for name, value in replaced.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        return getattr(self.stood_in_for, name)


def role_of(module: nn.Module) -> Role | None:
    return module.__dict__.get(_ROLE)


def stock_class_of(module: object) -> type:
    kind = type(module)
    stock: type = getattr(kind, _STOCK, kind)
    return stock if kind.__bases__ == (stock,) else kind  # A subclass of ours has code of its own.


def class_path(module: object) -> str:
    """Names a class of a library that need not be imported. A role does not change it."""
    return f"{type(module).__module__}.{type(module).__name__}"


def is_patched(module: nn.Module, method: str = "forward") -> bool:
    """Whether its class has this method from another package, even one that copies the names."""
    kind = stock_class_of(module)
    home: str = getattr(getattr(kind, method), "__globals__", {}).get("__name__", "")
    if home == kind.__module__:
        return False
    # Where the package `kernels` is installed, transformers wraps its own classes with it.
    packages = ["kernels", *(base.__module__.split(".")[0] for base in kind.__mro__)]
    return home.split(".")[0] not in packages


def is_intercepted(module: nn.Module) -> bool:
    """Whether a call of it runs anyone else's code, so that it must get its stock arguments."""
    return bool(hooks_of(module)) or "forward" in vars(module) or is_patched(module)


def why_no_role(module: nn.Module) -> str | None:
    if "forward" in vars(module):
        return "its forward has been wrapped"
    if torch.nn.utils.parametrize.is_parametrized(module):
        return "it is parametrized"
    if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule):
        return "it is scripted or traced"
    return "it has been changed for another purpose" if role_of(module) else None


def give_role(module: nn.Module, role: Role) -> None:
    if role.method is not None:
        module.__class__ = _subclass(stock_class_of(module), role.method)
    vars(module)[_ROLE] = role
    role.begin(module)


def end_roles(model: nn.Module) -> None:
    for module in model.modules():
        vars(module).pop(REPORT, None)
        if role := vars(module).pop(_ROLE, None):
            role.end(module)
        if stock_class_of(module) is not type(module):
            module.__class__ = stock_class_of(module)


def parts_of(module: nn.Module) -> Iterator[nn.Module]:
    """All the modules beneath it, in a fraction of the time that `modules` takes to name them."""
    waiting = children_of(module)
    while waiting:
        part = waiting.pop()
        yield part
        waiting += children_of(part)


def is_being_recorded() -> bool:
    """By a compiler or a tracer, for which a decision made in Python would hold for all inputs."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]


def _subclass(stock: type, name: str) -> Any:  # noqa: ANN401
    return _subclass_around(stock, name, getattr(stock, name))


@functools.cache
def _subclass_around(stock: Any, name: str, stock_method: Method) -> Any:  # noqa: ANN401
    """It has the stock class's names, which libraries write to their files and look up."""

    @functools.wraps(stock_method)  # Trainer and generate read its signature.
    def method(self: nn.Module, /, *args: object, **kwargs: object) -> object:
        role, current = getattr(self, _ROLE, None), getattr(stock, name)
        # A new module of this type has no role, and a wrapper may hold this method past `revert`.
        # No role knows what a method does that has since been patched into the class.
        if role is None or role.method != name or current is not stock_method:
            return current(self, *args, **kwargs)
        return role.run(self, stock_method, *args, **kwargs)

    def train(self: nn.Module, /, *args: object, **kwargs: object) -> object:
        result = stock.train(self, *args, **kwargs)
        if self.training and (role := role_of(self)):
            role.start_training()
        return result

    def reduce(self: nn.Module, protocol: int) -> tuple[object, ...]:
        parts: tuple[object, ...] = stock.__reduce_ex__(self, max(protocol, 2))
        return (_blank, (stock, name), *parts[2:]) if stock_class_of(self) is stock else parts

    def refuse_scripting(self: nn.Module) -> NoReturn:
        raise TypeError(
            f"torch.jit.script cannot take a {stock.__name__} that attnops.optimize has changed. "
            "Call attnops.revert first. attnops.convert gives a model that it can take"
        )

    members = {
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        "__doc__": stock.__doc__,
        "__reduce_ex__": reduce,
        "__prepare_scriptable__": refuse_scripting,
        "train": train,
        name: method,
        _ROLE: None,
        _STOCK: stock,
    }
    return type(stock)(stock.__name__, (stock,), members)


def _blank(stock: type, method: str) -> object:
    """Pickles name this function."""
    return object.__new__(_subclass(stock, method))
