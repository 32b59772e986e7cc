"""Time and peak memory on each rank of a ring, with one CPU thread a rank. Run it by torchrun."""

import argparse
import json
import re
from pathlib import Path

import baseline
import torch
import torch.distributed as dist
from interleaving import interleaved_medians

from attnops.distributed import ring_attention, slice_positions

HEADS, HEAD_SIZE = 4, 64


def peak_mib() -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--tokens", type=int, default=16384, help="over all the ranks")
    parser.add_argument("--causal", action="store_true")
    parser.add_argument("--window", type=int, help="how many earlier and later keys a query sees")
    parser.add_argument("--layout", choices=["contiguous", "zigzag"], default="contiguous")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    baseline.confirm()
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    rows = len(slice_positions(arguments.tokens, rank, ranks))
    inputs = [torch.randn(1, HEADS, rows, HEAD_SIZE, requires_grad=True) for _ in range(3)]

    def forward(tensors: list[torch.Tensor] = inputs) -> torch.Tensor:
        return ring_attention(
            *tensors,
            layout=arguments.layout,
            is_causal=arguments.causal,
            window_left=arguments.window,
            window_right=arguments.window,
        )

    def train(tensors: list[torch.Tensor] = inputs) -> object:
        return torch.autograd.grad(forward(tensors), tensors, tensors[0])

    train([x[:, :, :8] for x in inputs])  # loads the code, which would count as memory
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_mib()
    train()
    row: dict[str, object] = {
        "rank": rank,
        "ranks": ranks,
        "peak_mib": round(peak_mib() - before, 1),
    }
    # One call a round, so that the ranks stay in step.
    seconds = interleaved_medians({"forward": forward, "train": train}, 0, dist.barrier)
    row |= {f"{mode}_ms": round(1e3 * value, 2) for mode, value in seconds.items()}
    row["baseline"] = baseline.NAME
    for turn in range(ranks):
        if turn == rank:
            print(json.dumps(row), flush=True)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
