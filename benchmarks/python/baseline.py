"""Makes MKL take its tuned code on AMD CPUs too, unless ATTNOPS_BASELINE is "stock".

Import this before anything that imports torch: the dynamic linker picks MKL's vendor check as it
loads PyTorch. common/mkl_override.h says how the override works.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

NAME = os.environ.get("ATTNOPS_BASELINE", "fair")
HELP = (
    "MKL is made to take its tuned code on AMD CPUs too, which is the fair baseline. That needs a "
    "library from the build folder: ATTNOPS_BUILD_DIR, or else build. "
    "Set ATTNOPS_BASELINE=stock to time PyTorch as it is installed."
)

BUILD_DIR = Path(os.environ.get("ATTNOPS_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve()
_LIBRARY = BUILD_DIR / "lib/libattnops_mkl_override.so"
_REMEDY = "Set ATTNOPS_BASELINE=stock to time PyTorch as it is installed."

# confirm() reports a missing library, so that --help works without it.
_override = None
if NAME == "fair" and _LIBRARY.is_file():
    _override = ctypes.CDLL(str(_LIBRARY), ctypes.RTLD_GLOBAL)
    _override.attnops_mkl_is_overridden.restype = ctypes.c_bool
    _override.attnops_why_baseline_is_fair.argtypes = [ctypes.c_bool]
    _override.attnops_why_baseline_is_fair.restype = ctypes.c_char_p


def confirm() -> str:
    """The line that names the baseline in a report. Exits if that baseline is not in effect."""
    import torch

    if NAME == "stock":
        note = "PyTorch as installed; MKL takes generic code unless the CPU is Intel's"
        return f"Baseline: stock ({note})"
    if NAME != "fair":
        sys.exit(f"ATTNOPS_BASELINE must be fair or stock, got {NAME!r}")
    if _override is None:
        sys.exit(
            f"The fair baseline needs {_LIBRARY}, which does not exist. Build the target "
            f"attnops_mkl_override, and name its build folder in ATTNOPS_BUILD_DIR. {_REMEDY}"
        )
    # In float64, which PyTorch never hands to oneDNN instead of MKL.
    matrix = torch.ones(64, 64, dtype=torch.float64)
    matrix.mm(matrix)
    reason = _override.attnops_why_baseline_is_fair(torch._C.has_mkl)
    if reason is None:
        sys.exit(
            "MKL did not call the override of its vendor check, so the baseline would not be "
            f"fair. Import baseline before torch. {_REMEDY}"
        )
    return f"Baseline: fair ({reason.decode()})"


def environment_for(program: Path) -> dict[str, str]:
    """Gives a LibTorch program the baseline that confirm() has confirmed for this process."""
    if _override is None or not _override.attnops_mkl_is_overridden():
        return dict(os.environ)
    preloads = f"{_LIBRARY} {os.environ.get('LD_PRELOAD', '')}"
    environment = os.environ | {"LD_PRELOAD": preloads}
    # The loader only warns if a preload fails, so ask it where MKL's calls will go.
    bindings = subprocess.run(
        [program, "--help"],
        env=environment | {"LD_BIND_NOW": "1", "LD_DEBUG": "bindings"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr.splitlines()
    if not any("_cpu_true" in b and f" to {_LIBRARY} " in b for b in bindings):
        sys.exit(f"{program} does not take MKL's vendor check from {_LIBRARY}. {_REMEDY}")
    return environment
