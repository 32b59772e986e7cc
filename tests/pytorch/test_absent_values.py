"""Every operator, function and module, on shapes and values that are not there."""

import pytest
import torch
from samples import FUNCTION_SAMPLE_NAMES, make_samples, outputs_and_gradients
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_map_only

import attnops

ROUTES = ["operator", "function"]


def sample_call(name, route):
    sample = make_samples(torch.float32)[name]
    function = getattr(attnops, sample.op._opname) if route == "function" else sample.op
    return function, sample.args, sample.kwargs


def module_call(name):
    x, y = torch.randn(2, 5, 8, requires_grad=True), torch.randn(2, 7, 8, requires_grad=True)
    padding = torch.arange(7) >= torch.tensor([[7], [4]])
    attention, first = attnops.nn.MultiheadAttention, {"batch_first": True}
    masks = {"key_padding_mask": padding, "attn_mask": torch.randn(5, 7)}
    return {
        "attention": lambda: (attention(8, 2, **first), (x, y, y), {}),
        "masked": lambda: (attention(8, 2, **first), (x, y, y), masks),
        "unbatched": lambda: (attention(8, 2), (x[0], y[0], y[0]), {"is_causal": True}),
        "extra_keys": lambda: (attention(8, 2, 0, True, True, True, **first), (x, y, y), masks),
        "transformer": lambda: (
            attnops.convert(torch.nn.Transformer(8, 2, 1, 1, 4, 0.0, **first)),
            (y, x),
            {"src_key_padding_mask": padding, "memory_key_padding_mask": padding},
        ),
    }[name]()


def layer_call(name):
    sizes = [(3, 5), (6, 5), (6,)] if name == "linear" else [(3, 5), (5,)]
    options = {"activation": "silu", "gated": True} if name == "linear" else {}
    return getattr(attnops, name), [torch.randn(s, requires_grad=True) for s in sizes], options


LAYERS = ["linear", "layer_norm", "rms_norm"]
MODULES = ["attention", "masked", "unbatched", "extra_keys", "transformer"]
CALLS = [(name, route) for name in FUNCTION_SAMPLE_NAMES for route in ROUTES]
CALLS += [("flex", "operator")]
CALLS += [(name, "module") for name in MODULES]
CALLS += [(name, "layer") for name in LAYERS]


def make_call(name, route):
    """A function, and its arguments. Those of a module start with its parameters."""
    if route == "layer":
        return layer_call(name)
    if route != "module":
        return sample_call(name, route)
    module, args, kwargs = module_call(name)

    def call(parameters, *args, **kwargs):
        return torch.func.functional_call(module, parameters, args, kwargs)

    return call, (dict(module.named_parameters()), *args), kwargs


def layouts(function, args, kwargs):
    leaves = [x for x in tree_flatten((args, kwargs))[0] if getattr(x, "requires_grad", False)]
    outputs = [x for x in tree_flatten(function(*args, **kwargs))[0] if x is not None]
    gradients = torch.autograd.grad(sum(x.sum() for x in outputs), leaves)
    return [(x.shape, x.dtype) for x in (*outputs, *gradients)]


def test_the_samples_cover_every_public_function():
    sampled = {sample.op._opname for sample in make_samples(torch.float32).values()}
    others = {"build_info", "convert", "flatten_batch", "nn", "register_transformers", "revert"}
    others |= {"activate", "activated", "activation_counts", "deactivate"}
    others |= {"flash_attn", "varlen_attn"}
    others |= {"optimization_report", "optimize"}
    others |= {"AuxOutput", "AuxRequest", "BlockMask", "FlexKernelOptions", "create_block_mask"}
    others |= {"and_masks", "create_mask", "noop_mask", "or_masks"}
    assert sampled | {*LAYERS, "pack_weight", "packed_size"} == set(attnops.__all__) - others


def test_a_weight_with_no_values_gets_no_packed_copy():
    with FakeTensorMode():
        fake = torch.empty(8, 8)
    for weight in (fake, torch.empty(8, 8, device="meta")):
        assert attnops.packed_size(attnops.pack_weight(weight)) == 0


@pytest.mark.parametrize(("name", "route"), CALLS)
@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_shapes_are_those_of_the_real_call(name, route, kind):
    function, *arguments = make_call(name, route)
    expected = layouts(function, *arguments)
    mode = FakeTensorMode(shape_env=ShapeEnv())

    def hollow(x):
        empty = (
            x.detach().to("meta")
            if kind == "meta"
            else mode.from_tensor(x.detach(), static_shapes=True)
        )
        return empty.requires_grad_(x.requires_grad)

    arguments = tree_map_only(Tensor, hollow, arguments)
    with mode if kind == "fake" else torch.device("meta"):
        assert layouts(function, *arguments) == expected


class Selecting(torch.nn.Module):
    """Calls a function after it has put each axis of some sizes through x[keep]."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, keeps, args, kwargs):
        rows = {len(keep): keep.nonzero().squeeze(1) for keep in keeps}

        def selected(x):
            for axis, size in enumerate(x.shape):
                x = x.index_select(axis, rows[size]) if size in rows else x
            return x

        args, kwargs = tree_map_only(Tensor, selected, (args, kwargs))
        return self.function(*args, **kwargs)


@pytest.mark.parametrize(("name", "route"), CALLS)
def test_sizes_that_depend_on_data_export(name, route):
    function, args, kwargs = make_call(name, route)
    # In the operators' samples that is every size but 1, which broadcasts.
    sizes = (5, 7) if route == "module" else range(2, 8)
    inputs = [torch.ones(size, dtype=torch.bool) for size in sizes], args, kwargs
    program = torch.export.export(Selecting(function), inputs, strict=False).module()
    results = []
    for each in (program, Selecting(function)):
        torch.manual_seed(1)
        results.append(each(*inputs))
    assert_close(*results)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (1, 0, 2, 3)])
def test_a_length_that_depends_on_data_compiles_with_its_gradients(order):
    def attend(x, keep):
        stored = x[:, :, keep].permute(order).contiguous()
        heads = stored.permute([order.index(axis) for axis in range(4)])
        output = attnops.attention(heads, heads[:, :1], heads[:, :1], is_causal=True)
        # Inductor counts on the strides that the fake kernel gives.
        return output, output.stride()

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    x = torch.randn(2, 3, 9, 4, requires_grad=True)
    with (
        torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        for count in (5, 1, 9):
            keep = torch.arange(9) < count
            assert_close(
                *(
                    outputs_and_gradients(lambda *a, f=f: f(*a)[0], x, keep)
                    for f in (compiled, attend)
                )
            )
            assert count == 1 or compiled(x, keep)[1] == attend(x, keep)[1]
