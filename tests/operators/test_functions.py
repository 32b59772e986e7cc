"""The package's functions are the operators."""

import inspect

import pytest
import torch
from samples import FUNCTION_SAMPLE_NAMES, make_samples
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


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "flex_attention"])
def test_arguments_are_the_schema_s(name):
    parameters = inspect.signature(getattr(attnops, name)).parameters.values()
    schema = getattr(torch.ops.attnops, name).default._schema
    assert [(p.name, p.default) for p in parameters] == [
        (a.name, a.default_value if a.has_default_value() else inspect.Parameter.empty)
        for a in schema.arguments
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, script], ids=["eager", "scripted"])
@pytest.mark.parametrize("name", FUNCTION_SAMPLE_NAMES)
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


@pytest.mark.parametrize(
    ("name", "arguments", "fault"),
    [
        (
            "attention",
            {"key_lengths": [3, 4]},
            "key_lengths must be a Tensor or None, got list [3, 4]",
        ),
        ("attention", {"window_left": 1.5}, "window_left must be an int or None, got float 1.5"),
        ("attention", {"query": None}, "query must be a Tensor, got NoneType None"),
        ("attention_with_lse", {"score": None}, "score must be a str, got NoneType None"),
        (
            "graph_attention",
            {"edge_index": [[0], [1]]},
            "edge_index must be a Tensor, got list [[0], [1]]",
        ),
        (
            "neighborhood_attention",
            {"kernel_size": 3},
            "kernel_size must be a list of int, got int 3",
        ),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(name, arguments, fault):
    inputs = dict.fromkeys(["query", "key", "value"], torch.randn(2, 2, 4, 8))
    with pytest.raises(RuntimeError) as error:
        getattr(attnops, name)(**inputs | arguments)
    assert str(error.value) == f"attnops::{name}: {fault}"


@pytest.mark.parametrize(
    "name",
    [
        "attention",
        "attention_packed",
        "attention_weights",
        "graph_attention",
        "neighborhood_attention",
    ],
)
def test_help_explains_every_option(name):
    function = getattr(attnops, name)
    text = function.__doc__ + attnops.attention.__doc__
    assert [x for x in inspect.signature(function).parameters if f" {x}: " not in text] == []
