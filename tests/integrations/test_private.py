"""The private names of other libraries that the package uses, and its own that pickles hold.

When a test here fails after an upgrade, the function that it calls, in a private.py of the package,
is the one to adapt.
"""

import ast
import copy
import importlib
import inspect
import pickle
import re
import types
from pathlib import Path

import peft
import pytest
import torch
import transformers
from kernel_calls import KernelCalls
from skips import geometric
from torch import nn
from torch.distributed.tensor import DTensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint
from transformers import masking_utils

import attnops
from attnops._torch import private as of_torch
from attnops._transformers import private as of_transformers


def private_names_in(tree):
    """Attributes, imports and strings such as `getattr` takes, which start with one underscore."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=text) | ast.alias(name=text) | ast.Constant(value=str(text)):
                pass
            case ast.ImportFrom(module=text):
                pass
            case _:
                continue
        if re.fullmatch(r"[\w.]+", text) and "attnops" not in text:
            yield from (part for part in text.split(".") if re.match(r"_[A-Za-z]", part))


def names_defined_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                yield name


def test_only_the_private_files_use_another_library_s_private_names():
    package = Path(attnops.__file__).parent
    trees = {path: ast.parse(path.read_text()) for path in package.rglob("*.py")}
    ours = {name for tree in trees.values() for name in names_defined_in(tree)}
    ours |= {path.stem for path in package.iterdir()}
    # A field of ours, a named tuple's public method, and the endings of some public names.
    ours |= {"_layer", "_replace", "_index", "_token_id"}
    found = {
        f"{path.relative_to(package)}: {name}"
        for path, tree in trees.items()
        for name in private_names_in(tree)
        if name not in ours and not hasattr(torch.ops.attnops, name)
    }
    assert "_torch/private.py: _ragged_idx" in found
    assert [use for use in found if "/private.py: " not in use] == []


def test_torch_skips_an_attention_s_forward_unless_the_flag_is_off():
    class Counting(of_torch.AttentionWithoutFastPath):
        calls = 0

        def forward(self, query, *others, **options):
            self.calls += 1
            return query, None

    layer = nn.TransformerEncoderLayer(8, 2, batch_first=True)
    layer.self_attn = attention = Counting(8, 2, batch_first=True)
    with torch.no_grad():
        layer.eval()(torch.randn(1, 3, 8))
        assert attention.calls == 1, "the fast path must be refused from the constructor on"
        attention._allow_fast_path()
        layer(torch.randn(1, 3, 8))
        assert attention.calls == 1, "the fast path no longer depends on _qkv_same_embed_dim"


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_torch_shows_hooks(kind):
    module = nn.ReLU()
    assert not of_torch.has_forward_hooks(module)
    with getattr(module, f"register_{kind}")(print):
        assert of_torch.has_forward_hooks(module)
    assert not of_torch.is_every_call_watched()
    with getattr(nn.modules.module, f"register_module_{kind}")(print):
        assert of_torch.is_every_call_watched()


@pytest.mark.parametrize(
    "kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
def test_torch_lists_hooks(kind):
    module = nn.ReLU()
    assert of_torch.hooks_of(module) == []
    getattr(module, f"register_{kind}")(print)
    assert of_torch.hooks_of(module) == [print]


def test_torch_shows_a_module_s_members_and_a_storage_s_holders():
    linear = nn.Linear(2, 2, bias=False)
    assert of_torch.children_of(nn.Sequential(linear, None)) == [linear]
    assert list(of_torch.parameters_of(linear)) == ["weight", "bias"]
    assert not of_torch.has_other_views(linear.weight)
    array = linear.weight.detach().numpy()
    assert of_torch.has_other_views(linear.weight), array


def test_torch_shows_checkpoints_and_a_chosen_kernel():
    states = [of_torch.checkpoint_state()]
    for is_reentrant in (False, True):
        x = torch.ones(1, requires_grad=True)
        checkpoint(
            lambda x: states.append(of_torch.checkpoint_state()) or x, x, use_reentrant=is_reentrant
        )
    assert [state == of_torch.checkpoint_state() for state in states] == [True, False, False]
    assert not of_torch.is_sdpa_pinned()
    with sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION]):
        assert of_torch.is_sdpa_pinned()


def test_torch_shows_dispatch_modes_and_transforms():
    with KernelCalls():
        assert of_torch.is_every_call_watched()
    assert torch.vmap(lambda x: x * of_torch.is_every_call_watched())(torch.ones(1)) == 1


def test_torch_counts_a_write_through_a_view():
    x = torch.zeros(2)
    before = of_torch.version_of(x)
    x[1:].add_(1)
    assert of_torch.version_of(x) > before


def test_torch_shows_a_jagged_tensor_s_axis_and_lengths():
    batch = torch.nested.nested_tensor([torch.ones(n, 2, 4) for n in (3, 5)], layout=torch.jagged)
    assert [of_torch.jagged_axis(x) for x in (batch, batch.transpose(1, 2))] == [1, 2]
    assert of_torch.known_lengths(batch) == (3, 5)
    bare = torch.nested.nested_tensor_from_jagged(batch.values(), batch.offsets())
    assert of_torch.known_lengths(bare) == (None, None)


def test_torch_s_causal_bias_shows_its_rule():
    bias = causal_lower_right(2, 3)
    assert (bias.seq_len_q, bias.seq_len_kv, bias.variant.name) == (2, 3, "LOWER_RIGHT")


def test_torch_s_small_helpers():
    x = torch.ones(1)
    assert of_torch.by_name(torch.ops.aten.sum.dim_IntList, (x, [0]), {"dtype": None}) == {
        "self": x,
        "dim": [0],
        "dtype": None,
    }
    assert of_torch.tree_leaves(of_torch.tree_map_only(int, str, {"a": [1, 2.0]})) == ["1", 2.0]
    assert all(issubclass(x, of_torch.Convolution) for x in (nn.Conv1d, nn.ConvTranspose3d))
    with pytest.raises(RuntimeError):
        of_torch.assert_sizes(False)
    with pytest.raises(RuntimeError, match="the reason"):
        of_torch.assert_values(torch.tensor(False), "the reason")


def test_torch_makes_a_tensor_without_elements():
    class Answering(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operator, types, args, kwargs=None):
            return torch.tensor(7)

    huge = of_torch.make_wrapper_subclass(Answering, (2**20, 2**20), dtype=torch.bool, device="cpu")
    assert (huge.shape, huge.is_cpu, huge.sum().item()) == ((2**20, 2**20), True, 7)


def test_torch_s_dtensor_and_onnx_tables_have_our_operators():
    operator = torch.ops.attnops._attention.default
    assert operator in DTensor._op_dispatcher._custom_op_handlers
    decompositions = importlib.import_module(of_torch.ONNX_DECOMPOSITIONS)
    assert operator in decompositions.create_onnx_friendly_decomposition_table(set())
    assert operator not in decompositions.create_onnx_friendly_decomposition_table({operator})


def test_transformers_shows_a_model_s_back_ends():
    config = transformers.GPT2Config(attn_implementation="eager")
    assert of_transformers.implementation_of(config) == "eager"
    assert of_transformers.supports_sdpa(transformers.GPT2Model)
    assert not of_transformers.supports_sdpa(transformers.PreTrainedModel)


@pytest.mark.parametrize("wanted", [False, True])
def test_transformers_shows_that_it_collects_weights(wanted):
    config = transformers.GPT2Config(n_layer=1, n_embd=4, n_head=1, attn_implementation="eager")
    model, seen = transformers.GPT2Model(config), []
    model.h[0].register_forward_pre_hook(
        lambda *_: seen.append(of_transformers.is_collecting_weights(transformers.utils))
    )
    model(torch.tensor([[1, 2]]), output_attentions=wanted)
    assert seen == [wanted]


def test_transformers_prepares_masks_from_a_cache_and_positions():
    prepare = inspect.unwrap(masking_utils._preprocess_mask_arguments)
    masks, seen = types.SimpleNamespace(_preprocess_mask_arguments=prepare), []

    def split_beside(cache, positions, number_sequences):
        seen.append((cache, positions))
        return number_sequences()

    attnops.register_transformers()
    of_transformers.wrap_mask_preparation(masks, split_beside)
    cache, positions = transformers.DynamicCache(), torch.tensor([[0, 1, 0]])
    known = {
        "config": transformers.GPT2Config(attn_implementation="attnops"),
        "inputs_embeds": torch.ones(1, 3, 4),
        "cache": cache,
        "past_key_values": cache,
        "position_ids": positions,
        "layer_idx": 0,
    }
    arguments = {name: known.get(name) for name in inspect.signature(prepare).parameters}
    assert prepare(**arguments)[2] is None, "transformers now splits a row beside a cache itself"
    assert masks._preprocess_mask_arguments(**arguments)[2].tolist() == [[0, 0, 1]]
    masks._preprocess_mask_arguments(**arguments | {"attention_mask": torch.ones(1, 1, 3, 3)})
    assert seen == [(cache, positions)]


@pytest.mark.parametrize("changed", [{}, {"_preprocess_mask_arguments": lambda config: None}])
def test_a_transformers_that_prepares_masks_otherwise_is_refused(changed):
    with pytest.raises(ImportError, match=r"_preprocess_mask_arguments .* has changed it"):
        of_transformers.wrap_mask_preparation(types.SimpleNamespace(**changed), print)


def test_transformers_keeps_a_mask_s_rule_in_closures():
    window = masking_utils.sliding_window_causal_mask_function
    assert of_transformers.is_same_rule(window(4), window(4))
    assert not of_transformers.is_same_rule(window(4), window(5))

    within, numbers = window(4), torch.tensor([[0, 0, 1]])
    assert of_transformers.unpack_rule(masking_utils, within)[1] is None
    remapped = within
    if remap := getattr(masking_utils, "remap_positions_for_packed_sequence", None):
        remapped = remap(within, torch.tensor([[0, 1, 0]]))
    rule = masking_utils.and_masks(remapped, masking_utils.packed_sequence_mask_function(numbers))
    found_within, found_numbers = of_transformers.unpack_rule(masking_utils, rule)
    assert found_within is within
    assert found_numbers is numbers


def of_geometric():
    geometric()
    return importlib.import_module("attnops._geometric.private")


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_geometric_shows_hooks(step, kind):
    layer = geometric().nn.GATConv(2, 2)
    assert of_geometric().hooked_steps(layer) == []
    getattr(layer, f"register_{step}_{kind}")(print)
    assert of_geometric().hooked_steps(layer) == [step]


def test_geometric_generates_no_code_for_a_copied_layer_of_ours():
    stock = geometric().nn.GATConv
    assert callable(stock._set_jittable_templates)
    layer = copy.deepcopy(attnops.convert(stock(2, 2), graphs=True))
    assert type(layer).propagate is stock.propagate


def test_geometric_s_transformer_returns_the_weights_that_were_left_for_it():
    layer, weights = geometric().nn.TransformerConv(2, 2), torch.ones(1, 1)

    def propagate(edge_index, query, **others):
        of_geometric().leave_weights(layer, weights)
        return query

    layer.propagate = propagate
    edges = torch.tensor([[0], [1]])
    assert layer(torch.ones(2, 2), edges, return_attention_weights=True)[1][1] is weights


def test_peft_refuses_an_attention_without_the_flag_unless_it_is_ours():
    def adapted(kind):
        model = nn.ModuleDict({"attention": kind(8, 2)})
        return peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["attention"]), model)

    assert hasattr(adapted(attnops.nn.MultiheadAttention).attention, "lora_A")
    with pytest.raises(ValueError, match="same embed"):
        adapted(of_torch.AttentionWithoutFastPath)


# What a pickle of a release can name, beside the public functions in tests/releases.
PICKLED_CLASSES = [
    "attnops.nn.MultiheadAttention",
    "attnops._activation.ActivationCounts",
    "attnops._encoder.TransformerEncoder",
    "attnops._flat_batch.FlatBatch",
    "attnops._geometric.GATConv",
    "attnops._geometric.GATv2Conv",
    "attnops._geometric.TransformerConv",
    "attnops._graph_module.GraphAttention",
    "attnops._neighborhood.NeighborhoodAttention",
]


def unpickled(path):
    module, _, name = path.rpartition(".")
    return pickle.loads(f"c{module}\n{name}\n.".encode())


@pytest.mark.parametrize("path", PICKLED_CLASSES)
def test_a_class_that_pickles_name_stays_in_its_module(path):
    """An alias would not do: torch.load knows an allowed class by the module that defines it."""
    if "geometric" in path:
        geometric()
    found = unpickled(path)
    assert f"{found.__module__}.{found.__qualname__}" == path


def test_pickles_find_the_functions_that_transformers_hands_out():
    attnops.register_transformers()
    attend = transformers.AttentionInterface()["attnops"]
    make_mask = transformers.AttentionMaskInterface()["attnops"]
    assert unpickled("attnops._transformers.attend") is attend
    assert unpickled("attnops._transformers_mask.make_mask") is make_mask
