"""The modules, and among them the one that takes the place of torch.nn's."""

from typing import Any

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined, unused-ignore]
from torch.nn import functional

from attnops._graph_module import GraphAttention
from attnops._neighborhood import NeighborhoodAttention
from attnops._operators import attention, attention_packed, attention_weights
from attnops._roles import role_of
from attnops._torch.jagged import Packed, any_nested, pack_inputs, refuse_with_jagged, unpack_like
from attnops._torch.private import AttentionWithoutFastPath, assert_sizes

__all__ = ["GraphAttention", "MultiheadAttention", "NeighborhoodAttention"]


def _as_operator_mask(mask: Tensor, name: str) -> Tensor:
    """A mask of torch.nn's, where true hides a key, as one of the operator's."""
    if mask.dtype == torch.bool:
        return ~mask
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be bool or floating point, got {mask.dtype}")
    return mask


def _join_masks(first: Tensor | None, second: Tensor) -> Tensor:
    if first is None:
        return second
    if first.dtype == torch.bool and second.dtype == torch.bool:
        return first & second
    if first.dtype == torch.bool:
        return torch.where(first, second, float("-inf"))
    if second.dtype == torch.bool:
        return torch.where(second, first, float("-inf"))
    return first + second


def _check_shape(tensor: Tensor, name: str, shape: list[int]) -> None:
    if not is_scripting():
        # Sizes that depend on data cannot be compared while they are traced, but only asserted.
        for size, wanted in zip(tensor.shape, shape, strict=False):
            if isinstance(size, torch.SymInt) or isinstance(wanted, torch.SymInt):
                assert_sizes(size == wanted)
    if list(tensor.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, got {list(tensor.shape)}")


class MultiheadAttention(AttentionWithoutFastPath):
    """`torch.nn.MultiheadAttention`, with its arguments, masks and state dict, on fused kernels.

    It differs in three ways. A query that sees no key attends to nothing instead of giving NaN.
    The weights are those before dropout. `is_causal` needs no `attn_mask`.
    """

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """As in torch.nn. The weights cost a second pass, so turn off `need_weights` if you can."""
        if not is_scripting():  # noqa: SIM102 (TorchScript skips only the body of this exact test)
            if any_nested(query, key, value):
                packed = pack_inputs(query, key, value, ("batch", "length", "features"))
                refuse_with_jagged(
                    key_padding_mask=key_padding_mask,
                    need_weights=need_weights,
                    attn_mask=attn_mask,
                )
                return unpack_like(query, self._forward_packed(*packed, is_causal), 1), None
        self._check_inputs(query, key, value)
        is_batched = query.dim() == 3
        q, k, v = self._project(query, key, value)
        q, k, v = self._split_heads(q), self._split_heads(k), self._split_heads(v)
        batch, queries, keys = q.size(0), q.size(2), k.size(2)
        extra_keys = int(self.bias_k is not None) + int(self.add_zero_attn)

        mask: Tensor | None = None
        if attn_mask is not None:
            shape = [batch * self.num_heads, queries, keys]
            _check_shape(attn_mask, "attn_mask", shape if attn_mask.dim() == 3 else shape[1:])
            # The cases in which torch.nn trusts is_causal as a description of the mask.
            is_causal = (
                is_causal and key_padding_mask is None and not need_weights and extra_keys == 0
            )
            if not is_causal:
                mask = _as_operator_mask(attn_mask, "attn_mask")
                if mask.dim() == 3:
                    mask = torch.unflatten(mask, 0, [batch, self.num_heads])
        elif is_causal and extra_keys > 0:
            mask = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril()
            is_causal = False
        if key_padding_mask is not None:
            _check_shape(
                key_padding_mask, "key_padding_mask", [batch, keys] if is_batched else [keys]
            )
            padding = _as_operator_mask(key_padding_mask, "key_padding_mask")
            mask = _join_masks(mask, padding.reshape(batch, 1, 1, keys))
        if extra_keys > 0:
            k, v = self._extended(k, self.bias_k), self._extended(v, self.bias_v)
            if mask is not None:
                visible = 1.0 if mask.dtype == torch.bool else 0.0
                mask = functional.pad(mask, [0, extra_keys], value=visible)

        dropout_p = float(self.dropout) if self.training else 0.0
        attended = attention(q, k, v, mask, dropout_p, is_causal)
        weights: Tensor | None = None
        if need_weights:
            weights = attention_weights(q, k, mask, is_causal, average_heads=average_attn_weights)
            weights = weights if is_batched else weights.squeeze(0)
        output = self._linear(
            self._merge_heads(attended, is_batched), self.out_proj.weight, self.out_proj.bias
        )
        return output, weights

    def _forward_packed(self, query: Packed, key: Packed, value: Packed, is_causal: bool) -> Tensor:
        refuse_with_jagged(add_bias_kv=self.bias_k is not None, add_zero_attn=self.add_zero_attn)
        if not self.batch_first:
            raise ValueError("with jagged inputs, batch_first must be True, got False")
        widths = {"query": self.embed_dim, "key": self.kdim, "value": self.vdim}
        for (name, width), packed in zip(widths.items(), (query, key, value), strict=True):
            if packed.tokens.size(1) != width:
                raise ValueError(f"{name} must have {width} features, got {packed.tokens.size(1)}")
        q, k, v = (
            x.view(-1, self.num_heads, self.head_dim)
            for x in self._project(query.tokens, key.tokens, value.tokens)
        )
        dropout_p = float(self.dropout) if self.training else 0.0
        attended = attention_packed(
            q, k, v, query.starts, key.starts, query.longest, key.longest, dropout_p, is_causal
        )
        return self._linear(attended.flatten(1), self.out_proj.weight, self.out_proj.bias)

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.is_nested or key.is_nested or value.is_nested:
            raise TypeError(
                "in TorchScript, query, key and value must be dense, got a nested tensor. Pad it, "
                "or if a TransformerEncoder made it, call attnops.convert on that"
            )
        if query.dim() not in [2, 3] or key.dim() != query.dim():
            raise ValueError(
                f"query and key must both have 2 or 3 axes, got {query.dim()} and {key.dim()}"
            )
        _check_shape(query, "query", list(query.shape[:-1]) + [self.embed_dim])
        rows = list(key.shape[:-1])
        if query.dim() == 3:
            batch_axis = 0 if self.batch_first else 1
            rows[batch_axis] = query.size(batch_axis)
        _check_shape(key, "key", rows + [self.kdim])
        _check_shape(value, "value", rows + [self.vdim])

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key and key is value:
            q, k, v = self._linear(query, weight, bias).chunk(3, -1)
        else:
            if weight is None:
                q_weight, k_weight = self.q_proj_weight, self.k_proj_weight
                v_weight = self.v_proj_weight
            else:
                q_weight, k_weight, v_weight = weight.chunk(3)
            width = self.embed_dim
            q = self._linear(query, q_weight, None if bias is None else bias[:width])
            k = self._linear(key, k_weight, None if bias is None else bias[width:-width])
            v = self._linear(value, v_weight, None if bias is None else bias[-width:])
        return q, k, v

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not is_scripting():
            role: Any = role_of(self)
            if role is not None:  # `optimize` has given it one.
                out: Tensor = role.project(self, x, weight, bias)
                return out
        return functional.linear(x, weight, bias)

    def _split_heads(self, features: Tensor) -> Tensor:
        """To (B, H, length, D)."""
        heads = torch.unflatten(features, -1, [self.num_heads, self.head_dim])
        if features.dim() == 2:
            return heads.transpose(0, 1).unsqueeze(0)
        return heads.transpose(1, 2) if self.batch_first else heads.permute(1, 2, 0, 3)

    def _merge_heads(self, heads: Tensor, is_batched: bool) -> Tensor:
        if not is_batched:
            return heads.squeeze(0).transpose(0, 1).flatten(1)
        return (heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)).flatten(2)

    def _extended(self, heads: Tensor, learned: Tensor | None) -> Tensor:
        """Appends the rows of `add_bias_kv` and `add_zero_attn`, which every query sees."""
        if learned is not None:
            row = learned.view(1, self.num_heads, 1, self.head_dim).to(heads.dtype)
            heads = torch.cat([heads, row.expand(heads.size(0), -1, -1, -1)], 2)
        return functional.pad(heads, [0, 0, 0, 1]) if self.add_zero_attn else heads
