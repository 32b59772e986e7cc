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
    "Oniguruma": ["oniguruma ==6.9.10"],
    "utf8proc": ["libutf8proc ==2.11.3"],
}
# Libraries that need many others. Those come too.
PINNED_WITH_DEPENDENCIES = {"FFmpeg": ["ffmpeg ==5.1.2 lgpl_hd27bd3a_6"]}
# What the machine, LibTorch or another package provides.
RUNTIMES = ("libgcc", "libstdcxx", "libgomp", "_openmp_mutex", "llvm-openmp", "libzlib")
# Programs, which run with their own dependencies.
PINNED_TOOLS = {
    "clang-tools": ["clang-tools ==22.1.0", "clang-22 ==22.1.0", "llvm-openmp ==22.1.0"],
}
PINNED = PINNED_PACKAGES | PINNED_WITH_DEPENDENCIES | PINNED_TOOLS


async def fetch(package: str, prefix: Path) -> None:
    """Only a tool gets conda's own libstdc++ and OpenMP runtime.

    Beside a library, they would displace the compiler's and LibTorch's.
    """
    specs = [rattler.MatchSpec(spec) for spec in PINNED[package]]
    solution = await rattler.solve(
        ["conda-forge"],
        specs,
        virtual_packages=rattler.VirtualPackage.detect(),
        # So that no dependency needs a newer libstdc++ than GCC 12's.
        constraints=[rattler.MatchSpec("libstdcxx-ng <13"), rattler.MatchSpec("libstdcxx <13")]
        if package in PINNED_WITH_DEPENDENCIES
        else None,
    )

    def is_wanted(record: rattler.RepoDataRecord) -> bool:
        if package in PINNED_WITH_DEPENDENCIES:
            return not record.name.normalized.startswith(RUNTIMES)
        return package in PINNED_TOOLS or any(spec.matches(record) for spec in specs)

    records = [record for record in solution if is_wanted(record)]
    await rattler.install(records, target_prefix=prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets one sub-folder for each package")
    parser.add_argument("packages", nargs="+", choices=PINNED)
    arguments = parser.parse_args()
    for package in arguments.packages:
        asyncio.run(fetch(package, arguments.folder / package))


if __name__ == "__main__":
    main()
