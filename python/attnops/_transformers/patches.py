"""Finds code from elsewhere in what a model's call may run.

What is known about a family holds for its libraries' own code. A patch may mix positions only in
training or on a long row, which no trial shows.
"""

import functools
import inspect
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformers.utils.generic import GeneralInterface

from attnops._optimize.words import words_in
from attnops._roles import stock_class_of

# The libraries whose functions are searched for what they call in turn.
_SEARCHED = frozenset({"peft", "sentence_transformers", "transformers"})
_IMPORTED = frozenset({"accelerate", "huggingface_hub", "kernels", "numpy", "packaging", "torch"})
# `unittest` is left out for its mocks.
_TRUSTED = (_SEARCHED | _IMPORTED | sys.stdlib_module_names | {"attnops"}) - {"unittest"}
# These hold code, and cannot be called themselves.
_WRAPPERS = property, classmethod, functools.partialmethod
_TENSOR_MEMBERS = vars(Tensor)


class Code(NamedTuple):
    """Each text names a place and what is there, so other code in that place is another text."""

    patches: set[str]
    # The libraries' functions that modules hold as attributes, such as activations.
    functions: set[str]


def code_in(parts: Iterable[nn.Module]) -> Code:
    kinds = {part: stock_class_of(part) for part in parts}
    # PEFT's variants of LoRA are no modules.
    variants = (type(x) for part in kinds for x in vars(part).get("lora_variant", {}).values())
    classes = frozenset((*kinds.values(), *variants))
    cached = _cached_search(classes)
    if not cached or not cached[0].holds():
        cached[:] = [_Search(classes)]
    search = cached[0]
    code = Code(set(search.patches), set())
    for part, kind in kinds.items():
        for name in search.words.intersection(vars(part)):
            if callable(value := vars(part)[name]):
                code.patches.update(_patches(kind.__name__, name, value))
                if not name.startswith("_") and name != "forward":
                    code.functions.add(f"{kind.__name__}.{name}, which is now {_name_of(value)}")
    return code


@functools.lru_cache(maxsize=32)
def _cached_search(_: frozenset[type]) -> list[Any]:
    return []


class _Search:
    """Follows each word of the classes' `forward` to every method or global of that name."""

    def __init__(self, kinds: Iterable[type]) -> None:
        self.classes = {base: vars(base) for kind in kinds for base in kind.__mro__[:-1]}
        self.words: set[str] = set()
        self.patches: set[str] = set()
        self.codes: dict[FunctionType, object] = {}
        # Every look-up that found code, with its result.
        self.places: list[Mapping[str, Any]] = []
        self.names: list[str] = []
        self.values: list[object] = []
        self.seen: set[tuple[int, str]] = set()
        # A new name changes its place's size.
        self.watched: dict[int, Mapping[str, Any]] = {
            id(members): members for members in (*self.classes.values(), _TENSOR_MEMBERS)
        }
        for word in ("__call__", "forward"):
            self._follow_attribute(word)
        self.sizes = list(map(len, self.watched.values()))

    def holds(self) -> bool:
        """Every call of a model asks, so the loops run in C."""
        values = map(operator.getitem, self.places, self.names)
        codes = map(getattr, self.codes, repeat("__code__"))
        try:
            return (
                list(map(len, self.watched.values())) == self.sizes
                and all(map(operator.is_, values, self.values))
                and all(map(operator.is_, codes, self.codes.values()))
            )
        except KeyError:
            return False

    def _follow_attribute(self, word: str) -> None:
        # A model has a `to` and a `float` too, but in a call it is a tensor that gets them.
        if callable(vars(Tensor.__base__).get(word)):
            self._look_up("Tensor", _TENSOR_MEMBERS, word)
        elif word not in self.words:
            self.words.add(word)
            for base, members in self.classes.items():
                self._look_up(base.__name__, members, word)

    def _look_up(self, owner: str, place: Mapping[str, Any], name: str) -> None:
        if name not in place or (id(place), name) in self.seen:
            return
        self.seen.add((id(place), name))
        value = place[name]
        if isinstance(value, GeneralInterface):  # A model that drops padding has this back end.
            self._look_up(name, value, "sdpa")
        elif type(value) is dict and name.isupper():  # such as the table of losses
            for key in [key for key, entry in value.items() if callable(entry)]:
                self._note(name, value, key)
        if not callable(value) and not isinstance(value, _WRAPPERS):
            return
        self._note(owner, place, name)
        for function in _callables_in(value):
            if inspect.isfunction(function) and function not in self.codes:
                self.codes[function] = function.__code__
                is_layer = _home_of(function).startswith(
                    ("torch.nn.modules.", "torch.nn.functional")
                )
                if is_layer or _package_of(function) in _SEARCHED:
                    self._search(function)

    def _note(self, owner: str, place: Mapping[str, Any], name: str) -> None:
        self.places.append(place)
        self.names.append(name)
        self.values.append(place[name])
        self.patches.update(_patches(owner, name, place[name]))

    def _search(self, function: FunctionType) -> None:
        words = set(words_in(function.__code__))
        places, visited = [function.__globals__], {id(function.__globals__)}
        for place in places:  # It grows by the modules that are named, as in `nn.functional.relu`.
            self.watched[id(place)] = place
            for word in words.intersection(place):
                if not isinstance(module := place[word], ModuleType):
                    self._look_up(place["__name__"], place, word)
                elif id(vars(module)) not in visited and _package(module.__name__) in _TRUSTED:
                    visited.add(id(vars(module)))
                    places.append(vars(module))
        for word in words:
            self._follow_attribute(word)


def _patches(owner: str, name: str, value: object) -> Iterator[str]:
    for part in _callables_in(value):
        if _package_of(part) not in _TRUSTED:
            line = f", line {part.__code__.co_firstlineno}" if inspect.isfunction(part) else ""
            yield f"{owner}.{name}, with code from {_home_of(part)}{line}"


def _callables_in(value: object) -> list[Any]:
    """It, and all that it wraps."""
    found: list[Any] = []
    waiting: list[Any] = [value]
    while waiting:
        match item := waiting.pop():
            case property():
                waiting.append(item.fget)
            case classmethod() | staticmethod():
                waiting.append(item.__func__)
            case functools.partial() | functools.partialmethod():
                waiting += [item.func, *item.args, *item.keywords.values()]
            case _ if inspect.ismethod(item):
                waiting.append(item.__func__)
            case _ if callable(item) and not any(item is x for x in found):
                found.append(item)
                waiting.append(inspect.getattr_static(item, "__wrapped__", None))
                if inspect.isfunction(item):
                    waiting += _closed_over_by(item)
                elif isinstance(item, nn.Module):  # With `kernels`, some functions become these.
                    waiting.append(item.forward)
    return found


def _name_of(value: Any) -> str:  # noqa: ANN401
    if isinstance(value, functools.partial):
        return f"{_name_of(value.func)} with {value.args} and {value.keywords}"
    return getattr(value, "__qualname__", type(value).__qualname__)


def _closed_over_by(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # A variable that was never set.
            continue


def _home_of(item: Any) -> str:  # noqa: ANN401
    """The module that wrote it. `functools.wraps` copies names, and `exec` borrows globals."""
    if inspect.isfunction(item):
        home: str = item.__globals__.get("__name__", "")
        is_borrowed = _package(home) in _SEARCHED and (
            item.__code__.co_filename != item.__globals__.get("__file__")
        )
        return item.__code__.co_filename if is_borrowed else home
    return (item if isinstance(item, type) else type(item)).__module__


def _package_of(item: object) -> str:
    return _package(_home_of(item))


def _package(module: str) -> str:
    return module.partition(".")[0]
