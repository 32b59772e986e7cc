"""Timing for the Python benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping

ROUNDS = 5
MOST_CALLS = 100


def interleaved_medians(
    ways: Mapping[str, Callable[[], object]],
    round_seconds: float,
    synchronize: Callable[[], object] = lambda: None,
) -> dict[str, float]:
    """Each way's seconds a call: the median of rounds in which the ways take turns."""

    def seconds_of(name: str, calls: int) -> float:
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            ways[name]()
        synchronize()
        return (time.perf_counter() - start) / calls

    for way in ways.values():
        way()
    calls = {name: min(MOST_CALLS, 1 + int(round_seconds / seconds_of(name, 1))) for name in ways}
    rounds = [{name: seconds_of(name, calls[name]) for name in ways} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in ways}
