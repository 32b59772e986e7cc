"""Tokens a second and peak memory of the translate example on t5-small, beside CTranslate2."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import baseline
import ctranslate2  # type: ignore[import-not-found, import-untyped, unused-ignore]
import pretrained_cases as cases
import torch
import transformers
from program_rates import (
    Command,
    add_flags,
    compare_with_ctranslate2,
    compute_type,
    print_agreement,
    rival,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("program", type=Path, help="build/bin/translate")
    add_flags(parser)
    arguments = parser.parse_args()
    program = arguments.program
    print(baseline.confirm(), end="\n\n")
    environment = baseline.environment_for(program)
    folder = cases.folder_of(cases.T5)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    pieces = [[*tokenizer.tokenize(cases.T5_PREFIX + text), "</s>"] for text in cases.SENTENCES]
    print_agreement([program, "--model", folder], "\n".join(cases.SENTENCES))
    ours = [program, "--model", folder, "--precision", arguments.precision]
    with tempfile.TemporaryDirectory() as converted:
        ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
        compare_with_ctranslate2(
            lambda size, beam: (
                Command(
                    [*ours, "--batch-size", size, "--beam", beam],
                    "\n".join(cases.SENTENCES),
                    environment,
                ),
                rival(
                    "translate",
                    model=converted,
                    compute_type=compute_type(arguments),
                    threads=torch.get_num_threads(),
                    sources=sorted(pieces, key=len),  # as the example batches them
                    size=size,
                    beam=beam,
                    max_length=cases.T5_MAX_LENGTH,
                ),
            ),
            arguments,
        )


if __name__ == "__main__":
    main()
