"""The layers around attention. docs/reference/layers.md describes every argument."""

import torch
from torch import Tensor

from attnops._torch.argument_types import names_wrong_types


@names_wrong_types
def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str = "none",
    gated: bool = False,
    packed: Tensor | None = None,
) -> Tensor:
    """A linear layer with its activation and gate, in one pass.

    Args:
        input: (..., I).
        weight: (O, I).
        bias: (O).
        activation: "none", "relu", "gelu", "gelu_tanh" or "silu".
        gated: Whether the first half of the outputs is activated, and multiplies the second half.
        packed: What `pack_weight` gave for this weight. A call that records no gradient uses it.
    """
    result: Tensor = torch.ops.attnops.linear(
        input, weight, bias, activation=activation, gated=gated, packed=packed
    )
    return result


@names_wrong_types
def pack_weight(weight: Tensor, precision: str = "float32", gated: bool = False) -> Tensor:
    """Gives a tensor of no elements that carries a copy of `weight`, in the kernels' order.

    Args:
        weight: (O, I). Any later write to it drops the copy, and moves the weight in memory, so
            do not use a pointer or an array that you took from it before.
        precision: "float32", or the faster and less exact "bfloat16" or "int8".
        gated: What `linear` will be given.
    """
    result: Tensor = torch.ops.attnops.pack_weight(weight, precision, gated)
    return result


@names_wrong_types
def packed_size(packed: Tensor) -> int:
    """The bytes of the copy that `packed` carries, or 0 if it has none any more."""
    result: int = torch.ops.attnops.packed_size(packed)
    return result


@names_wrong_types
def layer_norm(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """LayerNorm over the last axis of `input` (..., E), with `weight` and `bias` (E)."""
    result: Tensor = torch.ops.attnops.layer_norm(input, weight, bias, eps)
    return result


@names_wrong_types
def rms_norm(input: Tensor, weight: Tensor, eps: float = 1e-5) -> Tensor:
    """RMSNorm over the last axis of `input` (..., E), with `weight` (E)."""
    result: Tensor = torch.ops.attnops.rms_norm(input, weight, eps)
    return result
