"""The generate example on SmolLM2-135M beside llama.cpp: start-up, reading, writing and memory.

Each side is a fresh process that echoes its prompt's tokens once it is ready, and then prints each
token as it is chosen. The times are those at which that output arrives.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from verdict import add_targets_flag, speed_up

WRITTEN = 64
# Of our rate of writing over llama.cpp's, by our precision and the prompt's length.
TARGETS = {("int8", 4096): 1.6}


class Run(NamedTuple):
    start_up: float  # seconds
    reading: float  # tokens a second
    writing: float
    peak: float  # resident MiB


def measure(words: Sequence[object], text: str) -> Run:
    started = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen(
        list(map(str, words)), stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.write(text.encode())
        process.stdin.close()
        output = b""
        arrivals: dict[int, float] = {}  # by the number of tokens that have been written
        while chunk := process.stdout.read(1 << 20):
            output += chunk
            if b"|" in output:
                arrivals.setdefault(len(output.split(b"|")[1].split()), time.perf_counter())
        # This process is small, so the peak that its child starts with is not the child's own.
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0 or WRITTEN not in arrivals:
        sys.exit(f"{words[0]} must write {WRITTEN} tokens, got {output[-200:]!r}")
    first = min(count for count in arrivals if count > 0)
    return Run(
        arrivals[0] - started,
        len(output.split(b"|")[0].split()) / (arrivals[first] - arrivals[0]),
        (WRITTEN - first) / (arrivals[WRITTEN] - arrivals[first]),
        usage.ru_maxrss / 1024,
    )


def run_llama_cpp(model: str, threads: int, tokens: list[int]) -> None:
    import llama_cpp  # type: ignore[import-not-found, unused-ignore]
    import numpy as np

    network = llama_cpp.Llama(
        model,
        n_ctx=len(tokens) + WRITTEN,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=True,  # as llama.cpp's own programs have it
        verbose=False,
    )
    print(*tokens, "|", end="", flush=True)
    for _ in range(WRITTEN):
        network.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(network.ctx, -1)
        tokens = [int(np.ctypeslib.as_array(logits, [network.n_vocab()]).argmax())]
        print("", *tokens, end="", flush=True)


def prompt_of(folder: Path, text: str, length: int) -> tuple[str, list[int]]:
    import tokenizers  # type: ignore[import-untyped, unused-ignore]

    tokenizer: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(" ".join(text.split())).ids[:length]
    if len(tokens) < length:
        sys.exit(f"--text must have at least {length} tokens, got {len(tokens)}")
    return tokenizer.decode(tokens), tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="build/bin/generate")
    parser.add_argument("--model", type=Path, required=True, help="as for generate")
    parser.add_argument("--bf16", type=Path, required=True, help="the model as GGUF, in bf16")
    parser.add_argument("--q8_0", type=Path, required=True, help="the same in Q8_0")
    parser.add_argument("--text", type=Path, required=True, help="at least 4,096 tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, choices=range(1, 10), default=3)
    add_targets_flag(parser)
    flags = parser.parse_args()

    print(f"{'':22}{'Start-up, s':>12}{'Reading':>9}{'Writing':>9}{'MiB':>6}  Writing's speed-up")
    for length in (16, 4096):
        text, tokens = prompt_of(flags.model, flags.text.read_text(encoding="utf-8"), length)
        ours = [flags.program, "--model", flags.model, "--threads", flags.threads, "--tokens"]
        sides: dict[str, tuple[list[object], str]] = {
            precision: ([*ours, "--max-tokens", WRITTEN, "--precision", precision], text)
            for precision in ("float32", "bfloat16", "int8")
        }
        for name, file in [("llama.cpp bf16", flags.bf16), ("llama.cpp Q8_0", flags.q8_0)]:
            arguments = {"model": str(file), "threads": flags.threads, "tokens": tokens}
            sides[name] = ([sys.executable, __file__, "--rival"], json.dumps(arguments))
        rounds = [[measure(*side) for side in sides.values()] for _ in range(flags.rounds)]
        runs = {
            name: Run(*map(statistics.median, zip(*own, strict=True)))
            for name, own in zip(sides, zip(*rounds, strict=True), strict=True)
        }
        print(f"After {length} tokens")
        for name, run in runs.items():
            row = f"  {name:20}{run.start_up:12.2f}{run.reading:9.0f}{run.writing:9.1f}"
            row += f"{run.peak:6.0f}"
            if not name.startswith("llama.cpp"):
                other = runs["llama.cpp Q8_0" if name == "int8" else "llama.cpp bf16"]
                target = TARGETS.get((name, length), 1)
                row += " " + speed_up(run.writing / other.writing, target, flags.targets)
            print(row, flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--rival"]:
        run_llama_cpp(**json.load(sys.stdin))
    else:
        main()
