"""Saved models depend on these schemas. They may only gain trailing arguments with defaults."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

SCORE_OPTIONS = (
    'float? scale=None, bool enable_gqa=False, str score="dot", Tensor? score_weight=None, '
    "float? softcap=None, int? window_left=None, int? window_right=None, bool align_end=False, "
    "Tensor? relative_bias=None, Tensor? alibi_slopes=None"
)
PADDED_OPTIONS = (
    f"{SCORE_OPTIONS}, SymInt query_offset=0, Tensor? query_lengths=None, Tensor? key_lengths=None"
)
ATTENTION_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
    f"bool is_causal=False, *, {PADDED_OPTIONS}, str? precision=None"
)
PACKED_ARGUMENTS = (
    "Tensor query, Tensor key, Tensor value, Tensor cu_seqlens_q, Tensor cu_seqlens_k, "
    "SymInt max_seqlen_q, SymInt max_seqlen_k, float dropout_p=0.0, bool is_causal=False, *, "
    f"{SCORE_OPTIONS}, str? precision=None"
)
GRID_ARGUMENTS = (
    'Tensor query, Tensor key, Tensor value, int[] kernel_size, *, str window="slide", '
    "int[]? stride=None, int[]? dilation=None, int[]? shift=None, bool[]? is_causal=None, "
    "Tensor? relative_bias=None, Tensor? key_mask=None, float dropout_p=0.0, float? scale=None, "
    'bool enable_gqa=False, str score="dot", Tensor? score_weight=None, float? softcap=None'
)
GRAPH_OPTIONS = (
    'float? scale=None, bool enable_gqa=False, str score="dot", Tensor? score_weight=None, '
    "float? softcap=None, float negative_slope=0.2"
)
EDGES = "Tensor edge_index, *, Tensor? edge_bias=None, Tensor? edge_key=None"
SIGNATURES = {
    "graph_attention": (
        f"(Tensor query, Tensor key, Tensor value, {EDGES}, Tensor? edge_value=None, "
        f"float dropout_p=0.0, {GRAPH_OPTIONS}) -> Tensor"
    ),
    "graph_attention_weights": f"(Tensor query, Tensor key, {EDGES}, {GRAPH_OPTIONS}) -> Tensor",
    "neighborhood_attention": f"({GRID_ARGUMENTS}) -> Tensor",
    "neighborhood_attention_with_lse": f"({GRID_ARGUMENTS}) -> (Tensor out, Tensor lse)",
    "attention": f"({ATTENTION_ARGUMENTS}) -> Tensor",
    "attention_with_lse": f"({ATTENTION_ARGUMENTS}) -> (Tensor out, Tensor lse)",
    "attention_weights": (
        "(Tensor query, Tensor key, Tensor? attn_mask=None, bool is_causal=False, *, "
        f"{PADDED_OPTIONS}, bool average_heads=False) -> Tensor"
    ),
    "attention_packed": f"({PACKED_ARGUMENTS}) -> Tensor",
    "attention_packed_with_lse": f"({PACKED_ARGUMENTS}) -> (Tensor out, Tensor lse)",
    "flex_attention": (
        "(Tensor query, Tensor key, Tensor value, str score_mod, Tensor[] score_tensors, "
        "str mask_mod, Tensor[] mask_tensors, Tensor? kv_num_blocks=None, Tensor? kv_indices=None, "
        "Tensor? full_kv_num_blocks=None, Tensor? full_kv_indices=None, int[]? block_size=None, "
        "SymInt mask_queries=0, SymInt mask_keys=0, *, float dropout_p=0.0, float? scale=None, "
        "bool enable_gqa=False) -> (Tensor out, Tensor lse, Tensor max_scores)"
    ),
    "merge_attention": "(Tensor[] outputs, Tensor[] lses) -> (Tensor out, Tensor lse)",
    "linear": (
        '(Tensor input, Tensor weight, Tensor? bias=None, *, str activation="none", '
        "bool gated=False, Tensor? packed=None) -> Tensor"
    ),
    "pack_weight": '(Tensor weight, str precision="float32", bool gated=False) -> Tensor',
    "packed_size": "(Tensor packed) -> int",
    "layer_norm": "(Tensor input, Tensor weight, Tensor? bias=None, float eps=1e-05) -> Tensor",
    "rms_norm": "(Tensor input, Tensor weight, float eps=1e-05) -> Tensor",
    "build_info": "() -> str",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_schema_is_frozen(name: str) -> None:
    expected = torch._C.parse_schema(f"attnops::{name}{SIGNATURES[name]}")
    assert str(getattr(torch.ops.attnops, name).default._schema) == str(expected)


def test_every_other_operator_is_private() -> None:
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("attnops::")}
    public = {name for name in names if not name.startswith("attnops::_")}
    assert public == {f"attnops::{name}" for name in SIGNATURES}


def test_first_eight_arguments_are_native_attention_s() -> None:
    ours = torch.ops.attnops.attention.default._schema.arguments[:8]
    native = torch.ops.aten.scaled_dot_product_attention.default._schema.arguments
    assert [(a.name, str(a.type), a.default_value, a.kwarg_only) for a in ours] == [
        (a.name, str(a.type), a.default_value, a.kwarg_only) for a in native
    ]


def test_the_windows_that_exported_programs_hold_are_frozen():
    def attend(x):
        options = {
            "window": "block",
            "dilation": [4, 5],
            "shift": [1, 2],
            "is_causal": [True, False],
        }
        return torch.ops.attnops.neighborhood_attention(x, x, x, [2, 3], **options)

    graph = make_fx(attend)(torch.ones(1, 3, 3, 1, 2)).graph
    (call,) = graph.find_nodes(op="call_function", target=torch.ops.attnops._attention.default)
    assert call.args[26:] == ([2, 1, 4, 1, 1, 2, 3, 1, 5, 2, 0, 2],)


def test_the_graph_operators_that_exported_programs_hold_are_frozen():
    arguments = (
        "Tensor query, Tensor key, Tensor? value, Tensor? edge_bias, Tensor? edge_key, "
        "Tensor? edge_value, Tensor? score_weight, Tensor edge_index, Tensor? seed, "
        "float dropout_p, float? scale, bool enable_gqa, str score, float? softcap, "
        "float negative_slope"
    )
    assert str(torch.ops.attnops._graph_attention.default._schema) == (
        f"attnops::_graph_attention({arguments}) -> (Tensor out, Tensor weights)"
    )
    assert str(torch.ops.attnops._graph_attention_backward.default._schema) == (
        "attnops::_graph_attention_backward(Tensor out_gradient, Tensor weights, bool[7] wanted, "
        f"{arguments}) -> Tensor[]"
    )
