"""Tokens a second and peak memory of the generate example on SmolLM2-135M, beside transformers."""

import argparse
from pathlib import Path

import baseline
import pretrained_cases as cases
from program_rates import Command, add_flags, compare, print_header, rival

TARGET = 1.5
MAX_TOKENS = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("program", type=Path, help="build/bin/generate")
    add_flags(parser)
    arguments = parser.parse_args()
    program = arguments.program
    print(baseline.confirm(), end="\n\n")
    folder = cases.folder_of(cases.SMOL_LM)
    words = [program, "--model", folder, "--precision", arguments.precision]
    print_header("prompts", "transformers")
    for count, target in [(8, TARGET), (1, 1)]:
        prompts = cases.prompts(count)
        ours = Command(
            [*words, "--max-tokens", MAX_TOKENS, "--batch-size", count],
            "\n".join(prompts),
            baseline.environment_for(program),
        )
        compare(
            str(count),
            ours,
            rival("generate", model=folder, prompts=prompts, max_tokens=MAX_TOKENS),
            target,
            arguments,
        )


if __name__ == "__main__":
    main()
