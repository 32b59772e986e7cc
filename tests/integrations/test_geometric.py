"""PyTorch Geometric's layers, converted, against themselves."""

import copy
import pickle
import subprocess
import sys
import types

import pytest
import torch
from skips import geometric
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

geometric()

# ruff: noqa: E402
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import GAT, GATConv, GATv2Conv, HeteroConv, TransformerConv, to_hetero
from torch_geometric.utils import to_torch_csr_tensor

import attnops

pytestmark = pytest.mark.filterwarnings("error:attnops")
LAYERS = [GATConv, GATv2Conv, TransformerConv]
each_layer = pytest.mark.parametrize("kind", LAYERS)
# With a loop, a repeated edge, and nothing into node 3.
EDGES = torch.tensor([[0, 1, 1, 2, 4, 5, 6, 6, 3], [1, 0, 0, 2, 2, 1, 0, 2, 0]])


def rows(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def randomised(layer):
    layer = layer.double()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def with_gradients(layer, *args, **kwargs):
    outputs = tree_leaves(layer(*args, **kwargs))
    loss = sum(x.sin().sum() for x in outputs if x.is_floating_point())
    inputs = [x for x in tree_leaves(args) if getattr(x, "requires_grad", False)]
    return outputs, torch.autograd.grad(
        loss, [*inputs, *layer.parameters()], materialize_grads=True
    )


def assert_unchanged(layer, *args, **kwargs):
    expected, keys = with_gradients(layer, *args, **kwargs), list(layer.state_dict())
    attnops.convert(layer, graphs=True)
    with torch.profiler.profile() as profile:
        actual = with_gradients(layer, *args, **kwargs)
    assert "attnops::_graph_attention_backward" in {event.name for event in profile.events()}
    assert_close(actual, expected)
    assert list(layer.state_dict()) == keys


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in LAYERS),
        *((kind, {"concat": False, "bias": False, "dropout": 0.5}) for kind in LAYERS),
        (GATConv, {"add_self_loops": False, "negative_slope": 0.5, "residual": True}),
        (GATConv, {"fill_value": "max"}),
        (GATv2Conv, {"share_weights": True, "negative_slope": 0.0, "residual": True}),
        (GATv2Conv, {"fill_value": 0.5}),
        (TransformerConv, {"beta": True}),
        (TransformerConv, {"root_weight": False}),
    ],
)
@pytest.mark.parametrize("edge_dim", [None, 1, 3])
def test_results_weights_and_gradients(kind, options, edge_dim):
    layer = randomised(kind(5, 4, heads=3, edge_dim=edge_dim, **options)).eval()
    features = {None: None, 1: rows(9, 1) if kind is TransformerConv else rows(9), 3: rows(9, 3)}[
        edge_dim
    ]
    assert_unchanged(layer, rows(7, 5), EDGES, features, return_attention_weights=True)


@each_layer
@pytest.mark.parametrize("targets", [4, 9])
def test_self_loops_on_a_bipartite_graph_of_unequal_sides(kind, targets):
    layer = randomised(kind((5, 2), 4, heads=2, edge_dim=3))
    nodes = rows(7, 5), rows(targets, 2)
    assert_unchanged(layer, nodes, EDGES, rows(9, 3), return_attention_weights=True)


def test_gat_with_no_target_features():
    assert_unchanged(randomised(GATConv(5, 4, 2)), (rows(7, 5), None), EDGES, size=(7, 4))
    with pytest.raises(
        ValueError, match=r"size, or .* must be the counts .* \(7, 7\), got \(7, 4\)"
    ):
        attnops.convert(GATConv(5, 4), graphs=True)(torch.ones(7, 5), EDGES, size=(7, 4))


@each_layer
def test_other_forms_of_edges(kind):
    sorted_edges = EdgeIndex(EDGES, sparse_size=(7, 7)).sort_by("col")[0]
    for edges in (EDGES[:, :0], sorted_edges):
        assert_unchanged(randomised(kind(5, 4, 2)), rows(7, 5), edges)


def test_lazy_sizes_under_hetero_conv():
    def make():
        torch.manual_seed(1)
        loops = {"add_self_loops": False}
        layers = (
            GATConv((-1, -1), 4, **loops),
            GATv2Conv((-1, -1), 4, **loops),
            TransformerConv((-1, -1), 4),
        )
        return HeteroConv({("a", f"to{n}", "b"): layer for n, layer in enumerate(layers)}).double()

    inputs = {"a": rows(7, 5), "b": rows(4, 2)}, {("a", f"to{n}", "b"): EDGES for n in range(3)}
    results = []
    for model in (make(), attnops.convert(make(), graphs=True)):
        torch.manual_seed(0)
        results.append(model(*inputs))
    assert_close(*results)


def test_whole_models_copy_pickle_compile_and_revert():
    model, x = randomised(GAT(5, 4, 2, heads=2, v2=True)), rows(7, 5)
    expected, text = model(x, EDGES), repr(model)
    attnops.convert(model, graphs=True)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for same in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), compiled):
        assert_close(same(x, EDGES), expected)
    assert repr(model) == text
    assert b"attnops._geometric" in pickle.dumps(model)
    mixed = to_hetero(model, (["a"], [("a", "to", "a")]))
    assert mixed({"a": x}, {("a", "to", "a"): EDGES})["a"].shape == (7, 4)
    assert b"attnops" not in pickle.dumps(attnops.revert(model))
    assert_close(model(x, EDGES), expected)


@each_layer
def test_dropout_applies_in_training(kind):
    layer, x = attnops.convert(kind(5, 4, 8, dropout=0.5), graphs=True), torch.randn(7, 5)
    assert not torch.equal(layer(x, EDGES), layer(x, EDGES))


@pytest.mark.parametrize(
    ("options", "prepare", "edges", "reason"),
    [
        ({"dropout": 0.5}, id, EDGES, "after dropout"),
        ({"aggr": "max"}, id, EDGES, "aggr='max'"),
        ({"flow": "target_to_source"}, id, EDGES, "flow='target_to_source'"),
        ({}, lambda x: x.register_message_forward_hook(lambda *a: 2 * a[2]), EDGES, "message step"),
        ({}, lambda x: set_masks(x, torch.arange(9.0), EDGES), EDGES, "explainer"),
        ({}, id, to_torch_csr_tensor(EDGES, size=7), "sparse"),
    ],
)
@pytest.mark.parametrize("kind", [GATConv, GATv2Conv])
def test_what_is_not_covered_keeps_the_stock_code(kind, options, prepare, edges, reason):
    stock = kind(5, 4, 2, **options)
    ours, x = copy.deepcopy(attnops.convert(copy.deepcopy(stock), graphs=True)), torch.randn(7, 5)

    def run(layer):
        prepare(layer)
        torch.manual_seed(0)
        return layer(x, edges, return_attention_weights=edges is EDGES or None)

    with pytest.warns(UserWarning, match=reason):
        assert_close(run(ours), run(stock))


def test_only_the_three_classes_are_taken_and_only_when_asked():
    class Mine(GATConv):
        pass

    model = torch.nn.ModuleList([Mine(2, 2), GATConv(2, 2)])
    with pytest.warns(UserWarning, match="pass graphs=True"):
        assert type(attnops.convert(model)[1]) is GATConv
    with pytest.warns(UserWarning, match="left '0' alone: it is a subclass of GATConv"):
        assert type(attnops.convert(model, graphs=True)[0]) is Mine


def test_the_package_stays_optional():
    program = (
        "import sys, torch, attnops\n"
        "attnops.revert(attnops.convert(torch.nn.MultiheadAttention(2, 1), graphs=True))\n"
        "assert 'torch_geometric' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize("kind", ["gat", "gatv2", "transformer"])
def test_our_module_is_each_of_the_three(kind, bipartite):
    loops, sizes = kind != "transformer" and not bipartite, (2, 5) if bipartite else 5
    options = {"kind": kind, "edge_dim": 3, "source_dim": 2 if bipartite else None}
    ours = attnops.nn.GraphAttention(5, 4, 2, self_loops=loops, **options)
    if kind == "transformer":
        theirs = randomised(TransformerConv(sizes, 4, 2, edge_dim=3, root_weight=False))
        parts = {name: getattr(theirs, f"lin_{name}") for name in ("query", "key", "value", "edge")}
        state = {}
    elif kind == "gatv2":
        theirs = randomised(GATv2Conv(sizes, 4, 2, edge_dim=3, add_self_loops=loops))
        parts = {"query": theirs.lin_r, "value": theirs.lin_l, "edge": theirs.lin_edge}
        state = {"score_weight": theirs.att[0], "bias": theirs.bias}
    else:
        theirs = randomised(GATConv(sizes, 4, 2, edge_dim=3, add_self_loops=loops))
        parts = (
            {"query": theirs.lin_dst, "value": theirs.lin_src}
            if bipartite
            else {"value": theirs.lin}
        )
        state = {
            "score_weight": torch.cat([theirs.att_dst, theirs.att_src]),
            "edge.weight": (theirs.att_edge @ theirs.lin_edge.weight.view(2, 4, 3))[[0, 1], [0, 1]],
            "bias": theirs.bias,
        }
    ours.double().load_state_dict(state | torch.nn.ModuleDict(parts).state_dict())
    x, features, sources = rows(7, 5), rows(9, 3), rows(7, 2) if bipartite else None
    nodes = (sources, x) if bipartite else x
    out, (_, weights) = theirs(nodes, EDGES, features, return_attention_weights=True)
    assert_close(ours(x, EDGES, features, sources), out)
    own = ours.weights(x, EDGES, features, sources)
    assert_close(own[own[:, 0] > 0], weights)


@pytest.mark.parametrize("sizes", [(7, 3), (None, 3), (7, None), (None, None)])
def test_an_edge_index_gives_the_count_of_the_targets(sizes):
    layer = randomised(GATConv((5, 5), 4, heads=2, add_self_loops=False))
    assert_unchanged(layer, (rows(7, 5), None), EdgeIndex(EDGES, sparse_size=sizes))


@each_layer
def test_an_edge_index_that_contradicts_the_nodes_is_an_error_as_in_the_stock_code(kind):
    options = {} if kind is TransformerConv else {"add_self_loops": False}
    layer, edges = kind(5, 4, **options), EdgeIndex(EDGES, sparse_size=(7, 3))
    for each in (layer, attnops.convert(copy.deepcopy(layer), graphs=True)):
        with pytest.raises(ValueError, match="size"):
            each(torch.randn(7, 5), edges)


@pytest.mark.parametrize(
    ("kind", "shape"), [*((kind, (1, 3)) for kind in LAYERS), (TransformerConv, (3,))]
)
def test_one_row_of_features_stands_for_all_edges(kind, shape):
    options = {} if kind is TransformerConv else {"add_self_loops": False}
    layer = randomised(kind(5, 4, heads=2, edge_dim=3, **options))
    assert_unchanged(layer, rows(7, 5), EDGES, rows(*shape))


@each_layer
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_under_autocast_the_dtypes_are_the_stock_ones(kind, bias, edge_dim):
    layer = kind(5, 4, heads=2, bias=bias, edge_dim=edge_dim)
    inputs = torch.randn(7, 5), EDGES, torch.randn(9, 3) if edge_dim else None
    with torch.autocast("cpu"):
        expected = layer(*inputs, return_attention_weights=True)
        actual = attnops.convert(layer, graphs=True)(*inputs, return_attention_weights=True)
    assert_close(tree_leaves(actual), tree_leaves(expected), rtol=0.03, atol=0.03)


def test_an_old_release_is_named_by_convert_and_does_not_hinder_revert(monkeypatch):
    old = types.ModuleType("torch_geometric")
    old.__version__ = "2.4.0"
    monkeypatch.setitem(sys.modules, "torch_geometric", old)
    monkeypatch.delitem(sys.modules, "attnops._geometric", raising=False)
    model = attnops.convert(torch.nn.MultiheadAttention(8, 2))
    assert type(attnops.revert(model)) is torch.nn.MultiheadAttention
    with pytest.raises(ImportError, match=r"needs PyTorch Geometric 2\.6 or later, got 2\.4\.0"):
        attnops.convert(model, graphs=True)
