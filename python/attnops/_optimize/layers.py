"""Linear layers and norms, on our operators."""

import os
import threading
from typing import Any

import torch
from torch import Tensor, nn

from attnops._layers import pack_weight
from attnops._optimize.mapped import WeightMover
from attnops._optimize.report import Notes
from attnops._roles import Method, Role, class_path, give_role, is_being_recorded, why_no_role
from attnops._torch.private import parameters_of

# Each computes `functional.linear(x, self.weight, self.bias)`.
_LINEAR_CLASSES = {"torch.nn.modules.linear.Linear", "torch_geometric.nn.dense.linear.Linear"}
# Its weight is (inputs, outputs).
_TRANSPOSED_CLASS = "transformers.pytorch_utils.Conv1D"
# With fewer inputs or outputs than this, `linear` leaves the product to PyTorch.
_LEAST_SIDE = 32
# A copy repays its packing within this many calls.
_WORTHWHILE_CALLS = 64
# So many copies in a row may be wasted before a layer starts to wait.
_FREE_LOSSES = 3

# The typed functions would take longer than a small layer's arithmetic.
_linear = torch.ops.attnops.linear.default
_packed_size = torch.ops.attnops.packed_size.default
_layer_norm = torch.ops.attnops.layer_norm.default

# Packing and unpacking change a weight's storage, which several layers may share.
_packing = threading.RLock()
os.register_at_fork(
    before=_packing.acquire, after_in_parent=_packing.release, after_in_child=_packing.release
)


def is_plain(x: object) -> bool:
    """Whether it is a dense float32 tensor on the CPU, in a call that nothing records or casts."""
    return (
        not is_being_recorded()
        and type(x) is Tensor
        and x.dtype is torch.float32
        and x.is_cpu
        and x.layout is torch.strided
        and not x.is_nested
        and not torch.is_autocast_enabled("cpu")
    )


class PackedLinear(Role):
    """Packs the weight at its first use in inference, and again after it has been written to.

    A weight that is written between most calls would cost more to pack than the copy saves. So
    after a few copies have been wasted, it waits for more and more calls before the next one.
    """

    def __init__(self, precision: str) -> None:
        self.precision = precision
        self.copy: tuple[Tensor, Tensor] | None = None  # the weight, and what carries its copy
        self.calls_served = 0
        self.losses = 0
        self.calls_to_wait = 0

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.precision,)

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if len(args) == 1 and not kwargs and is_plain(args[0]):
            return self.apply(module, args[0], "none")
        if not is_being_recorded() and self.copy is not None:
            self._drop_if_stale(module.weight)  # It may have moved to a GPU.
        return stock(module, *args, **kwargs)

    def apply(self, module: nn.Module, x: Tensor, activation: str) -> Tensor:
        """`x` must be plain."""
        parameters = parameters_of(module)
        try:
            weight, bias = parameters["weight"], parameters["bias"]
        except KeyError:  # Something computes it for each call, as pruning does.
            return _linear(x, module.weight, module.bias, activation=activation)  # type: ignore[no-any-return]
        is_training = module.training or (
            torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
        )
        packed = None if is_training else self._packed(weight)
        return _linear(x, weight, bias, activation=activation, packed=packed)  # type: ignore[no-any-return]

    def start_training(self) -> None:
        """Without a copy, the optimizer's step does not move the weight."""
        self._drop()

    def _packed(self, weight: Tensor) -> Tensor | None:
        if (copy := self.copy) and copy[0] is weight and _packed_size(copy[1]):
            self.calls_served += 1
            return copy[1]
        if type(weight) is not nn.Parameter:  # as under `functional_call`
            return None
        with _packing:
            self._drop_if_stale(weight)
            if self.copy is None:
                if self.calls_to_wait > 0:
                    self.calls_to_wait -= 1
                    return None
                self.copy = weight, pack_weight(weight, self.precision)
            return self.copy[1]

    def _drop_if_stale(self, weight: Tensor) -> None:
        if (copy := self.copy) and not (copy[0] is weight and _packed_size(copy[1])):
            self._drop()

    def _drop(self) -> None:
        with _packing:
            if self.copy is not None:
                self.losses = self.losses + 1 if self.calls_served < _WORTHWHILE_CALLS else 0
                if self.losses > _FREE_LOSSES:
                    self.calls_to_wait = min(self.losses**2, _WORTHWHILE_CALLS)
                self.copy, self.calls_served = None, 0


class TransposedLinear(Role):
    """`pack_weight` takes only (outputs, inputs), so the kernel reads this weight where it is."""

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if len(args) == 1 and not kwargs and is_plain(args[0]):
            return self.apply(module, args[0], "none")
        return stock(module, *args, **kwargs)

    def apply(self, module: Any, x: Tensor, activation: str) -> Tensor:  # noqa: ANN401
        return _linear(x, module.weight.t(), module.bias, activation=activation)  # type: ignore[no-any-return]


class Norm(Role):
    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if len(args) == 1 and not kwargs and is_plain(args[0]) and not torch.is_grad_enabled():
            return _layer_norm(args[0], module.weight, module.bias, module.eps)
        return stock(module, *args, **kwargs)


def check_weights(model: nn.Module, precision: str) -> None:
    """Raises now what `pack_weight` would raise at the model's first call."""
    if precision != "int8":
        return
    for name, module in model.named_modules():
        is_packed = class_path(module) in _LINEAR_CLASSES and not _why_stock(module)
        if is_packed and module.weight.is_cpu and not module.weight.isfinite().all():  # type: ignore[operator]
            raise ValueError(
                f"precision \"int8\" needs finite weights, got NaN or infinity in '{name}.weight'"
            )


def take_layers(model: nn.Module, precision: str, mover: WeightMover, notes: Notes) -> None:
    module: Any
    for module in model.modules():
        path = class_path(module)
        if path in _LINEAR_CLASSES or path == _TRANSPOSED_CLASS:
            if reason := why_no_role(module) or _why_stock(module):
                notes.leave("linear layers", module, reason)
                continue
            is_transposed = path == _TRANSPOSED_CLASS
            give_role(module, TransposedLinear() if is_transposed else PackedLinear(precision))
            weight = module.weight
            if weight.dtype is not torch.float32 or not weight.is_cpu:
                where = f"its weight is {weight.dtype} on {weight.device.type}"
                notes.leave("linear layers", module, f"{where}, and not float32 on the CPU")
            elif reason := "is transposed" if is_transposed else mover.add(weight):
                notes.take("linear layers", module, f"in float32, since its weight {reason}")
            else:
                notes.take("linear layers", module, f"packed in {precision}")
        elif isinstance(module, nn.Linear) and not path.startswith("torch.nn.modules."):
            reason = why_no_role(module) or "it is a subclass of Linear"
            notes.leave("linear layers", module, reason)
        elif type(module) is nn.LayerNorm and not why_no_role(module):
            weight = module.weight
            if type(weight) is nn.Parameter and weight.dim() == 1:
                give_role(module, Norm())
                if weight.dtype is torch.float32 and weight.is_cpu:
                    notes.take("norms", module)


def _why_stock(linear: Any) -> str | None:  # noqa: ANN401
    if type(linear.weight) is not nn.Parameter:
        return f"its weight is a {type(linear.weight).__name__}, and not a plain Parameter"
    if min(linear.weight.shape) < _LEAST_SIDE:
        return f"it has fewer than {_LEAST_SIDE} inputs or outputs"
    return None
