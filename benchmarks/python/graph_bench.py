"""Times graph_attention on the CPU, beside PyTorch Geometric."""

import argparse
import copy
import resource
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import baseline
import torch
from graph_cases import CASES, GraphCase, geometric_way, ours
from interleaving import interleaved_medians
from neighborhood_cases import step
from torch_geometric.nn import GATv2Conv
from verdict import add_targets_flag, speed_up

import attnops

CPU = torch.device("cpu")


def report(
    label: str, steps: Mapping[str, Callable[[], object]], target: float, with_target: bool
) -> None:
    seconds = interleaved_medians(steps, round_seconds=0.2)
    verdict = speed_up(seconds["stock"] / seconds["attnops"], target, with_target)
    times = "  ".join(f"{way} {1e3 * value:8.2f}" for way, value in seconds.items())
    print(f"{label:22}{verdict}   ms: {times}", flush=True)


def compare(name: str, dtype: torch.dtype, with_targets: bool) -> None:
    case = CASES[name]
    edges = case.edge_index(CPU)
    ways = {"attnops": partial(ours, edges), "stock": partial(geometric_way(), edges)}
    for is_training, target in zip((False, True), case.targets, strict=True):
        inputs = case.inputs(dtype=dtype, requires_grad=is_training)
        steps = {way_name: step(way, inputs) for way_name, way in ways.items()}
        if not is_training and dtype == torch.float32:
            # In float32, the stock way's sums over a hub lose all but two digits.
            exact = ways["stock"](*(x.double() for x in inputs))
            torch.testing.assert_close(ways["attnops"](*inputs), exact.float(), rtol=0, atol=1e-4)
        report(f"{name} {'train' if is_training else 'forward'}", steps, target, with_targets)


def compare_layers(name: str, with_targets: bool) -> None:
    """A whole step of one layer: its projections, self loops, the loss and Adam."""
    case = CASES[name]
    edges, x = case.edge_index(CPU), torch.randn(case.nodes, case.heads * case.depth)
    stock = GATv2Conv(x.size(1), case.depth, case.heads)

    def training_step(layer: torch.nn.Module) -> Callable[[], object]:
        adam = torch.optim.Adam(layer.parameters())

        def run() -> None:
            adam.zero_grad()
            layer(x, edges).square().mean().backward()
            adam.step()

        return run

    layers = {"attnops": attnops.convert(copy.deepcopy(stock), graphs=True), "stock": stock}
    steps = {way: training_step(layer) for way, layer in layers.items()}
    report(f"GATv2Conv {name}", steps, 1, with_targets)


def cost_of_training(case: GraphCase, is_ours: bool) -> tuple[float, float]:
    """Nanoseconds an edge, and MiB. It needs a fresh process, whose peak memory is its own."""
    way = ours if is_ours else geometric_way()
    warm_up, train = (
        step(partial(way, each.edge_index(CPU)), each.inputs(requires_grad=True))
        for each in (CASES["tiny"], case)
    )
    warm_up()
    with open("/proc/self/clear_refs", "w") as peak_memory:
        peak_memory.write("5")  # resets it to the present use
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    train()
    rise = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return 1e9 * interleaved_medians({"": train}, round_seconds=0.3)[""] / case.edges, rise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--layer", action="store_true", help="also train a converted GATv2Conv")
    parser.add_argument(
        "--growth", action="store_true", help="also memory, and ten times the edges"
    )
    add_targets_flag(parser)
    arguments = parser.parse_args()
    # glibc reuses large blocks only once it has freed one. Until then, page faults would slow the
    # stock way of the first case several times.
    torch.empty(31 << 20, dtype=torch.uint8)
    print(baseline.confirm(), end="\n\n")
    torch.manual_seed(0)
    large = CASES["large"]
    larger = replace(large, edges=10 * large.edges)
    both_larger = replace(larger, nodes=10 * large.nodes)
    runs = [(large, False), (large, True), (larger, True), (both_larger, True)]
    for case, is_ours in runs if arguments.growth else []:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            time, memory = fresh.submit(cost_of_training, case, is_ours).result()
        way = "attnops" if is_ours else "stock"
        print(
            f"{way}, {case.nodes} nodes, {case.edges} edges: {time:.0f} ns each, {memory:.0f} MiB"
        )
    for name in arguments.case:
        compare(name, getattr(torch, arguments.dtype), arguments.targets)
    for name in ["citations", "large"] if arguments.layer else []:
        compare_layers(name, arguments.targets)


if __name__ == "__main__":
    main()
