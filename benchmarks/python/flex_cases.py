"""The variants of attention that flex_bench.py times, as functions for flex_attention."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import attnops

HEADS, DEPTH, BLOCK = 4, 64, 128


@dataclass
class Variant:
    """`target` is the most time over plain attention's, before the share of listed blocks."""

    target: float
    score_mod: Callable[..., Any] | None = None
    block_mask: Any = None
    learned: list[Tensor] = field(default_factory=list)
    # The same as a mask or a bias for SDPA, if it has such a form.
    dense_mask: Callable[[], Tensor] | None = None

    def listed_share(self) -> float:
        return 1.0 if self.block_mask is None else 1 - self.block_mask.sparsity() / 100


def distances(length: int) -> Tensor:
    """Key minus query."""
    return torch.arange(length) - torch.arange(length)[:, None]


def masked(mask_mod: Callable[..., Any], length: int) -> Variant:
    mask = attnops.create_block_mask(mask_mod, None, None, length, length, "cpu")
    tokens = torch.arange(length)
    return Variant(1.4, None, mask, dense_mask=lambda: mask_mod(0, 0, tokens[:, None], tokens))


def documents(length: int) -> Variant:
    """About eight of uneven lengths, each causal."""
    document = (torch.rand(length) < 8 / length).cumsum(0)
    return masked(lambda b, h, i, j: (document[i] == document[j]) & (j <= i), length)


def window(length: int) -> Variant:
    return masked(lambda b, h, i, j: ((i - j).abs() <= 256) | (i < 16) | (j < 16), length)


def prefix(length: int) -> Variant:
    return masked(lambda b, h, i, j: (j < length // 4) | (j <= i), length)


def chosen(length: int) -> Variant:
    """Four random blocks for each row of blocks of each head."""
    rows = length // BLOCK
    columns = torch.rand(1, HEADS, rows, rows).argsort().int()
    counts = torch.full((1, HEADS, rows), 4, dtype=torch.int32)
    mask = attnops.BlockMask.from_kv_blocks(counts, columns)
    spread = mask.to_dense().bool().repeat_interleave(BLOCK, -1)
    return Variant(1.4, None, mask, dense_mask=lambda: spread.repeat_interleave(BLOCK, -2))


def alibi(length: int) -> Variant:
    slopes = 2 ** -torch.arange(2.0, 2 * HEADS + 1, 2)
    return Variant(
        1.3,
        lambda score, b, h, i, j: score - slopes[h] * (i - j).abs(),
        dense_mask=lambda: -slopes.view(1, -1, 1, 1) * distances(length).abs(),
    )


def cap(length: int) -> Variant:
    return Variant(1.3, lambda score, b, h, i, j: 20 * torch.tanh(score / 20))


def table(length: int) -> Variant:
    """A learned bias for each distance."""
    bias = torch.randn(HEADS, 2 * length, requires_grad=True)
    return Variant(
        1.6,
        lambda score, b, h, i, j: score + bias[h, i - j + length],
        learned=[bias],
        dense_mask=lambda: bias[None, :, 1:].unfold(-1, length, 1).flip(-1),
    )


def shaw(length: int) -> Variant:
    """A learned term for each query and each clamped distance."""
    terms = torch.randn(1, HEADS, length, 33, requires_grad=True)

    def score_mod(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return score + terms[b, h, i, (j - i).clamp(-16, 16) + 16]

    bins = (distances(length).clamp(-16, 16) + 16).expand(1, HEADS, -1, -1)
    return Variant(1.6, score_mod, learned=[terms], dense_mask=lambda: terms.gather(-1, bins))


def sam(length: int) -> Variant:
    """A learned term for each query and each row of an image, and one for each column."""
    by_row = torch.randn(1, HEADS, length, length // 64, requires_grad=True)
    by_column = torch.randn(1, HEADS, length, 64, requires_grad=True)

    def score_mod(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return score + by_row[b, h, i, j // 64] + by_column[b, h, i, j % 64]

    return Variant(
        1.6,
        score_mod,
        learned=[by_row, by_column],
        dense_mask=lambda: (by_row[..., None] + by_column[..., None, :]).flatten(-2),
    )


CASES = {
    make.__name__: make
    for make in (documents, window, prefix, chosen, alibi, cap, table, shaw, sam)
}
