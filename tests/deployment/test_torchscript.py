"""Scripted and traced models: in Python, saved and loaded, and trained by a C++ program."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from programs import succeed
from samples import EveryOperator, every_operator_inputs, outputs_and_gradients
from skips import needs_python_torchscript
from torch import Tensor, nn
from torch.testing import assert_close

pytestmark = [
    needs_python_torchscript,
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
]


class CausalMixer(nn.Module):
    """One layer of self-attention on (B, L, 8), which carries an example of what it computes."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(8, 24, bias=False)
        self.bias = nn.Parameter(torch.zeros(2, 5))
        self.merge = nn.Linear(8, 8)
        self.example_input = nn.Buffer(torch.randn(16, 10, 8))
        self.example_output = nn.Buffer(self(self.example_input).detach())

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4).unbind()
        heads = torch.ops.attnops.attention(
            query, key, value, is_causal=True, relative_bias=8 * self.bias
        )
        return self.merge.forward(heads.transpose(1, 2).flatten(2))


def script(model: nn.Module, _example: tuple[Tensor, ...]) -> Any:
    return torch.jit.script(model)


def trace(model: nn.Module, example: tuple[Tensor, ...]) -> Any:
    return torch.jit.trace(model, example, check_trace=False)


script_and_trace = pytest.mark.parametrize("convert", [script, trace])


@script_and_trace
def test_loaded_model_equals_eager_at_new_sizes(
    convert: Callable[..., Any], tmp_path: Path
) -> None:
    convert(EveryOperator(), every_operator_inputs(2, 5)).save(tmp_path / "model.pt")
    loaded = torch.jit.load(tmp_path / "model.pt")
    # The executor optimizes a graph after it has profiled it, so later runs differ from the first.
    for batch, length in [(2, 5), (2, 5), (2, 5), (3, 11)]:
        inputs = every_operator_inputs(batch, length)
        assert_close(
            outputs_and_gradients(loaded, *inputs), outputs_and_gradients(EveryOperator(), *inputs)
        )


@script_and_trace
def test_saved_graph_names_public_operators_only(convert: Callable[..., Any]) -> None:
    graph = str(convert(EveryOperator(), every_operator_inputs(2, 5)).graph)
    assert "attnops::attention(" in graph
    assert "attnops::_" not in graph


class TwinCalls(nn.Module):
    def forward(self, x: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (
            torch.ops.attnops.attention(x, x, x, None, 0.5)
            - torch.ops.attnops.attention(x, x, x, None, 0.5),
            torch.ops.attnops.attention_with_lse(x, x, x, None, 0.5)[0]
            - torch.ops.attnops.attention_with_lse(x, x, x, None, 0.5)[0],
            torch.ops.attnops.attention_packed(x, x, x, starts, starts, 8, 8, 0.5)
            - torch.ops.attnops.attention_packed(x, x, x, starts, starts, 8, 8, 0.5),
        )


@script_and_trace
@pytest.mark.parametrize("frozen", [False, True])
def test_identical_dropout_calls_differ(convert: Callable[..., Any], frozen: bool) -> None:
    inputs = torch.randn(8, 8, 4), torch.tensor([0, 8])
    model = convert(TwinCalls().eval(), inputs)
    if frozen:
        model = torch.jit.freeze(model)
    for _ in range(4):
        assert [bool(difference.any()) for difference in model(*inputs)] == [True, True, True]


def test_build_info_is_scriptable() -> None:
    def build_info() -> str:
        return torch.ops.attnops.build_info()

    assert torch.jit.script(build_info)() == build_info()


@script_and_trace
def test_a_program_without_python_trains_it(convert: Callable[..., Any], tmp_path: Path) -> None:
    convert(CausalMixer(), (torch.randn(2, 3, 8),)).save(tmp_path / "model.pt")
    assert "loss" in succeed("attnops_train_saved_model", tmp_path / "model.pt")
