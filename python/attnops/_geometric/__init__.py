"""PyTorch Geometric's three attention layers, on our operators.

Each layer's own `forward` still runs, with its self loops, lazy sizes and skip connections, but on
a stand-in for the layer.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric import nn as stock

from attnops._geometric.private import KeepsGeneratedCode, hooked_steps
from attnops._geometric.stand_ins import GatStandIn, GatV2StandIn, TransformerStandIn
from attnops._roles import stock_class_of


def _uncovered(layer: Any, edge_index: Any) -> str | None:  # noqa: ANN401
    """Why any such layer must keep the stock code for this call."""
    if type(edge_index) is EdgeIndex:
        edge_index = edge_index.as_tensor()
    steps = ("message", "aggregate", "update", "edge_update")
    if changed := hooked_steps(layer) + [step for step in steps if step in vars(layer)]:
        return f"its {changed[0]} step has a hook, or has been replaced"
    if layer.explain:
        return "an explainer is at work on it"
    if type(layer.aggr_module) is not stock.SumAggregation or layer.flow != "source_to_target":
        return f"it has aggr={layer.aggr!r} and flow={layer.flow!r}"
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return "edge_index is a sparse matrix"
    return None


def _run(layer: Any, stand_in: type, reason: str | None, *arguments: object) -> Any:  # noqa: ANN401
    stock_class = STOCK_CLASSES[stock_class_of(layer)]
    if reason := _uncovered(layer, arguments[1]) or reason:
        if not torch.compiler.is_compiling():
            message = f"attnops runs the stock code of a {stock_class.__name__}: {reason}"
            warnings.warn(message, stacklevel=2)
        return stock_class.forward(layer, *arguments)
    result = stock_class.forward(stand_in(layer), *arguments)
    if isinstance(result, Tensor):
        return result
    out, (edge_index, scores) = result
    return out, (edge_index, scores.weights())


def _after_dropout(layer: Any, wants_weights: bool | None) -> str | None:  # noqa: ANN401
    drops = layer.training and layer.dropout > 0
    return "it is to return its weights after dropout" if wants_weights and drops else None


Nodes = Tensor | tuple[Tensor, Tensor | None]


class GATConv(KeepsGeneratedCode, stock.GATConv):  # type: ignore[misc]
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:  # noqa: ANN401
        reason = _after_dropout(self, return_attention_weights)
        arguments = x, edge_index, edge_attr, size, return_attention_weights
        return _run(self, GatStandIn, reason, *arguments)


class GATv2Conv(KeepsGeneratedCode, stock.GATv2Conv):  # type: ignore[misc]
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:  # noqa: ANN401
        reason = _after_dropout(self, return_attention_weights)
        return _run(self, GatV2StandIn, reason, x, edge_index, edge_attr, return_attention_weights)


class TransformerConv(KeepsGeneratedCode, stock.TransformerConv):  # type: ignore[misc]
    def forward(
        self,
        x: Nodes,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:  # noqa: ANN401
        is_raw = edge_attr is not None and self.lin_edge is None
        reason = "it got edge_attr, and has no edge_dim" if is_raw else None
        arguments = x, edge_index, edge_attr, return_attention_weights
        return _run(self, TransformerStandIn, reason, *arguments)


STOCK_CLASSES: dict[type, Any] = {
    GATConv: stock.GATConv,
    GATv2Conv: stock.GATv2Conv,
    TransformerConv: stock.TransformerConv,
}
