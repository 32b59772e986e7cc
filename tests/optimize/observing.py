"""Shows what an optimized model runs on, in ways that the model cannot notice.

A hook or a dispatch mode would make it keep its padding.
"""

from contextlib import contextmanager

import torch
from torch.utils._pytree import tree_leaves

import attnops
from attnops._roles import role_of


@contextmanager
def operators():
    """The list that it gives is filled at the end, with each operator's name and input shapes."""
    calls = []
    with torch.profiler.profile(record_shapes=True) as profile:
        yield calls
    calls += [(event.name, event.input_shapes) for event in profile.events()]


def count(calls, name):
    return sum(called == name for called, _ in calls)


def has_dropped_padding(calls):
    return count(calls, "attnops::attention_packed") > 0


def packed_bytes(linear):
    copy = role_of(linear).copy
    return 0 if copy is None else attnops.packed_size(copy.packed)


def gradients_of(model, loss):
    parameters = [p for p in model.parameters() if p.requires_grad]
    found = torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in found])


def assert_same(ours, stock, share=2e-4):
    """Each tensor, to within a share of its largest element."""
    for got, wanted in zip(tree_leaves(ours), tree_leaves(stock), strict=True):
        if not torch.is_tensor(wanted):
            assert type(got) is type(wanted)
            continue
        size = wanted[wanted.isfinite()].abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(got, wanted, rtol=0, atol=share * size + 1e-6)
