"""Attention on grids, and the stock ways to compute it. The operators must be loaded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention as sdpa


@dataclass(frozen=True)
class GridCase:
    batch: int
    sizes: tuple[int, ...]
    heads: int
    depth: int
    kernel: tuple[int, ...]
    targets: tuple[float, float] = (1, 1)  # on a CPU: forward, and in training
    dilation: int = 1
    shift: int | None = None  # for Swin's blocks, which come with a learned bias

    def with_sizes(self, *sizes: int) -> "GridCase":
        return replace(self, sizes=sizes)

    def inputs(self, **options: object) -> list[Tensor]:
        """The query, key and value, and for Swin the bias table."""
        shapes = [(self.batch, *self.sizes, self.heads, self.depth)] * 3
        if self.shift is not None:
            shapes.append((self.heads, *(2 * size - 1 for size in self.kernel)))
        return [torch.randn(shape, **options) for shape in shapes]  # type: ignore[call-overload]

    def ours(self, q: Tensor, k: Tensor, v: Tensor, table: Tensor | None = None) -> Tensor:
        axes = len(self.sizes)
        blocks = {"window": "block", "shift": [self.shift] * axes, "relative_bias": table}
        options = {"dilation": [self.dilation] * axes} if self.shift is None else blocks
        out: Tensor = torch.ops.attnops.neighborhood_attention(q, k, v, self.kernel, **options)
        return out

    def is_visible(self, query: Tensor, key: Tensor) -> Tensor:
        """Of pixels' numbers, for a sliding window."""
        visible = query >= 0
        for axis, (size, kernel) in enumerate(zip(self.sizes, self.kernel, strict=True)):
            later, step = math.prod(self.sizes[axis + 1 :]), self.dilation
            i, j = query // later % size, key // later % size
            length = (size - i % step + step - 1) // step
            first = (i // step - kernel // 2).minimum(length - kernel).clamp_min(0)
            place = j // step - first
            visible = visible & (i % step == j % step) & (place >= 0) & (place < kernel)
        return visible


CASES = {
    "image": GridCase(4, (56, 56), 4, 32, (7, 7), (20, 20)),
    "large": GridCase(1, (96, 96), 4, 64, (13, 13), (30, 30)),
    "video": GridCase(1, (8, 28, 28), 4, 64, (3, 7, 7), (12, 12)),
    "swin": GridCase(8, (56, 56), 3, 32, (7, 7), (2.5, 1.5), shift=3),
    "dilated": GridCase(4, (56, 56), 4, 32, (7, 7), (20, 20), dilation=4),
    "odd": GridCase(3, (61, 53), 5, 24, (5, 9), (20, 20)),
    "small": GridCase(64, (14, 14), 8, 32, (7, 7)),
}


def stock_way(case: GridCase, device: torch.device, dtype: torch.dtype) -> Callable[..., Tensor]:
    """Takes GridCase.inputs. Its mask is built here, outside the timing."""
    if case.shift is not None:
        return _swin_way(case, case.shift, device, dtype)
    pixels = torch.arange(math.prod(case.sizes), device=device)
    mask = torch.where(case.is_visible(pixels[:, None], pixels), 0, -torch.inf).to(dtype)
    return partial(_on_sequences, partial(sdpa, attn_mask=mask))


def flex_way(case: GridCase, device: torch.device) -> Callable[..., Tensor]:
    pixels = math.prod(case.sizes)
    blocks = create_block_mask(
        lambda b, h, i, j: case.is_visible(i, j), None, None, pixels, pixels, device=device
    )
    torch.compiler.reset()
    return partial(_on_sequences, torch.compile(partial(flex_attention, block_mask=blocks)))


def _on_sequences(attend: Callable[..., object], *inputs: Tensor) -> Tensor:
    out = attend(*(x.flatten(1, -3).transpose(1, 2) for x in inputs))
    assert isinstance(out, Tensor)
    return out.transpose(1, 2).reshape(inputs[0].shape)


def _swin_way(
    case: GridCase, shift: int, device: torch.device, dtype: torch.dtype
) -> Callable[..., Tensor]:
    """Roll, partition, SDPA with a bias, and their inverses."""
    (rows, columns), side = case.sizes, case.kernel[0]

    def partition(x: Tensor) -> Tensor:
        """(B, X, Y, H, D) -> (B, windows * H, side^2, D)"""
        x = x.roll((-shift, -shift), (1, 2))
        x = x.view(x.size(0), rows // side, side, columns // side, side, *x.shape[3:])
        return x.permute(0, 1, 3, 5, 2, 4, 6).reshape(x.size(0), -1, side * side, x.size(-1))

    y, x = torch.meshgrid(*(torch.arange(n, device=device) for n in case.sizes), indexing="ij")
    regions = partition((2 * (y < shift) + (x < shift)).view(1, rows, columns, 1, 1))[0]
    apart = torch.where(regions == regions.mT, 0, -torch.inf).to(dtype).unsqueeze(1)
    y, x = y[:side, :side].flatten(), x[:side, :side].flatten()
    bins = (y - y[:, None] + side - 1) * (2 * side - 1) + x - x[:, None] + side - 1

    def attend(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        bias = (table.flatten(1)[:, bins] + apart).flatten(0, 1).unsqueeze(0)
        out = sdpa(partition(q), partition(k), partition(v), bias)
        out = out.reshape(case.batch, rows // side, columns // side, case.heads, side, side, -1)
        return out.permute(0, 1, 4, 2, 5, 3, 6).reshape(q.shape).roll((shift, shift), (1, 2))

    return attend


def step(way: Callable[..., Tensor], inputs: list[Tensor]) -> Callable[[], object]:
    """With the backward pass, if the inputs require gradients."""
    if not inputs[0].requires_grad:
        return partial(way, *inputs)
    out_gradient = torch.randn_like(inputs[0])
    return lambda: torch.autograd.grad(way(*inputs), inputs, out_gradient)
