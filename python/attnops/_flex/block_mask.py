from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from attnops._flex.recording import record
from attnops._torch.argument_types import names_wrong_types
from attnops._torch.private import add_write_order

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

# The values of the library's core::BlockKind.
_PARTIAL, _FULL = 1, 2


def _lists(is_listed: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's count, and its columns with the listed ones first."""
    columns = is_listed.to(torch.uint8).argsort(dim=-1, descending=True, stable=True)
    return is_listed.sum(-1, dtype=torch.int32), columns.int().contiguous()


@names_wrong_types
def create_block_mask(
    mask_mod: Callable[..., Any],
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: "torch.device | str | int | None" = None,
    BLOCK_SIZE: "int | tuple[int, int]" = 128,
    _compile: bool = False,
    separate_full_blocks: bool = True,
    compute_dq_write_order: bool = False,
    dq_kv_order: bool = True,
) -> "BlockMask":
    """The BlockMask that PyTorch's function of this name gives, with no Q_LEN x KV_LEN tensor.

    Args:
        mask_mod: mask_mod(b, h, i, j) is true where a key is visible.
        B: The batch size, or None if the blocks are the same in every sample.
        H: The number of query heads, or None likewise.
        device: By default CUDA, if it is available, and else the CPU.
        BLOCK_SIZE: One size, or one for the queries and one for the keys.
        separate_full_blocks: Whether to list apart the blocks in which mask_mod hides nothing.

    The other arguments matter only to PyTorch's own kernels.
    """
    from torch.nn.attention.flex_attention import BlockMask

    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    like = torch.empty(0, device=device)
    block_size = BLOCK_SIZE if isinstance(BLOCK_SIZE, tuple | list) else (BLOCK_SIZE, BLOCK_SIZE)
    shape = 1 if B is None else B, 1 if H is None else H
    kinds = torch.ops.attnops._survey_blocks(
        like,
        *record("create_block_mask", mask_mod, like.device),
        *shape,
        Q_LEN,
        KV_LEN,
        list(block_size),
    )
    # A trace fixes the sizes in that call, and follows them here. So another batch size fails,
    # where the blocks of a lone sample would broadcast.
    kinds = kinds.view(*shape, *kinds.shape[2:])
    is_partial = kinds == _PARTIAL if separate_full_blocks else kinds >= _PARTIAL
    absent = None, None
    fields: list[Any] = [
        (Q_LEN, KV_LEN),
        *_lists(is_partial),
        *(_lists(kinds == _FULL) if separate_full_blocks else absent),
        *_lists(is_partial.mT),
        *(_lists(kinds.mT == _FULL) if separate_full_blocks else absent),
        (block_size[0], block_size[1]),
        mask_mod,
    ]
    mask = BlockMask(*fields)
    if compute_dq_write_order:
        add_write_order(mask, dq_kv_order)
    return mask
