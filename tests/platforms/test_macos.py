"""The library, compiled and linked against PyTorch's wheel for Apple silicon. Nothing runs it."""

import ctypes
import struct
import sys
from pathlib import Path

import pytest
from other_builds import BUILD, TORCH, build, run, unpack_wheels

import attnops
from attnops._optimize import memory_maps

FOLDER = BUILD / "platforms/macos"


@pytest.fixture
def zig(monkeypatch):
    compiler = unpack_wheels(FOLDER / "zig", ["ziglang==0.17.1"]) / "ziglang/zig"
    monkeypatch.setenv("ZIG", str(compiler))
    monkeypatch.setenv("ZIG_GLOBAL_CACHE_DIR", str(FOLDER / "zig_cache"))
    return compiler


def install(prefix, *options):
    wheels = unpack_wheels(FOLDER / "wheels", [TORCH], ["macosx_14_0_arm64"])
    toolchain = f"--toolchain={Path(__file__).with_name('macos.cmake')}"
    # By name, since pip's build would take this Python's LibTorch.
    libtorch = f"-DATTNOPS_TORCH_CPU_LIBRARY={wheels}/torch/lib/libtorch_cpu.dylib"
    build(FOLDER / "build", wheels / "torch", ["attnops"], toolchain, libtorch, *options)
    run("cmake", "--install", FOLDER / "build", "--prefix", prefix)


def assert_is_for_apple_silicon(library):
    """Zig's linker leaves no symbol undefined, so this one has all that it needs of LibTorch."""
    data = library.read_bytes()
    mach_o, arm64, dynamic_library = 0xFEEDFACF, 0x0100000C, 6
    assert struct.unpack_from("II4xI", data) == (mach_o, arm64, dynamic_library)
    assert b"@rpath/libtorch_cpu.dylib\0" in data
    assert b"hw.optional.arm.FEAT_BF16\0" in data


def test_a_project_links_the_installed_library(zig, tmp_path):
    install(tmp_path / "prefix", "-DSKBUILD=")
    assert_is_for_apple_silicon(tmp_path / f"prefix/lib/libattnops.{attnops.__version__}.dylib")
    run(
        *("cmake", "-S", Path(__file__).parents[1] / "install/consumer", "-B", tmp_path, "-GNinja"),
        f"--toolchain={Path(__file__).with_name('macos.cmake')}",
        f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}",
    )
    run("cmake", "--build", tmp_path, "--target", "call_api")


def test_pip_s_build_installs_the_name_that_the_package_loads(zig, tmp_path):
    install(tmp_path, "-DSKBUILD=2", f"-DPython_EXECUTABLE={sys.executable}")
    assert_is_for_apple_silicon(tmp_path / "attnops/libattnops.dylib")


def test_memory_maps_are_read_as_the_headers_of_macos_lay_them_out(zig, tmp_path):
    """The compiler fills in the regions, and a stand-in for proc_pidinfo hands them out."""
    (tmp_path / "regions.c").write_text("""
        #include <mach/mach.h>
        #include <sys/proc_info.h>
        #define REGION(access, kind, start, path) {.prp_vip.vip_path = path, .prp_prinfo = \\
          {.pri_protection = access, .pri_inheritance = kind, .pri_address = start, .pri_size = 16}}
        struct { char mark[8]; long flavor, size; struct proc_regionwithpathinfo at[4]; } all = {
          "REGIONS", PROC_PIDREGIONPATHINFO, PROC_PIDREGIONPATHINFO_SIZE,
          {REGION(VM_PROT_READ, VM_INHERIT_COPY, 16, "/read"),
           REGION(VM_PROT_DEFAULT, VM_INHERIT_SHARE, 32, "/shared"),
           REGION(VM_PROT_DEFAULT, VM_INHERIT_COPY, 48, ""),
           REGION(VM_PROT_DEFAULT, VM_INHERIT_COPY, 1L << 40, "/private")}};
    """)
    run(zig, "cc", "-target", "aarch64-macos", "-c", "regions.c", "-o", "regions.o", cwd=tmp_path)
    data = (tmp_path / "regions.o").read_bytes().partition(b"REGIONS\0")[2]
    flavor, size = struct.unpack_from("qq", data)
    regions = {end: data[16 + n * size :][:size] for n, end in enumerate([0, 32, 48, 64])}

    class System:
        @staticmethod
        def proc_pidinfo(_process, asked, address, buffer, room):
            assert (asked, room) == (flavor, size)
            region = regions.get(address.value, b"")
            ctypes.memmove(buffer, region, len(region))
            return len(region)

    assert list(memory_maps._on_macos(System)) == [(range(2**40, 2**40 + 16), b"/private")]
