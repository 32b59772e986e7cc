"""`seq2seq train` on several ranks."""

import itertools
import re
import signal
import subprocess
import time

import pytest
import torch
from programs import command, succeed
from ranks import failure_of, torchrun, unsupervised
from skips import (
    HAS_EXPORT,
    HAS_PYTHON_TORCHSCRIPT,
    in_full,
    needs_export,
    needs_python_torchscript,
)

import attnops  # noqa: F401 (the exported models need the operators)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Targets of very different lengths, so that a plain mean over the ranks would be wrong."""
    path = tmp_path_factory.mktemp("data") / "pairs.tsv"
    sources = ["".join(s) for n in (1, 2, 3) for s in itertools.product("abc", repeat=n)][:33]
    path.write_text(
        "".join(f"{' '.join(s)}\t{' '.join(s.replace('a', 'x' * 6))}\n" for s in sources)
    )
    return path


def training(pairs, out, *flags):
    # The last batch of an epoch has one pair, which leaves a rank with none.
    small = "--width", 16, "--heads", 2, "--layers", 1, "--batch-size", 8, "--learning-rate", 0.02
    return command(
        "seq2seq", "train", "--data", pairs, "--test", pairs, "--out", out, *small, *flags
    )


def logits_of(model):
    succeed("seq2seq", "export", "--model", model, "--out", f"{model}.script")
    tokens = torch.tensor([[2, 3, 4], [4, 4, 2]])
    return torch.jit.load(f"{model}.script")(tokens, tokens)


def wait_for(path, processes):
    while not path.exists():
        assert all(process.poll() is None for process in processes)
        time.sleep(0.05)


@needs_export
@needs_python_torchscript
@pytest.mark.parametrize(("ranks", "architecture"), [(2, "transformer"), in_full(3, "gru")])
def test_ranks_match_one_process_on_the_joined_batch(ranks, architecture, pairs, tmp_path):
    alone, shared = tmp_path / "alone.pt", tmp_path / "shared.pt"
    earlier = None
    for steps in (6, 12):  # The second run resumes.
        flags = "--arch", architecture, "--steps", steps
        subprocess.run(training(pairs, alone, *flags), check=True)
        report = torchrun(ranks, "--no-python", "--", *training(pairs, shared, *flags))
        assert report.count("The model is in") == 1
        assert ("Resuming" in report) == (earlier is not None)
        torch.testing.assert_close(logits_of(shared), logits_of(alone), rtol=0, atol=1e-3)
        assert earlier is None or (logits_of(shared) - earlier).abs().max() > 0.1
        earlier = logits_of(shared)


@pytest.mark.parametrize("cause", ["flags", "data", "model to resume"])
def test_ranks_that_differ_all_say_so(cause, pairs, tmp_path):
    first = second = training(pairs, tmp_path / "model.pt", "--steps", 4)
    if cause == "flags":
        second = [*first, "--arch", "gru"]
    elif cause == "data":
        (tmp_path / "other.tsv").write_text("a\tb\n")
        second = training(tmp_path / "other.tsv", tmp_path / "model.pt", "--steps", 4)
    else:
        subprocess.run(training(pairs, tmp_path / "other.pt", "--steps", 2), check=True)
        second = training(pairs, tmp_path / "other.pt", "--steps", 4)
    with unsupervised(first, second) as processes:
        for process in processes:
            assert f"the ranks must agree on the {cause}" in failure_of(process)
    assert not (tmp_path / "model.pt").exists()


@pytest.mark.parametrize(
    ("victim", "ending"),
    [(0, signal.SIGKILL), in_full(1, signal.SIGKILL), in_full(1, signal.SIGSTOP)],
)
def test_a_rank_that_dies_or_hangs_ends_the_others(victim, ending, pairs, tmp_path):
    model = tmp_path / "model.pt"
    flags = "--seconds", 1000, "--save-every", 0, "--timeout", 15
    with unsupervised(*[training(pairs, model, *flags)] * 3) as processes:
        wait_for(model, processes)
        processes[victim].send_signal(ending)
        for survivor in processes[:victim] + processes[victim + 1 :]:
            assert re.search(r"seq2seq: rank \d lost another rank", failure_of(survivor))
    assert len(succeed("seq2seq", "decode", "--model", model, stdin="a b\n").splitlines()) == 1
    if HAS_EXPORT and HAS_PYTHON_TORCHSCRIPT:
        assert logits_of(model).isfinite().all()


def test_a_signal_to_one_rank_saves_and_stops_all(pairs, tmp_path):
    commands = [training(pairs, tmp_path / f"{rank}.pt", "--seconds", 1000) for rank in range(2)]
    with unsupervised(*commands) as processes:
        wait_for(tmp_path / "0.pt", processes)
        processes[1].send_signal(signal.SIGINT)
        first, second = (process.communicate(timeout=120)[0] for process in processes)
        assert [process.returncode for process in processes] == [143, 130]
    assert "Saved" in first
    assert "Saved" not in second
    assert not (tmp_path / "1.pt").exists()
