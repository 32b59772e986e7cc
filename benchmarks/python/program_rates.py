"""Compares programs that end by reporting "N tokens in S s". Each run is a fresh process."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from verdict import add_targets_flag, speed_up

# Our rate over CTranslate2's.
ROW_TARGET = 0.95
MEAN_TARGET = 1.1
# A process starts with its parent's peak memory as its own, so a small parent starts each.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("peak", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


@dataclass
class Command:
    words: Sequence[object]
    text: str = ""
    environment: Mapping[str, str] | None = field(default=None)

    def measure(self) -> tuple[float, float]:
        """Tokens a second without the loading, and the process's peak resident MiB."""
        result = subprocess.run(
            [sys.executable, "-c", _LAUNCHER, *map(str, self.words)],
            input=self.text,
            env=self.environment,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        if result.returncode != 0:
            sys.exit(result.stderr)
        ((tokens, seconds, peak),) = re.findall(
            r"(\d+) tokens in (\S+) s\npeak (\d+)", result.stderr
        )
        return int(tokens) / float(seconds), int(peak) / 1024


def rival(name: str, **arguments: object) -> Command:
    """Calls a function of rivals.py."""
    return Command(
        [sys.executable, Path(__file__).with_name("rivals.py"), name], json.dumps(arguments)
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Those that the comparisons below read."""
    parser.add_argument(
        "--rounds", type=int, choices=range(1, 10), default=3, help="runs of each side (default: 3)"
    )
    parser.add_argument(
        "--precision",
        choices=["float32", "bfloat16", "int8"],
        default="float32",
        help="ours. CTranslate2 takes int8 with it, and otherwise float32 (default: float32)",
    )
    add_targets_flag(parser)


def compute_type(flags: argparse.Namespace) -> str:
    """CTranslate2 has no bfloat16 on a CPU."""
    return "int8" if flags.precision == "int8" else "float32"


def print_agreement(words: Sequence[object], text: str = "") -> None:
    """How much of a program's float32 output each narrow precision gives."""

    def lines_at(precision: str) -> list[str]:
        command = [*map(str, words), "--precision", precision]
        return subprocess.run(
            command, input=text, capture_output=True, encoding="utf-8", check=True
        ).stdout.splitlines()

    exact = lines_at("float32")
    for precision in ("bfloat16", "int8"):
        same = sum(a == b for a, b in zip(exact, lines_at(precision), strict=True))
        print(f"In {precision}, {same} of {len(exact)} outputs are those of float32")
    print()


def print_header(label: str, other: str) -> None:
    print(f"{label:12}{'attnops':>9}{'MiB':>6}{other:>14}{'MiB':>6} speed-up")


def compare(
    label: str, ours: Command, other: Command, target: float, flags: argparse.Namespace
) -> float:
    """Prints the medians of rounds in which the two take turns. Returns the ratio of the rates."""
    rounds = [(*ours.measure(), *other.measure()) for _ in range(flags.rounds)]
    rate, peak, other_rate, other_peak = map(statistics.median, zip(*rounds, strict=True))
    figures = f"{label:12}{rate:9.1f}{peak:6.0f}{other_rate:14.1f}{other_peak:6.0f}"
    print(figures, speed_up(rate / other_rate, target, flags.targets), flush=True)
    return float(rate / other_rate)


def compare_with_ctranslate2(
    commands: Callable[[int, int], tuple[Command, Command]], flags: argparse.Namespace
) -> None:
    """`commands` gives ours and CTranslate2's, for a batch size and a beam."""
    print_header("batch, beam", "CTranslate2")
    ratios = [
        compare(f"{size}, {beam}", *commands(size, beam), ROW_TARGET, flags)
        for size, beam in [(1, 1), (1, 4), (16, 1), (16, 4)]
    ]
    print(
        "\nGeometric mean:", speed_up(statistics.geometric_mean(ratios), MEAN_TARGET, flags.targets)
    )
