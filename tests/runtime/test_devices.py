"""Each operator and each Python entry in float32 on a device, beside float64 on the CPU."""

import copy
from functools import partial

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples, outputs_and_gradients
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import attnops
from attnops import flash_attn as flash

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_agrees(device, function, *args, tolerance=1e-4, **kwargs):
    """In its results and its gradients. Tensors of float32 are widened for the CPU."""

    def results(place, dtype):
        tensors = []

        def moved(x):
            copied = x.detach().to(place, dtype(x), copy=True)
            tensors.append(copied.requires_grad_(x.requires_grad))
            return copied

        own_args, own_kwargs = tree_map_only(Tensor, moved, (args, kwargs))
        if not any(x.requires_grad for x in tensors):
            return function(*own_args, **own_kwargs)
        return outputs_and_gradients(lambda *_: function(*own_args, **own_kwargs), *tensors)

    actual = results(device, lambda x: x.dtype)
    expected = results("cpu", lambda x: torch.float64 if x.is_floating_point() else x.dtype)
    assert {x.device.type for x in actual} == {device}
    assert_close(
        actual, expected, atol=tolerance, rtol=tolerance, check_device=False, check_dtype=False
    )


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_a_sample(device, name):
    """Without dropout, since each device draws a seed of its own."""
    sample = make_samples(torch.float32)[name]
    sample.kwargs.pop("dropout_p", None)
    assert_agrees(device, sample.op, *sample.args, **sample.kwargs)


def test_the_layers(device):
    def layers(x, weight, bias, scale):
        packed = attnops.pack_weight(weight, gated=True)
        y = attnops.linear(x, weight, bias, activation="silu", gated=True, packed=packed)
        return attnops.rms_norm(y, scale), attnops.layer_norm(y, scale, scale)

    assert_agrees(device, layers, *leaves((3, 5, 8), (12, 8), (12,), (6,)))


def test_cheaper_attention(device):
    q, k, v = torch.randn(3, 1, 2, 600, 64)
    assert_agrees(device, attnops.attention, q[:, :, :1], k.bfloat16(), v.bfloat16())
    assert_agrees(device, attnops.attention, q, k, v, precision="int8", tolerance=0.03)


def test_flex_attention_with_captured_tensors_and_a_block_mask(device):
    def attend(q, k, v, table, document):
        def score_mod(score, b, h, i, j):
            return score + table[h, i - j]

        def mask_mod(b, h, i, j):
            return document[i] == document[j]

        mask = attnops.create_block_mask(mask_mod, None, None, 300, 300, q.device)
        return attnops.flex_attention(q, k, v, score_mod, mask)

    assert_agrees(
        device, attend, *leaves(*[(1, 2, 300, 16)] * 3, (2, 600)), torch.arange(300) // 140
    )


def test_the_functions_of_flash_attention(device):
    starts = torch.tensor([0, 2, 7], dtype=torch.int32)
    packed = *leaves((7, 4, 8), (7, 2, 8), (7, 2, 8)), starts, starts, 5, 5
    assert_agrees(device, partial(flash.flash_attn_varlen_func, causal=True), *packed)
    assert_agrees(device, attnops.varlen_attn, *leaves(*[(7, 2, 8)] * 3), *packed[3:])

    def step(q, keys, values, k, v, lengths):
        out = flash.flash_attn_with_kvcache(q, keys, values, k, v, cache_seqlens=lengths)
        return out, keys, values

    q, k, v = torch.randn(3, 2, 1, 2, 8)
    assert_agrees(device, step, q, *torch.randn(2, 2, 9, 2, 8), k, v, starts[1:])


def test_an_optimized_model(device):
    """On a GPU, it must fall back on the stock code."""
    stock = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True, norm_first=True)

    def run(x):
        model = copy.deepcopy(stock).to(x)
        return (model if x.dtype == torch.float64 else attnops.optimize(model))(x)

    assert_agrees(device, run, *leaves((2, 9, 32)))
