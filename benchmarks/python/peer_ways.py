"""The target cases that a peer can run, and each library's way to compute them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy
import onnx
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import attnops

DENSE = (4, 12, 512, 512, 64)
REACH = 128  # of a window and of a relative bias
SHAPES = {  # B, H, L, S, D
    "dense": DENSE,
    "long": (1, 8, 2048, 2048, 64),
    "causal": DENSE,
    "long-causal": (1, 8, 2048, 2048, 128),
    "cross": (8, 8, 64, 1500, 64),
    "short": (64, 8, 32, 32, 32),
    "tiny": (128, 4, 10, 10, 32),
    "learned-bias": DENSE,
    "decode": (8, 8, 1, 512, 64),
    "decode-gqa": (1, 32, 1, 4096, 128),
    "window": (1, 8, 4096, 4096, 64),
    "lengths": (8, 8, 512, 512, 64),
    "relative-bias": DENSE,
    "cosine": DENSE,
}


@dataclass
class Case:
    inputs: list[Tensor]
    options: dict[str, Any] = field(default_factory=dict)  # of attnops.attention
    # The same, for those without such options. The rules take (batch, head, query, key).
    is_visible: Callable[..., Tensor] | None = None
    bias: Callable[..., Tensor] | None = None
    is_real: Tensor | bool = True  # which outputs mean anything

    def dense_mask(self) -> Tensor | None:
        rule = self.is_visible or self.bias
        if rule is None or self.options.get("is_causal"):
            return None
        batch, heads, queries, _ = self.inputs[0].shape
        keys = self.inputs[1].size(2)
        # Each index has one axis, so the mask has only the axes that it depends on.
        grid = numpy.ogrid[:batch, :heads, :queries, :keys]
        mask = rule(*map(torch.from_numpy, grid))
        if mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, -torch.inf)
        return mask.expand(-1, -1, queries, keys).contiguous()


def make_case(name: str) -> Case:
    batch, heads, queries, keys, dim = SHAPES[name]
    key_heads = 8 if name == "decode-gqa" else heads
    inputs = [torch.randn(batch, heads, queries, dim), *torch.randn(2, batch, key_heads, keys, dim)]
    if name.endswith("causal"):
        return Case(inputs, {"is_causal": True}, lambda b, h, i, j: j <= i)
    if name == "window":
        options = {"window_left": REACH, "window_right": REACH}
        return Case(inputs, options, lambda b, h, i, j: (j - i).abs() <= REACH)
    if name == "lengths":
        lengths = torch.linspace(32, keys, batch).long()
        is_real = torch.arange(queries).view(-1, 1) < lengths.view(-1, 1, 1, 1)
        both = {"query_lengths": lengths, "key_lengths": lengths}
        return Case(inputs, both, lambda b, h, i, j: j < lengths[b], is_real=is_real)
    if name == "learned-bias":
        bias = torch.randn(heads, queries, keys)
        return Case(inputs, {"attn_mask": bias}, bias=lambda b, h, i, j: bias[h, i, j])
    if name == "relative-bias":
        table = torch.randn(heads, 2 * REACH + 1)
        return Case(
            inputs,
            {"relative_bias": table},
            bias=lambda b, h, i, j: table[h, (j - i).clamp(-REACH, REACH) + REACH],
        )
    return Case(inputs, {"score": "cosine"} if name == "cosine" else {})


def by_onnx_runtime(case: Case) -> Callable[[], Tensor]:
    """The standard Attention operator, on the tensors' own memory."""
    feeds = {name: x.numpy() for name, x in zip("qkv", case.inputs, strict=True)}
    if (mask := case.dense_mask()) is not None:
        feeds["mask"] = mask.numpy()
    node, names, nodes = onnx.helper.make_node, list(feeds), []
    attributes: dict[str, Any] = {"is_causal": int(case.options.get("is_causal", False))}
    if "score" in case.options:
        nodes = [node("LpNormalization", [name], [f"unit_{name}"]) for name in "qk"]
        names[:2] = "unit_q", "unit_k"
        attributes["scale"] = case.inputs[0].size(3) ** 0.5
    describe = partial(onnx.helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = onnx.helper.make_graph(
        [*nodes, node("Attention", names, ["out"], **attributes)],
        "attention",
        [describe(name, shape=x.shape) for name, x in feeds.items()],
        [describe("out", shape=None)],
    )
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 23)]
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # Or its threads would spin through the next library's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return lambda: torch.from_numpy(session.run(None, feeds)[0])


def ways_of(case: Case) -> dict[str, Callable[[], Tensor]]:
    """Masks are built here, outside the timing."""
    q, k, v = case.inputs
    is_causal, mask = case.options.get("is_causal", False), case.dense_mask()

    def scored(attend: Callable[..., Any]) -> Callable[[], Tensor]:
        if "score" not in case.options:
            return lambda: attend(q, k, v, enable_gqa=True)
        unit = partial(functional.normalize, dim=3)
        return lambda: attend(unit(q), unit(k), v, scale=q.size(3) ** 0.5)

    flex: dict[str, Any] = {}
    if case.is_visible:
        flex["block_mask"] = create_block_mask(
            case.is_visible, q.size(0), None, q.size(2), k.size(2), device="cpu"
        )
    if bias := case.bias:
        flex["score_mod"] = lambda score, *indices: score + bias(*indices)
    torch.compiler.reset()
    sdpa = partial(functional.scaled_dot_product_attention, attn_mask=mask, is_causal=is_causal)
    return {
        "attnops": partial(attnops.attention, q, k, v, enable_gqa=True, **case.options),
        "sdpa": scored(sdpa),
        "ONNX Runtime": by_onnx_runtime(case),
        "FlexAttention": torch.compile(scored(partial(flex_attention, **flex)), fullgraph=True),
    }
