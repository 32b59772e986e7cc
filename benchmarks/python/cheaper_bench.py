"""Times precision="int8" and a 16-bit cache beside float32: ours, PyTorch's and OpenVINO's."""

import argparse
import json
from collections.abc import Callable
from functools import partial

import baseline
import torch
from interleaving import interleaved_medians
from outputs import output_holding
from peer_cases import LONG_CACHES, Case, make_case
from peer_ways import ways_of
from torch import Tensor
from verdict import add_targets_flag, speed_up

import attnops

INT8_CASES = [
    *("dense", "long", "causal", "long-causal", "cross"),
    *("window", "lengths", "learned-bias", "relative-bias"),
]
INT8_TARGET = 3  # against PyTorch
CACHE_TARGET = 1.7  # against our own float32


def cheaper_way(name: str, case: Case) -> Callable[[], Tensor]:
    query, key, value = case.inputs
    attend = partial(attnops.attention, enable_gqa=True, **case.options)
    if name in LONG_CACHES:
        return partial(attend, query, key.bfloat16(), value.bfloat16())
    return partial(attend, query, key, value, precision="int8")


@torch.no_grad()
def measure(name: str) -> dict[str, float]:
    """Seconds by way, and the relative L2 error."""
    torch.manual_seed(0)
    case = make_case(name, torch.float32)
    others = ways_of(case)
    ways = {way: others[way] for way in ("attnops", "sdpa", "OpenVINO")}
    ways["cheaper"] = cheaper_way(name, case)
    expected = ways["sdpa"]() * case.is_real
    error = float((ways["cheaper"]() - expected).norm() / expected.norm())
    return interleaved_medians(ways, round_seconds=0.15) | {"error": error}


def main() -> None:
    names = [*INT8_CASES, *LONG_CACHES]
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--json", type=output_holding('\n    "cheaper": '), help="also write the figures there"
    )
    add_targets_flag(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    report = {}
    for name in arguments.case:
        figures = measure(name)
        own = figures["cheaper"]
        is_cache = name in LONG_CACHES
        report[name] = {**figures, "baseline": baseline.NAME, "is_int8": not is_cache}
        targets = {
            "attnops": CACHE_TARGET if is_cache else 1,
            "sdpa": 1 if is_cache else INT8_TARGET,
            "OpenVINO": 1,
        }
        print(
            f"{name:15}{'cache' if is_cache else 'int8':6}{1e3 * own:7.2f} ms",
            f" error {figures['error']:.2%} ",
            *(
                f" {way}{speed_up(figures[way] / own, target, arguments.targets)}"
                for way, target in targets.items()
            ),
            flush=True,
        )
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
