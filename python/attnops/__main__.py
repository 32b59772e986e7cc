"""Prints the build, and times a few cases beside PyTorch's own attention."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.benchmark import Timer

import attnops

SHAPE = (1, 8, 1024, 64)
WINDOW = 64


def milliseconds(attend: Callable[..., Tensor], inputs: list[Tensor], train: bool) -> float:
    def step() -> None:
        with torch.set_grad_enabled(train):
            output = attend(*inputs)
        if train:
            torch.autograd.grad(output, inputs, inputs[0])

    timer = Timer("step()", globals={"step": step}, num_threads=torch.get_num_threads())
    return 1e3 * float(timer.blocked_autorange(min_run_time=0.3).median)


def is_mkl_on_amd() -> bool:
    has_mkl: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call, unused-ignore]
    return has_mkl and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m attnops", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch sees none")

    dtype = getattr(torch, arguments.dtype)
    inputs = list(torch.randn(3, *SHAPE, device=arguments.device, dtype=dtype, requires_grad=True))
    positions = torch.arange(SHAPE[2], device=arguments.device)
    is_near = (positions - positions[:, None]).abs() <= WINDOW
    # Our options, then native's.
    cases: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "dense": ({}, {}),
        "causal": ({"is_causal": True}, {"is_causal": True}),
        "dropout": ({"dropout_p": 0.1}, {"dropout_p": 0.1}),
        "window": ({"window_left": WINDOW, "window_right": WINDOW}, {"attn_mask": is_near}),
    }
    print(attnops.build_info().strip())
    print(f"\n{arguments.dtype} {SHAPE} on {arguments.device}, {torch.get_num_threads()} threads")
    print("Baseline: native as it is installed here")
    if arguments.device == "cpu" and is_mkl_on_amd():
        print(
            "On AMD CPUs, PyTorch's MKL takes slow generic code, which inflates these ratios by up "
            "to 2.\nThe published benchmarks compare against MKL's fast code."
        )
    print(f"{'case':10}{'mode':9}{'attnops ms':>11}{'native ms':>11}{'ratio':>7}")
    for name, (our_options, native_options) in cases.items():
        for mode in ("forward", "train"):
            time = partial(milliseconds, inputs=inputs, train=mode == "train")
            ours = time(partial(attnops.attention, **our_options))
            native = time(partial(scaled_dot_product_attention, **native_options))
            print(f"{name:10}{mode:9}{ours:11.2f}{native:11.2f}{native / ours:7.2f}", flush=True)


if __name__ == "__main__":
    main()
