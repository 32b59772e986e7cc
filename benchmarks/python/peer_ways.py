"""Each library's way to compute a case."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
import torch
from peer_cases import Case
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import attnops

# Without this package, importing OpenVINO reports nothing to its makers.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")
importlib.import_module("zentorch")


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


def by_openvino(case: Case) -> Callable[[], Tensor]:
    """Its ScaledDotProductAttention operator, on the tensors' own memory."""
    ops = openvino.opset13
    q, k, _ = case.inputs
    kind = {torch.float32: openvino.Type.f32, torch.bfloat16: openvino.Type.bf16}[q.dtype]
    mask, out = case.dense_mask(), torch.empty_like(q)
    # It has no grouped heads, so a group's single queries become one head's queries.
    folded = (q.size(0), k.size(1), -1, q.size(3))
    inputs = [q.view(folded), *case.inputs[1:], *([] if mask is None else [mask])]
    parameters = [ops.parameter(list(x.shape), kind) for x in inputs]
    nodes, scale = list(parameters), None
    if "score" in case.options:
        nodes[:2] = [ops.normalize_l2(x, [3], 1e-24, "max") for x in nodes[:2]]
        scale = ops.convert(ops.constant(q.size(3) ** 0.5, openvino.Type.f32), kind)
    result = ops.scaled_dot_product_attention(
        *nodes, scale=scale, causal=case.options.get("is_causal", False)
    )
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": kind,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    model = openvino.compile_model(openvino.Model([result], parameters), "CPU", settings)
    request = model.create_infer_request()

    def shared(x: Tensor) -> Any:
        return openvino.Tensor(x.view(torch.uint8).numpy(), openvino.Shape(list(x.shape)), kind)

    for index, x in enumerate(inputs):
        request.set_input_tensor(index, shared(x))
    request.set_output_tensor(shared(out.view(folded)))

    def run(_alive: object = inputs) -> Tensor:
        request.infer(share_outputs=True)
        return out

    return run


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

    def zentorch(*qkv: Tensor, scale: float | None = None, enable_gqa: bool = True) -> Any:
        return torch.ops.zentorch.zentorch_sdpa(*qkv, 0.0, is_causal, attn_mask=mask, scale=scale)[
            0
        ]

    ways: dict[str, Callable[[], Tensor]] = {
        "attnops": partial(attnops.attention, q, k, v, enable_gqa=True, **case.options),
        "sdpa": scored(sdpa),
        "OpenVINO": by_openvino(case),
        "zentorch": scored(zentorch),
        "FlexAttention": torch.compile(scored(partial(flex_attention, **flex)), fullgraph=True),
    }
    if q.dtype == torch.float32:
        ways["ONNX Runtime"] = by_onnx_runtime(case)
    return ways
