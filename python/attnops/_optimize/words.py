"""What a module's code mentions, which says what it may call without running it."""

import functools
import inspect
from collections.abc import Iterator
from types import CodeType


@functools.cache
def words_of(kind: type) -> frozenset[str]:
    """The names and strings in a class's methods, and in the functions that those name.

    A function of PyTorch counts by its own name, whatever it was imported as.
    """
    words: set[str] = set()
    methods = [
        inspect.unwrap(method)
        for base in kind.__mro__
        if not base.__module__.startswith(("torch.", "transformers.modeling_utils", "builtins"))
        for method in vars(base).values()
        if inspect.isfunction(method)
    ]
    for method in filter(inspect.isfunction, methods):
        for word in words_in(method.__code__):
            words.add(word)
            named = method.__globals__.get(word)
            if inspect.isbuiltin(named):
                words.add(named.__name__)
            elif inspect.isfunction(named) and inspect.isfunction(helper := inspect.unwrap(named)):
                words.update(words_in(helper.__code__))
    return frozenset(words)


def words_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        for part in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(part, str):
                yield part
            elif isinstance(part, CodeType):
                yield from words_in(part)
