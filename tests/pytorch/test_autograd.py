"""Derivatives against finite differences, and autograd's other features."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples, outputs_and_gradients
from torch import Tensor
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

both_orders = pytest.mark.parametrize("check", [gradcheck, gradgradcheck], ids=["first", "second"])


def with_one_dropout_mask(function: Callable[..., Any]) -> Callable[..., Any]:
    def seeded(*inputs: Tensor) -> Any:
        torch.default_generator.manual_seed(2)
        return function(*inputs)

    return seeded


@both_orders
@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_derivatives(name: str, check: Callable[..., bool]) -> None:
    function, inputs = make_samples(torch.float64)[name].as_function()
    assert check(with_one_dropout_mask(function), inputs)


@both_orders
@pytest.mark.parametrize("score", ["dot", "cosine"])
def test_one_tensor_as_query_key_and_value(score: str, check: Callable[..., bool]) -> None:
    def self_attention(x: Tensor) -> Any:
        return torch.ops.attnops.attention_with_lse(x, x, x, dropout_p=0.2, score=score)

    x = torch.randn(1, 2, 4, 3, dtype=torch.float64, requires_grad=True)
    assert check(with_one_dropout_mask(self_attention), [x])


@both_orders
def test_queries_that_see_no_key(check: Callable[..., bool]) -> None:
    def attention(*inputs: Tensor) -> Any:
        return torch.ops.attnops.attention(*inputs, is_causal=True, query_offset=-2)

    inputs = [torch.randn(1, 4, 2, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert check(attention, inputs)


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("name", ["attention_dot", "with_lse_additive", "packed_cosine"])
def test_checkpointing_replays_dropout(name: str, use_reentrant: bool) -> None:
    function, inputs = make_samples(torch.float32)[name].as_function()
    expected = outputs_and_gradients(function, *inputs)

    torch.manual_seed(1)
    result = checkpoint(function, *inputs, use_reentrant=use_reentrant)
    outputs = [result] if isinstance(result, Tensor) else list(result)
    torch.rand(5)  # The replay must not depend on the generator's state by then.
    torch.autograd.backward([output.double().square().sum() for output in outputs])
    assert_close([*outputs, *(x.grad for x in inputs)], expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_inference_mode_gives_the_same_outputs(name: str) -> None:
    function, inputs = make_samples(torch.float32)[name].as_function()
    function = with_one_dropout_mask(function)
    expected = function(*inputs)
    with torch.inference_mode():
        assert_close(function(*inputs), expected, rtol=0, atol=0)


def test_changing_an_input_before_backward_is_noticed() -> None:
    query, key = torch.randn(4, 2, requires_grad=True), torch.randn(4, 2)
    output = torch.ops.attnops.attention(query, key, key)
    key.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_lowers_inputs_and_keeps_biases(dtype: torch.dtype) -> None:
    def attention(query: Tensor, key: Tensor, mask: Tensor) -> Any:
        return torch.ops.attnops.attention_with_lse(query, key, key, mask)

    def by_hand(query: Tensor, key: Tensor, mask: Tensor) -> Any:
        return attention(query.to(dtype), key.to(dtype), mask)

    inputs = [torch.randn(2, 5, 5, requires_grad=True) for _ in range(3)]
    actual = outputs_and_gradients(torch.autocast("cpu", dtype)(attention), *inputs)
    assert [x.dtype for x in actual] == [dtype] + 4 * [torch.float32]
    assert_close(actual, outputs_and_gradients(by_hand, *inputs), rtol=0, atol=0)
