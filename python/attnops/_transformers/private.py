"""The private names of transformers. tests/integrations/test_private.py checks them.

`import attnops` imports this file, so callers pass in the modules of transformers that it reads.
"""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch


def implementation_of(config: object) -> str | None:
    """What was given as `attn_implementation`, which has no public getter."""
    return getattr(config, "_attn_implementation", None)


class ConfigView:
    """A model's configuration, as one module sees it: with other names for some back ends.

    Several models may share one configuration, so it must not itself be changed.
    """

    config: Any
    renamed: dict[str, str]

    def __init__(self, config: object, renamed: dict[str, str]) -> None:
        vars(self).update(config=config, renamed=renamed)

    def __reduce__(self) -> tuple[object, ...]:
        return ConfigView, (self.config, self.renamed)

    def __getattr__(self, name: str) -> object:
        if name == "__deepcopy__":  # The copy must be a view too.
            raise AttributeError(name)
        return getattr(self.config, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.config, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.config, name)

    @property
    def _attn_implementation(self) -> str:
        name: str = self.config._attn_implementation
        return self.renamed.get(name, name)


def supports_sdpa(model_class: type) -> bool:
    return getattr(model_class, "_supports_sdpa", False)


def is_collecting_weights(utils: ModuleType) -> bool:
    """Some models, such as GPT-2, do not pass `output_attentions` down to their attention."""
    if torch.compiler.is_compiling():  # A compiler cannot read the context variable.
        return False
    collector = getattr(getattr(utils, "output_capturing", None), "_active_collector", None)
    collected = None if collector is None else collector.get()
    return any(name.endswith("attentions") for name in collected or ())


def wrap_mask_preparation(masks: Any, split_beside: Callable[..., object]) -> None:  # noqa: ANN401
    """Only the function that prepares a model's masks sees both its cache and its positions."""
    prepare = getattr(masks, "_preprocess_mask_arguments", None)
    if getattr(prepare, "splits_for_attnops", False):
        return
    names = list(inspect.signature(prepare).parameters) if prepare else []
    cache = "cache" if "cache" in names else "past_key_values"
    if not prepare or not {"config", "attention_mask", "position_ids", cache} <= {*names}:
        raise ImportError(
            "attnops needs transformers' masking_utils._preprocess_mask_arguments to keep packed "
            "sequences apart, and this release has changed it. Install one that the manual names"
        )

    @functools.wraps(prepare)
    def prepare_and_split(*args: object, **kwargs: object) -> object:
        # Result 0 is whether the caller gave a whole mask, and result 2 the sequence numbers.
        results = prepare(*args, **kwargs)
        given: dict[str, Any] = dict(zip(names, args, strict=False)) | kwargs
        if results[0] or implementation_of(given["config"]) != "attnops":
            return results
        positions = given.get("position_ids") if given["attention_mask"] is None else None
        numbers = split_beside(
            given.get(cache), positions, lambda: prepare(**given | {cache: None})[2]
        )
        return results if numbers is None else (*results[:2], numbers, *results[3:])

    vars(prepare_and_split)["splits_for_attnops"] = True
    masks._preprocess_mask_arguments = prepare_and_split


def unpack_rule(masks: ModuleType, rule: object) -> tuple[object, Any]:
    """The rule within each packed sequence, and their numbers or None. Only closures hold these."""
    parts = _captured(rule, masks, "and_masks").get("mask_functions", ())
    if len(parts) != 2:
        return rule, None
    # The known rules depend on distances alone, which the sequences' own positions keep.
    remapping = _captured(parts[0], masks, "remap_positions_for_packed_sequence")
    packing = _captured(parts[1], masks, "packed_sequence_mask_function")
    return remapping.get("mask_function") or parts[0], packing.get("packed_sequence_mask")


def _captured(rule: object, masks: ModuleType, maker_name: str) -> dict[str, Any]:
    """The variables of a closure, if that function of transformers made it."""
    maker = getattr(masks, maker_name, None)
    if not isinstance(rule, FunctionType) or not isinstance(maker, FunctionType):
        return {}
    if not any(rule.__code__ is constant for constant in maker.__code__.co_consts):
        return {}
    cells = (cell.cell_contents for cell in rule.__closure__ or ())
    return dict(zip(rule.__code__.co_freevars, cells, strict=True))


def is_same_rule(first: object, second: object) -> bool:
    """Whether two closures run the same code on the same values."""
    if isinstance(first, FunctionType) and isinstance(second, FunctionType):
        captured = [tuple(c.cell_contents for c in f.__closure__ or ()) for f in (first, second)]
        return first.__code__ is second.__code__ and is_same_rule(*captured)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(is_same_rule, first, second))
    return isinstance(first, int) and isinstance(second, int) and first == second
