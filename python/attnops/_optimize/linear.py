"""Linear layers, on our operator and on packed copies of their weights."""

import os
import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from attnops._layers import pack_weight
from attnops._optimize.mapped import WeightMover
from attnops._optimize.report import Notes
from attnops._roles import (
    Method,
    Role,
    class_path,
    give_role,
    is_being_recorded,
    is_patched,
    why_no_role,
)
from attnops._torch.private import has_stock_linear, is_transformed, parameters_of

# The classes of linear layers, and whether the weight is (inputs, outputs).
_IS_TRANSPOSED = {
    "torch.nn.modules.linear.Linear": False,
    "torch_geometric.nn.dense.linear.Linear": False,
    "transformers.pytorch_utils.Conv1D": True,
}
# With fewer inputs or outputs than this, `linear` leaves the product to PyTorch.
LEAST_SIDE = 32
_LEAST_UNPACKED_ROWS = 32
# A copy repays its packing within this many calls.
_WORTHWHILE_CALLS = 64
# So many copies in a row may be wasted before a layer starts to wait.
_FREE_LOSSES = 3

# The typed functions would take longer than a small layer's arithmetic.
_linear = torch.ops.attnops.linear.default
_packed_size = torch.ops.attnops.packed_size.default

# Packing and unpacking change a weight's storage, which several layers may share.
_packing = threading.RLock()
os.register_at_fork(
    before=_packing.acquire, after_in_parent=_packing.release, after_in_child=_packing.release
)


def is_plain(x: object) -> bool:
    """Whether it is a dense float32 tensor on the CPU, in a call that nothing records or alters."""
    return (
        not is_being_recorded()
        and type(x) is Tensor
        and x.dtype is torch.float32
        and x.is_cpu
        and x.layout is torch.strided
        and not x.is_nested
        and not torch.is_autocast_enabled("cpu")
        and not is_transformed()  # vmap would call our operator once for each sample.
        and has_stock_linear()
    )


class _Copy(NamedTuple):
    weight: Tensor  # the module's
    # Packing holds this in the weight's place, since `swap_tensors` refuses a tensor that is held.
    alias: Tensor
    matrix: Tensor  # (outputs, inputs), which `linear` takes as its weight
    packed: Tensor
    sentinel: Tensor  # packed from the weight's own memory, so that any write drops it

    def is_of(self, weight: Tensor) -> bool:
        return (
            self.weight is weight
            and type(weight) is nn.Parameter
            and weight.is_cpu
            and weight.is_set_to(self.alias)
            and bool(_packed_size(self.sentinel))
        )


class PackedLinear(Role):
    """Packs the weight at its first use in inference, and again after it has been written to.

    A weight that is written between most calls would cost more to pack than the copy saves. So
    after a few copies have been wasted, it waits for more and more calls before the next one.
    """

    def __init__(self, precision: str, is_transposed: bool) -> None:
        self.precision, self.is_transposed = precision, is_transposed
        self.copy: _Copy | None = None
        self.calls_served = self.losses = self.calls_to_wait = 0

    def __reduce__(self) -> tuple[object, ...]:
        return PackedLinear, (self.precision, self.is_transposed)

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if len(args) == 1 and not kwargs and is_plain(args[0]):
            if (out := self.apply(module, args[0], "none")) is not None:
                return out
        elif not is_being_recorded() and self.copy is not None:
            self.drop_if_stale(module.weight)  # It may have moved to a GPU.
        return stock(module, *args, **kwargs)

    def apply(self, module: nn.Module, x: Tensor, activation: str) -> Tensor | None:
        """`x` must be plain. None leaves the call to the stock layer."""
        parameters = parameters_of(module)
        weight, bias = parameters.get("weight"), parameters.get("bias", False)
        # Pruning computes them for each call, and other tools put a subclass in the weight's place.
        if type(weight) is not nn.Parameter or bias is False or is_patched(module):
            self._drop()
            return None
        return self.multiply(module, x, weight, bias, activation)

    def multiply(
        self, module: nn.Module, x: Tensor, weight: Tensor, bias: Tensor | None, activation: str
    ) -> Tensor | None:
        if not self._can_take(weight, bias):
            return None
        is_training = module.training or (
            torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
        )
        if not is_training and (copy := self._copy_of(weight)):
            return _linear(x, copy.matrix, bias, activation=activation, packed=copy.packed)  # type: ignore[no-any-return]
        # Without a copy, PyTorch is faster on a transposed weight, and on a few rows.
        if self.is_transposed or x.numel() < _LEAST_UNPACKED_ROWS * weight.size(-1):
            return None
        return _linear(x, weight, bias, activation=activation)  # type: ignore[no-any-return]

    def start_training(self) -> None:
        """Without a copy, the optimizer's step does not move the weight."""
        self._drop()

    def _can_take(self, weight: Tensor, bias: Tensor | None) -> bool:
        """The stock layer also takes a sparse weight, and a bias that broadcasts."""
        outputs = weight.size(int(self.is_transposed))
        return weight.layout is torch.strided and (bias is None or bias.shape == (outputs,))

    def _copy_of(self, weight: Tensor) -> _Copy | None:
        if (copy := self.copy) and copy.is_of(weight):
            self.calls_served += 1
            return copy
        with _packing:
            self.drop_if_stale(weight)
            if self.copy is None and self.calls_to_wait > 0:
                self.calls_to_wait -= 1
            elif self.copy is None:
                self.copy = self._pack(weight)
                self.calls_to_wait = 0 if self.copy else _WORTHWHILE_CALLS
            return self.copy

    def _pack(self, weight: Tensor) -> _Copy | None:
        """None for a weight whose writes cannot be seen, or that is not float32."""
        alias = weight.detach()
        if not self.is_transposed:
            packed = pack_weight(alias, self.precision)
            return _Copy(weight, alias, weight, packed, packed) if _packed_size(packed) else None
        if not alias.is_contiguous() or not _packed_size(row := pack_weight(alias[:1])):
            return None
        matrix = alias.t().contiguous()
        return _Copy(weight, alias, matrix, pack_weight(matrix, self.precision), row)

    def drop_if_stale(self, weight: Tensor) -> None:
        with _packing:
            if self.copy is not None and not self.copy.is_of(weight):
                self._drop()

    def _drop(self) -> None:
        with _packing:
            if self.copy is not None:
                self.losses = self.losses + 1 if self.calls_served < _WORTHWHILE_CALLS else 0
                if self.losses > _FREE_LOSSES:
                    self.calls_to_wait = min(self.losses**2, _WORTHWHILE_CALLS)
                self.copy, self.calls_served = None, 0


def check_weights(model: nn.Module, precision: str) -> None:
    """Raises now what `pack_weight` would raise at the model's first call."""
    if precision != "int8":
        return
    for name, weight in model.named_parameters():
        is_matrix = (
            name.endswith("weight")
            and type(weight) is nn.Parameter
            and weight.dim() == 2
            and weight.layout is torch.strided
            and weight.is_cpu
        )
        if is_matrix and weight.dtype is torch.float32 and not weight.isfinite().all():
            raise ValueError(
                f"precision \"int8\" needs finite weights, got NaN or infinity in '{name}'"
            )


def take_linear_layers(model: nn.Module, precision: str, mover: WeightMover, notes: Notes) -> None:
    module: Any
    for module in model.modules():
        path = class_path(module)
        if path not in _IS_TRANSPOSED:
            # MultiheadAttention holds a subclass that it never calls.
            if isinstance(module, nn.Linear) and not path.startswith("torch.nn.modules."):
                reason = why_no_role(module) or "it is a subclass of Linear"
                notes.leave("linear layers", module, reason)
        elif why := why_no_role(module) or _why_stock(module):
            notes.leave("linear layers", module, why)
        else:
            give_role(module, PackedLinear(precision, _IS_TRANSPOSED[path]))
            note_weight(module, module.weight, precision, mover, notes)


def note_weight(
    module: nn.Module, weight: Tensor, precision: str, mover: WeightMover, notes: Notes
) -> None:
    if weight.dtype is not torch.float32 or not weight.is_cpu:
        where = f"its weight is {weight.dtype} on {weight.device.type}"
        notes.leave("linear layers", module, f"{where}, and not float32 on the CPU")
    elif why := mover.add(weight):
        notes.leave("linear layers", module, f"its weight {why}, and gets no packed copy")
    else:
        notes.take("linear layers", module, f"packed in {precision}")


def _why_stock(linear: Any) -> str | None:  # noqa: ANN401
    if is_patched(linear):
        return "its class's forward has been patched"
    if type(linear.weight) is not nn.Parameter:
        return f"its weight is a {type(linear.weight).__name__}, and not a plain Parameter"
    if min(linear.weight.shape) < LEAST_SIDE:
        return f"it has fewer than {LEAST_SIDE} inputs or outputs"
    return None
