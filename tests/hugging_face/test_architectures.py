"""Tiny random models of many architectures, on attnops beside their own eager attention.

The sample has those that architectures.txt marks with a star, and --full has all that it lists.
With ATTNOPS_ARCHITECTURES=all, it tries each one that the installed transformers has.
"""

import inspect
import os
import warnings

import pytest
import torch
from kernel_calls import KernelCalls
from tiny_models import KINDS, LENGTH, LISTED, tiny_config, tiny_inputs, tiny_model
from torch.utils._pytree import tree_flatten
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import attnops

attnops.register_transformers()

TRIES_ALL = os.environ.get("ATTNOPS_ARCHITECTURES") == "all"
# They call logical_not() on the mask, which is only right for sdpa's.
WRONG_IN_EAGER = {"nemotron_asr_streaming_encoder", "parakeet_encoder"}


def features(output, is_real=None):
    """The model's float results. Those at padded positions mean nothing."""
    tensors = [x for x in tree_flatten(dict(output))[0] if torch.is_tensor(x)]
    tensors = [x for x in tensors if x.is_floating_point()]
    if is_real is None:
        return tensors
    by_position = [x for x in tensors if x.dim() == 3]
    if by_position and by_position[0].shape[:2] == is_real.shape:
        return [by_position[0][is_real]]
    if is_real.size(1) == LENGTH or not by_position:
        return tensors[:1]
    # Speech is cut into fewer frames than its mask has, and either way the first ones are real.
    return [by_position[0][0], by_position[0][1, :2]]


def unpadded(model, inputs, _):
    return features(model(**inputs))


def gradients(model, inputs, length):
    results = padded_right(model, inputs, length) if length else unpadded(model, inputs, length)
    loss = (results[0] * torch.arange(results[0].numel()).sin().view_as(results[0])).sum()
    parameters = [p for p in model.parameters() if p.requires_grad]
    found = torch.autograd.grad(loss, parameters, allow_unused=True, materialize_grads=True)
    return [torch.cat([gradient.flatten() for gradient in found])]


def padded_right(model, inputs, length):
    is_real = torch.arange(length) < torch.tensor([[length], [length * 7 // 12]])
    return features(model(**inputs, attention_mask=is_real.long()), is_real)


def padded_left(model, inputs, _):
    is_real = torch.arange(LENGTH) >= torch.tensor([[0], [5]])
    return features(model(**inputs, attention_mask=is_real.long()), is_real)


@torch.no_grad()
def cached(model, inputs, _):
    name = "decoder_input_ids" if "decoder_input_ids" in inputs else "input_ids"
    results, state = [], {}
    for tokens in inputs[name].split([5, inputs[name].size(1) - 6, 1], 1):
        output = model(**inputs | {name: tokens}, **state, use_cache=True)
        key = (
            "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        )
        state = {key: getattr(output, key, None) or output.past_key_values}
        results += features(output)[:1]
    return results


def packed(model, inputs, _):
    positions = torch.cat([torch.arange(5), torch.arange(LENGTH - 5)]).expand(2, -1)
    return features(model(**inputs, position_ids=positions, use_cache=False))


def scenarios_for(model, inputs, length):
    names = inspect.signature(model.forward).parameters
    has_cache = getattr(model.config, "use_cache", False) and names.keys() & {
        "cache",
        "past_key_values",
    }
    is_decoder = getattr(model.config, "is_decoder", True) or "decoder_input_ids" in inputs
    applies = {
        unpadded: True,
        padded_right: length,
        padded_left: length == LENGTH,
        cached: has_cache and is_decoder and "pixel_values" not in inputs,
        packed: "position_ids" in names and list(inputs) == ["input_ids"],
        gradients: True,
    }
    return [scenario for scenario, does in applies.items() if does]


def reference_results(kind):
    config = tiny_config(kind)
    reference = tiny_model(config, "eager")
    if kind in WRONG_IN_EAGER:
        reference.set_attn_implementation("sdpa")
    inputs, length = tiny_inputs(reference)
    results = {}
    for scenario in scenarios_for(reference, inputs, length):
        torch.manual_seed(2)
        results[scenario] = scenario(reference, inputs, length)
        assert results[scenario]
        assert all(x.isfinite().all() for x in results[scenario])
    return config, inputs, length, results


def test_the_full_list_is_long():
    assert len({word.rstrip("*") for word in LISTED}) >= 120


@pytest.mark.parametrize("kind", sorted(MODEL_MAPPING_NAMES) if TRIES_ALL else KINDS)
def test_it_equals_eager(kind):
    try:
        config, inputs, length, expected = reference_results(kind)
    except Exception as error:
        if not TRIES_ALL:
            raise
        pytest.skip(f"eager cannot run a tiny {kind}: {type(error).__name__}: {error}"[:200])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = tiny_model(config, "attnops")
        except KeyError as error:
            if not TRIES_ALL or error.args != ("attnops",):
                raise
            pytest.skip(f"{kind} takes only transformers' own back ends")
        for scenario, right in expected.items():
            torch.manual_seed(2)
            for got, wanted in zip(scenario(model, inputs, length), right, strict=True):
                error, size = (got - wanted).abs().max(), wanted.abs().max()
                assert error <= 5e-4 * size, f"{scenario.__name__}: off by {error} of {size}"
        with KernelCalls() as spy:
            model(**inputs)
    ours = [str(warning.message) for warning in caught if "attnops" in str(warning.message)]
    # A model of several parts may call us only in one that these inputs do not reach.
    if spy.calls or ours or not config.sub_configs:
        assert ["has no effect" in message for message in ours] == ([] if spy.calls else [True]), (
            ours
        )
