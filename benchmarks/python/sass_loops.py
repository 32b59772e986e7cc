"""Finds the loops of matrix products in compiled CUDA kernels, and counts their instructions."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Each instruction has 128 bits, which cuobjdump prints on two lines.
INSTRUCTION = re.compile(
    r"/\*(?P<address>\w{4,})\*/\s+(?P<guard>@!?\w+ )?(?P<name>\w+)(?P<rest>[^;]*);.*\n"
    r"\s+/\* (?P<high>0x\w{16}) \*/"
)


@dataclass(frozen=True)
class Loop:
    products: int  # HMMA instructions
    instructions: int
    stalls: int  # the cycles that the compiler makes a warp wait after its instructions
    branches: int

    @property
    def others(self) -> float:
        return self.instructions / self.products - 1

    @property
    def cycles(self) -> float:
        return self.stalls / self.products


def loops_of(listing: str) -> Iterator[Loop]:
    """Each backward branch of one kernel that spans a product."""
    instructions = list(INSTRUCTION.finditer(listing))
    places = {int(each["address"], 16): place for place, each in enumerate(instructions)}
    jumps = {
        place: places[int(each["rest"].split()[-1], 16)]
        for place, each in enumerate(instructions)
        if each["name"] == "BRA"
    }
    for end, target in jumps.items():
        inner = {place: to for place, to in jumps.items() if target <= place <= end}
        # The compiler may put a loop's side path before it. The jump there is no loop of its own.
        if any(to > end and not instructions[place]["guard"] for place, to in inner.items()):
            continue
        body = instructions[min(inner.values(), default=target) : end + 1]
        names = [each["name"] for each in body]
        if "HMMA" in names and "EXIT" not in names:
            stalls = sum(int(each["high"], 16) >> 41 & 15 for each in body)
            yield Loop(names.count("HMMA"), len(body), stalls, names.count("BRA"))


class Binary:
    """The code for sm_90 in a library."""

    def __init__(self, cuobjdump: str, path: Path) -> None:
        self._command = [cuobjdump, "--gpu-architecture", "sm_90", str(path)]
        self._path = path
        self._kernels = set(re.findall(r"Function (\S+):", self._dump("--dump-resource-usage")))
        self._loops: dict[str, Loop] = {}

    def main_loop(self, pattern: str) -> Loop:
        """The leanest loop of the kernels whose mangled names match."""
        if pattern not in self._loops:
            names = [name for name in self._kernels if re.search(pattern, name)]
            if not names:
                raise LookupError(f"{self._path} has no sm_90 kernel like {pattern}")
            listings = self._dump("--dump-sass", "--function", ",".join(names)).split("Function :")
            loops = [loop for listing in listings for loop in loops_of(listing)]
            self._loops[pattern] = min(loops, key=lambda loop: loop.others)
        return self._loops[pattern]

    def _dump(self, *flags: str) -> str:
        environment = {"PATH": os.environ["PATH"] + os.pathsep + os.path.dirname(self._command[0])}
        return subprocess.run(
            [*self._command, *flags], check=True, capture_output=True, text=True, env=environment
        ).stdout
