"""Unpacks C++ packages and tools from conda-forge, each into a folder of its own. Needs no root."""

import argparse
import asyncio
from pathlib import Path

# setup.sh installs it only when a package is missing.
import rattler  # type: ignore[import-not-found, unused-ignore]

# By CMake package name. The C++ binaries are old builds, so that they need no recent libstdc++.
PINNED_PACKAGES = {
    "GTest": ["gtest ==1.11.0", "gmock ==1.11.0"],
    "CLI11": ["cli11 ==2.6.2"],
    "nlohmann_json": ["nlohmann_json ==3.12.0"],
    "ZLIB": ["zlib ==1.3.1", "libzlib ==1.3.1"],
    "SentencePiece": [
        "libsentencepiece ==0.1.96",
        "libprotobuf ==3.21.12",
        "libabseil ==20220623.0",
    ],
    "PCRE2": ["pcre2 ==10.42"],
    "SndFile": [
        "libsndfile ==1.2.0",
        "lame ==3.100",
        "libflac ==1.4.3",
        "libogg ==1.3.5",
        "libopus ==1.6.1",
        "libvorbis ==1.3.7",
        "mpg123 ==1.31.3",
    ],
    "Soxr": ["soxr ==0.1.3"],
}
# Programs, which run with their own dependencies.
PINNED_TOOLS = {
    "clang-tools": ["clang-tools ==22.1.0", "clang-22 ==22.1.0", "llvm-openmp ==22.1.0"],
}


async def fetch(package: str, prefix: Path) -> None:
    """Installs a tool with its dependencies, or a library alone.

    A library's dependencies are conda's own libstdc++ and OpenMP runtime, which must not displace
    the compiler's and LibTorch's.
    """
    specs = [rattler.MatchSpec(spec) for spec in (PINNED_PACKAGES | PINNED_TOOLS)[package]]
    solution = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    records = [
        record
        for record in solution
        if package in PINNED_TOOLS or any(spec.matches(record) for spec in specs)
    ]
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets one sub-folder for each package")
    parser.add_argument("packages", nargs="+", choices=PINNED_PACKAGES | PINNED_TOOLS)
    arguments = parser.parse_args()
    for package in arguments.packages:
        asyncio.run(fetch(package, arguments.folder / package))


if __name__ == "__main__":
    main()
