"""Takes the calls of `scaled_dot_product_attention` that one model's modules make.

The switch would take those of every model in the process. It must also pass on a call with dropout
under a checkpoint or a compiler, since it may have moved by the second run. A role does not move.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from attnops._operators import attention, build_info
from attnops._optimize.report import Notes
from attnops._optimize.words import words_of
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
    stock_class_of,
    why_no_role,
)
from attnops._torch.private import checkpoint_state, is_every_call_watched, is_sdpa_pinned

# timm has a fused path for it, which it leaves off since PyTorch's kernel gains nothing there.
_SWIN_CLASS = "timm.models.swin_transformer.WindowAttention"
# From this head size on, PyTorch's kernels are as fast.
_LARGE_HEAD = 256
# With fewer queries, rounding the keys and values takes longer than it saves.
_LEAST_NARROW_QUERIES = 64
_HAS_BFLOAT16_PRODUCTS = "bf16" in build_info() or "amx" in build_info()


def is_for_attnops(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Whether these are ordinary CPU tensors, in a program that has not chosen its own kernel."""
    for x in (query, key, value) if mask is None else (query, key, value, mask):
        if type(x) not in (Tensor, nn.Parameter) or not x.is_cpu or x.is_nested or x.numel() == 0:
            return False
    return (
        query.dim() > 1
        # PyTorch refuses the narrow keys that attnops takes, unless autocast evens the dtypes out.
        and (key.dtype is query.dtype or torch.is_autocast_enabled("cpu"))
        and max(query.size(-1), value.size(-1)) < _LARGE_HEAD
        and not is_sdpa_pinned()
    )


def at_precision(module: nn.Module, precision: str, *heads: Tensor) -> tuple[Tensor, ...]:
    """The query, key and value, in bfloat16 if inference may use that and gains by it."""
    narrows = (
        precision != "float32"
        and _HAS_BFLOAT16_PRODUCTS
        and not module.training
        and heads[0].is_cpu
        and heads[0].size(-2) >= _LEAST_NARROW_QUERIES
        and all(x.dtype is torch.float32 and not x.requires_grad for x in heads)
        and not torch.is_autocast_enabled("cpu")
    )
    return tuple(x.bfloat16() for x in heads) if narrows else heads


class Redirection(TorchFunctionMode):
    """Within it, this thread's `scaled_dot_product_attention` runs on attnops."""

    def __init__(self, module: nn.Module, precision: str) -> None:
        super().__init__()
        self.module, self.precision = module, precision
        self.checkpoint = checkpoint_state()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Any = (),  # noqa: ANN401
        kwargs: Any = None,  # noqa: ANN401
    ) -> object:
        # A checkpoint that began within this mode will run again outside it.
        if function is functional.scaled_dot_product_attention and (
            checkpoint_state() == self.checkpoint
        ):
            out = self._attend(*args, **(kwargs or {}))
            if out is not None:
                return out
        elif function is Tensor.unflatten and torch.compiler.is_dynamo_compiling():
            function = torch.unflatten  # PyTorch 2.11 cannot trace the method from here.
        return function(*args, **(kwargs or {}))

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor | None:
        """None leaves the call to PyTorch, which also raises its own errors."""
        if not is_for_attnops(query, key, value, attn_mask) or (
            attn_mask is not None and is_causal
        ):
            return None
        # Whether PyTorch fuses three axes depends on its release, and the result's layout with it.
        if query.dim() == 3 and dropout_p == 0 and query.stride(0) < query.stride(1):
            return None
        learns_mask = attn_mask is not None and attn_mask.requires_grad
        records = torch.is_grad_enabled() and (
            learns_mask or query.requires_grad or key.requires_grad or value.requires_grad
        )
        q, k, v = query, key, value
        if not records:
            q, k, v = at_precision(self.module, self.precision, q, k, v)
        try:
            out = attention(q, k, v, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        except RuntimeError:
            return None
        out = out if q is query else out.float()
        # Where PyTorch does not fuse a call, its result is contiguous, and the caller may write to
        # it before the backward pass. Elsewhere it has the query's layout, as ours has.
        if (
            dropout_p == 0
            and not learns_mask
            and _has_fusable_shapes(query, key, value, attn_mask, enable_gqa)
        ):
            return out
        return out.clone(memory_format=torch.contiguous_format) if records else out.contiguous()


def _has_fusable_shapes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> bool:
    return (
        query.dim() == key.dim() == value.dim() == 4
        and (mask is None or mask.dim() in (2, 4))
        and query.size(0) == key.size(0) == value.size(0)
        and (enable_gqa or query.size(1) == key.size(1) == value.size(1))
        and query.size(3) == value.size(3)
        and query.stride(3) == key.stride(3) == value.stride(3) == 1
    )


class Redirected(Role):
    def __init__(self, precision: str) -> None:
        self.precision = precision

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if args and isinstance(args[0], Tensor) and not args[0].is_cpu:
            return stock(module, *args, **kwargs)
        with Redirection(module, self.precision):
            return stock(self._as_seen(module), *args, **kwargs)

    def _as_seen(self, module: nn.Module) -> object:
        return module


class RedirectedSwin(Redirected):
    def _as_seen(self, module: Any) -> object:  # noqa: ANN401
        """The fused path calls neither `softmax` nor `attn_drop`, and does not read `scale`."""
        softmax, dropout = module.softmax, module.attn_drop
        width = getattr(module.proj, "in_features", 0)
        is_stock = (
            type(softmax) is nn.Softmax
            and type(dropout) is nn.Dropout
            and not (is_patched(module) or is_intercepted(softmax) or is_intercepted(dropout))
            and (is_being_recorded() or not is_every_call_watched())
            and abs(module.scale**2 * width - module.num_heads) < 1e-6
        )
        return StandIn(module, fused_attn=True, training=dropout.training) if is_stock else module


def redirect_attention(model: nn.Module, precision: str, notes: Notes) -> None:
    for module in model.modules():
        if role_of(module) or isinstance(module, nn.MultiheadAttention):
            continue
        is_swin = class_path(module) == _SWIN_CLASS
        # diffusers' layers hand their work to a processor, which may be replaced later.
        has_processor = class_path(module).startswith("diffusers.") and hasattr(module, "processor")
        if not (
            has_processor or "scaled_dot_product_attention" in words_of(stock_class_of(module))
        ):
            if _has_attention_of_its_own(module):
                notes.leave("attention", module, "it computes attention with code of its own")
        elif reason := why_no_role(module):
            notes.leave("attention", module, reason)
        elif getattr(module, "fused_attn", True) is False and not is_swin:
            notes.leave("attention", module, "its fused_attn is False")
        else:
            give_role(module, (RedirectedSwin if is_swin else Redirected)(precision))
            notes.take_on_cpu("attention", module)


def _has_attention_of_its_own(module: nn.Module) -> bool:
    """It only decides what the report mentions."""
    words = words_of(stock_class_of(module))
    return (
        "attention" in type(module).__name__.lower()
        and "softmax" in words
        and "ALL_ATTENTION_FUNCTIONS" not in words
    )
