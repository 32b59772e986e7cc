"""Times neighborhood_attention on the CPU, beside masked SDPA, Swin's code and FlexAttention."""

import argparse
import math
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import baseline
import torch
from interleaving import interleaved_medians
from neighborhood_cases import CASES, GridCase, flex_way, step, stock_way
from verdict import add_targets_flag, speed_up

import attnops  # noqa: F401 (registers the operators)

CPU = torch.device("cpu")


def compare(name: str, dtype: torch.dtype, with_flex: bool, with_targets: bool) -> None:
    case = CASES[name]
    ways = {"attnops": case.ours, "stock": stock_way(case, CPU, dtype)}
    for is_training, target in zip((False, True), case.targets, strict=True):
        inputs = case.inputs(dtype=dtype, requires_grad=is_training)
        # FlexAttention cannot train on a CPU.
        has_flex = with_flex and not is_training and case.shift is None
        steps = {
            way_name: step(way, inputs)
            for way_name, way in (
                ways | ({"flex": flex_way(case, CPU)} if has_flex else {})
            ).items()
        }
        if not is_training:
            bound = 1e-4 if dtype == torch.float32 else 0.05
            for run in steps.values():
                torch.testing.assert_close(run(), steps["stock"](), rtol=0, atol=bound)
        seconds = interleaved_medians(steps, round_seconds=0.2)
        verdict = speed_up(seconds["stock"] / seconds["attnops"], target, with_targets)
        times = "  ".join(f"{way} {1e3 * value:8.2f}" for way, value in seconds.items())
        mode = "train" if is_training else "forward"
        print(f"{name:9}{mode:9}{verdict}   ms: {times}", flush=True)


def cost_of_a_pixel(case: GridCase) -> tuple[float, float]:
    """Nanoseconds and bytes in training. It needs a fresh process, whose peak memory is its own."""
    warm_up = case.with_sizes(8, 8)
    step(warm_up.ours, warm_up.inputs(requires_grad=True))()
    train = step(case.ours, case.inputs(requires_grad=True))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    train()
    peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    pixels = case.batch * math.prod(case.sizes)
    return 1e9 * interleaved_medians({"": train}, round_seconds=0.3)[""] / pixels, peak / pixels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--flex", action="store_true", help="also compile and time FlexAttention")
    parser.add_argument("--growth", action="store_true", help="also train on ten times the pixels")
    add_targets_flag(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    torch.manual_seed(0)
    if arguments.growth:
        for sizes in [(112, 112), (354, 354)]:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                time, memory = fresh.submit(
                    cost_of_a_pixel, CASES["image"].with_sizes(*sizes)
                ).result()
            print(f"image at {sizes}, train: {time:.0f} ns and {memory:.0f} bytes a pixel")
    for name in arguments.case:
        compare(name, getattr(torch, arguments.dtype), arguments.flex, arguments.targets)


if __name__ == "__main__":
    main()
