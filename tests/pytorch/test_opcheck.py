"""PyTorch's own checks of a custom operator: schema, autograd, fake tensors and AOT dispatch."""

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_opcheck(name: str) -> None:
    sample = make_samples(torch.float32)[name]
    results = torch.library.opcheck(sample.op, sample.args, sample.kwargs)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["with_lse_additive", "weights", "packed", "merge"])
def test_opcheck_in_bfloat16(name: str) -> None:
    sample = make_samples(torch.bfloat16)[name]
    results = torch.library.opcheck(sample.op, sample.args, sample.kwargs)
    assert set(results.values()) == {"SUCCESS"}
