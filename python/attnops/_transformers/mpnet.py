"""MPNet, whose attention does not go through transformers' interface.

Its encoder makes one bias of (B, H, L, L) for all the layers. That depends on distances alone, so
the layers get a table of those in its place.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from attnops._operators import attention
from attnops._optimize.report import Notes
from attnops._optimize.sdpa import at_precision
from attnops._roles import (
    Method,
    Role,
    StandIn,
    class_path,
    give_role,
    is_being_recorded,
    is_intercepted,
    is_patched,
    role_of,
    why_no_role,
)
from attnops._torch.private import is_every_call_watched
from attnops._transformers.rows import FLAT_ROW, FlatRow

_FAMILY = "transformers.models.mpnet.modeling_mpnet"
# All the keys that are this far from the query on one side, or further, share a bucket.
_FARTHEST = 128
_BIAS_METHODS = ("compute_position_bias", "relative_position_bucket")


@dataclass(frozen=True)
class _Bias:
    table: Tensor  # (H, 2 * _FARTHEST + 1)
    row: FlatRow | None


class MPNetEncoder(Role):
    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        row = kwargs.pop(FLAT_ROW, None)
        wants_weights = len(args) > 2 or kwargs.get("output_attentions")
        if wants_weights or not takes_table(module):
            if row is not None:
                raise ValueError("a row without padding needs MPNet's own layers, unwatched")
            return stock(module, *args, **kwargs)
        weight = module.relative_attention_bias.weight
        distances = torch.arange(-_FARTHEST, _FARTHEST + 1, device=weight.device)
        table = module.relative_attention_bias(module.relative_position_bucket(distances))
        bias = _Bias(table.t(), row)
        return stock(StandIn(module, compute_position_bias=lambda _: bias), *args, **kwargs)


class MPNetAttention(Role):
    def __init__(self, precision: str) -> None:
        self.precision = precision

    def run(
        self,
        module: Any,  # noqa: ANN401
        stock: Method,
        /,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        position_bias: Tensor | _Bias | None = None,
        *args: object,
        **kwargs: object,
    ) -> Any:  # noqa: ANN401
        if not isinstance(position_bias, _Bias):
            return stock(module, hidden_states, attention_mask, position_bias, *args, **kwargs)
        shape = *hidden_states.shape[:2], -1, module.attention_head_size
        heads = [
            f(hidden_states).view(shape).transpose(1, 2) for f in (module.q, module.k, module.v)
        ]
        q, k, v = at_precision(module, self.precision, *heads)
        options: dict[str, Any] = {
            "dropout_p": module.dropout.p if module.dropout.training else 0.0,
            "relative_bias": position_bias.table,
        }
        if position_bias.row is None:
            out = attention(q, k, v, attention_mask, **options).transpose(1, 2)
        else:
            out = position_bias.row.attend(q, k, v, **options)
        return (module.o(out.flatten(2).to(heads[0].dtype)),)


def take_mpnet(module: Any, precision: str, notes: Notes) -> None:  # noqa: ANN401
    if class_path(module) != f"{_FAMILY}.MPNetEncoder":
        return
    if reason := why_no_role(module):
        notes.leave("attention", module, reason)
        return
    if any(is_patched(x) for x in module.modules() if class_path(x).startswith(_FAMILY)):
        notes.leave("attention", module, "the forward of one of its classes has been patched")
        return
    give_role(module, MPNetEncoder())
    for part in module.modules():
        if class_path(part) == f"{_FAMILY}.MPNetSelfAttention" and not why_no_role(part):
            give_role(part, MPNetAttention(precision))
    if takes_table(module):
        notes.take("attention", module)
    else:
        notes.leave("attention", module, "it is not on the CPU, or has a hook or a replaced part")


def takes_table(encoder: Any) -> bool:  # noqa: ANN401
    """Whether the bias goes from the encoder to our attention, with no one looking at it."""
    table = encoder.relative_attention_bias
    if not table.weight.is_cpu or (not is_being_recorded() and is_every_call_watched()):
        return False
    if any(name in vars(encoder) or is_patched(encoder, name) for name in _BIAS_METHODS):
        return False
    for layer in encoder.layer:
        if not _is_stock(layer, "MPNetLayer") or not _is_stock(layer.attention, "MPNetAttention"):
            return False
        ours = layer.attention.attn
        has_role = isinstance(role_of(ours), MPNetAttention)
        if not has_role or not _is_stock(ours, "MPNetSelfAttention"):
            return False
        if type(ours.dropout) is not nn.Dropout or is_intercepted(ours.dropout):
            return False
    return not is_intercepted(table)


def _is_stock(module: nn.Module, name: str) -> bool:
    return class_path(module) == f"{_FAMILY}.{name}" and not is_intercepted(module)
