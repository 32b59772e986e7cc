"""Attention over each pixel's window. docs/reference/neighborhoods.md describes every argument."""

from collections.abc import Sequence

import torch
from torch import Tensor

from attnops._torch.argument_types import names_wrong_types


@names_wrong_types
def neighborhood_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kernel_size: list[int],
    window: str = "slide",
    stride: list[int] | None = None,
    dilation: list[int] | None = None,
    shift: list[int] | None = None,
    is_causal: list[bool] | None = None,
    relative_bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
    enable_gqa: bool = False,
    score: str = "dot",
    score_weight: Tensor | None = None,
    softcap: float | None = None,
) -> Tensor:
    """Lets each pixel attend to a window around it, on one to three axes.

    Inputs and the result are (B, X1, ..., Xn, H, D), and each list has n entries.

    Args:
        kernel_size: The window's length on each axis.
        window: "slide" moves a window inwards at a border, "clip" cuts it there, and "block" cuts
            the grid into fixed blocks.
        stride: This many neighbouring queries share a window. Not for "block".
        dilation: The distance between a window's keys.
        shift: Where the first whole block starts. For "block" alone.
        is_causal: Hides the keys after the query on that axis.
        relative_bias: (Hq or 1, 2 k1 - 1, ..., 2 kn - 1): a bias for each key minus query.
        key_mask: (B, X1, ..., Xn), true where a key is visible.

    The other arguments are those of `attention`.
    """
    result: Tensor = torch.ops.attnops.neighborhood_attention(
        query,
        key,
        value,
        kernel_size,
        window=window,
        stride=stride,
        dilation=dilation,
        shift=shift,
        is_causal=is_causal,
        relative_bias=relative_bias,
        key_mask=key_mask,
        dropout_p=dropout_p,
        scale=scale,
        enable_gqa=enable_gqa,
        score=score,
        score_weight=score_weight,
        softcap=softcap,
    )
    return result


@names_wrong_types
def neighborhood_attention_with_lse(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    kernel_size: list[int],
    window: str = "slide",
    stride: list[int] | None = None,
    dilation: list[int] | None = None,
    shift: list[int] | None = None,
    is_causal: list[bool] | None = None,
    relative_bias: Tensor | None = None,
    key_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
    enable_gqa: bool = False,
    score: str = "dot",
    score_weight: Tensor | None = None,
    softcap: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The result of `neighborhood_attention`, whose arguments it has, and the log of each
    softmax's denominator, (B, X1, ..., Xn, H).
    """
    result: tuple[Tensor, Tensor] = torch.ops.attnops.neighborhood_attention_with_lse(
        query,
        key,
        value,
        kernel_size,
        window=window,
        stride=stride,
        dilation=dilation,
        shift=shift,
        is_causal=is_causal,
        relative_bias=relative_bias,
        key_mask=key_mask,
        dropout_p=dropout_p,
        scale=scale,
        enable_gqa=enable_gqa,
        score=score,
        score_weight=score_weight,
        softcap=softcap,
    )
    return result


class NeighborhoodAttention(torch.nn.Module):
    """Self-attention within windows, with its projections, on inputs of (B, X1, ..., Xn, E).

    `kernel_size` has an entry for each axis. The other lists may be one value for all axes.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        kernel_size: Sequence[int],
        *,
        window: str = "slide",
        stride: int | Sequence[int] = 1,
        dilation: int | Sequence[int] = 1,
        shift: int | Sequence[int] = 0,
        is_causal: bool | Sequence[bool] = False,
        relative_bias: bool = False,
        num_kv_heads: int | None = None,
        bias: bool = True,
        dropout: float = 0.0,
        score: str = "dot",
        scale: float | None = None,
        softcap: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        if not isinstance(kernel_size, Sequence):
            raise TypeError(f"kernel_size must have an entry for each axis, got {kernel_size}")
        for name, part, whole_name, whole in [
            ("num_heads", num_heads, "embed_dim", embed_dim),
            ("num_kv_heads", kv_heads, "num_heads", num_heads),
        ]:
            if not 0 < part <= whole or whole % part != 0:
                raise ValueError(f"{name} must divide {whole_name}, {whole}, got {part}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, got {dropout}")

        def on_each_axis(value: int | Sequence[int]) -> list[int]:
            return list(value) if isinstance(value, Sequence) else [value] * len(kernel_size)

        self.embed_dim, self.num_heads, self.num_kv_heads = embed_dim, num_heads, kv_heads
        self.head_dim = embed_dim // num_heads
        self.kernel_size, self.window = list(kernel_size), window
        self.stride, self.dilation, self.shift = map(on_each_axis, (stride, dilation, shift))
        self.is_causal = [bool(flag) for flag in on_each_axis(is_causal)]
        self.dropout, self.score = float(dropout), score
        self.scale = None if scale is None else float(scale)
        self.softcap = None if softcap is None else float(softcap)

        def learned(*shape: int) -> torch.nn.Parameter:
            return torch.nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.score_weight = learned(num_heads, self.head_dim) if score == "additive" else None
        self.relative_bias: Tensor | None = None
        self._check_options()
        if relative_bias:
            self.relative_bias = learned(num_heads, *(2 * size - 1 for size in kernel_size))
        outputs = embed_dim + 2 * kv_heads * self.head_dim
        self.qkv = torch.nn.Linear(embed_dim, outputs, bias, device, dtype)
        self.proj = torch.nn.Linear(embed_dim, embed_dim, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.relative_bias is not None:
            torch.nn.init.zeros_(self.relative_bias)
        if self.score_weight is not None:
            torch.nn.init.normal_(self.score_weight, std=self.head_dim**-0.5)

    def _check_options(self) -> None:
        """By the operator's own checks, on an empty batch."""
        empty = torch.empty(0, *[1] * len(self.kernel_size), 1, 1, device="meta")
        neighborhood_attention(
            empty,
            empty,
            empty,
            self.kernel_size,
            self.window,
            self.stride,
            self.dilation,
            self.shift,
            self.is_causal,
            scale=self.scale,
            score=self.score,
            softcap=self.softcap,
            score_weight=None if self.score_weight is None else empty.new_empty(1),
        )

    def forward(self, x: Tensor, key_mask: Tensor | None = None) -> Tensor:
        """`key_mask` is (B, X1, ..., Xn), and true at the pixels that may be attended to."""
        if x.dim() != len(self.kernel_size) + 2 or x.size(-1) != self.embed_dim:
            raise ValueError(
                f"x must have a batch axis, {len(self.kernel_size)} more, and then "
                f"{self.embed_dim} channels, got {list(x.shape)}"
            )
        counts = [self.num_heads, self.num_kv_heads, self.num_kv_heads]
        heads = torch.unflatten(self.qkv(x), -1, [sum(counts), self.head_dim])
        q, k, v = torch.split(heads, counts, -2)
        attended = neighborhood_attention(
            q,
            k,
            v,
            self.kernel_size,
            self.window,
            self.stride,
            self.dilation,
            self.shift,
            self.is_causal,
            self.relative_bias,
            key_mask,
            self.dropout if self.training else 0.0,
            self.scale,
            True,
            self.score,
            self.score_weight,
            self.softcap,
        )
        out: Tensor = self.proj(attended.flatten(-2))
        return out

    def extra_repr(self) -> str:
        return (
            f"{self.embed_dim}, {self.num_heads}, {self.kernel_size}, window={self.window!r}, "
            f"stride={self.stride}, dilation={self.dilation}, shift={self.shift}"
        )
