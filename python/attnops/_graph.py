"""Attention over the edges of a graph. docs/reference/graphs.md describes every argument."""

import torch
from torch import Tensor

from attnops._torch.argument_types import names_wrong_types


@names_wrong_types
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
    """Lets each node attend to the nodes that have an edge to it, and gives (N, Hq, Dv).

    Args:
        query: (N, Hq, D).
        key: (M, Hk, D).
        value: (M, Hv, Dv).
        edge_index: An integer tensor (2, E): each edge's key, and then its query, in any order.
        edge_bias: (E, Hq or 1), added to each edge's score. -inf hides the edge.
        edge_key: (E, Hk, D), added to each edge's key.
        edge_value: (E, Hv, Dv), added to each edge's value.
        score: Any score of `attention`, or "leaky", which is the sum of w * leaky_relu(q + k).
        score_weight: The w of "additive" and "leaky", (D) or (Hq, D).
        negative_slope: That of leaky_relu.

    The other arguments are those of `attention`.
    """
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


@names_wrong_types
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
    """Each edge's softmax weight, (E, H). The arguments are those of `graph_attention`."""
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
