"""Times the CUDA kernels beside each of PyTorch's attention back ends."""

import argparse
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from gpu_cases import Case, all_cases, ways_of

SKIPPED = 77
ROUNDS = 5


def seconds_of(way: Callable[[], object], calls: int, device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        way()
    synchronize()
    return (time.perf_counter() - start) / calls


def median_seconds(case: Case, device: torch.device) -> dict[str, float]:
    """Of interleaved rounds of about 20 ms each. A native way that refuses the case is left out."""
    ways = ways_of(case, device)
    calls = {}
    for name, way in ways.items():
        try:
            way()
        except RuntimeError:
            if name == "attnops":
                raise
        else:
            calls[name] = min(100, 1 + int(0.02 / seconds_of(way, 1, device)))
    rounds = [
        {name: seconds_of(ways[name], count, device) for name, count in calls.items()}
        for _ in range(ROUNDS)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def measure(case: Case, device: torch.device) -> dict[str, object]:
    seconds = median_seconds(case, device)
    native = {name: value for name, value in seconds.items() if name != "attnops"}
    other = (
        min(native.values(), default=None) if case.against == "best" else native.get(case.against)
    )
    ratio = None if other is None else other / seconds["attnops"]
    mode = "train" if case.train else "forward"
    times = "  ".join(f"{name} {value * 1e3:.3f}" for name, value in seconds.items())
    verdict = "-" if ratio is None else f"{ratio:.2f} {'met' if ratio >= case.target else 'MISSED'}"
    print(
        f"{case.kind:14}{case.shape!s:29}{mode:8}{case.target:>5} of {case.against:10}"
        f"{verdict:13}ms: {times}"
    )
    return {
        "case": case.kind,
        "shape": case.shape,
        "mode": mode,
        "seconds": seconds,
        "against": case.against,
        "ratio": ratio,
        "target": case.target,
    }


def main() -> None:
    kinds = sorted({case.kind for case in all_cases()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libattnops.so")
    parser.add_argument("--json", type=Path, help="rewritten after each row")
    parser.add_argument("--case", nargs="+", choices=kinds, default=kinds)
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, at a 64th of each size"
    )
    arguments = parser.parse_args()
    if not arguments.library.is_file():
        parser.error(f"the library {arguments.library} does not exist")
    if not arguments.rehearse and not torch.cuda.is_available():
        print("Skipped: there is no GPU")
        sys.exit(SKIPPED)

    torch.ops.load_library(str(arguments.library))  # type: ignore[no-untyped-call, unused-ignore]
    torch.manual_seed(0)
    warnings.simplefilter("ignore")  # each back end explains what it refuses
    device = torch.device("cpu" if arguments.rehearse else "cuda")
    rows: list[dict[str, object]] = []
    report = {
        "device": "CPU rehearsal" if arguments.rehearse else torch.cuda.get_device_name(),
        "build_info": torch.ops.attnops.build_info(),
        "rows": rows,
    }
    print(report["device"], report["build_info"], sep="\n")
    for case in all_cases():
        if case.kind in arguments.case:
            rows.append(measure(case.shrunk(64) if arguments.rehearse else case, device))
            if arguments.json:
                arguments.json.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
