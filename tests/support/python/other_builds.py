"""Builds of the library beside the main one. Their folders stay, so a second run is quick."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[3]
BUILD = Path(os.environ["ATTNOPS_BUILD_DIR"])
TORCH = f"torch=={metadata.version('torch').partition('+')[0]}"


def run(*words, succeeds=True, **options):
    """Gives all that the command printed."""
    result = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert (result.returncode == 0) == succeeds, result.stdout
    return result.stdout


def unpack_wheels(folder, requirements, platforms=()):
    """Installs those wheels alone in `folder`, for this machine or for pip's `platforms`."""
    record = folder / "requirements.txt"
    wanted = "\n".join(requirements)
    if not record.exists() or record.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"
        others = [f"--platform={platform}" for platform in platforms]
        run(*pip, "--only-binary=:all:", "--target", folder, *others, *requirements)
        record.write_text(wanted)
    return folder


def build(folder, torch_root, targets, *options):
    """For the CPU, with warnings as errors."""
    run(
        *("cmake", "-S", ROOT, "-B", folder, "-GNinja", f"-DCMAKE_PREFIX_PATH={torch_root}"),
        *("-DATTNOPS_CUDA=OFF", "-DATTNOPS_MODELS=OFF", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"),
        *options,
    )
    run("cmake", "--build", folder, "--target", *targets)
