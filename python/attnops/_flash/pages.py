"""A paged cache: a pool, (pages, page size, H, D), and a table with a row for each sample."""

import torch
from torch import Tensor

from attnops._flash.arguments import Arguments


def pages_in_use(arguments: Arguments, table: Tensor, lengths: Tensor, pool: Tensor) -> Tensor:
    """The columns of `table` that hold these lengths. Entries past a row's length become 0."""
    starts = torch.arange(table.size(1), device=table.device) * pool.size(1)
    is_used = starts < lengths[:, None]
    pages = (table * is_used)[:, : int(is_used.any(0).sum())]
    arguments.check_values(
        "block_table", table[is_used], pool.size(0) - 1, f"{pool.size(0) - 1}, the last page"
    )
    return pages
