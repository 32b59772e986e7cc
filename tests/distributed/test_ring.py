"""Ring attention, from Python and from C++."""

import json
import re
import sys
from pathlib import Path

import pytest
from programs import command
from ranks import failure_of, torchrun, unsupervised
from skips import in_full

from attnops.distributed import slice_positions

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


@pytest.mark.parametrize("ranks", [in_full(1), in_full(2), 3])
def test_on_each_rank(ranks):
    pytest_flags = "-q", "-x", "--tb=short"
    report = torchrun(ranks, "-m", "--", "pytest", *pytest_flags, HERE / "on_each_rank.py")
    assert len(re.findall(r"\d+ passed", report)) == ranks


@pytest.mark.parametrize("ranks", [2, in_full(3)])
def test_from_cpp(ranks):
    report = torchrun(ranks, "--no-python", *command("attnops_ring_from_cpp"))
    assert [float(x) < 1e-12 for x in re.findall(r"difference (\S+)", report)] == [True] * ranks
    assert report.count("key_lengths is not an option of this operator") == ranks


@pytest.mark.parametrize("ending", ["os._exit(9)", in_full("os.kill(os.getpid(), signal.SIGSTOP)")])
def test_a_rank_that_dies_or_hangs_ends_the_others(ending):
    program = f"""
import datetime, os, signal, torch, torch.distributed as dist
from attnops.distributed import ring_attention
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=8))
x = torch.randn(1, 2, 64, 8, requires_grad=True)
output = ring_attention(x, x, x, group=group)
dist.barrier()
if dist.get_rank() == 1:
    {ending}
output.sum().backward()
"""
    with unsupervised(*[[sys.executable, "-c", program]] * 3) as processes:
        for survivor in processes[::2]:
            assert re.search(r"in backward\n.*Error: ", failure_of(survivor), re.DOTALL)


def test_the_benchmark_reports_each_rank(monkeypatch):
    # The fair baseline needs a build with the benchmarks, and nothing here times native.
    monkeypatch.setenv("ATTNOPS_BASELINE", "stock")
    report = torchrun(2, ROOT / "benchmarks/python/ring_bench.py", "--tokens", 512, "--causal")
    rows = [json.loads(line) for line in report.splitlines()]
    assert [row["rank"] for row in rows] == [0, 1]
    assert all(row["train_ms"] > 0 and row["peak_mib"] > 0 for row in rows)


def test_slice_positions():
    def slices(*arguments):
        return [slice_positions(11, rank, 3, *arguments).tolist() for rank in range(3)]

    assert slices() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10]]
    assert slices("zigzag") == [[0, 1, 9, 10], [2, 3, 7, 8], [4, 5, 6]]
    assert slice_positions(1, 2, 3).tolist() == []
    with pytest.raises(RuntimeError, match="got rank 3 of 3"):
        slice_positions(11, 3, 3)
    with pytest.raises(ValueError, match="got 'striped'"):
        slices("striped")
