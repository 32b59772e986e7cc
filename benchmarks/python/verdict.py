"""How the Python benchmarks show a speed-up: alone, or under --targets beside its target."""

import argparse


def add_targets_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--targets", action="store_true", help="also judge each row by the developers' target"
    )


def speed_up(ratio: float, target: float, with_target: bool) -> str:
    verdict = f" / {target:<4g} {'met' if ratio >= target else 'MISSED':6}"
    return f"{ratio:7.2f}x{verdict if with_target else ''}"
