"""Attention on packed sequences, whose keys may lie in slots or in pages."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnops._flash.arguments import Arguments
from attnops._flash.pages import pages_in_use
from attnops._operators import attention_packed_with_lse


def attend(*inputs: Any, **options: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
    """Takes the arguments of attention_packed. FlashAttention's lse is (H, tokens)."""
    out, lse = attention_packed_with_lse(*inputs, **options)
    return out.contiguous(), lse.T.contiguous()


def attend_in_slots(
    inputs: Sequence[Tensor],
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    slots: Tensor,
    lengths: Tensor,
    options: dict[str, Any],
) -> tuple[Tensor, Tensor]:
    """A sequence's keys are the first `lengths` of its slot. `slots` is cumulative.

    The rest of each slot becomes a sequence with no queries, so nothing is copied.
    """
    query_starts = cu_seqlens_q.repeat_interleave(2)[1:]
    key_starts = torch.cat(
        [torch.stack([slots[:-1], slots[:-1] + lengths], 1).flatten(), slots[-1:]]
    )
    return attend(*inputs, query_starts, key_starts, max_seqlen_q, inputs[1].size(0), **options)


def attend_in_pages(
    arguments: Arguments,
    inputs: dict[str, Tensor],
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    table: Tensor,
    lengths: tuple[str, Tensor],
    options: dict[str, Any],
) -> tuple[Tensor, Tensor]:
    """`inputs` and `lengths` come with the caller's names for them."""
    (_, query), (key_name, key), (value_name, value) = inputs.items()
    arguments.check_shape(key_name, key, "pages", "page size", "heads", "head size")
    arguments.check_shape(value_name, value, *key.shape[:2], "heads", "head size")
    arguments.check_integers("block_table", table, len(lengths[1]), "pages")
    capacity = table.size(1) * key.size(1)
    arguments.check_values(*lengths, capacity, f"{capacity}, which block_table's pages hold")
    pages = pages_in_use(arguments, table, lengths[1], key)
    slots = torch.arange(len(pages) + 1, device=pages.device) * (pages.size(1) * key.size(1))
    gathered = query, key[pages].flatten(0, 2), value[pages].flatten(0, 2)
    return attend_in_slots(gathered, cu_seqlens_q, max_seqlen_q, slots, lengths[1], options)


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    *,
    return_aux: Any = None,  # noqa: ANN401
    scale: float | None = None,
    window_size: Sequence[int] = (-1, -1),
    enable_gqa: bool = False,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`torch.nn.attention.varlen.varlen_attn`, in every dtype and on either device.

    `window_size=(-1, 0)` is causal, with each sequence's last query at its last key. `return_aux`
    is that module's `AuxRequest`. docs/reference/flash-attention.md describes the arguments.
    """
    check = Arguments("varlen_attn")
    options = check.options(scale, False, window_size) | {"enable_gqa": enable_gqa}
    if num_splits == 1:
        rule = "num_splits must not be 1, which promises the same bits in any batch"
        raise check.refuse(rule, num_splits)
    check.check_integers("cu_seq_q", cu_seq_q, "sequences + 1")
    if seqused_k is not None:
        check.check_integers("seqused_k", seqused_k, len(cu_seq_q) - 1)
        # The operator would count the rests of the slots as sequences.
        check.check_values("cu_seq_q.diff()", cu_seq_q.diff(), max_q, f"max_q, {max_q}")

    if block_table is not None:
        if seqused_k is None:
            raise check.refuse("seqused_k must give the lengths in a block_table", None)
        inputs = {"query": query, "key": key, "value": value}
        lengths = ("seqused_k", seqused_k)
        out, lse = attend_in_pages(check, inputs, cu_seq_q, max_q, block_table, lengths, options)
    elif cu_seq_k is None:
        raise check.refuse("cu_seq_k must be a tensor unless there is a block_table", None)
    elif seqused_k is None:
        out, lse = attend(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, **options)
    else:
        check.check_integers("cu_seq_k", cu_seq_k, len(cu_seq_q))
        check.check_values("seqused_k", seqused_k, cu_seq_k.diff(), "the length in cu_seq_k")
        out, lse = attend_in_slots(
            (query, key, value), cu_seq_q, max_q, cu_seq_k, seqused_k, options
        )
    return (out, lse) if return_aux is not None and return_aux.lse else out
