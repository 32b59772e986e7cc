"""The layers that `convert` takes: torch.nn's attention, and PyTorch Geometric's."""

from typing import Any

from torch import Tensor, nn

from attnops._convert import convert_layers
from attnops._optimize.report import Notes
from attnops._roles import Method, Role, StandIn, class_path, give_role, stock_class_of, why_no_role
from attnops._torch.private import stock_attention_flags
from attnops.nn import MultiheadAttention


class OnlyOnCpu(Role):
    """A layer that `convert` alone has taken would also run our kernels on a GPU."""

    def run(self, module: Any, stock: Method, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if all(x.is_cpu for x in (*args, *kwargs.values()) if isinstance(x, Tensor)):
            return stock(module, *args, **kwargs)
        if isinstance(module, MultiheadAttention):
            original: Any = StandIn(module, **stock_attention_flags(module))
            return nn.MultiheadAttention.forward(original, *args, **kwargs)
        from attnops._geometric import STOCK_CLASSES

        return STOCK_CLASSES[stock_class_of(module)].forward(module, *args, **kwargs)


def take_convertible_layers(model: nn.Module, notes: Notes) -> None:
    has_graphs = any(class_path(x).startswith("torch_geometric.") for x in model.modules())
    converted, left = convert_layers(model, graphs=has_graphs)
    for module in converted:
        if class_path(module).startswith("attnops.") and not why_no_role(module):
            give_role(module, OnlyOnCpu())
        notes.take_on_cpu("attention", module)
        if isinstance(module, MultiheadAttention):
            notes.leave("linear layers", module, "it applies its projections itself")
    for name, reason in left.items():
        notes.leave("attention", model.get_submodule(name), reason)
