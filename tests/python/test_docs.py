"""The manual's Python examples run as they are written."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/operators.md"])
def test_examples_run(page: str) -> None:
    text = (
        (ROOT / page).read_text().replace("build/lib/libattnops.so", os.environ["ATTNOPS_LIBRARY"])
    )
    examples = re.findall(r"^```python\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
    assert examples
    names: dict[str, object] = {}
    for example in examples:
        exec(compile(example, page, "exec"), names)
