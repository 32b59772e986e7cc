"""The argparse type of a file that a script writes."""

import argparse
from collections.abc import Callable
from pathlib import Path


def output_holding(mark: str) -> Callable[[str], Path]:
    """Only an earlier output, which holds the mark, or an empty file may be replaced."""

    def check(name: str) -> Path:
        path = Path(name)
        if not path.parent.is_dir():
            raise argparse.ArgumentTypeError(f"must be in a folder that exists, got {path}")
        if path.exists() and not (path.is_file() and is_replaceable(path)):
            raise argparse.ArgumentTypeError(f"must be new, empty or an earlier output, got {path}")
        return path

    def is_replaceable(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(1 << 20)
        return not start or mark.encode() in start

    return check
