"""The attention of an optimized Hugging Face model, which means what its `sdpa` back end means.

The back end "attnops" would also honour arguments that `sdpa` ignores, and split other rows. So
the model keeps its configuration and its masks, and only its attention modules see another name.
"""

import inspect
from contextlib import nullcontext
from typing import Any

import transformers
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from attnops import _transformers
from attnops._operators import attention
from attnops._optimize.report import Notes
from attnops._optimize.sdpa import Redirection, at_precision, is_for_attnops
from attnops._optimize.words import words_of
from attnops._roles import Role, give_role, parts_of, role_of, stock_class_of
from attnops._torch.private import has_stock_sdpa
from attnops._transformers.attention import attend
from attnops._transformers.models import calls_interface
from attnops._transformers.mpnet import take_mpnet
from attnops._transformers.private import ConfigView, implementation_of
from attnops._transformers.rows import FLAT_ROW, FlatRow

# For each back end that a model may have, the name of ours that its attention modules see.
_RENAMED = {"sdpa": "attnops_in_place_of_stock", "attnops": "attnops_at_precision"}
# Beside these, the stock function adds a bias, warns or raises an error. It ignores all others.
_SPECIAL = {*inspect.signature(sdpa_attention_forward).parameters, "output_attentions", "softcap"}


class Interface(Role):
    """The role of a module that asks transformers for its attention function."""

    method = None

    def __init__(self, precision: str) -> None:
        self.precision = precision

    def begin(self, module: Any) -> None:  # noqa: ANN401
        module.config = ConfigView(module.config, _RENAMED)

    def end(self, module: Any) -> None:  # noqa: ANN401
        if isinstance(module.config, ConfigView):
            module.config = module.config.config


def take_attention(model: nn.Module, precision: str, notes: Notes) -> None:
    for module in model.modules():
        take_mpnet(module, precision, notes)
        config = vars(module).get("config")
        if (
            role_of(module)
            or isinstance(module, PreTrainedModel)
            or not isinstance(config, PreTrainedConfig)
            or not calls_interface(stock_class_of(module))
        ):
            continue
        implementation = implementation_of(config)
        if ALL_ATTENTION_FUNCTIONS["sdpa"] is not sdpa_attention_forward:
            notes.leave("attention", module, 'another function has been registered as "sdpa"')
        elif "sdpa" in words_of(stock_class_of(module)) and implementation != "attnops":
            notes.leave("attention", module, "its own code depends on the back end's name")
        else:
            give_role(module, Interface(precision))  # It follows `set_attn_implementation`.
            if implementation in _RENAMED:
                notes.take_on_cpu("attention", module)
            else:
                why = f'its attn_implementation is "{implementation}", and not "sdpa"'
                notes.leave("attention", module, why)


def all_attend_on_attnops(model: nn.Module) -> bool:
    """Any other attention would ignore a flat row's starts, and let its sequences meet."""
    names = [
        implementation_of(vars(part).get("config"))
        for part in parts_of(model)
        if calls_interface(stock_class_of(part))
    ]
    return bool(names) and all(name in _RENAMED.values() for name in names) and _is_sdpa_stock()


def _is_sdpa_stock() -> bool:
    return ALL_ATTENTION_FUNCTIONS["sdpa"] is sdpa_attention_forward and has_stock_sdpa()


def _precision_of(module: nn.Module) -> str:
    """A module may hand another one, with no role, to its attention function."""
    return getattr(role_of(module), "precision", "float32")


def _attend_for_sdpa(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **others: Any,  # noqa: ANN401
) -> tuple[Tensor, Tensor | None]:
    row: FlatRow | None = others.pop(FLAT_ROW, None)
    special = [
        x for x in others if x in _SPECIAL and others[x] is not None and others[x] is not False
    ]
    if row is not None and special:
        raise ValueError(f"a row without padding cannot take {special[0]}")
    is_ours = not special and _is_sdpa_stock() and is_for_attnops(query, key, value, attention_mask)
    if row is None and not is_ours:
        options = {"dropout": dropout, "scaling": scaling} | others
        if is_causal is not None:
            options["is_causal"] = is_causal
        with Redirection(module, _precision_of(module)) if query.is_cpu else nullcontext():
            return ALL_ATTENTION_FUNCTIONS["sdpa"](  # type: ignore[no-any-return, unused-ignore]
                module, query, key, value, attention_mask, **options
            )
    q, k, v = at_precision(module, _precision_of(module), query, key, value)
    if row is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        # A mask holds causality too. A single query is the last, and sees all the keys.
        is_causal = bool(is_causal and attention_mask is None and query.size(2) > 1)
        out = attention(q, k, v, attention_mask, dropout, is_causal, scaling, enable_gqa=True)
        out = out.transpose(1, 2).contiguous()
    elif attention_mask is None:
        # The padded batch would have had a mask, which overrides the module's own causality.
        out = row.attend(q, k, v, dropout_p=dropout, scale=scaling)
    else:
        starts: dict[str, Any] = {"cu_seq_lens_q": row.starts, "cu_seq_lens_k": row.starts}
        out, _ = attend(module, q, k, v, attention_mask, dropout, scaling, **starts)
    return out if q is query else out.float(), None


def _attend_for_attnops(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *args: Any,  # noqa: ANN401
    **kwargs: Any,  # noqa: ANN401
) -> tuple[Tensor, Tensor | None]:
    if (row := kwargs.pop(FLAT_ROW, None)) is not None:
        kwargs["cu_seq_lens_q"] = kwargs["cu_seq_lens_k"] = row.starts
        kwargs |= {"is_causal": False, "sliding_window": None}  # Only the mask may say these.
    q, k, v = at_precision(module, _precision_of(module), query, key, value)
    out, weights = attend(module, q, k, v, *args, **kwargs)
    if q is query:
        return out, weights
    return out.float(), None if weights is None else weights.float()


# On import, since unpickling an optimized model imports this module and calls nothing else.
_transformers.register()
transformers.AttentionInterface.register(_RENAMED["sdpa"], _attend_for_sdpa)
transformers.AttentionInterface.register(_RENAMED["attnops"], _attend_for_attnops)
