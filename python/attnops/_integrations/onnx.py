"""torch.onnx.export, which gets our operators in plain ones.

PyTorch's shared table of decompositions would serve, but its compilers read that table too.
"""

import functools
from typing import Any

import torch


def register(decompositions: Any) -> None:  # noqa: ANN401
    make_table = decompositions.create_onnx_friendly_decomposition_table
    operators = torch.ops.attnops
    plain = {
        operators._attention.default: operators._plain_attention.default.decompose,
        operators._graph_attention.default: operators._plain_graph_attention.default.decompose,
        operators.merge_attention.default: operators._plain_merge_attention.default.decompose,
    }

    @functools.wraps(make_table)
    def make_table_with_attnops(translated: set[object]) -> object:
        ours = {operator: way for operator, way in plain.items() if operator not in translated}
        return make_table(translated) | ours

    decompositions.create_onnx_friendly_decomposition_table = make_table_with_attnops
