"""Weights of Python's own modules load into the C++ ones, and give the same results."""

import shutil
from pathlib import Path

import pytest
import torch
from programs import fail, succeed
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")

PROGRAM = "attnops_run_python_weights"
IS_REAL = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 1, 0, 0]], dtype=torch.bool)


def features(length, width=12):
    return torch.randn(2, length, width, dtype=torch.float64, requires_grad=True)


def randomised(model):
    for parameter in model.double().parameters():
        nn.init.normal_(parameter, std=0.3)
    return model


def transformer(**options):
    return randomised(nn.Transformer(12, 3, 2, 3, 20, dropout=0.0, batch_first=True, **options))


def assert_same_in_cpp(kind, model, inputs, output, folder):
    torch.save(dict(model.state_dict()), folder / "weights.pt")
    torch.save({**inputs, "is_real": IS_REAL}, folder / "inputs.pt")
    succeed(PROGRAM, kind, folder)
    output.sin().sum().backward()
    gradients = {name: leaf.grad for name, leaf in [*model.named_parameters(), *inputs.items()]}
    assert_close(
        torch.load(folder / "results.pt", weights_only=False),
        {"output": output.detach(), **gradients},
        rtol=0,
        atol=1e-10,
    )


@pytest.mark.parametrize(("kdim", "vdim"), [(12, 12), (7, 4)])
def test_multihead_attention(kdim, vdim, tmp_path):
    attention = nn.MultiheadAttention(12, 3, kdim=kdim, vdim=vdim, batch_first=True)
    model = randomised(nn.ModuleDict({"attention": attention}))
    inputs = {"query": features(4), "key": features(5, kdim), "value": features(5, vdim)}
    output, _ = attention(**inputs, key_padding_mask=~IS_REAL)
    assert_same_in_cpp("attention", model, inputs, output, tmp_path)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("post_norm", {}), ("pre_norm", {"norm_first": True, "activation": "gelu", "bias": False})],
)
def test_transformer(kind, options, tmp_path):
    model = transformer(**options)
    inputs = {"source": features(5), "target": features(4)}
    output = model(
        *inputs.values(),
        tgt_mask=torch.ones(4, 4, dtype=torch.bool).triu(1),
        src_key_padding_mask=~IS_REAL,
        memory_key_padding_mask=~IS_REAL,
    )
    assert_same_in_cpp(kind, model, inputs, output, tmp_path)


def test_faults_are_named(tmp_path):
    torch.save({}, tmp_path / "inputs.pt")
    weights = dict(transformer().state_dict())
    del weights["encoder.layers.1.linear1.bias"]
    weights["decoder.norm.weight"] = torch.ones(13)
    torch.save(weights, tmp_path / "weights.pt")
    assert fail(PROGRAM, "post_norm", tmp_path) == (
        "attnops::nn::load_state_dict: encoder.layers.1.linear1.bias is missing; "
        "decoder.norm.weight must have shape [12], got [13]\n"
    )

    torch.save(transformer(), tmp_path / "weights.pt")
    assert "weights.pt must hold a plain dict of tensors" in fail(PROGRAM, "post_norm", tmp_path)
    shutil.copy(
        Path(__file__).parents[1] / "releases/0.1.0/stored/attention.pt", tmp_path / "weights.pt"
    )
    assert "got an archive from C++'s torch::save" in fail(PROGRAM, "post_norm", tmp_path)
    (tmp_path / "weights.pt").unlink()
    assert "cannot open" in fail(PROGRAM, "post_norm", tmp_path)
