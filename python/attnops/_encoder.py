"""What `convert` makes of a TransformerEncoder."""

from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined, unused-ignore]
from torch.nn import functional

from attnops._roles import role_of, stock_class_of
from attnops._torch.jagged import Packed
from attnops._torch.private import has_forward_hooks, is_every_call_watched
from attnops.nn import MultiheadAttention

# Each of these treats every token alone, or is one that the packed route knows.
_KNOWN_PARTS = {
    MultiheadAttention,
    nn.Dropout,
    nn.GELU,
    nn.LayerNorm,
    nn.Linear,
    nn.ReLU,
    nn.TransformerEncoderLayer,
    nn.modules.linear.NonDynamicallyQuantizableLinear,
}


def _is_unchanged(part: nn.Module) -> bool:
    """Whether it evaluates as its stock class does, with nobody watching its tensors' shapes."""
    return (
        stock_class_of(part) in _KNOWN_PARTS
        and not (part.training or has_forward_hooks(part))
        and "forward" not in vars(part)
        and all(map(_is_unchanged, part.children()))
    )


def _encode(layer: nn.TransformerEncoderLayer, packed: Packed) -> Packed:
    """A post-norm layer in evaluation, with no gradient."""
    x = layer.self_attn._forward_packed(packed, packed, packed, False)  # type: ignore[operator]
    x = layer.norm1(x.add_(packed.tokens))
    hidden = layer.linear1(x)
    hidden = hidden.relu_() if layer.activation is functional.relu else layer.activation(hidden)
    return packed._replace(tokens=layer.norm2(layer.linear2(hidden).add_(x)))


def _renamed(function: Any, name: str) -> Any:  # noqa: ANN401
    copy = FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__annotations__ = function.__annotations__
    return copy


class TransformerEncoder(nn.TransformerEncoder):
    """Drops padded tokens where the stock class would make a nested tensor of them."""

    # TorchScript has no super(), and knows a method by its function's name.
    _forward_padded = _renamed(nn.TransformerEncoder.forward, "_forward_padded")

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        if not is_scripting():
            if isinstance(src, torch.fx.Proxy):
                # torch.fx keeps only torch.nn's own modules whole, and cannot trace this one.
                tracer: Any = src.tracer
                arguments = src, mask, src_key_padding_mask, is_causal
                return tracer.create_proxy(
                    "call_module", tracer.path_of_module(self), arguments, {}
                )
            if mask is None and not is_causal and src_key_padding_mask is not None:
                is_real = self._real_tokens(src, src_key_padding_mask)
                if is_real is not None:
                    return self._forward_packed(src, is_real)
        out: Tensor = self._forward_padded(src, mask, src_key_padding_mask, is_causal)
        return out

    def _real_tokens(self, src: Tensor, padding: Tensor) -> Tensor | None:
        """(B, S), or None if the padding must stay."""
        if (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
            or is_every_call_watched()
            or not torch.backends.mha.get_fastpath_enabled()
            or type(src) is not Tensor
            or src.is_nested
            or src.is_meta
            or (not src.is_cpu and any(map(role_of, self.modules())))  # as `optimize` leaves it
            or torch.is_autocast_enabled(src.device.type)
            or src.dim() != 3
            or src.numel() == 0
            or padding.shape != src.shape[:2]
            or not (padding.dtype == torch.bool or padding.is_floating_point())
            or (torch.is_grad_enabled() and any(x.requires_grad for x in (src, *self.parameters())))
            or not all(_is_unchanged(layer) and not layer.norm_first for layer in self.layers)
        ):
            return None
        is_real = padding.logical_not()
        is_bias = padding.is_floating_point() and not (is_real | padding.isneginf()).all()
        has_gaps = (is_real[:, 1:] > is_real[:, :-1]).any()
        return None if is_bias or has_gaps else is_real

    def _forward_packed(self, src: Tensor, is_real: Tensor) -> Tensor:
        rows = is_real.flatten().nonzero().squeeze(1)
        starts = functional.pad(is_real.sum(1).cumsum(0), [1, 0])
        flat = src.flatten(0, 1)
        packed = Packed(flat.index_select(0, rows), starts, src.size(1))
        for layer in self.layers:
            packed = _encode(layer, packed)
        out = flat.new_zeros(flat.shape).index_copy_(0, rows, packed.tokens).view(src.shape)
        return out if self.norm is None else self.norm(out)
