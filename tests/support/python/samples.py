"""Small calls of every operator, which between them use every argument."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten


@dataclass
class Sample:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def as_function(self) -> tuple[Callable[..., Any], list[Tensor]]:
        """The call as a function of the tensors that require a gradient, and those tensors."""
        leaves, structure = tree_flatten((self.args, self.kwargs))
        slots = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and x.requires_grad]

        def call(*tensors: Tensor) -> Any:
            given = dict(zip(slots, tensors, strict=True))
            args, kwargs = tree_unflatten(
                [given.get(i, x) for i, x in enumerate(leaves)], structure
            )
            return self.op(*args, **kwargs)

        return call, [leaves[i] for i in slots]


def make_samples(dtype: torch.dtype) -> dict[str, Sample]:
    """Every query sees a key, so that every lse is finite and has a numerical derivative."""
    ops = torch.ops.attnops

    def leaf(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
        return torch.randn(shape, dtype=dtype, requires_grad=True)

    def heads_inside(batch: int, heads: int, length: int, dim: int) -> Tensor:
        return torch.randn(batch, length, heads, dim, dtype=dtype).transpose(1, 2).requires_grad_()

    def plain() -> tuple[Tensor, ...]:
        return leaf(1, 2, 3, 2), leaf(1, 2, 4, 2), leaf(1, 2, 4, 3)

    def grouped() -> tuple[Tensor, ...]:
        return heads_inside(2, 2, 5, 2), heads_inside(2, 1, 6, 2), leaf(2, 1, 6, 2)

    def packed(queries: int = 6) -> tuple[Any, ...]:
        starts = torch.tensor([0, 2, 2, 5]), torch.tensor([0, 3, 4, 7], dtype=torch.int32)
        return leaf(queries, 2, 2), leaf(7, 1, 2), leaf(7, 1, 3), *starts, 3, 3

    def per_head(score: str) -> dict[str, Any]:
        return {
            "is_causal": True,
            "scale": 0.8,
            "enable_gqa": True,
            "score": score,
            "score_weight": leaf(2, 2) if score == "additive" else None,
            "softcap": 2.0,
            "window_left": 3,
            "window_right": 1,
            "align_end": True,
            "relative_bias": leaf(2, 5),
            "alibi_slopes": torch.tensor([0.5, 0.25]),
        }

    def every_option(score: str) -> dict[str, Any]:
        return per_head(score) | {
            "attn_mask": leaf(5, 6),
            "query_offset": 1,
            "query_lengths": torch.tensor([5, 5]),
            "key_lengths": torch.tensor([6, 4], dtype=torch.int32),
        }

    def grid(*sizes: int, key_heads: int = 2) -> tuple[Tensor, ...]:
        return leaf(2, *sizes, 2, 2), leaf(2, *sizes, key_heads, 2), leaf(2, *sizes, key_heads, 3)

    def every_grid_option() -> dict[str, Any]:
        return {
            "window": "clip",
            "stride": [1, 2],
            "dilation": [2, 1],
            "is_causal": [True, False],
            "relative_bias": leaf(2, 3, 5),
            "key_mask": torch.arange(18).view(2, 3, 3) != 7,
            "scale": 0.8,
            "enable_gqa": True,
            "score": "additive",
            "score_weight": leaf(2, 2),
            "softcap": 2.0,
        }

    def graph(key_heads: int = 2) -> tuple[Tensor, ...]:
        edges = torch.tensor([[0, 2, 1, 1, 2], [3, 0, 0, 0, 1]])
        return leaf(4, 2, 2), leaf(3, key_heads, 2), leaf(3, key_heads, 3), edges

    def graph_options(score: str) -> dict[str, Any]:
        weight = {"leaky": leaf(2, 2), "additive": leaf(2)}.get(score)
        return {
            "edge_bias": leaf(5, 1 if score == "leaky" else 2),
            "edge_key": leaf(5, 1, 2),
            "scale": 0.8,
            "enable_gqa": True,
            "score": score,
            "score_weight": weight,
            "softcap": 2.0,
            "negative_slope": 0.4 if score == "leaky" else 0.2,
        }

    def programmed() -> tuple[Any, ...]:
        """table[h, i - j] * tanh(score), under j <= i + reach."""
        score = "score;head;query;key;sub 2 3;load 0 1 4;tanh 0;mul 5 6;return 7"
        mask = "query;key;load 0;add 0 2;le 1 3;return 4"
        functions = f"attnops 1 float32;{score}", [leaf(2, 9)], f"attnops 1 float32;{mask}"
        partial = torch.tensor([[[1, 1]]]), torch.tensor([[[[0], [1]]]])
        full = torch.tensor([[[0, 1]]]), torch.tensor([[[[0], [0]]]])
        return *grouped(), *functions, [torch.tensor(1)], *partial, *full, [3, 4], 5, 6

    on_graph, edge_weights = ops.graph_attention.default, ops.graph_attention_weights.default
    on_grid = ops.neighborhood_attention.default
    attention, with_lse = ops.attention.default, ops.attention_with_lse.default
    weights, merge = ops.attention_weights.default, ops.merge_attention.default
    dropout = {"dropout_p": 0.3}
    lse_dtype = torch.promote_types(dtype, torch.float32)
    return {
        "attention": Sample(attention, plain(), {}),
        "attention_bool_mask": Sample(attention, (*plain(), torch.ones(3, 4).tril().bool()), {}),
        "attention_broadcast": Sample(attention, (leaf(3, 2), leaf(2, 1, 4, 2), leaf(2, 4, 2)), {}),
        "attention_dropout": Sample(attention, plain(), dropout),
        "attention_dot": Sample(attention, grouped(), every_option("dot") | dropout),
        "with_lse": Sample(with_lse, plain(), {}),
        "with_lse_cosine": Sample(with_lse, grouped(), every_option("cosine")),
        "with_lse_additive": Sample(with_lse, grouped(), every_option("additive") | dropout),
        "weights": Sample(weights, plain()[:2], {}),
        "weights_mean_additive": Sample(
            weights, grouped()[:2], every_option("additive") | {"average_heads": True}
        ),
        "packed": Sample(ops.attention_packed.default, packed(), {"enable_gqa": True}),
        "packed_cosine": Sample(
            ops.attention_packed.default, packed(), per_head("cosine") | dropout
        ),
        "packed_with_lse": Sample(
            ops.attention_packed_with_lse.default, packed(5), per_head("dot")
        ),
        "grid": Sample(on_grid, (*grid(4), [3]), {}),
        "grid_blocks": Sample(
            on_grid, (*grid(1, 2, 3), [2, 2, 2]), {"window": "block", "shift": [0, 0, 1]}
        ),
        "grid_with_lse": Sample(
            ops.neighborhood_attention_with_lse.default,
            (*grid(3, 3, key_heads=1), [2, 3]),
            every_grid_option() | dropout,
        ),
        "graph": Sample(on_graph, graph(), {}),
        "graph_cosine": Sample(on_graph, graph(1), graph_options("cosine")),
        "graph_leaky": Sample(
            on_graph, graph(1), graph_options("leaky") | dropout | {"edge_value": leaf(5, 1, 3)}
        ),
        "graph_weights": Sample(
            edge_weights, (*graph(1)[:2], graph()[3]), graph_options("additive")
        ),
        "flex": Sample(
            ops.flex_attention.default, programmed(), {"scale": 0.8, "enable_gqa": True} | dropout
        ),
        "merge": Sample(
            merge,
            (
                [leaf(2, 3, 2) for _ in range(3)],
                [leaf(2, 3, dtype=lse_dtype) for _ in range(3)],
            ),
            {},
        ),
    }


SAMPLE_NAMES = list(make_samples(torch.float32))
# Those whose Python function has the operator's arguments. flex_attention's takes functions.
FUNCTION_SAMPLE_NAMES = [name for name in SAMPLE_NAMES if name != "flex"]


class EveryOperator(nn.Module):
    """A model that passes (B, 2, L, 4) through each operator, with dropout in the first."""

    def forward(self, x: Tensor, bias: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = torch.ops.attnops.attention(
            x, x, x, None, 0.25, True, window_left=3, relative_bias=bias
        )
        first, first_lse = torch.ops.attnops.attention_with_lse(
            x, x[:, :, :2], x[:, :, :2], score="cosine"
        )
        second, second_lse = torch.ops.attnops.attention_with_lse(
            x, x[:, :, 2:], x[:, :, 2:], softcap=2.0
        )
        x, lse = torch.ops.attnops.merge_attention([first, second], [first_lse, second_lse])
        pixels = x.transpose(1, 2)
        tokens = torch.ops.attnops.neighborhood_attention(
            pixels, pixels, pixels, [3], dilation=[2], relative_bias=bias
        ).flatten(0, 1)
        ends = torch.stack([starts[1:] - 1, starts[:-1] // 2])
        tokens = tokens + torch.ops.attnops.graph_attention(tokens, tokens, tokens, ends)
        # A trace records integer arguments as constants, so this one is a bound.
        packed = torch.ops.attnops.attention_packed(
            tokens, tokens, tokens, starts, starts, 999, 999
        )
        return (
            packed,
            lse,
            torch.ops.attnops.attention_weights(x, x, query_offset=1, average_heads=True),
        )


def every_operator_inputs(batch: int, length: int) -> tuple[Tensor, ...]:
    x = torch.randn(batch, 2, length, 4, requires_grad=True)
    return x, torch.randn(2, 5, requires_grad=True), torch.arange(batch + 1) * length


def outputs_and_gradients(function: Callable[..., Any], *inputs: Any) -> list[Tensor]:
    """The function's results after seeding, then the gradients of the sum of their squares."""
    torch.manual_seed(1)
    outputs, _ = tree_flatten(function(*inputs))
    leaves = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
    loss = torch.stack([output.double().square().sum() for output in outputs]).sum()
    return [*outputs, *torch.autograd.grad(loss, leaves)]
