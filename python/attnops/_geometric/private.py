"""PyTorch Geometric's private names. tests/integrations/test_private.py checks them."""

from typing import Any


class KeepsGeneratedCode:
    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keeps the stock class's generated code, on which `revert` and the explainers rely.

        Copying a layer calls this. Code generated for a subclass would drop an explainer's mask.
        """


def hooked_steps(layer: object) -> list[str]:
    """Hooks can be added in public, but not listed."""
    return [
        step
        for step in ("propagate", "message", "aggregate", "edge_update")
        if getattr(layer, f"_{step}_forward_hooks") or getattr(layer, f"_{step}_forward_pre_hooks")
    ]


def leave_weights(layer: Any, weights: object) -> None:  # noqa: ANN401
    """Where the `forward` of TransformerConv looks for them once `propagate` has run."""
    layer._alpha = weights
