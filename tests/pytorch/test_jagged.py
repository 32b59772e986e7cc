"""Jagged nested tensors, against PyTorch in float64 on each sequence alone."""

import pytest
import torch
from kernel_calls import KernelCalls
from torch.nested import nested_tensor_from_jagged
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing import assert_close

import attnops

QUERIES, KEYS = torch.tensor([0, 3, 3, 8]), torch.tensor([0, 2, 6, 7])


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def jagged_heads(tokens, starts):
    return nested_tensor_from_jagged(tokens, starts).transpose(1, 2)


def each(tokens, starts):
    return tokens.tensor_split(starts[1:-1])


def with_gradients(tokens, leaves):
    return tokens, *torch.autograd.grad(tokens.sin().sum(), leaves)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_reads_the_values_in_place(is_causal):
    q, k, v = leaves = leaf(8, 4, 5), leaf(7, 2, 5), leaf(7, 2, 3)
    inputs = jagged_heads(q, QUERIES), jagged_heads(k, KEYS), jagged_heads(v, KEYS.clone())
    options = {"is_causal": is_causal, "enable_gqa": True}
    with KernelCalls() as spy:
        attnops.attention(*inputs, **options)
    (call,) = spy.calls
    assert [call[name].data_ptr() for name in ("query", "key", "value")] == [
        x.data_ptr() for x in leaves
    ]
    out = attnops.attention(*inputs, **options)
    assert out.shape == (*inputs[0].shape[:3], 3)
    alone = [
        sdpa(*(x.transpose(0, 1) for x in parts), **options).transpose(0, 1)
        for parts in zip(each(q, QUERIES), each(k, KEYS), each(v, KEYS), strict=True)
    ]
    actual = with_gradients(out.transpose(1, 2).values(), leaves)
    assert_close(actual, with_gradients(torch.cat(alone), leaves))


def test_dense_queries_pool_jagged_keys():
    query, keys = leaf(3, 2, 4, 5), leaf(7, 2, 5)
    heads = [x.transpose(0, 1) for x in each(keys, KEYS)]
    expected = torch.stack([sdpa(q, k, k) for q, k in zip(query, heads, strict=True)])
    assert_close(attnops.attention(query, *2 * [jagged_heads(keys, KEYS)]), expected)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_converted_layer(compiles):
    layer = torch.nn.TransformerDecoderLayer(8, 2, 16, 0.0, batch_first=True).double()
    x, memory = leaves = leaf(8, 8), leaf(7, 8)
    pairs = zip(each(x, QUERIES), each(memory, KEYS), strict=True)
    expected = with_gradients(torch.cat([layer(*pair) for pair in pairs if len(pair[0])]), leaves)
    attnops.convert(layer)
    run = torch.compile(layer, backend="aot_eager") if compiles else layer
    out = run(nested_tensor_from_jagged(x, QUERIES), nested_tensor_from_jagged(memory, KEYS))
    assert_close(with_gradients(out.values(), leaves), expected)


def test_what_does_not_apply_is_refused():
    rows = nested_tensor_from_jagged(leaf(8, 4), QUERIES)
    x, other = jagged_heads(leaf(8, 2, 4), QUERIES), jagged_heads(leaf(8, 2, 4), KEYS)
    holes = torch.nested.narrow(leaf(3, 5, 2, 4), 1, 0, KEYS.diff(), layout=torch.jagged)
    module = attnops.nn.MultiheadAttention(4, 2, batch_first=True).double()
    for call, message in [
        (lambda: attnops.attention(x, x, x, torch.ones(8, 8)), "attn_mask must be None"),
        (lambda: attnops.attention(x, x, x, query_offset=2), "query_offset must be 0, got 2"),
        (lambda: attnops.attention(x, x, other), r"key's lengths, \[3, 0, 5\], got \[2, 4, 1\]"),
        (lambda: attnops.attention(x.transpose(1, 2), x, x), r"\(batch, heads, length, depth\)"),
        (lambda: attnops.attention(holes.transpose(1, 2), x, x), "holes"),
        (lambda: module(rows, rows, rows), "need_weights must be False, got True"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
