"""Checks FlashAttention's arguments under their own names, and turns them into the operators'."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {list(value.shape)}"
    return repr(value)


@dataclass(frozen=True)
class Arguments:
    """Those of one call of `function`."""

    function: str

    def refuse(self, rule: str, value: object) -> ValueError:
        return ValueError(f"attnops.{self.function}: {rule}, got {_described(value)}")

    def check_shape(self, name: str, tensor: object, *sizes: int | str) -> None:
        """A size that is a name may be anything."""
        if not (
            isinstance(tensor, Tensor)
            and tensor.dim() == len(sizes)
            and all(isinstance(a, str) or a == b for a, b in zip(sizes, tensor.shape, strict=True))
        ):
            shape = ", ".join(map(str, sizes))
            raise self.refuse(f"{name} must be a tensor of shape ({shape})", tensor)

    def check_integers(self, name: str, tensor: Tensor, *sizes: int | str) -> None:
        self.check_shape(name, tensor, *sizes)
        if tensor.dtype not in (torch.int32, torch.int64):
            raise self.refuse(f"{name} must be int32 or int64", tensor)

    def check_values(self, name: str, tensor: Tensor, most: int | Tensor, bound: str) -> None:
        """Reads the values on the host. `bound` says what `most` is."""
        is_outside = (tensor < 0) | (tensor > most)
        if is_outside.any():
            rule = f"{name} must hold values from 0 to {bound}"
            raise self.refuse(rule, tensor[is_outside][0].item())

    def unpacked(self, name: str, tensor: Tensor, *sizes: int | str) -> Sequence[Tensor]:
        """Views of the parts of a tensor whose third axis from the end holds them."""
        self.check_shape(name, tensor, *sizes, "heads", "head size")
        return tensor.unbind(-3)

    def options(
        self,
        scale: float | None,
        causal: bool,
        window_size: Sequence[int],
        softcap: float = 0.0,
    ) -> dict[str, Any]:
        """FlashAttention puts the last query at the last key, and always groups heads."""
        bounds = window_size if isinstance(window_size, Sequence) else ()
        if len(bounds) != 2 or not all(isinstance(bound, Integral) for bound in bounds):
            raise self.refuse("window_size must be a pair of ints (left, right)", window_size)
        if not (isinstance(softcap, int | float) and softcap >= 0):
            raise self.refuse("softcap must be above 0, or 0 for none", softcap)
        left, right = (bound if bound >= 0 else None for bound in window_size)
        return {
            "is_causal": bool(causal),
            "scale": scale,
            "enable_gqa": True,
            "softcap": softcap or None,
            "window_left": left,
            "window_right": right,
            "align_end": True,
        }

    def check_probabilities(self, return_attn_probs: bool, dropout_p: float) -> None:
        if return_attn_probs and dropout_p > 0:
            rule = (
                "dropout_p must be 0 with return_attn_probs, since no dropout mask is ever stored"
            )
            raise self.refuse(rule, dropout_p)
