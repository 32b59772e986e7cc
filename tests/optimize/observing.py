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
    """The list that it gives is filled at the end, with the name of each operator that ran."""
    calls = []
    with torch.autograd.profiler.profile() as profile:
        yield calls
    # The profiler's own tree of events takes longer to build than these models take to run.
    ends = {}
    for event in sorted(profile.kineto_results.events(), key=lambda x: x.start_ns()):
        if event.start_ns() >= ends.get(event.name(), 0):  # A redispatch is not another call.
            calls.append(event.name())
            ends[event.name()] = event.end_ns()


def has_dropped_padding(calls):
    return "attnops::attention_packed" in calls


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
