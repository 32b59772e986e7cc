"""Attention for Hugging Face models."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.utils import output_capturing

from attnops._operators import attention, attention_weights, attention_with_lse
from attnops._transformers_mask import LazyMask, make_mask
from attnops.nn import _join_masks


def register() -> None:
    AttentionInterface.register("attnops", attend)
    AttentionMaskInterface.register("attnops", make_mask)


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
    **_: object,
) -> tuple[Tensor, Tensor | None]:
    """Inputs are (B, H, length, D). The results are (B, L, H, D) and, on request, (B, H, L, S)."""
    options: dict[str, Any] = {"scale": scaling, "softcap": softcap, "enable_gqa": True}
    if attention_mask is None:
        # The rule of transformers' own fused back ends.
        is_causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        options["is_causal"] = bool(is_causal and query.size(2) > 1)
    elif not isinstance(attention_mask, LazyMask):
        options["attn_mask"] = attention_mask
    elif attention_mask.shape == (query.size(0), 1, query.size(2), key.size(2)):
        options |= attention_mask.options
    else:
        options["attn_mask"] = attention_mask.dense()
    if position_bias is not None:
        options["attn_mask"] = _join_masks(options.get("attn_mask"), position_bias)

    weights = None
    if output_attentions:
        weights = attention_weights(query, key, **options)
    elif _is_collecting_weights():
        # Nothing is collected when a checkpoint recomputes, so it must not expect these tensors.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            weights = attention_weights(query, key, **options)
    if s_aux is not None:
        sinks = s_aux.view(-1, 1, 1)
    if sinks is None:
        output = attention(query, key, value, dropout_p=dropout, **options)
    else:
        # A sink is one more logit, whose value is 0. This is the share that it leaves to the keys.
        output, lse = attention_with_lse(query, key, value, dropout_p=dropout, **options)
        share = torch.sigmoid(lse.unsqueeze(3) - sinks).to(output.dtype)
        output = output * share
        weights = None if weights is None else weights * share
    return output.transpose(1, 2).contiguous(), weights


def _is_collecting_weights() -> bool:
    """Some models, such as GPT-2, do not pass `output_attentions` down to their attention."""
    if torch.compiler.is_compiling():  # A compiler cannot read the context variable.
        return False
    collected = output_capturing._active_collector.get()  # type: ignore[no-untyped-call, unused-ignore]
    return any(name.endswith("attentions") for name in collected or ())
