from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from attnops._flex.recording import record
from attnops._torch.argument_types import names_wrong_types

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import AuxRequest, BlockMask


@names_wrong_types
def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: "BlockMask | None" = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, object] | None = None,
    *,
    return_aux: "AuxRequest | None" = None,
    dropout_p: float = 0.0,
) -> Any:  # noqa: ANN401
    """PyTorch's `flex_attention`, fused forward and backward with no compile step.

    Args:
        query: (B, Hq, L, D).
        key: (B, Hk, S, D).
        value: (B, Hv, S, Dv).
        score_mod: score_mod(score, b, h, i, j) gets each scaled score, and gives its logit.
        block_mask: From `create_block_mask`, ours or PyTorch's, or `BlockMask.from_kv_blocks`.
        return_lse: Whether to return (out, lse).
        kernel_options: Hints for PyTorch's compiler. They change nothing.
        return_aux: With one, the result is (out, AuxOutput).

    The other arguments are those of `attention`. The output is (B, Hq, L, Dv).
    """
    if return_lse and return_aux is not None:
        raise RuntimeError(
            "attnops::flex_attention: return_aux must be None with return_lse=True, "
            f"got {return_aux}"
        )
    score: tuple[str, list[Tensor]] = ("", [])
    if score_mod is not None:
        sums = torch.promote_types(query.dtype, torch.float32)
        score = record("flex_attention", score_mod, query.device, sums)
    mask: tuple[object, ...] = ("", [])
    if block_mask is not None:
        if not hasattr(block_mask, "kv_num_blocks"):
            raise RuntimeError(
                "attnops::flex_attention: block_mask must be a BlockMask, "
                f"got {type(block_mask).__name__}"
            )
        mask = (
            *record("flex_attention", block_mask.mask_mod, query.device),
            block_mask.kv_num_blocks,
            block_mask.kv_indices,
            block_mask.full_kv_num_blocks,
            block_mask.full_kv_indices,
            list(block_mask.BLOCK_SIZE),
            *block_mask.seq_lengths,
        )
    out, lse, max_scores = torch.ops.attnops.flex_attention(
        query, key, value, *score, *mask, dropout_p=dropout_p, scale=scale, enable_gqa=enable_gqa
    )
    if return_aux is None:
        return (out, lse) if return_lse else out
    from torch.nn.attention.flex_attention import AuxOutput

    return out, AuxOutput(
        lse if return_aux.lse else None, max_scores if return_aux.max_scores else None
    )
