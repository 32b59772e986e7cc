"""The main cases of attnops_bench that a peer can run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor

DENSE = (4, 12, 512, 512, 64)
REACH = 128  # of a window and of a relative bias
SHAPES = {  # B, H, L, S, D
    "dense": DENSE,
    "long": (1, 8, 2048, 2048, 64),
    "causal": DENSE,
    "long-causal": (1, 8, 2048, 2048, 128),
    "cross": (8, 8, 64, 1500, 64),
    "short": (64, 8, 32, 32, 32),
    "tiny": (128, 4, 10, 10, 32),
    "learned-bias": DENSE,
    "decode": (8, 8, 1, 512, 64),
    "decode-gqa": (1, 32, 1, 4096, 128),
    "window": (1, 8, 4096, 4096, 64),
    "lengths": (8, 8, 512, 512, 64),
    "relative-bias": DENSE,
    "cosine": DENSE,
}
DECODING = {
    "decode-one": (1, 12, 1, 1024, 64),
    "decode-80": (1, 16, 1, 700, 80),
    "queries-5": (1, 8, 5, 1024, 128),
}
LONG_CACHES = {"long-cache": (1, 12, 1, 32768, 64), "long-cache-gqa": (1, 32, 1, 32768, 128)}


@dataclass
class Case:
    inputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # of attnops.attention
    # The same, for those without such options. The rules take (batch, head, query, key).
    is_visible: Callable[..., Tensor] | None = None
    bias: Callable[..., Tensor] | None = None
    is_real: Tensor | bool = True  # which outputs mean anything

    def dense_mask(self) -> Tensor | None:
        rule = self.is_visible or self.bias
        if rule is None or self.options.get("is_causal"):
            return None
        batch, heads, queries, _ = self.inputs[0].shape
        keys = self.inputs[1].size(2)
        # Each index has one axis, so the mask has only the axes that it depends on.
        grid = numpy.ogrid[:batch, :heads, :queries, :keys]
        mask = rule(*map(torch.from_numpy, grid))
        if mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, -torch.inf)
        return mask.expand(-1, -1, queries, keys).to(self.inputs[0].dtype).contiguous()


def make_case(name: str, dtype: torch.dtype) -> Case:
    batch, heads, queries, keys, dim = (SHAPES | DECODING | LONG_CACHES)[name]
    key_heads = 8 if name.endswith("gqa") else heads
    inputs = [torch.randn(batch, heads, queries, dim), *torch.randn(2, batch, key_heads, keys, dim)]
    inputs = [x.to(dtype) for x in inputs]
    if name.endswith("causal"):
        return Case(inputs, {"is_causal": True}, lambda b, h, i, j: j <= i)
    if name == "window":
        options = {"window_left": REACH, "window_right": REACH}
        return Case(inputs, options, lambda b, h, i, j: (j - i).abs() <= REACH)
    if name == "lengths":
        lengths = torch.linspace(32, keys, batch).long()
        is_real = torch.arange(queries).view(-1, 1) < lengths.view(-1, 1, 1, 1)
        both = {"query_lengths": lengths, "key_lengths": lengths}
        return Case(inputs, both, lambda b, h, i, j: j < lengths[b], is_real=is_real)
    if name == "learned-bias":
        bias = torch.randn(heads, queries, keys, dtype=dtype)
        return Case(inputs, {"attn_mask": bias}, bias=lambda b, h, i, j: bias[h, i, j])
    if name == "relative-bias":
        table = torch.randn(heads, 2 * REACH + 1, dtype=dtype)
        return Case(
            inputs,
            {"relative_bias": table},
            bias=lambda b, h, i, j: table[h, (j - i).clamp(-REACH, REACH) + REACH],
        )
    return Case(inputs, {"score": "cosine"} if name == "cosine" else {})
