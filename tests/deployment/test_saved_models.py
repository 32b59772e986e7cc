"""Models that Python saved run in C++ programs, as TorchScript and as AOTInductor packages."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from programs import fail, succeed
from samples import EveryOperator, every_operator_inputs
from skips import needs_python_torchscript, only_in_full
from torch.testing import assert_close

SAVE_MODEL = Path(__file__).parents[2] / "examples" / "save_model.py"


@pytest.mark.parametrize(
    ("program", "name"),
    [
        pytest.param("run_torchscript", "m.pt", marks=needs_python_torchscript),
        ("run_aoti", "m.pt2"),
    ],
)
def test_cpp_gives_python_s_result_at_a_new_size(program, name, tmp_path):
    subprocess.run([sys.executable, SAVE_MODEL, tmp_path / name], check=True)
    model_class = runpy.run_path(str(SAVE_MODEL))["CausalSelfAttention"]
    torch.manual_seed(0)
    model = model_class(width=64, num_heads=4)
    torch.manual_seed(7)
    expected = model(torch.randn(3, 5, 64)).norm().item()

    report = succeed(program, tmp_path / name, "--shape", 3, 5, 64, "--seed", 7)
    assert "output [3, 5, 64]" in report
    assert float(report.split()[-1]) == pytest.approx(expected, rel=1e-5)
    assert f"{program}: " in fail(program, tmp_path / name, "--shape", 3, 5, 8)
    assert f"{program}: " in fail(program, SAVE_MODEL)


@only_in_full
def test_every_operator_runs_in_an_aoti_package(tmp_path):
    inputs = tuple(x.detach() for x in every_operator_inputs(3, 7))
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(EveryOperator(), inputs),
        package_path=str(tmp_path / "every.pt2"),
        inductor_configs={"fallback_random": True},
    )
    results = []
    for model in (torch._inductor.aoti_load_package(package), EveryOperator()):
        torch.manual_seed(1)
        results.append(model(*inputs))
    assert_close(*results)
