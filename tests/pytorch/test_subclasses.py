"""Tensor subclasses and tensors without their elements, in every argument of every operator."""

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples
from skips import script
from torch import Tensor
from torch.nn.attention.bias import CausalBias, causal_lower_right, causal_upper_left
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten


class Tagged(Tensor):
    """Its storage holds its values."""


class Wrapper(Tensor):
    """It has no storage, and hands each operator what `unwrap` gives."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = Tensor._make_wrapper_subclass(cls, inner.shape, inner.stride(), dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(Wrapper, lambda x: x.inner, (args, kwargs or {}))
        return operator(*args, **kwargs)


class Hollow(Wrapper):
    """It passes itself on to the kernels."""

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return operator(*args, **(kwargs or {}))


def freed(tensor):
    copy = tensor.clone()
    copy.untyped_storage().resize_(0)
    return copy


def calls_with_one_argument_changed(name, change):
    sample = make_samples(torch.float32)[name]
    leaves, structure = tree_flatten((sample.args, sample.kwargs))
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor):
            changed = [*leaves[:place], change(leaf.detach()), *leaves[place + 1 :]]

            def call(arguments=changed):
                torch.manual_seed(1)
                args, kwargs = tree_unflatten(arguments, structure)
                return sample.op(*args, **kwargs)

            yield call, lambda call=call: call(leaves)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.as_subclass(Tagged),
        Wrapper,
        lambda x: x if x.dtype == torch.bool else (-x)._neg_view(),
    ],
    ids=["subclass", "wrapper", "negated_view"],
)
def test_a_tensor_that_has_its_values_works(name, change):
    for call, plain_call in calls_with_one_argument_changed(name, change):
        assert_close(tree_map_only(Tagged, lambda x: x.as_subclass(Tensor), call()), plain_call())


@pytest.mark.parametrize("name", SAMPLE_NAMES)
@pytest.mark.parametrize(
    "change",
    [lambda x: x.as_subclass(CausalBias), Hollow, freed],
    ids=["placeholder", "hollow", "freed"],
)
def test_a_tensor_without_its_values_is_refused(name, change):
    for call, _ in calls_with_one_argument_changed(name, change):
        with pytest.raises(RuntimeError, match="must hold its values"):
            call()


def attend(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return torch.ops.attnops.attention(x, y, y, mask)


def attend_in_a_fork(x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
    return torch.jit.wait(torch.jit.fork(attend, x, y, mask))


ROUTES = {
    "plain": lambda: attend,
    "autocast": lambda: torch.autocast("cpu")(attend),
    "script": lambda: script(attend),
    "fork": lambda: script(attend_in_a_fork),
    "compile": lambda: torch.compile(attend, backend="aot_eager"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("make_bias", [causal_upper_left, causal_lower_right])
def test_a_causal_bias_is_refused_by_every_route(route, make_bias):
    x, y = torch.randn(2, 2, 2, 8, requires_grad=True), torch.randn(2, 2, 5, 8)
    # torch.compile itself refuses the class in its first call of a custom operator.
    refusal = r"attn_mask must hold its values.*is_causal=True|Multiple dispatch failed"
    with pytest.raises((RuntimeError, TypeError), match=refusal):
        ROUTES[route]()(x, y, make_bias(2, 5))
