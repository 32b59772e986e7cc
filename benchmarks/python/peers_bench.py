"""Times the forward pass on the CPU, beside ONNX Runtime, OpenVINO, zentorch and FlexAttention."""

import argparse
import json

import baseline
import torch
from interleaving import interleaved_medians
from outputs import output_holding
from peer_cases import DECODING, SHAPES, make_case
from peer_ways import ways_of
from verdict import add_targets_flag, speed_up

TARGET = 1  # against the fastest of the others


@torch.no_grad()
def measure(name: str, dtype: torch.dtype, with_flex: bool) -> dict[str, float]:
    """Seconds by library, once each is seen to give native's result."""
    torch.manual_seed(0)
    case = make_case(name, dtype)
    ways = ways_of(case)
    if not with_flex:
        del ways["FlexAttention"]
    expected = ways["sdpa"]() * case.is_real
    bound = 1e-4 if dtype == torch.float32 else 0.03 * expected.abs().max().item()
    for way in ways.values():
        torch.testing.assert_close(way() * case.is_real, expected, rtol=1e-4, atol=bound)
    return interleaved_medians(ways, round_seconds=0.15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="+", choices=SHAPES | DECODING, default=list(SHAPES))
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument(
        "--json",
        type=output_holding('\n    "attnops": '),
        help="also write the seconds to this file",
    )
    parser.add_argument(
        "--no-flex", action="store_true", help="skip FlexAttention, which is slow to compile"
    )
    add_targets_flag(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    print(f"{'case':14}speed-up over the fastest of the others")
    report = {}
    for name in arguments.case:
        seconds = measure(name, getattr(torch, arguments.dtype), not arguments.no_flex)
        ratio = (
            min(value for way, value in seconds.items() if way != "attnops") / seconds["attnops"]
        )
        report[name] = {**seconds, "baseline": baseline.NAME, "ratio": ratio}
        times = "  ".join(f"{way} {1e3 * value:8.2f}" for way, value in seconds.items())
        print(f"{name:14}{speed_up(ratio, TARGET, arguments.targets)}   ms: {times}", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
