"""Attention over the edges of a graph. docs/graphs.md describes every argument."""

import torch
from torch import Tensor


def graph_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_bias: Tensor | None = None,
    edge_key: Tensor | None = None,
    edge_value: Tensor | None = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
    enable_gqa: bool = False,
    score: str = "dot",
    score_weight: Tensor | None = None,
    softcap: float | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """Inputs and the result are (nodes, H, D). `edge_index` has each edge's key, then query."""
    result: Tensor = torch.ops.attnops.graph_attention(
        query,
        key,
        value,
        edge_index,
        edge_bias=edge_bias,
        edge_key=edge_key,
        edge_value=edge_value,
        dropout_p=dropout_p,
        scale=scale,
        enable_gqa=enable_gqa,
        score=score,
        score_weight=score_weight,
        softcap=softcap,
        negative_slope=negative_slope,
    )
    return result


def graph_attention_weights(
    query: Tensor,
    key: Tensor,
    edge_index: Tensor,
    edge_bias: Tensor | None = None,
    edge_key: Tensor | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    score: str = "dot",
    score_weight: Tensor | None = None,
    softcap: float | None = None,
    negative_slope: float = 0.2,
) -> Tensor:
    """Each edge's softmax weight, (E, H)."""
    result: Tensor = torch.ops.attnops.graph_attention_weights(
        query,
        key,
        edge_index,
        edge_bias=edge_bias,
        edge_key=edge_key,
        scale=scale,
        enable_gqa=enable_gqa,
        score=score,
        score_weight=score_weight,
        softcap=softcap,
        negative_slope=negative_slope,
    )
    return result
