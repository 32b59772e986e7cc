"""GAT, GATv2 and the graph Transformer as one module."""

import torch
from torch import Tensor
from torch.nn import Linear, Parameter

from attnops._graph import graph_attention, graph_attention_weights


def _check_rows(name: str, rows: Tensor | None, option: str, width: int | None) -> None:
    if rows is None:
        if width is not None:
            raise ValueError(f"{name} must be given exactly if {option} is set, got none")
    elif width is None:
        raise ValueError(f"{name} must be given exactly if {option} is set, got a tensor")
    elif rows.dim() != 2 or rows.size(1) != width:
        raise ValueError(f"{name} must be (rows, {width}), got {list(rows.shape)}")


def _with_loops(
    edge_index: Tensor, features: Tensor | None, count: int
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The edges, their features and their bias. That hides the given loops, since to remove them
    would make the sizes depend on the data."""
    is_loop = (edge_index[0] == edge_index[1]).unsqueeze(1)
    bias = torch.zeros_like(is_loop, dtype=torch.float32).masked_fill(is_loop, float("-inf"))
    if features is not None:
        # With no scores, attention is the mean.
        blank = features.new_zeros([count, 1, 1])
        values = blank.expand(-1, 1, features.size(1))
        means = graph_attention(blank, blank, values, edge_index, bias, None, features.unsqueeze(1))
        features = torch.cat([features, means.squeeze(1).to(features.dtype)])
    loops = torch.arange(count, dtype=edge_index.dtype, device=edge_index.device).expand(2, -1)
    return (
        torch.cat([edge_index, loops], 1),
        features,
        torch.cat([bias, bias.new_zeros([count, 1])]),
    )


class GraphAttention(torch.nn.Module):
    """Attention over a graph's edges, with its projections. The heads end up side by side.

    `kind` is "gat", "gatv2" or "transformer". `source_dim` is for a bipartite graph.
    """

    def __init__(
        self,
        input_dim: int,
        head_dim: int,
        num_heads: int = 1,
        *,
        kind: str = "gatv2",
        edge_dim: int | None = None,
        source_dim: int | None = None,
        self_loops: bool = False,
        bias: bool = True,
        dropout: float = 0.0,
        negative_slope: float = 0.2,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_dim, self.head_dim, self.num_heads = input_dim, head_dim, num_heads
        self.kind, self.edge_dim, self.source_dim = kind, edge_dim, source_dim
        self.self_loops, self.dropout = self_loops, float(dropout)
        self.negative_slope = float(negative_slope)
        self._check_options()
        is_gat, is_transformer, width = kind == "gat", kind == "transformer", num_heads * head_dim

        def learned(*shape: int) -> Parameter:
            return Parameter(torch.empty(shape, device=device, dtype=dtype))

        def linear(inputs: int) -> Linear:
            return Linear(inputs, width, bias and not is_gat, device, dtype)

        sides = [2] if is_gat else []
        self.score_weight = None if is_transformer else learned(*sides, num_heads, head_dim)
        self.bias = learned(width) if bias and not is_transformer else None
        self.query = linear(input_dim) if source_dim or not is_gat else None
        self.key = linear(source_dim or input_dim) if is_transformer else None
        self.value = linear(source_dim or input_dim)
        edge_width = num_heads if is_gat else width
        self.edge = Linear(edge_dim, edge_width, False, device, dtype) if edge_dim else None
        self.reset_parameters()

    def _check_options(self) -> None:
        if self.kind not in ("gat", "gatv2", "transformer"):
            raise ValueError(f'kind must be "gat", "gatv2" or "transformer", got {self.kind!r}')
        for name in ("input_dim", "head_dim", "num_heads", "edge_dim", "source_dim"):
            if (size := getattr(self, name)) is not None and size < 1:
                raise ValueError(f"{name} must be positive, got {size}")
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, got {self.dropout}")
        if self.self_loops and self.source_dim:
            raise ValueError(
                "self_loops must be False for a bipartite graph, got True with source_dim"
            )
        if self.kind == "transformer" and self.negative_slope != 0.2:
            raise ValueError(
                f'negative_slope is not for kind "transformer", got {self.negative_slope}'
            )

    def reset_parameters(self) -> None:
        for linear in (self.query, self.key, self.value, self.edge):
            if linear is not None:
                linear.reset_parameters()
                torch.nn.init.xavier_uniform_(linear.weight)
        if self.score_weight is not None:
            bound = (6 / (self.num_heads + self.head_dim)) ** 0.5
            torch.nn.init.uniform_(self.score_weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_features: Tensor | None = None,
        sources: Tensor | None = None,
    ) -> Tensor:
        """`x` is (N, input_dim), dense or sparse, and the result (N, num_heads * head_dim)."""
        out = self._attend(x, edge_index, edge_features, sources, False).flatten(1)
        return out if self.bias is None else out + self.bias.to(out.dtype)

    @torch.jit.export
    def weights(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_features: Tensor | None = None,
        sources: Tensor | None = None,
    ) -> Tensor:
        """Before dropout, (E, num_heads). With `self_loops`, N rows for the added loops follow."""
        return self._attend(x, edge_index, edge_features, sources, True)

    def _by_head(self, rows: Tensor) -> Tensor:
        return torch.unflatten(rows, 1, [self.num_heads, rows.size(1) // self.num_heads])

    def _attend(
        self,
        x: Tensor,
        edge_index: Tensor,
        features: Tensor | None,
        sources: Tensor | None,
        gives_weights: bool,
    ) -> Tensor:
        _check_rows("x", x, "input_dim", self.input_dim)
        _check_rows("sources", sources, "source_dim", self.source_dim)
        _check_rows("edge_features", features, "edge_dim", self.edge_dim)
        if edge_index.dim() != 2 or edge_index.size(0) != 2:
            raise ValueError(f"edge_index must be (2, edges), got {list(edge_index.shape)}")
        if features is not None and features.size(0) != edge_index.size(1):
            raise ValueError(
                f"edge_features must have a row for each edge, {edge_index.size(1)}, "
                f"got {list(features.shape)}"
            )
        senders = x if sources is None else sources
        value = self._by_head(self.value(senders))
        query = value if self.query is None else self._by_head(self.query(x))
        key = value if self.key is None else self._by_head(self.key(senders))
        edge_bias: Tensor | None = None
        if self.self_loops:
            edge_index, features, edge_bias = _with_loops(edge_index, features, x.size(0))
        edge_key: Tensor | None = None
        if self.edge is not None:
            assert features is not None
            edge_key = self._by_head(self.edge(features))
        weight: Tensor | None = self.score_weight
        if weight is not None and self.kind == "gat":
            query, key = (query * weight[0]).sum(2, True), (key * weight[1]).sum(2, True)
            weight = weight.new_ones([1])
        score = "dot" if weight is None else "leaky"
        if gives_weights:
            return graph_attention_weights(
                query,
                key,
                edge_index,
                edge_bias,
                edge_key,
                score=score,
                score_weight=weight,
                negative_slope=self.negative_slope,
            )
        return graph_attention(
            query,
            key,
            value,
            edge_index,
            edge_bias,
            edge_key,
            edge_key if weight is None else None,
            self.dropout if self.training else 0.0,
            score=score,
            score_weight=weight,
            negative_slope=self.negative_slope,
        )

    def extra_repr(self) -> str:
        return f"{self.input_dim}, {self.head_dim}, {self.num_heads}, kind={self.kind!r}"
