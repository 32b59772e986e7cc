"""Stand-ins for PyTorch Geometric's layers, whose two steps over the edges are one call of ours."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from attnops._geometric.private import leave_weights
from attnops._graph import graph_attention, graph_attention_weights

_Size = tuple[int | None, int | None]


@dataclass
class _Scores:
    """Stands for the edges' weights, which are only computed if they are asked for."""

    query: Tensor
    key: Tensor
    edge_index: Tensor
    options: dict[str, Any]

    def attend(self, value: Tensor, edge_value: Tensor | None, dropout_p: float) -> Tensor:
        return self._call(graph_attention, value=value, edge_value=edge_value, dropout_p=dropout_p)

    def weights(self) -> Tensor:
        return self._call(graph_attention_weights)

    def _call(self, operator: Callable[..., Tensor], **more: object) -> Tensor:
        """In the dtype that the stock code's products and sums come to, under autocast too."""
        floats = {"query": self.query, "key": self.key} | self.options | more
        dtype = self.query[:0].sum(-1).dtype
        for tensor in floats.values():
            dtype = (
                torch.promote_types(dtype, tensor.dtype) if isinstance(tensor, Tensor) else dtype
            )
        inputs = {name: x.to(dtype) if isinstance(x, Tensor) else x for name, x in floats.items()}
        device = self.query.device.type
        with torch.autocast(device, enabled=False) if device != "meta" else nullcontext():
            return operator(edge_index=self.edge_index, **inputs)


def _sizes_of(edge_index: Tensor, size: _Size | None = None) -> _Size:
    """An EdgeIndex's own counts of sources and targets come first, as in the stock code."""
    if isinstance(edge_index, EdgeIndex):
        return edge_index.num_rows, edge_index.num_cols
    return size or (None, None)


def _check_sizes(sizes: _Size, key: Tensor, query: Tensor) -> None:
    counts = key.size(0), query.size(0)
    if sizes[0] not in (None, counts[0]) or sizes[1] not in (None, counts[1]):
        raise ValueError(
            "size, or an EdgeIndex's sparse_size, must be the counts of the nodes in x, "
            f"{counts}, got {sizes}"
        )


def _as_rows(edge_attr: Tensor) -> Tensor:
    return edge_attr.view(-1, 1) if edge_attr.dim() == 1 else edge_attr


class _StandIn:
    def __init__(self, layer: Any) -> None:  # noqa: ANN401
        self._layer = layer

    def __getattr__(self, name: str) -> Any:  # noqa: ANN401
        return getattr(self._layer, name)

    def _by_head(self, edge_attr: Tensor, edge_index: Tensor) -> Tensor:
        """One row may stand for all the edges."""
        rows: Tensor = self.lin_edge(edge_attr).view(-1, self.heads, self.out_channels)
        return rows.expand(edge_index.size(1), -1, -1) if rows.size(0) == 1 else rows

    def _leaky(self, weight: Tensor, edge_key: Tensor | None) -> dict[str, Any]:
        return {
            "score": "leaky",
            "score_weight": weight,
            "negative_slope": self.negative_slope,
            "edge_key": edge_key,
        }

    def _attend(self, scores: _Scores, value: Tensor, edge_value: Tensor | None = None) -> Tensor:
        return scores.attend(value, edge_value, self.dropout if self.training else 0.0)

    def propagate(
        self, _: Tensor, x: tuple[Tensor, Tensor], alpha: _Scores, **__: object
    ) -> Tensor:
        return self._attend(alpha, x[0])


class GatStandIn(_StandIn):
    def edge_updater(
        self,
        edge_index: Tensor,
        alpha: tuple[Tensor, Tensor | None],
        edge_attr: Tensor | None,
        size: _Size | None = None,
    ) -> _Scores:
        key, query = alpha
        sizes = _sizes_of(edge_index, size)
        if query is None:
            query = key.new_zeros(key.size(0) if sizes[1] is None else sizes[1], self.heads)
        _check_sizes(sizes, key, query)
        edge_key = None
        if edge_attr is not None and self.lin_edge is not None:
            edge_key = (self._by_head(_as_rows(edge_attr), edge_index) * self.att_edge).sum(
                -1, True
            )
        options = self._leaky(key.new_ones(1), edge_key)
        return _Scores(query.unsqueeze(2), key.unsqueeze(2), edge_index, options)


class GatV2StandIn(_StandIn):
    def edge_updater(
        self, edge_index: Tensor, x: tuple[Tensor, Tensor], edge_attr: Tensor | None
    ) -> _Scores:
        if edge_attr is not None and self.lin_edge is None:
            raise ValueError("edge_attr needs a layer with edge_dim, got one without")
        _check_sizes(_sizes_of(edge_index), *x)
        edge_key = None if edge_attr is None else self._by_head(_as_rows(edge_attr), edge_index)
        return _Scores(x[1], x[0], edge_index, self._leaky(self.att[0], edge_key))


class TransformerStandIn(_StandIn):
    def propagate(  # type: ignore[override]
        self,
        edge_index: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        edge_attr: Tensor | None,
    ) -> Tensor:
        if edge_attr is None and self.lin_edge is not None:
            raise ValueError("edge_attr must be given to a layer with edge_dim, got None")
        _check_sizes(_sizes_of(edge_index), key, query)
        features = None if edge_attr is None else self._by_head(edge_attr, edge_index)
        scores = _Scores(query, key, edge_index, {"edge_key": features})
        leave_weights(self, scores)
        return self._attend(scores, value, features)
