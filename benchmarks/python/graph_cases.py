"""Attention over edges, and the stock way to compute it. The operators must be loaded."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


def plain_softmax(logits: Tensor, targets: Tensor, num_nodes: int) -> Tensor:
    """By target, in the steps of PyTorch Geometric's, for a machine that lacks that package."""
    none = logits.new_zeros(num_nodes, logits.size(1))
    places = targets.unsqueeze(1).expand_as(logits)
    largest = none.scatter_reduce(0, places, logits.detach(), "amax", include_self=False)
    terms = (logits - largest.index_select(0, targets)).exp()
    return terms / (none.scatter_add(0, places, terms) + 1e-16).index_select(0, targets)


@dataclass(frozen=True)
class GraphCase:
    nodes: int
    edges: int
    heads: int
    depth: int
    targets: tuple[float, float] = (1, 1)  # on a CPU: forward, and in training
    score: str = "dot"  # or "leaky", or "gat" for that at depth 1
    part_size: int | None = None  # the nodes of each separate graph
    skew: float = 1  # a node's number is a uniform draw to this power, so the first are hubs

    def edge_index(self, device: torch.device) -> Tensor:
        """In random order."""
        size = self.part_size or self.nodes
        starts = size * torch.randint(self.nodes // size, (self.edges,))
        ends = starts + (torch.rand(2, self.edges, dtype=torch.float64) ** self.skew * size).long()
        return ends.to(device)

    def inputs(self, **options: object) -> list[Tensor]:
        """The value, query and key, and any score_weight."""
        depth = 1 if self.score == "gat" else self.depth
        shapes: list[tuple[int, ...]] = [
            (self.nodes, self.heads, x) for x in (self.depth, depth, depth)
        ]
        shapes += [] if self.score == "dot" else [(self.heads, depth)]
        return [torch.randn(shape, **options) for shape in shapes]  # type: ignore[call-overload]


def ours(edges: Tensor, v: Tensor, q: Tensor, k: Tensor, weight: Tensor | None = None) -> Tensor:
    score = "dot" if weight is None else "leaky"
    out: Tensor = torch.ops.attnops.graph_attention(
        q, k, v, edges, score=score, score_weight=weight
    )
    return out


def logits_of(q_i: Tensor, k_j: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return (q_i * k_j).sum(-1) / math.sqrt(q_i.size(-1))
    return (torch.nn.functional.leaky_relu(q_i + k_j, 0.2) * weight).sum(-1)


def plain(edges: Tensor, v: Tensor, q: Tensor, k: Tensor, weight: Tensor | None = None) -> Tensor:
    """Gather, softmax by target, scatter."""
    sources, targets = edges
    logits = logits_of(q.index_select(0, targets), k.index_select(0, sources), weight)
    messages = plain_softmax(logits, targets, q.size(0)).unsqueeze(2) * v.index_select(0, sources)
    return torch.zeros_like(v).scatter_add_(0, targets.view(-1, 1, 1).expand_as(messages), messages)


def geometric_way() -> Callable[..., Tensor]:
    """The same by PyTorch Geometric itself, as its layers do it after their projections."""
    from torch_geometric.nn import MessagePassing
    from torch_geometric.typing import OptTensor
    from torch_geometric.utils import softmax

    class Attend(MessagePassing):  # type: ignore[misc]
        # propagate_type: (q: Tensor, k: Tensor, v: Tensor, weight: OptTensor)
        def message(
            self,
            q_i: Tensor,
            k_j: Tensor,
            v_j: Tensor,
            weight: OptTensor,
            index: Tensor,
            size_i: int,
        ) -> Tensor:
            weights: Tensor = softmax(logits_of(q_i, k_j, weight), index, num_nodes=size_i)
            return weights.unsqueeze(2) * v_j

    layer = Attend(node_dim=0)
    return lambda edges, v, q, k, weight=None: layer.propagate(edges, q=q, k=k, v=v, weight=weight)


CASES = {
    "citations": GraphCase(2708, 13_264, 8, 16, (4, 4), "leaky"),
    "molecules": GraphCase(6400, 13_312, 4, 32, (4, 4), part_size=25),
    "large": GraphCase(50_000, 800_000, 4, 32, (15, 10)),
    "uneven": GraphCase(50_000, 800_000, 4, 32, (15, 10), skew=4),
    "hub": GraphCase(50_000, 1_500_000, 4, 32, (15, 10), skew=30),
    "odd": GraphCase(30_011, 500_009, 3, 20, (15, 10), "leaky"),
    "gat": GraphCase(50_000, 800_000, 8, 8, score="gat"),
    "tiny": GraphCase(25, 52, 4, 32),
}
