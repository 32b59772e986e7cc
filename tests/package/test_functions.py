"""The package's functions are the operators."""

import inspect

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples
from skips import script
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.testing import assert_close

import attnops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

OPERATORS = sorted(
    name.removeprefix("attnops::")
    for name in torch._C._dispatch_get_all_op_names()
    if name.startswith("attnops::") and not name.startswith("attnops::_")
)


@pytest.mark.parametrize("name", OPERATORS)
def test_arguments_are_the_schema_s(name):
    parameters = inspect.signature(getattr(attnops, name)).parameters.values()
    schema = getattr(torch.ops.attnops, name).default._schema
    assert [(p.name, p.default) for p in parameters] == [
        (a.name, a.default_value if a.has_default_value() else inspect.Parameter.empty)
        for a in schema.arguments
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, script], ids=["eager", "scripted"])
@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_every_argument_arrives(name, wrap):
    sample = make_samples(torch.float32)[name]
    function = wrap(getattr(attnops, sample.op.name().removeprefix("attnops::")))
    results = []
    for way in (function, sample.op):
        torch.manual_seed(1)
        results.append(way(*sample.args, **sample.kwargs))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("make_bias", [causal_upper_left, causal_lower_right])
def test_a_causal_bias_means_what_it_does_to_sdpa(make_bias):
    q, (k, v), bias = torch.randn(2, 2, 2, 8), torch.randn(2, 2, 2, 5, 8), make_bias(2, 5)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, bias)
    assert_close(attnops.attention(q, k, v, bias), expected)
    assert_close(attnops.attention_with_lse(q, k, v, bias)[0], expected)
    assert_close(attnops.attention_weights(q, k, bias) @ v, expected)
    assert_close(torch.compile(attnops.attention, backend="aot_eager")(q, k, v, bias), expected)


def test_the_module_refuses_a_causal_bias():
    x, y = torch.randn(2, 1, 8), torch.randn(5, 1, 8)
    with pytest.raises(RuntimeError, match="got a CausalBias"):
        attnops.nn.MultiheadAttention(8, 2)(x, y, y, attn_mask=causal_lower_right(2, 5))
