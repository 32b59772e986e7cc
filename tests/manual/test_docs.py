"""The manual's Python examples run as they are written."""

import re
from pathlib import Path

import pytest
from skips import HAS_PYTHON_TORCHSCRIPT, NO_PYTHON_TORCHSCRIPT

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/guide/{name}.md" for name in ("graphs", "images", "python-models")),
        *(f"docs/reference/{name}.md" for name in ("operators", "switch")),
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
    assert examples
    names = {}
    runnable = [text for text in examples if HAS_PYTHON_TORCHSCRIPT or "torch.jit" not in text]
    for example in runnable:
        exec(compile(example, page, "exec"), names)
    if runnable != examples:
        pytest.skip(f"the other examples ran, but {NO_PYTHON_TORCHSCRIPT}")
