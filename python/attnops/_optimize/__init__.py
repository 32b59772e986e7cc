"""One call that applies whatever makes a model faster. docs/reference/optimize.md has the rules."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from attnops import _transformers
from attnops._convert import Model, check_model
from attnops._optimize.converted import take_convertible_layers
from attnops._optimize.fusion import fuse_activations
from attnops._optimize.linear import check_weights, take_linear_layers
from attnops._optimize.mapped import WeightMover
from attnops._optimize.report import Notes, OptimizationReport
from attnops._optimize.sdpa import redirect_attention
from attnops._roles import REPORT, end_roles

_PRECISIONS = ("float32", "bfloat16", "int8")


def optimize(model: Model, precision: str = "float32", drop_padding: bool | None = None) -> Model:
    """Makes a model faster on the CPU, in place, and returns it. `revert` undoes this.

    Its attention and linear layers run on attnops, and it skips padding where no result can show
    that. `optimization_report` says what was taken, and what was left and why.

    Args:
        model: Any `torch.nn.Module`, such as a model of sentence-transformers, transformers, timm,
            diffusers or PyTorch Geometric.
        precision: "float32", or for inference the faster and less exact "bfloat16" or "int8".
        drop_padding: None drops padding only beneath a head that is known to ignore it. True says
            that you ignore padded positions, which are then 0. False keeps them.
    """
    check_model(model)
    if not isinstance(precision, str) or precision not in _PRECISIONS:
        raise ValueError(f'precision must be "float32", "bfloat16" or "int8", got {precision!r}')
    if not isinstance(drop_padding, bool | None):
        raise TypeError(f"drop_padding must be None, True or False, got {drop_padding!r}")
    check_weights(model, precision)

    mover, notes = WeightMover(), Notes()
    with _undone_on_failure(model):
        end_roles(model)
        take_convertible_layers(model, precision, mover, notes)
        has_transformers = _has_supported_transformers(model, notes)
        if has_transformers:
            from attnops._transformers.as_sdpa import take_attention

            take_attention(model, precision, notes)
        redirect_attention(model, precision, notes)
        if has_transformers:
            from attnops._transformers.heads import take_padding

            # Before the layers, whose precision would blur the trial that this makes.
            take_padding(model, drop_padding, notes)
        take_linear_layers(model, precision, mover, notes)
        fuse_activations(model, notes)
        report = vars(model)[REPORT] = notes.report()
        if not report.taken:
            warnings.warn(
                f"attnops.optimize found nothing to make faster in {type(model).__name__}"
                + "".join(f"\n  {line}" for line in report.left),
                stacklevel=2,
            )
        mover.move()
    return model


def optimization_report(model: nn.Module) -> OptimizationReport:
    """What the latest `optimize` took of this model, and what it left and why."""
    check_model(model)
    for module in model.modules():  # It may since have been wrapped, as by PEFT.
        if report := vars(module).get(REPORT):
            return report  # type: ignore[no-any-return]
    raise ValueError(
        f"model must have been given to attnops.optimize, got a {type(model).__name__} that has not"
    )


@contextmanager
def _undone_on_failure(model: nn.Module) -> Iterator[None]:
    saved = [(module, type(module), dict(vars(module))) for module in model.modules()]
    try:
        yield
    except BaseException:
        for module, kind, attributes in saved:
            if type(module) is not kind:
                module.__class__ = kind
            vars(module).clear()
            vars(module).update(attributes)
        raise


def _has_supported_transformers(model: nn.Module, notes: Notes) -> bool:
    """A model can only hold a library's modules once that has been imported."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    found = next((module for module in model.modules() if isinstance(module, base)), None)
    if found is None:
        return False
    try:
        _transformers.register()
    except ImportError as error:
        notes.leave("attention", found, str(error))
        return False
    return True
