"""Keeps the sequences of a packed row apart when a Hugging Face model also fills a cache.

transformers splits a row by its `position_ids` only if there is no cache, and a decoder makes an
empty one by default.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnops._transformers.packing import require

_IS_SPLIT = "_attnops_is_split"


class _Latest:
    """Holds a cache from the preparing of a mask to its making."""

    cache: object = None


_of_this_thread = threading.local()
# A compiler sets and clears it within one graph, so no thread ever finds a cache there.
_of_this_graph = _Latest()


def split_beside(
    cache: Any,  # noqa: ANN401
    positions: Tensor | None,
    number_sequences: Callable[[], Tensor | None],
) -> Tensor | None:
    """Each token's sequence number, (B, L), if the positions split the rows despite a cache."""
    _latest().cache = cache
    if cache is None or not hasattr(cache, "get_seq_length"):
        return None
    is_empty = _is_empty(cache.get_seq_length())
    _refuse_going_on(cache, is_empty)
    if is_empty is False or positions is None or positions.is_meta:
        return None
    numbers = number_sequences()
    if numbers is None:
        return None
    is_split = numbers[:, -1].any()
    if getattr(cache, "is_compileable", False):
        require(
            ~(is_split & is_empty),
            "a row that position_ids split into several sequences cannot fill a static cache. "
            "Pass use_cache=False",
        )
        return None
    setattr(cache, _IS_SPLIT, is_split)
    return numbers


def take_latest_cache() -> object:
    """That of the mask which this thread is making."""
    latest = _latest()
    cache, latest.cache = getattr(latest, "cache", None), None
    return cache


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def _is_exporting() -> bool:
    """Run and not traced, since PyTorch 2.11 traces this call as true under torch.compile too."""
    return bool(torch.compiler.is_exporting())


def _latest() -> Any:  # noqa: ANN401
    if _is_exporting():
        return _Latest()  # An exported program changes no Python object.
    return _of_this_graph if torch.compiler.is_dynamo_compiling() else _of_this_thread


def mark_as_split(cache: object, starts: Tensor, length: int) -> None:
    """For cumulative lengths, which only the attention sees. They may fall on the rows' ends."""
    if cache is not None:
        setattr(cache, _IS_SPLIT, (starts % length).any() | getattr(cache, _IS_SPLIT, False))


def _is_empty(length: int | Tensor) -> bool | Tensor:
    """A static cache's length is a tensor. A compiler decides a symbolic one only at a branch."""
    if isinstance(length, Tensor):
        return length == 0
    if length > 0:  # noqa: SIM103
        return False
    return True


def _refuse_going_on(cache: object, is_empty: bool | Tensor) -> None:
    is_split = getattr(cache, _IS_SPLIT, None)
    if is_split is None:
        return
    if is_empty is True:
        setattr(cache, _IS_SPLIT, torch.zeros_like(is_split))
        return
    require(
        ~is_split | is_empty,
        "the cache must hold one sequence in each row, got one that a packed row has filled, so "
        "new tokens would see all of its sequences. Fill it from a padded batch instead",
    )
