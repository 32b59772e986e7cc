"""Teaches other libraries about attnops, once the user's program imports them.

Each takes long to import, or may be absent, so attnops imports none of them first.
"""

import copy
import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from attnops._torch.private import ONNX_DECOMPOSITIONS

# Their module, and ours whose `register` runs after it.
_FOLLOWERS = {
    "peft.tuners.lora.layer": "attnops._peft",
    "torch.distributed.tensor": "attnops._torch.dtensor",
    "torch.utils.flop_counter": "attnops._torch.flops",
    ONNX_DECOMPOSITIONS: "attnops._torch.onnx",
}


def _follow(module: ModuleType) -> None:
    try:
        importlib.import_module(_FOLLOWERS[module.__name__]).register(module)
    except (AttributeError, ImportError) as error:
        # A private name that has moved must not break the user's import.
        warnings.warn(f"attnops cannot support this {module.__name__}: {error}", stacklevel=2)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _FOLLOWERS:
            return None
        # An earlier finder has declined, or is asking this one just as this one asks the rest.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_follow(module: ModuleType) -> None:
                execute(module)
                _follow(module)

            loader: Any = copy.copy(spec.loader)  # which other modules may share
            loader.exec_module = execute_and_follow
            spec.loader = loader
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in _FOLLOWERS:
        if module := sys.modules.get(name):
            _follow(module)
