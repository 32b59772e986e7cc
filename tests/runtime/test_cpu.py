"""The library follows PyTorch's choice of threads and of instruction set."""

import os
import platform
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest
import torch

THREAD_FOLDER = Path("/proc/self/task")
PATHS_BY_CAPABILITY = {
    "DEFAULT": {"neon", "neon_bf16"} if platform.machine() == "aarch64" else {"portable"},
    "AVX2": {"avx2"},
    "AVX512": {"avx512", "avx512_bf16", "amx"},
}


def ticks_by_thread() -> Counter[str]:
    """Each thread's user CPU time so far, in clock ticks."""
    return Counter(
        {
            thread.name: int((thread / "stat").read_text().rpartition(")")[2].split()[11])
            for thread in THREAD_FOLDER.iterdir()
        }
    )


def count_busy_threads(threads: int, work: Callable[[], object]) -> int:
    """How many threads do over a third of an even share of the work, whatever the load."""
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        work()
        before = ticks_by_thread()
        while (spent := ticks_by_thread() - before).total() < 25 * threads:
            work()
    finally:
        torch.set_num_threads(previous)
    return sum(ticks * 3 * threads > spent.total() for ticks in spent.values())


@pytest.mark.skipif(
    not THREAD_FOLDER.exists() or os.environ.get("OMP_WAIT_POLICY") != "passive",
    reason="needs /proc, and OMP_WAIT_POLICY=passive so that waiting threads use no CPU time",
)
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_threads_asked_for_share_the_work(threads: int) -> None:
    x = torch.randn(1, 1, 2048, 64, requires_grad=True)
    output = torch.ops.attnops.attention(x, x, x)

    def backward() -> object:
        return torch.autograd.grad(output, x, x, retain_graph=True)

    assert count_busy_threads(threads, lambda: torch.ops.attnops.attention(x, x, x)) == threads
    assert count_busy_threads(threads, backward) == threads


def path_in(build_info: str) -> str:
    return build_info.partition("CPU path: ")[2].splitlines()[0]


def test_the_default_path_is_aten_s() -> None:
    capability = torch.backends.cpu.get_cpu_capability()
    expected = PATHS_BY_CAPABILITY.get(capability, PATHS_BY_CAPABILITY["DEFAULT"])
    assert path_in(torch.ops.attnops.build_info()) in expected


@pytest.mark.parametrize("capability", PATHS_BY_CAPABILITY)
def test_aten_cpu_capability_chooses_the_path(capability: str) -> None:
    ladder = list(PATHS_BY_CAPABILITY)
    widest = torch.backends.cpu.get_cpu_capability()
    if ladder.index(capability) > (ladder.index(widest) if widest in ladder else 0):
        pytest.skip(f"this CPU lacks {capability}")
    program = (
        "import os, torch;"
        "torch.ops.load_library(os.environ['ATTNOPS_LIBRARY']);"
        "print(torch.ops.attnops.build_info())"
    )
    build_info = subprocess.check_output(
        [sys.executable, "-c", program],
        env=os.environ | {"ATEN_CPU_CAPABILITY": capability.lower()},
        text=True,
    )
    assert path_in(build_info) in PATHS_BY_CAPABILITY[capability]
