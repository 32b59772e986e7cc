"""Times flex_attention on the CPU, beside plain attention, SDPA with a dense mask or bias, and
PyTorch's compiled FlexAttention."""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import baseline
import torch
from flex_cases import CASES, DEPTH, HEADS, Variant
from interleaving import interleaved_medians
from torch import Tensor
from torch.nn.attention import flex_attention as native
from torch.nn.functional import scaled_dot_product_attention
from verdict import add_targets_flag

import attnops

Way = Callable[[Tensor, Tensor, Tensor], Tensor]


def make_inputs(length: int) -> list[Tensor]:
    return [torch.randn(1, HEADS, length, DEPTH, requires_grad=True) for _ in range(3)]


def step(
    way: Way, inputs: list[Tensor], variant: Variant, is_training: bool
) -> Callable[[], object]:
    if not is_training:
        return torch.no_grad()(lambda: way(*inputs))
    gradient = torch.randn_like(inputs[0])
    leaves = inputs + variant.learned
    return lambda: torch.autograd.grad(way(*inputs), leaves, gradient, allow_unused=True)


def ours(variant: Variant) -> Way:
    return lambda q, k, v: attnops.flex_attention(q, k, v, variant.score_mod, variant.block_mask)


def compiled(variant: Variant) -> Way:
    torch.compiler.reset()
    attend: Any = torch.compile(native.flex_attention, dynamic=False)
    functions = variant.score_mod, variant.block_mask
    return lambda q, k, v: attend(q.detach(), k.detach(), v.detach(), *functions)


def dense(variant: Variant) -> Way:
    """A mask or a bias that is not learned is made beforehand."""
    make_mask = variant.dense_mask
    if make_mask is None:  # SDPA cannot change a score, so plain operators must serve
        score_mod: Any = variant.score_mod
        return lambda q, k, v: score_mod(q @ k.mT / DEPTH**0.5, 0, 0, 0, 0).softmax(-1) @ v
    if variant.learned:
        return lambda q, k, v: scaled_dot_product_attention(q, k, v, make_mask())
    mask = make_mask()
    return lambda q, k, v: scaled_dot_product_attention(q, k, v, mask)


def compare(name: str, arguments: argparse.Namespace) -> None:
    torch.manual_seed(0)
    variant, inputs = CASES[name](arguments.length), make_inputs(arguments.length)
    share = variant.listed_share()
    for is_training in (False, True):
        ways = {"attnops": ours(variant), "plain": attnops.attention}
        if arguments.dense:
            ways["dense"] = dense(variant)
        if arguments.flex and not is_training:  # it cannot train on a CPU
            ways["flex"] = compiled(variant)
        steps = {way: step(ways[way], inputs, variant, is_training) for way in ways}
        for way in steps.keys() - {"attnops", "plain"} if not is_training else ():
            torch.testing.assert_close(steps[way](), steps["attnops"](), rtol=0, atol=1e-4)
        seconds = interleaved_medians(steps, round_seconds=0.15)
        own = seconds.pop("attnops")
        of_plain = own / (seconds.pop("plain") * share)
        row = f"{name:10}{'train' if is_training else 'forward':8}{share:5.0%} listed"
        row += f"{1e3 * own:8.1f} ms{of_plain:6.2f} of plain"
        if arguments.targets:
            row += f" / {variant.target} {'met' if of_plain <= variant.target else 'MISSED':6}"
        print(row, *(f"{way} {value / own:5.1f}x" for way, value in seconds.items()), flush=True)


def cost_of_a_token(length: int) -> tuple[float, float, float]:
    """Microseconds and bytes in training, and the mask's seconds. It needs a fresh process."""
    warm_up = CASES["window"](512)
    step(ours(warm_up), make_inputs(512), warm_up, True)()
    start = time.perf_counter()
    variant = CASES["window"](length)
    masking = time.perf_counter() - start
    train = step(ours(variant), make_inputs(length), variant, True)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    train()
    peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    return 1e6 * interleaved_medians({"": train}, 0.2)[""] / length, peak / length, masking


def time_reading() -> None:
    """A whole call on one token, less that of plain attention."""
    inputs = make_inputs(1)
    variant = Variant(0, CASES["sam"](128).score_mod, CASES["window"](1).block_mask)
    ways = {"attnops": ours(variant), "plain": attnops.attention}
    seconds = interleaved_medians({x: step(ways[x], inputs, variant, False) for x in ways}, 0.1)
    print(f"reading two functions: {1e3 * (seconds['attnops'] - seconds['plain']):.2f} ms a call")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--length", type=int, default=4096, help="a multiple of 128, from 512 on")
    parser.add_argument("--dense", action="store_true", help="also time a dense mask or bias")
    parser.add_argument("--flex", action="store_true", help="also compile and time FlexAttention")
    parser.add_argument("--growth", action="store_true", help="also train on ten times the tokens")
    add_targets_flag(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    time_reading()
    for length in (6554, 65536) if arguments.growth else ():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            micros, memory, masking = fresh.submit(cost_of_a_token, length).result()
        print(
            f"window at {length}, train: {micros:.1f} us and {memory:.0f} bytes a token.", end=" "
        )
        print(f"Its mask took {masking:.2f} s")
    for name in arguments.case:
        compare(name, arguments)


if __name__ == "__main__":
    main()
