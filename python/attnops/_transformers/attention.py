"""Attention for Hugging Face models."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import transformers
from torch import Tensor

from attnops._operators import attention, attention_weights, attention_with_lse
from attnops._transformers.arguments import account_for, selection_mask, window_options
from attnops._transformers.cache import mark_as_split
from attnops._transformers.mask import LazyMask, Meaning, meaning_of
from attnops._transformers.packing import attend_packed, given_split, same_sequence_mask
from attnops._transformers.private import is_collecting_weights
from attnops.nn import _join_masks


def attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    output_attentions: bool | None = None,
    sliding_window: int | tuple[int, int] | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    indices: Tensor | None = None,
    **others: object,
) -> tuple[Tensor, Tensor | None]:
    """Inputs are (B, H, length, D). The results are (B, L, H, D) and, on request, (B, H, L, S)."""
    account_for(others)
    options: dict[str, Any] = {"scale": scaling, "softcap": softcap, "enable_gqa": True}
    meaning = Meaning() if attention_mask is None else meaning_of(attention_mask)
    splits = given_split(cu_seq_lens_q, cu_seq_lens_k, query, key, meaning.is_padded)
    for _, key_starts in splits:
        mark_as_split(meaning.cache, key_starts, key.size(2))
    if attention_mask is None:
        # The rule of transformers' own fused back ends. A mask would hold both of these.
        is_causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        options["is_causal"] = bool(is_causal and query.size(2) > 1)
        options |= window_options(sliding_window, bool(is_causal))
    elif meaning.options is not None and attention_mask.shape == (
        query.size(0),
        1,
        query.size(2),
        key.size(2),
    ):
        options |= meaning.options
        if meaning.starts is not None:
            splits.append((meaning.starts, meaning.starts))
    else:
        mask = attention_mask
        options["attn_mask"] = mask.dense() if isinstance(mask, LazyMask) else mask
    for extra in (selection_mask(indices, query, key), position_bias):
        if extra is not None:
            options["attn_mask"] = _join_masks(options.get("attn_mask"), extra)
    if s_aux is not None:
        sinks = s_aux.view(-1, 1, 1)

    wants_weights = output_attentions or is_collecting_weights(transformers.utils)
    # The packed operator gives neither an lse nor weights.
    if splits and sinks is None and not wants_weights:
        packed = attend_packed(query, key, value, splits, options | {"dropout_p": dropout})
        if packed is not None:
            return packed, None
    for split in splits:
        mask = same_sequence_mask(split, query, key)
        options["attn_mask"] = _join_masks(options.get("attn_mask"), mask)

    share = None
    if sinks is None:
        output = attention(query, key, value, dropout_p=dropout, **options)
    else:
        # A sink is one more logit, whose value is 0. This is the share that it leaves to the keys.
        output, lse = attention_with_lse(query, key, value, dropout_p=dropout, **options)
        share = torch.sigmoid(lse.unsqueeze(3) - sinks).to(output.dtype)
        output = output * share

    weights = None
    if wants_weights:
        with nullcontext() if output_attentions else _outside_checkpoints():
            weights = attention_weights(query, key, **options)
            output, weights = _linked(output, weights if share is None else weights * share, value)
    return output.transpose(1, 2).contiguous(), weights


def _linked(output: Tensor, weights: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The same two, but the output's gradient reaches the weights, where saliency methods read it.

    The term that links them is 0. What it gives to `shown` it takes from `weights` again, since the
    fused output already passes that on to the queries and keys.
    """
    if not weights.requires_grad:
        return output, weights
    shown = weights.view_as(weights)
    values = value.detach().repeat_interleave(weights.size(1) // value.size(1), 1)
    return output + (shown - weights) @ values.to(weights.dtype), shown


def _outside_checkpoints() -> AbstractContextManager[object]:
    """Nothing is collected when a checkpoint recomputes, so it must not expect these tensors."""
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
