"""Times the CUDA kernels beside each of PyTorch's attention back ends."""

import argparse
import itertools
import json
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from gpu_cases import Case, all_cases, ways_of
from interleaving import interleaved_medians
from outputs import output_holding
from verdict import add_targets_flag, speed_up

SKIPPED = 77


def median_seconds(case: Case, device: torch.device) -> dict[str, float]:
    """A native way that refuses the case is left out."""
    ways = ways_of(case, device)
    synchronize = torch.get_device_module(device).synchronize
    for name, way in list(ways.items()):
        try:
            way()
        except RuntimeError:
            if name == "attnops":
                raise
            del ways[name]
        synchronize()
    return interleaved_medians(ways, 0.02, synchronize)


def measure(case: Case, device: torch.device, with_target: bool) -> dict[str, object]:
    seconds = median_seconds(case, device)
    native = {name: value for name, value in seconds.items() if name != "attnops"}
    other = (
        min(native.values(), default=None) if case.against == "best" else native.get(case.against)
    )
    ratio = None if other is None else other / seconds["attnops"]
    mode = "train" if case.train else "forward"
    times = "  ".join(f"{name} {value * 1e3:.3f}" for name, value in seconds.items())
    verdict = "-" if ratio is None else speed_up(ratio, case.target, with_target)
    print(f"{case.kind:16}{case.shape!s:29}{mode:8}{verdict:>8} over {case.against:10}ms: {times}")
    judgement = {"target": case.target, "met": ratio is not None and ratio >= case.target}
    return {
        "case": case.kind,
        "shape": case.shape,
        "mode": mode,
        "seconds": seconds,
        "against": case.against,
        "ratio": ratio,
        **(judgement if with_target else {}),
    }


def most_telling_first(cases: Iterable[Case]) -> list[Case]:
    """One of each kind and mode, then a second of each, and so on: the run may be cut short."""
    turns: dict[tuple[str, bool], Iterator[int]] = defaultdict(itertools.count)
    return sorted(cases, key=lambda case: next(turns[case.kind, case.train]))


def main() -> None:
    kinds = sorted({case.kind for case in all_cases()})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libattnops.so")
    parser.add_argument(
        "--json", type=output_holding('\n "build_info": "attnops'), help="rewritten after each row"
    )
    parser.add_argument("--case", nargs="+", choices=kinds, default=kinds)
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, at a 64th of each size"
    )
    add_targets_flag(parser)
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
    failures = 0
    for case in most_telling_first(case for case in all_cases() if case.kind in arguments.case):
        try:
            sized = case.shrunk(64) if arguments.rehearse else case
            rows.append(measure(sized, device, arguments.targets))
        except Exception as error:  # One case must not cost the run its other rows.
            failures += 1
            print(f"FAILED {case}: {error}")
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1))
    if arguments.targets:
        print(f"Total: {sum(bool(row['met']) for row in rows)} of {len(rows)} targets met")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
