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
from typing import Any

from torch import Tensor, nn

from attnops._optimize.words import words_in
from attnops._roles import stock_class_of

# The libraries whose functions are searched for what they call in turn.
_SEARCHED = frozenset({"peft", "sentence_transformers", "transformers"})
_IMPORTED = frozenset({"accelerate", "huggingface_hub", "kernels", "numpy", "packaging", "torch"})
# `unittest` is left out for its mocks.
_TRUSTED = (_SEARCHED | _IMPORTED | sys.stdlib_module_names | {"attnops"}) - {"unittest"}
# These hold code, and cannot be called themselves.
_WRAPPERS = property, classmethod, functools.partialmethod


def patches_in(parts: Iterable[nn.Module]) -> set[str]:
    """Each is "Owner.name, with code from where", so a second patch of a name is another."""
    kinds = {part: stock_class_of(part) for part in parts}
    cached = _cached_search(frozenset(kinds.values()))
    if not cached or not cached[0].holds():
        cached[:] = [_Search(kinds.values())]
    search = cached[0]
    patches = set(search.patches)
    for part, kind in kinds.items():
        for name in search.words.intersection(vars(part)):
            if callable(value := vars(part)[name]):
                patches.update(_patches(kind.__name__, name, value))
    return patches


@functools.lru_cache(maxsize=32)
def _cached_search(_: frozenset[type]) -> list["_Search"]:
    return []


class _Search:
    """Follows each word of the classes' `forward` to every method or global of that name."""

    def __init__(self, kinds: Iterable[type]) -> None:
        self.classes = {base: vars(base) for kind in kinds for base in kind.__mro__[:-1]}
        self.words: set[str] = set()
        self.patches: set[str] = set()
        self._codes: dict[FunctionType, object] = {}
        # Every look-up that found code, with its result. A new method changes its class's size.
        self._places: list[Mapping[str, Any]] = []
        self._names: list[str] = []
        self._values: list[object] = []
        self._seen: set[tuple[int, str]] = set()
        self._sizes = list(map(len, self.classes.values()))
        for word in ("__call__", "forward"):
            self._follow_attribute(word)

    def holds(self) -> bool:
        """Every call of a model asks, so the loops run in C."""
        values = map(operator.getitem, self._places, self._names)
        codes = map(getattr, self._codes, repeat("__code__"))
        try:
            return (
                list(map(len, self.classes.values())) == self._sizes
                and all(map(operator.is_, values, self._values))
                and all(map(operator.is_, codes, self._codes.values()))
            )
        except KeyError:
            return False

    def _follow_attribute(self, word: str) -> None:
        # A model has a `to` and a `float` too, but in a call it is a tensor that gets them.
        if word not in self.words and not callable(vars(Tensor.__base__).get(word)):
            self.words.add(word)
            for base, members in self.classes.items():
                self._look_up(base.__name__, members, word)

    def _look_up(self, owner: str, place: Mapping[str, Any], name: str) -> None:
        if name not in place or (id(place), name) in self._seen:
            return
        self._seen.add((id(place), name))
        value = place[name]
        if not callable(value) and not isinstance(value, _WRAPPERS):
            return
        self._places.append(place)
        self._names.append(name)
        self._values.append(value)
        self.patches.update(_patches(owner, name, value))
        for function in _callables_in(value):
            if inspect.isfunction(function) and function not in self._codes:
                self._codes[function] = function.__code__
                # PyTorch's layers call its functions, and what those call is its own business.
                if _home_of(function).startswith("torch.nn.modules.") or (
                    _package_of(function) in _SEARCHED
                ):
                    self._search(function)

    def _search(self, function: FunctionType) -> None:
        words = set(words_in(function.__code__))
        places, visited = [function.__globals__], {id(function.__globals__)}
        for place in places:  # It grows by the modules that are named, as in `nn.functional.relu`.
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
    return found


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
