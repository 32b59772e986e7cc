"""The switch that sends PyTorch's own attention through attnops. See docs/reference/switch.md."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch


class ActivationCounts(NamedTuple):
    """The forward calls that attnops took, and by reason those that it passed on to PyTorch."""

    taken: int
    passed: dict[str, int]


def activate(*, cuda: bool = False) -> None:
    """Turns the switch on in every thread, until `deactivate` has been called as often."""
    torch.ops.attnops._activate(cuda, False)


def deactivate() -> None:
    """Undoes the latest `activate`, or ATTNOPS_ACTIVATE. Without one, it does nothing."""
    torch.ops.attnops._deactivate()


@contextmanager
def activated(*, cuda: bool = False) -> Iterator[None]:
    """Holds the switch on in every thread, whatever calls `deactivate`."""
    torch.ops.attnops._activate(cuda, True)
    try:
        yield
    finally:
        torch.ops.attnops._leave_activated(cuda)


def activation_counts(*, reset: bool = False) -> ActivationCounts:
    """Since the library was loaded, or since the last reset."""
    return ActivationCounts(*torch.ops.attnops._activation_counts(reset))
