"""A Hugging Face encoder in ONNX Runtime and in OpenVINO, for optimize_bench.py."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


def export(model: Any, tokens: Tensor, folder: Path) -> Path:
    """For this one shape and no mask, which suits both libraries best."""
    file = folder / "model.onnx"
    torch.onnx.export(model, (tokens,), file, input_names=["input_ids"], verbose=False)
    return file


def by_onnx_runtime(file: Path, tokens: Tensor) -> Callable[[], Tensor]:
    onnxruntime = importlib.import_module("onnxruntime")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # Or its threads would spin through the next library's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, settings)
    return lambda: torch.from_numpy(session.run(None, {"input_ids": tokens.numpy()})[0])


def by_openvino(file: Path, tokens: Tensor, precision: str) -> Callable[[], Tensor]:
    # Without this package, importing OpenVINO reports nothing to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    model = importlib.import_module("openvino").compile_model(file, "CPU", settings)
    request = model.create_infer_request()
    return lambda: torch.from_numpy(request.infer([tokens.numpy()])[0])
