"""DTensor inputs, as tensor parallelism gives them."""

from pathlib import Path

from ranks import torchrun


def test_two_ranks():
    assert torchrun(2, Path(__file__).with_name("dtensor_ranks.py")).count("passed") == 2 * 3
