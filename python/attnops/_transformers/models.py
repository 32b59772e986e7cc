"""What a Hugging Face model's own code does with an attention function and its mask."""

import functools
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from transformers import PreTrainedModel

from attnops._roles import stock_class_of
from attnops._transformers.private import implementation_of, supports_sdpa

_INTERFACE = "ALL_ATTENTION_FUNCTIONS"
_takes_bool_masks: dict[type, bool] = {}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator, unused-ignore]
def takes_bool_masks(config_class: type) -> bool:
    """Whether the models of this configuration run one code for `sdpa` and for us.

    Some of those read the mask, and are only right with sdpa's. Any other model expects eager's.
    """
    if config_class not in _takes_bool_masks:
        _takes_bool_masks[config_class] = any(
            supports_sdpa(model) and hasattr(sys.modules.get(model.__module__), _INTERFACE)
            for model in _subclasses(PreTrainedModel)
            if getattr(model, "config_class", None) is config_class
        )
    return _takes_bool_masks[config_class]


def _subclasses(base: type) -> Iterator[type]:
    subclasses: list[type] = base.__subclasses__()
    for subclass in subclasses:
        yield subclass
        yield from _subclasses(subclass)


def warn_of_models_that_bypass() -> None:
    """transformers accepts our name for any model. Each one calls `post_init` once it is built."""
    post_init = PreTrainedModel.post_init
    if getattr(post_init, "warns_for_attnops", False):
        return

    @functools.wraps(post_init)
    def post_init_and_warn(model: Any, *args: object, **kwargs: object) -> None:  # noqa: ANN401
        post_init(model, *args, **kwargs)  # type: ignore[no-untyped-call, unused-ignore]
        if (
            implementation_of(model.config) == "attnops"
            and not any(
                map(calls_interface, {stock_class_of(module) for module in model.modules()})
            )
            and not _is_part_of_another(model)
        ):
            warnings.warn(
                f"{type(model).__name__} does not call transformers' attention interface, so "
                'attn_implementation="attnops" has no effect on it',
                stacklevel=2,
            )

    vars(post_init_and_warn)["warns_for_attnops"] = True
    PreTrainedModel.post_init = post_init_and_warn  # type: ignore[method-assign, assignment, unused-ignore]


@functools.cache
def calls_interface(module_class: type) -> bool:
    return any(
        _INTERFACE in inspect.unwrap(method).__code__.co_names
        for base in module_class.__mro__
        if base not in PreTrainedModel.__mro__
        for method in vars(base).values()
        if inspect.isfunction(method) and inspect.isfunction(inspect.unwrap(method))
    )


def _is_part_of_another(model: object) -> bool:
    """Whether another model is building this one, as a detector does its convolutional backbone."""
    frame = inspect.currentframe()
    while frame is not None:
        builder = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if isinstance(builder, PreTrainedModel) and builder is not model:
            return True
        frame = frame.f_back
    return False
