"""The library against PyTorch's wheel for 64-bit Arm Linux, and the operators' tests under QEMU."""

import os
import shutil
from pathlib import Path

import pytest
from other_builds import BUILD, TORCH, build, run, unpack_wheels

FOLDER = BUILD / "platforms/arm"
GOOGLETEST = Path("/usr/src/googletest")
# The first has neither bfloat16 nor I8MM, so it also shows that neither has leaked into the rest.
OLDER, NEWER = "neoverse-n1", "max,sve=off"
LONG = "Large/*:*WithAMean*"  # minutes each under QEMU

pytestmark = pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64"))
    or not GOOGLETEST.exists(),
    reason="needs Debian's g++-aarch64-linux-gnu, qemu-user and googletest",
)


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """What QEMU shows in place of the host's files. PyTorch crashes on an x86 /proc/cpuinfo."""
    root = tmp_path_factory.mktemp("system")
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (root / "proc").mkdir()
    core = (
        "processor : {}\nFeatures : fp asimd\nCPU implementer : 0x41\nCPU architecture: 8\n"
        "CPU variant : 0x0\nCPU part : 0xd08\nCPU revision : 0\n\n"
    )
    (root / "proc/cpuinfo").write_text("".join(map(core.format, range(os.cpu_count()))))
    return root


@pytest.fixture(scope="module")
def run_tests(system):
    # The wheel's CPU library needs two of CUDA's.
    wheels = unpack_wheels(
        FOLDER / "wheels",
        [TORCH, "nvidia-cuda-runtime==13.0.*", "nvidia-cuda-cupti==13.0.*"],
        ["manylinux_2_28_aarch64", "manylinux_2_25_aarch64", "manylinux2014_aarch64"],
    )
    build(
        FOLDER / "build",
        wheels / "torch",
        ["attnops", "attnops_tests"],
        f"--toolchain={Path(__file__).with_name('arm.cmake')}",
        "-DATTNOPS_BUILD_TESTS=ON",
        "-DATTNOPS_SANITIZED_TESTS=OFF",
        f"-DATTNOPS_GOOGLETEST_DIR={GOOGLETEST}",
    )

    def run_tests(cpu, chosen, *flags, one_in=1):
        shards = {"GTEST_TOTAL_SHARDS": str(one_in), "GTEST_SHARD_INDEX": "0"}
        said = run(
            *("qemu-aarch64", "-L", system, "-cpu", cpu, FOLDER / "build/bin/attnops_tests"),
            *("--gtest_brief=1", f"--gtest_filter={chosen}", *flags),
            env=os.environ | shards,
        )
        print(said)
        assert "[  PASSED  ] 0 tests" not in said
        return said

    return run_tests


@pytest.mark.parametrize(("cpu", "path"), [(OLDER, "neon"), (NEWER, "neon_bf16")])
def test_the_widest_path_is_the_default(run_tests, cpu, path):
    assert f"CPU path: {path}\n" in run_tests(cpu, "CpuPath.*")


def test_all_that_is_no_table_of_cases(run_tests):
    run_tests(NEWER, "-*/*")


def test_a_sample_of_the_tables_on_neon(run_tests):
    run_tests(OLDER, f"*/*-{LONG}", one_in=5)


def test_a_sample_of_the_tables_with_the_newer_instructions(run_tests):
    run_tests(NEWER, f"*BFloat16*:Random/*-{LONG}", "--first_seed=100000", one_in=5)


def test_a_sample_of_the_tables_on_the_portable_path(run_tests):
    run_tests(OLDER, f"*/*-{LONG}", "--cpu_path=portable", one_in=23)
