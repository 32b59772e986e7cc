"""Puts attnops into a model that already exists, and takes it out again."""

import sys
import warnings
from collections.abc import Container
from itertools import product
from typing import TypeVar

import torch

from attnops._encoder import TransformerEncoder
from attnops._roles import end_roles
from attnops.nn import MultiheadAttention

Model = TypeVar("Model", bound=torch.nn.Module)

_NESTED_BEFORE = "_attnops_used_nested_tensor"


def convert(model: Model, *, graphs: bool = False) -> Model:
    """Turns every `torch.nn.MultiheadAttention` in the model into ours, in place.

    The modules and their parameters stay the same objects, so optimizers, hooks and tied weights
    hold. Subclasses and wrapped `forward`s have behaviour of their own, and are left alone with a
    warning. With `graphs`, it also takes PyTorch Geometric's `GATConv`, `GATv2Conv` and
    `TransformerConv`.
    """
    check_model(model)
    converted, left = convert_layers(model, graphs=graphs)
    for name, reason in left.items():
        warnings.warn(f"attnops.convert left '{name}' alone: {reason}", stacklevel=2)
    if not converted:
        warnings.warn(
            f"attnops.convert found no torch.nn.MultiheadAttention in {type(model).__name__}"
            + (
                ", and no graph layer that it takes. "
                if graphs
                else ". For PyTorch Geometric's layers, pass graphs=True. "
            )
            + "For a Hugging Face model, see attnops.register_transformers",
            stacklevel=2,
        )
    return model


def convert_layers(
    model: torch.nn.Module, *, graphs: bool, spared: Container[torch.nn.Module] = ()
) -> tuple[list[torch.nn.Module], dict[str, str]]:
    """Gives the modules that are now ours, and by name the reason for each one that was left."""
    classes: dict[type, type] = {MultiheadAttention: torch.nn.MultiheadAttention}
    classes |= _graph_classes() if graphs else {}
    left = {}
    for (name, module), (ours, stock) in product(model.named_modules(), classes.items()):
        if module in spared:
            continue
        if _is_exactly(module, stock):
            module.__class__ = ours
        elif isinstance(module, stock) and not isinstance(module, ours):
            left[name] = (
                "its forward has been wrapped. Convert first, and then wrap it"
                if type(module) is stock
                else f"it is a subclass of {stock.__name__}"
            )
    for module in model.modules():
        if isinstance(module, MultiheadAttention):
            module._refuse_fast_path()
        elif _nests(module) and _has_attnops(module):
            if nests_in_its_own_way(module):
                vars(module)[_NESTED_BEFORE] = True
            else:
                module.__class__ = TransformerEncoder
            vars(module)["use_nested_tensor"] = False
    return [module for module in model.modules() if isinstance(module, tuple(classes))], left


def revert(model: Model) -> Model:
    """Undoes `optimize` and `convert`, in place, for tools that insist on the stock classes."""
    check_model(model)
    end_roles(model)
    for name, module in model.named_modules():
        if isinstance(module, MultiheadAttention):
            if _is_exactly(module, MultiheadAttention):
                module._allow_fast_path()
                module.__class__ = torch.nn.MultiheadAttention  # type: ignore[assignment]
            else:
                warnings.warn(
                    f"attnops.revert left '{name}' alone: it is a subclass, or its forward has "
                    "been wrapped",
                    stacklevel=2,
                )
    # A model can only hold our graph layers once they have been imported.
    stock_classes = getattr(sys.modules.get("attnops._geometric"), "STOCK_CLASSES", {})
    for module in model.modules():
        module.__class__ = stock_classes.get(type(module), type(module))
        if _is_exactly(module, TransformerEncoder) and not _has_attnops(module):
            module.__class__ = torch.nn.TransformerEncoder
            vars(module)["use_nested_tensor"] = True
        elif _NESTED_BEFORE in vars(module) and not _has_attnops(module):
            vars(module)["use_nested_tensor"] = vars(module).pop(_NESTED_BEFORE)
    return model


def _graph_classes() -> dict[type, type]:
    """Each of ours, and the stock one. A model can only hold those once their package is loaded."""
    if "torch_geometric" not in sys.modules:
        return {}
    version = sys.modules["torch_geometric"].__version__
    if [int(part) for part in version.split(".")[:2]] < [2, 6]:
        raise ImportError(
            f"attnops.convert with graphs=True needs PyTorch Geometric 2.6 or later, got {version}"
        )
    from attnops._geometric import STOCK_CLASSES

    return STOCK_CLASSES


def check_model(model: object) -> None:
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"model must be a torch.nn.Module that is not yet scripted, got {type(model).__name__}"
        )


def _is_exactly(module: torch.nn.Module, kind: type) -> bool:
    return type(module) is kind and "forward" not in vars(module)


def _nests(module: torch.nn.Module) -> bool:
    """Such an encoder gives 0 at padded positions, in evaluation."""
    is_encoder = isinstance(module, torch.nn.TransformerEncoder)
    return is_encoder and getattr(module, "use_nested_tensor", False)


def nests_in_its_own_way(module: torch.nn.Module) -> bool:
    """Whether it is such an encoder, and our class cannot stand in for it."""
    return _nests(module) and not _is_exactly(module, torch.nn.TransformerEncoder)


def _has_attnops(model: torch.nn.Module) -> bool:
    return any(isinstance(module, MultiheadAttention) for module in model.modules())
