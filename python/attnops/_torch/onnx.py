"""torch.onnx.export, which gets our operators in plain ones."""

import torch

from attnops._torch.private import add_onnx_decompositions


def register(decompositions: object) -> None:
    operators = torch.ops.attnops
    plain = {
        operators._attention.default: operators._plain_attention.default.decompose,
        operators._graph_attention.default: operators._plain_graph_attention.default.decompose,
        operators._flex_attention.default: operators._plain_flex_attention.default.decompose,
        operators.merge_attention.default: operators._plain_merge_attention.default.decompose,
    }
    add_onnx_decompositions(decompositions, plain)
