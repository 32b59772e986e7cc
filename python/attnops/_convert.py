"""Puts attnops into a model that already exists."""

import warnings
from typing import TypeVar

import torch

from attnops.nn import MultiheadAttention

Model = TypeVar("Model", bound=torch.nn.Module)


def convert(model: Model) -> Model:
    """Turns every `torch.nn.MultiheadAttention` in the model into ours, in place.

    The modules and their parameters stay the same objects, so optimizers, hooks and tied weights
    hold. Subclasses and wrapped `forward`s have behaviour of their own, and are left alone with a
    warning.
    """
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"model must be a torch.nn.Module that is not yet scripted, got {type(model).__name__}"
        )
    for name, module in model.named_modules():
        if type(module) is torch.nn.MultiheadAttention and "forward" not in vars(module):
            module.__class__ = MultiheadAttention
        if isinstance(module, MultiheadAttention):
            module._refuse_fast_path()
        elif isinstance(module, torch.nn.MultiheadAttention):
            reason = (
                "its forward has been wrapped. Convert first, and then wrap it"
                if type(module) is torch.nn.MultiheadAttention
                else f"{type(module).__name__} is a subclass of torch.nn.MultiheadAttention"
            )
            warnings.warn(f"attnops.convert left '{name}' alone: {reason}", stacklevel=2)
    for module in model.modules():
        if isinstance(module, torch.nn.TransformerEncoder) and _has_attnops(module):
            module.use_nested_tensor = False
    if not _has_attnops(model):
        warnings.warn(
            f"attnops.convert found no torch.nn.MultiheadAttention in {type(model).__name__}. "
            "For a Hugging Face model, see attnops.register_transformers",
            stacklevel=2,
        )
    return model


def _has_attnops(model: torch.nn.Module) -> bool:
    return any(isinstance(module, MultiheadAttention) for module in model.modules())
