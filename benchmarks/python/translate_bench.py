"""Tokens a second of the translate example on t5-small, beside transformers and CTranslate2."""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import baseline
import ctranslate2  # type: ignore[import-not-found, import-untyped, unused-ignore]
import pretrained_cases as cases
import torch
import transformers
from verdict import against_target

ROUNDS = 3
# Our rate over the other's.
TRANSFORMERS_TARGET = 1
CTRANSLATE2_ROW_TARGET = 0.95
CTRANSLATE2_MEAN_TARGET = 1.1


def our_rate(
    program: Path, environment: dict[str, str], folder: str, batch_size: int, beam: int
) -> float:
    """The program times itself, without the loading."""
    report = subprocess.run(
        [program, "--model", folder, "--batch-size", str(batch_size), "--beam", str(beam)],
        input="\n".join(cases.SENTENCES) + "\n",
        env=environment,
        capture_output=True,
        encoding="utf-8",
        check=True,
    ).stderr
    ((tokens, seconds),) = re.findall(r"(\d+) tokens in (\S+) s", report)
    return int(tokens) / float(seconds)


def rate_of(
    translate: Callable[[list[list[int]], int], int], sources: list[list[int]], size: int, beam: int
) -> float:
    """`translate` gives the number of tokens that it wrote, end tokens included."""
    start = time.perf_counter()
    tokens = sum(translate(sources[at : at + size], beam) for at in range(0, len(sources), size))
    return tokens / (time.perf_counter() - start)


def print_table(ways: dict[str, Callable[[int, int], float]]) -> None:
    """`ways` are ours, transformers' and CTranslate2's rates, by batch size and beam."""
    judged = " ratio / target"
    print(f"batch  beam{'attnops':>9}{'transformers':>14} {judged:20}{'CTranslate2':>13} {judged}")
    over_ctranslate2 = []
    for size, beam in [(1, 1), (1, 4), (16, 1), (16, 4)]:
        rounds = [[way(size, beam) for way in ways.values()] for _ in range(ROUNDS)]
        ours, transformers_rate, ctranslate2_rate = map(
            statistics.median, zip(*rounds, strict=True)
        )
        over_ctranslate2.append(ours / ctranslate2_rate)
        print(
            f"{size:5}{beam:6}{ours:9.0f}{transformers_rate:14.0f}",
            against_target(ours / transformers_rate, TRANSFORMERS_TARGET),
            f"{ctranslate2_rate:12.0f}",
            against_target(over_ctranslate2[-1], CTRANSLATE2_ROW_TARGET),
            flush=True,
        )
    mean = statistics.geometric_mean(over_ctranslate2)
    print("\nGeometric mean against CTranslate2:", against_target(mean, CTRANSLATE2_MEAN_TARGET))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("program", type=Path, help="build/bin/translate")
    program = parser.parse_args().program
    print(baseline.confirm(), end="\n\n")
    environment = baseline.environment_for(program)

    folder = cases.t5_folder()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    model: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    with tempfile.TemporaryDirectory() as converted:
        ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
        translator = ctranslate2.Translator(
            converted, compute_type="float32", intra_threads=torch.get_num_threads()
        )

    @torch.inference_mode()
    def by_transformers(sources: list[list[int]], beam: int) -> int:
        batch = tokenizer.pad({"input_ids": sources}, return_tensors="pt")
        tokens = model.generate(**batch, num_beams=beam, max_new_tokens=cases.T5_MAX_LENGTH)
        return int((tokens > tokenizer.eos_token_id).sum()) + len(sources)

    def by_ctranslate2(sources: list[list[int]], beam: int) -> int:
        results = translator.translate_batch(
            [tokenizer.convert_ids_to_tokens(source) for source in sources],
            beam_size=beam,
            max_decoding_length=cases.T5_MAX_LENGTH,
        )
        return sum(len(result.hypotheses[0]) + 1 for result in results)

    # In order of length, as the example batches them.
    sources = sorted((tokenizer.encode(cases.T5_PREFIX + s) for s in cases.SENTENCES), key=len)
    ways: dict[str, Callable[[int, int], float]] = {
        "attnops": partial(our_rate, program, environment, folder),
        "transformers": partial(rate_of, by_transformers, sources),
        "CTranslate2": partial(rate_of, by_ctranslate2, sources),
    }
    print_table(ways)


if __name__ == "__main__":
    main()
