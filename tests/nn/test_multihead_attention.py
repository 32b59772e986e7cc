"""attnops.nn.MultiheadAttention beside torch.nn's, in float64."""

import inspect
import random

import pytest
import torch
from skips import script
from torch.testing import assert_close

import attnops

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*deprecated", "ignore:Support for mismatched"
)

BATCH, HEADS, QUERIES, WIDTH = 3, 2, 5, 8


def random_mask(pick, *shape):
    """The first key stays visible, since torch.nn gives NaN to a query that sees none."""
    if pick([False, True]):
        return torch.randn(shape, dtype=torch.float64, requires_grad=True)
    return (torch.rand(shape) < 0.4).index_fill(-1, torch.tensor(0), False)


def random_call(seed):
    """The constructor's arguments, then forward's."""
    torch.manual_seed(seed)
    pick = random.Random(seed).choice
    kind = pick(["self", "cross", "other widths"])
    options = {name: pick([False, True]) for name in ("bias", "batch_first")}
    options |= {name: pick([False, False, True]) for name in ("add_bias_kv", "add_zero_attn")}
    options |= {"kdim": 3, "vdim": 6} if kind == "other widths" else {}
    batch = pick([[], [BATCH], [BATCH]])
    keys = QUERIES if kind == "self" else 7

    def features(length, width):
        shape = [*batch, length] if options["batch_first"] else [length, *batch]
        return torch.randn(*shape, width, dtype=torch.float64, requires_grad=True)

    call = dict.fromkeys(["query", "key", "value"], features(QUERIES, WIDTH))
    if kind != "self":
        call["key"] = features(keys, options.get("kdim", WIDTH))
        call["value"] = features(keys, options.get("vdim", WIDTH))
    call |= {name: pick([False, True]) for name in ("need_weights", "average_attn_weights")}
    if pick([False, True]):
        call["key_padding_mask"] = random_mask(pick, *batch, keys)
    mask = pick([None, "shared", "by head", "causal"])
    if mask == "causal":
        call["attn_mask"] = torch.ones(QUERIES, keys, dtype=torch.bool).triu(1)
        call["is_causal"] = True
    elif mask:
        heads = [HEADS * (BATCH if batch else 1)] if mask == "by head" else []
        call["attn_mask"] = random_mask(pick, *heads, QUERIES, keys)
    return options, call


def module_pair(**options):
    theirs = torch.nn.MultiheadAttention(WIDTH, HEADS, dtype=torch.float64, **options)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    ours = attnops.nn.MultiheadAttention(WIDTH, HEADS, dtype=torch.float64, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def with_gradients(module, call, results):
    inputs = [x for x in call.values() if getattr(x, "requires_grad", False)]
    loss = sum(x.square().sum() for x in results if x is not None)
    return results, torch.autograd.grad(loss, [*inputs, *module.parameters()])


@pytest.mark.parametrize("seed", range(120))
def test_results_and_gradients_are_torch_s(seed):
    options, call = random_call(seed)
    ours, theirs = module_pair(**options)
    # Asked for weights, torch.nn uses plain operators.
    output, weights = theirs(**call | {"need_weights": True})
    expected = with_gradients(theirs, call, (output, weights if call["need_weights"] else None))
    if seed % 6 == 0:
        ours = script(ours)
    assert_close(with_gradients(ours, call, ours(**call)), expected)
    if call.get("is_causal"):
        assert_close(ours(**call | {"attn_mask": None}), expected[0])


@pytest.mark.parametrize("options", [{}, {"kdim": 3, "add_bias_kv": True}])
def test_arguments_and_first_weights_are_torch_s(options):
    states, names = [], []
    for kind in (attnops.nn.MultiheadAttention, torch.nn.MultiheadAttention):
        torch.manual_seed(0)
        module = kind(WIDTH, HEADS, **options)
        module._reset_parameters()
        states.append(module.state_dict())
        names.append(
            [(p.name, p.default) for p in inspect.signature(module.forward).parameters.values()]
        )
    assert_close(*states)
    assert names[0] == names[1]


def test_a_fully_padded_sample_attends_to_nothing():
    ours, _ = module_pair(batch_first=True)
    x = torch.randn(1, 4, WIDTH, dtype=torch.float64)
    output, weights = ours(x, x, x, key_padding_mask=torch.ones(1, 4, dtype=torch.bool))
    assert_close(output, ours.out_proj.bias.expand_as(x))
    assert not weights.any()


def test_dropout_applies_in_training_alone():
    ours, theirs = module_pair(dropout=1.0)
    x = torch.randn(4, WIDTH, dtype=torch.float64)
    assert_close(ours(x, x, x)[0], ours.out_proj.bias.expand_as(x))
    assert_close(ours.eval()(x, x, x), theirs.eval()(x, x, x))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"query": torch.ones(8)}, "2 or 3 axes, got 1 and 3"),
        ({"query": torch.ones(5, 3, 7)}, r"query must have shape \[5, 3, 8\], got \[5, 3, 7\]"),
        ({"key": torch.ones(5, 1, 8)}, r"key must have shape \[5, 3, 8\], got \[5, 1, 8\]"),
        ({"value": torch.ones(4, 3, 8)}, r"value must have shape \[5, 3, 8\]"),
        ({"attn_mask": torch.ones(3, 5, 5)}, r"attn_mask must have shape \[6, 5, 5\]"),
        ({"attn_mask": torch.ones(5, 5).int()}, "attn_mask must be bool or floating point"),
        ({"key_padding_mask": torch.ones(5, 3)}, r"key_padding_mask must have shape \[3, 5\]"),
    ],
)
def test_bad_input_is_named(wrong, message):
    call = dict.fromkeys(["query", "key", "value"], torch.ones(5, 3, 8)) | wrong
    with pytest.raises((TypeError, ValueError), match=message):
        attnops.nn.MultiheadAttention(8, 2)(**call)
