"""Configures the project beside stand-ins for nvcc, nvidia-smi and LibTorch's CUDA library."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def libtorch_for(folder, runtime):
    """This PyTorch, but for the CUDA runtime that its c10_cuda names."""
    real = Path(torch.__file__).parent
    (folder / "lib").mkdir(parents=True)
    for name in ("include", "share"):
        (folder / name).symlink_to(real / name)
    (folder / "lib/libtorch_cpu.so").touch()
    if runtime:
        (folder / "lib/libc10_cuda.so").write_bytes(b"\0libcudart.so.%d\0" % runtime)
    return folder


def configure(folder, choice, gpus, libtorch, *definitions):
    script(folder / "bin/nvidia-smi", f"printf '%s\\n' {gpus}")
    environment = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
    for name in ("CUDAARCHS", "CUDACXX"):
        environment.pop(name, None)
    command = ["cmake", "-S", ROOT, "-B", folder / "build", "-GNinja", f"-DATTNOPS_CUDA={choice}"]
    result = subprocess.run(
        [*command, f"-DCMAKE_PREFIX_PATH={libtorch}", *definitions],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    return result.returncode, " ".join(result.stdout.split())


def commands_of(folder):
    command = ["ninja", "-C", folder / "build", "-t", "commands", "attnops"]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("nvcc", "runtime", "gpus", "reason"),
    [
        ("12.4", 12, "7.0", "sm_70 is older than sm_75, which the kernels need"),
        ("12.4", 12, "12.0", "nvcc 12.4 cannot compile for sm_120"),
        ("11.8", 11, "8.0", "nvcc is 11.8, and the kernels need 12.0 or later"),
        ("12.8", 13, "8.0", "nvcc is 12.8, and this LibTorch needs an nvcc of CUDA 13"),
        ("12.4", 12, "8.0", "nvcc cannot build here: error: unsupported GNU version"),
        ("12.4", None, "8.0", "this LibTorch was built without CUDA"),
    ],
)
def test_what_cannot_be_built_is_left_out_unless_it_was_asked_for(
    tmp_path, nvcc, runtime, gpus, reason
):
    script(
        tmp_path / "bin/nvcc",
        f"""case $1 in
        --version) echo 'Cuda compilation tools, release {nvcc}, V{nvcc}.1' ;;
        --list-gpu-arch) printf 'compute_%s\\n' 70 75 80 90 ;;
        *) echo 'error: unsupported GNU version' >&2; exit 1 ;;
        esac""",
    )
    libtorch = libtorch_for(tmp_path / "libtorch", runtime)
    status, said = configure(tmp_path, "AUTO", gpus, libtorch)
    assert status == 0, said
    assert f"The CUDA kernels are left out, because {reason}." in said
    commands = commands_of(tmp_path)
    assert ".cu" not in commands
    assert reason in commands  # for build_info()

    status, said = configure(tmp_path, "ON", gpus, libtorch)
    assert status != 0
    assert f"ATTNOPS_CUDA is ON, but {reason}." in said


def test_the_gpus_that_can_be_served_are(tmp_path):
    nvcc = shutil.which("nvcc")
    major = torch.version.cuda and torch.version.cuda.partition(".")[0]
    if not nvcc or f"release {major}." not in subprocess.getoutput(f"{nvcc} --version"):
        pytest.skip("needs the nvcc of this PyTorch's CUDA")
    status, said = configure(tmp_path, "AUTO", "7.0 8.6", torch.utils.cmake_prefix_path)
    assert status == 0, said
    assert "Some GPUs are left out, because sm_70 is older" in said
    commands = commands_of(tmp_path)
    assert "compute_86" in commands
    assert "compute_70" not in commands

    no_toolkit = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    status, said = configure(tmp_path, "AUTO", "8.6", torch.utils.cmake_prefix_path, no_toolkit)
    assert status == 0, said
    assert "left out, because the CUDA Toolkit's libcudart.so" in said


def test_all_architectures_take_in_blackwell(tmp_path):
    if torch.version.cuda != "13.0" or "release 13." not in subprocess.getoutput("nvcc --version"):
        pytest.skip("needs CUDA 13")
    everything = "-DCMAKE_CUDA_ARCHITECTURES=all"
    status, said = configure(tmp_path, "ON", "8.6", torch.utils.cmake_prefix_path, everything)
    assert status == 0, said
    assert "CUDA kernels: 75-real;80-real;90;100-real;120-real" in said
