"""Loads the compiled library, once it is known to fit the PyTorch that is running."""

import re
import sys
from importlib import resources

import torch

_REMEDY = (
    "Compile it against this PyTorch:\n"
    "  pip install scikit-build-core cmake ninja\n"
    "  pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps <attnops>"
)


def load_library() -> None:
    # A second copy of the library would end the process as it registered the operators again.
    if hasattr(torch.ops.attnops, "build_info"):
        return
    # An editable install keeps the built files apart from the sources.
    folder = resources.files("attnops")
    library = folder / ("libattnops.dylib" if sys.platform == "darwin" else "libattnops.so")
    if not library.is_file():
        raise ImportError(f"{folder} holds attnops's sources, but no library. {_REMEDY}")
    compiled_for = (folder / "torch_version.txt").read_text()
    # PyTorch's C++ interface changes between releases, and a wrong library may load and then crash.
    if re.findall(r"\d+", torch.__version__)[:3] != compiled_for.split("."):
        raise ImportError(
            f"attnops was compiled against PyTorch {compiled_for}, "
            f"but this is PyTorch {torch.__version__}. {_REMEDY}"
        )
    try:
        torch.ops.load_library(str(library))  # type: ignore[no-untyped-call, unused-ignore]
    except OSError as error:
        raise ImportError(
            f"attnops was compiled against another build of PyTorch than {torch.__version__}: "
            f"{error.__cause__ or error}. {_REMEDY}"
        ) from error
