"""ONNX's conformance cases for its Attention operator: each main output, by ONNX's own rule."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import attnops

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # The cases of other operators warn as they are made.
    # An expanded case is the same data, with the operator written out in simpler ones.
    CASES = [c for c in collect_testcases("Attention") if not c.name.endswith("_expanded")]


def as_tensor(array):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def onnx_attention(
    q,
    k,
    v,
    mask=None,
    past_key=None,
    past_value=None,
    key_lengths=None,
    *,
    is_causal=0,
    q_num_heads=None,
    kv_num_heads=None,
    scale=None,
    softcap=0,
    left_window_size=-1,
    right_window_size=-1,
    qk_matmul_output_mode=None,
    softmax_precision=None,
):
    """Only layouts are changed here: each attribute becomes an option of one call."""
    heads_are_merged = q.dim() == 3
    if heads_are_merged:
        q = q.unflatten(2, (q_num_heads, -1)).transpose(1, 2)
        k, v = (x.unflatten(2, (kv_num_heads, -1)).transpose(1, 2) for x in (k, v))
    if past_key is not None:
        k, v = torch.cat([past_key, k], 2), torch.cat([past_value, v], 2)
    if mask is not None:
        hidden = False if mask.dtype == torch.bool else -torch.inf
        mask = torch.nn.functional.pad(mask, (0, k.size(2) - mask.size(-1)), value=hidden)
    output = attnops.attention(
        q,
        k,
        v,
        mask,
        is_causal=bool(is_causal),
        scale=scale,
        enable_gqa=True,
        softcap=softcap or None,
        window_left=None if left_window_size < 0 else left_window_size,
        window_right=None if right_window_size < 0 else right_window_size,
        align_end=key_lengths is not None,
        query_offset=0 if past_key is None else past_key.size(2),
        key_lengths=key_lengths,
    )
    return output.transpose(1, 2).flatten(2) if heads_are_merged else output


def test_the_suite_was_found():
    assert len(CASES) >= 70


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_main_output(case):
    (node,) = case.model.graph.node
    ((arrays, outputs),) = case.data_sets
    given = iter(arrays)
    inputs = [as_tensor(next(given)) if name else None for name in node.input]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    output = onnx_attention(*inputs, **attributes)
    assert output.dtype == inputs[0].dtype
    array = output.double().numpy().astype(outputs[0].dtype)
    Runner.assert_similar_outputs(outputs[:1], [array], rtol=case.rtol, atol=case.atol)
