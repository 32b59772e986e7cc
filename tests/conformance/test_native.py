"""Replacing the name scaled_dot_product_attention is the whole migration.

These tests compare meanings. Accuracy is tested in C++, against a reference of our own.
"""

import itertools
from typing import Any

import pytest
import torch
from samples import outputs_and_gradients
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

LEADING_AXES = [(), (1,), (3,), (1, 3), (2, 1), (2, 3), (3, 2), (2, 1, 1)]


def native(*args: Any, **kwargs: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*args, **kwargs)


def leaf(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def assert_same_meaning(*inputs: Any, **options: Any) -> None:
    """Both give the same output and gradients, or both refuse."""
    shapes = str([tuple(x.shape) for x in inputs if isinstance(x, Tensor)])
    try:
        expected = outputs_and_gradients(lambda *xs: native(*xs, **options), *inputs)
    except RuntimeError:
        with pytest.raises(RuntimeError, match="attnops::attention"):
            torch.ops.attnops.attention(*inputs, **options)
        return
    actual = outputs_and_gradients(lambda *xs: torch.ops.attnops.attention(*xs, **options), *inputs)
    assert_close(actual, expected, rtol=1e-12, atol=1e-12, msg=lambda text: f"{shapes}: {text}")


@pytest.mark.parametrize("query_axes", LEADING_AXES, ids=str)
def test_inputs_broadcast_alike(query_axes: tuple[int, ...]) -> None:
    for key_axes, value_axes in itertools.product(LEADING_AXES, repeat=2):
        assert_same_meaning(leaf(*query_axes, 4, 3), leaf(*key_axes, 5, 3), leaf(*value_axes, 5, 2))


@pytest.mark.parametrize("mask_axes", LEADING_AXES, ids=str)
def test_masks_broadcast_alike(mask_axes: tuple[int, ...]) -> None:
    inputs = leaf(2, 3, 4, 3), leaf(2, 3, 5, 3), leaf(2, 3, 5, 2)
    for rows, columns in [(4, 5), (1, 5), (4, 1), (5, 4)]:
        mask = leaf(*mask_axes, rows, columns)
        assert_same_meaning(*inputs, mask)
        assert_same_meaning(*inputs, mask > -0.5)


@pytest.mark.parametrize("batch", [(), (2,), (2, 2)], ids=str)
def test_grouped_heads_alike(batch: tuple[int, ...]) -> None:
    for key_heads, value_heads in itertools.product([1, 2, 3, 4, 6], repeat=2):
        key, value = leaf(*batch, key_heads, 5, 3), leaf(*batch, value_heads, 5, 2)
        assert_same_meaning(leaf(*batch, 6, 4, 3), key, value, enable_gqa=True)


@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (5, 5), (7, 3)])
def test_positional_causality_and_scale_alike(queries: int, keys: int) -> None:
    inputs = leaf(2, queries, 3), leaf(2, keys, 3), leaf(2, keys, 2)
    assert_same_meaning(*inputs, None, 0.0, True)
    assert_same_meaning(*inputs, None, 0.0, True, scale=0.3)
