"""Attention on grids against outside references, and the module."""

import pickle

import pytest
import torch
from skips import script
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from transformers import SwinConfig
from transformers.models.swin.modeling_swin import SwinLayer

import attnops
from attnops.nn import NeighborhoodAttention

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


def with_gradients(out, leaves):
    return out, *torch.autograd.grad(out.sin().sum(), leaves)


@pytest.mark.parametrize("shift", [0, 2])
def test_a_swin_layer_of_transformers(shift):
    config = SwinConfig(window_size=4, attn_implementation="eager")
    layer = SwinLayer(config, 12, (8, 12), 3, shift_size=shift).eval()
    theirs = layer.attention
    (table,) = (x for name, x in theirs.named_parameters() if "relative_position" in name)
    torch.nn.init.normal_(table)
    x = torch.randn(2, 8 * 12, 12, requires_grad=True)
    weights = {}
    for kind in ("weight", "bias"):
        parts = theirs.q_proj, theirs.k_proj, theirs.v_proj
        weights[f"qkv.{kind}"] = torch.cat([getattr(part, kind) for part in parts])
        weights[f"proj.{kind}"] = getattr(theirs.o_proj, kind)
    # Swin's table is by query minus key.
    weights["relative_bias"] = table.T.reshape(3, 7, 7).flip(1, 2)
    ours = NeighborhoodAttention(12, 3, [4, 4], window="block", shift=shift, relative_bias=True)
    pixels = layer.layernorm_before(x).view(2, 8, 12, 12)
    attended = x + torch.func.functional_call(ours, weights, (pixels,)).view_as(x)

    seen = []
    layer.layernorm_after.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    layer(x, (8, 12))
    assert_close(
        *(with_gradients(out, [x, table]) for out in (attended, seen[0])), rtol=1e-4, atol=1e-4
    )


def test_nine_heads_are_a_convolution():
    image = torch.randn(2, 3, 6, 7, dtype=torch.float64, requires_grad=True)
    filters = torch.randn(4, 3, 3, 3, dtype=torch.float64, requires_grad=True)
    pixels = functional.pad(image, [1] * 4).permute(0, 2, 3, 1).unsqueeze(3)
    # Head 3 y + x sees only the neighbour at (y - 1, x - 1).
    bias = functional.pad(torch.eye(9).view(9, 3, 3), [1] * 4).log()
    blank = pixels.new_zeros(*pixels.shape[:3], 9, 1)
    neighbours = attnops.neighborhood_attention(
        blank, blank, pixels, [3, 3], "clip", relative_bias=bias
    )
    out = torch.einsum("byxhc,och->boyx", neighbours[:, 1:-1, 1:-1], filters.flatten(2))
    expected = functional.conv2d(image, filters, padding=1)
    assert_close(*(with_gradients(x, [image, filters]) for x in (out, expected)))


def test_a_class_token_joins_by_merge_attention():
    q, k, v = torch.randn(3, 2, 4, 5, 2, 8, dtype=torch.float64)
    token = torch.randn(2, 2, 1, 8, dtype=torch.float64)
    local = attnops.neighborhood_attention_with_lse(q, k, v, [9, 9])
    rows = [x.flatten(1, 2).transpose(1, 2) for x in (q, k, v)]
    extra = [
        x.transpose(1, 2).unflatten(1, (4, 5))
        for x in attnops.attention_with_lse(rows[0], token, token)
    ]
    merged, _ = attnops.merge_attention(*map(list, zip(local, extra, strict=True)))
    whole = functional.scaled_dot_product_attention(
        rows[0], *(torch.cat([x, token], 2) for x in rows[1:])
    )
    assert_close(merged.flatten(1, 2).transpose(1, 2), whole)


def module_and_inputs(*sizes):
    torch.manual_seed(0)
    module = NeighborhoodAttention(
        8,
        4,
        [3, 2],
        dilation=[1, 2],
        is_causal=[False, True],
        relative_bias=True,
        num_kv_heads=2,
        score="additive",
    )
    torch.nn.init.normal_(module.relative_bias)
    return module, (torch.randn(*sizes, 8), torch.rand(sizes) > 0.2)


def exported(module):
    free = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    return (
        torch.export.export(module, module_and_inputs(2, 5, 6)[1], dynamic_shapes=(free, free))
        .run_decompositions()
        .module()
    )


@pytest.mark.parametrize(
    "wrap",
    [
        script,
        exported,
        lambda module: torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda module: pickle.loads(pickle.dumps(module)),
    ],
)
def test_the_module_takes_any_size_in_any_form(wrap):
    wrapped = wrap(module_and_inputs(1, 1, 1)[0])
    for sizes in [(2, 5, 6), (3, 9, 2)]:
        module, inputs = module_and_inputs(*sizes)
        assert_close(wrapped(*inputs), module(*inputs))


def test_autocast_and_flops():
    module, inputs = module_and_inputs(2, 5, 6)
    with torch.autocast("cpu"):
        low = module(*inputs)
    assert low.dtype == torch.bfloat16
    assert_close(low.float(), module(*inputs), rtol=0, atol=0.03)
    x = torch.ones(2, 5, 6, 3, 4)
    with FlopCounterMode(display=False) as counter:
        attnops.neighborhood_attention(x, x, x, [3, 9])
    assert counter.get_total_flops() == 2 * (2 * 5 * 6 * 3) * (3 * 6) * (4 + 4)


def test_the_module_s_errors():
    for make, message in [
        (lambda: NeighborhoodAttention(8, 3, [3]), "num_heads must divide embed_dim, 8, got 3"),
        (lambda: NeighborhoodAttention(8, 2, 3), "an entry for each axis, got 3"),
        (lambda: NeighborhoodAttention(8, 2, [3], shift=1), r"shift\[0\] must be 0"),
        (lambda: NeighborhoodAttention(8, 2, [3])(torch.ones(1, 8, 5)), r"got \[1, 8, 5\]"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            make()


def test_the_names_that_stored_files_hold_are_frozen():
    module = module_and_inputs(1, 1, 1)[0]
    assert {name: list(x.shape) for name, x in module.state_dict().items()} == {
        "score_weight": [4, 2],
        "relative_bias": [4, 5, 3],
        "qkv.weight": [16, 8],
        "qkv.bias": [16],
        "proj.weight": [8, 8],
        "proj.bias": [8],
    }
    assert (
        pickle.loads(b"cattnops._neighborhood\nNeighborhoodAttention\n.") is NeighborhoodAttention
    )
