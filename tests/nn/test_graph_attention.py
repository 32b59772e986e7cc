"""The GraphAttention module in each of PyTorch's forms. tests/integrations checks its results."""

import pickle

import pytest
import torch
from skips import script
from torch import func
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import attnops
from attnops.nn import GraphAttention

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
each_kind = pytest.mark.parametrize("kind", ["gat", "gatv2", "transformer"])


def make(kind):
    torch.manual_seed(0)
    return GraphAttention(5, 4, 2, kind=kind, edge_dim=3, self_loops=True)


def inputs(nodes, edges):
    return torch.randn(nodes, 5), torch.randint(nodes, (2, edges)), torch.randn(edges, 3)


def exported(module):
    free = torch.export.Dim.DYNAMIC
    shapes = {0: free}, {1: free}, {0: free}
    return (
        torch.export.export(module, inputs(6, 11), dynamic_shapes=shapes)
        .run_decompositions()
        .module()
    )


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")


@each_kind
@pytest.mark.parametrize(
    "wrap", [script, exported, compiled, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_any_numbers_of_nodes_and_edges_in_any_form(kind, wrap):
    module, wrapped = make(kind), wrap(make(kind))
    for sizes in [(9, 20), (13, 7)]:
        given = inputs(*sizes)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_close(wrapped(*given), module(*given))


@each_kind
def test_sparse_features_and_autocast(kind):
    module, (x, *rest) = make(kind), inputs(6, 11)
    expected = module(x, *rest)
    assert_close(module(x.to_sparse(), *rest), expected)
    with torch.autocast("cpu"):
        low = module(x, *rest)
    assert low.dtype == torch.bfloat16
    assert_close(low.float(), expected, rtol=0, atol=0.08)


def test_each_sample_of_a_vmap_may_have_its_own_graph():
    gradient = func.grad(lambda x, edges: attnops.graph_attention(x, x, x, edges).sin().sum())
    x, edges = torch.randn(3, 5, 2, 4), torch.randint(5, (3, 2, 9))
    assert_close(func.vmap(gradient)(x, edges), torch.stack(list(map(gradient, x, edges))))


def test_flops():
    x, edges = torch.ones(5, 2, 4, requires_grad=True), torch.zeros(2, 9, dtype=torch.long)
    with FlopCounterMode(display=False) as counter:
        attnops.graph_attention(x, x, x, edges).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * (9 * 2) * (4 + 4)


def test_errors():
    x, edges, features = inputs(6, 11)
    for call, message in [
        (lambda: GraphAttention(5, 4, kind="gcn"), "kind must be .* got 'gcn'"),
        (lambda: GraphAttention(5, 0), "head_dim must be positive, got 0"),
        (lambda: GraphAttention(5, 4, source_dim=2, self_loops=True), "bipartite"),
        (
            lambda: GraphAttention(5, 4)(x, edges, features),
            "exactly if edge_dim is set, got a tensor",
        ),
        (lambda: make("gat")(x, edges), "exactly if edge_dim is set, got none"),
        (
            lambda: make("gat")(x, edges.T, features),
            r"edge_index must be \(2, edges\), got \[11, 2\]",
        ),
        (lambda: make("gat")(x, edges, features[1:]), r"a row for each edge, 11, got \[10, 3\]"),
        (lambda: make("gat")(x, edges + 6, features), r"edge_index\[0, 0\] must be at least 0"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            call()


def test_the_names_that_stored_files_hold_are_frozen():
    assert list(make("gat").state_dict()) == ["score_weight", "bias", "value.weight", "edge.weight"]
    assert pickle.loads(b"cattnops._graph_module\nGraphAttention\n.") is GraphAttention
