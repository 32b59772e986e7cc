"""The layers that `convert` takes: torch.nn's attention, and PyTorch Geometric's.

A layer that `convert` alone has taken also runs our kernels on a GPU. These roles do not.
"""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from attnops._convert import convert_layers, nests_in_its_own_way
from attnops._optimize.linear import LEAST_SIDE, PackedLinear, is_plain, note_weight
from attnops._optimize.mapped import WeightMover
from attnops._optimize.report import Notes
from attnops._roles import Method, Role, StandIn, class_path, give_role, stock_class_of, why_no_role
from attnops._torch.private import parameters_of, stock_attention_flags
from attnops.nn import MultiheadAttention

_PROJECTIONS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


class ConvertedGraphLayer(Role):
    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if _is_on_cpu(*args, *kwargs.values()):
            return stock(module, *args, **kwargs)
        from attnops._geometric import STOCK_CLASSES

        return STOCK_CLASSES[stock_class_of(module)].forward(module, *args, **kwargs)


class ConvertedAttention(Role):
    def __init__(self, module: MultiheadAttention, precision: str) -> None:
        self.projections = [PackedLinear(precision, False) for _ in _weights_of(module)]

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if _is_on_cpu(*args, *kwargs.values()):
            return stock(module, *args, **kwargs)
        for projection, weight in zip(self.projections, _weights_of(module), strict=False):
            if projection.copy is not None:
                projection.drop_if_stale(weight)
        original: Any = StandIn(module, **stock_attention_flags(module))
        return nn.MultiheadAttention.forward(original, *args, **kwargs)

    def project(
        self, module: MultiheadAttention, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        """Cross-attention gives a third of `in_proj_weight`, which PyTorch multiplies."""
        out = None
        if is_plain(x) and type(weight) is nn.Parameter:
            for projection, own in zip(self.projections, _weights_of(module), strict=False):
                if own is weight:
                    out = projection.multiply(module, x, weight, bias, "none")
                    break
        return functional.linear(x, weight, bias) if out is None else out

    def start_training(self) -> None:
        for projection in self.projections:
            projection.start_training()


def take_convertible_layers(
    model: nn.Module, precision: str, mover: WeightMover, notes: Notes
) -> None:
    has_graphs = any(class_path(x).startswith("torch_geometric.") for x in model.modules())
    spared = [
        part
        for encoder in filter(nests_in_its_own_way, model.modules())
        for part in encoder.modules()
        if isinstance(part, nn.MultiheadAttention)
    ]
    for part in spared:
        notes.leave("attention", part, "its TransformerEncoder is a subclass, or is wrapped")
    converted, left = convert_layers(model, graphs=has_graphs, spared=set(spared))
    for module in converted:
        notes.take_on_cpu("attention", module)
        if why_no_role(module) or not class_path(module).startswith("attnops."):
            continue
        if isinstance(module, MultiheadAttention):
            give_role(module, ConvertedAttention(module, precision))
            for weight in _weights_of(module):
                note_weight(module, weight, precision, mover, notes)
        else:
            give_role(module, ConvertedGraphLayer())
    for name, reason in left.items():
        notes.leave("attention", model.get_submodule(name), reason)


def _is_on_cpu(*arguments: object) -> bool:
    return all(x.is_cpu for x in arguments if isinstance(x, Tensor))


def _weights_of(module: MultiheadAttention) -> list[Tensor]:
    """Those that are worth a packed copy. Reading an attribute would step a spectral norm."""
    own = parameters_of(module)
    weights = [parameters_of(module.out_proj).get("weight"), *map(own.get, _PROJECTIONS)]
    return [x for x in weights if type(x) is nn.Parameter and min(x.shape) >= LEAST_SIDE]
