"""Tokens a second and peak memory of the transcribe example on whisper-tiny, beside CTranslate2.

Our time includes reading the clips and making their spectrograms. CTranslate2 is given those.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import baseline
import ctranslate2  # type: ignore[import-not-found, import-untyped, unused-ignore]
import numpy as np
import pretrained_cases as cases
import torch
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
    parser.add_argument("program", type=Path, help="build/bin/transcribe")
    parser.add_argument(
        "clips", type=Path, nargs="+", help="English, 1 channel at 16 kHz, up to 30 s each"
    )
    add_flags(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    environment = baseline.environment_for(arguments.program)
    folder = cases.folder_of(cases.WHISPER)
    clips = list(itertools.islice(itertools.cycle(arguments.clips), 16))
    ours = [arguments.program, "--model", folder, "--language", "en"]
    print_agreement([*ours, *arguments.clips])
    ours += ["--precision", arguments.precision, *clips]
    with tempfile.TemporaryDirectory() as converted:
        ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
        features = f"{converted}/features.npy"
        np.save(
            features, torch.cat([cases.whisper_inputs(clip)["input_features"] for clip in clips])
        )
        compare_with_ctranslate2(
            lambda size, beam: (
                Command([*ours, "--batch-size", size, "--beam", beam], environment=environment),
                rival(
                    "transcribe",
                    model=converted,
                    compute_type=compute_type(arguments),
                    threads=torch.get_num_threads(),
                    features=features,
                    size=size,
                    beam=beam,
                ),
            ),
            arguments,
        )


if __name__ == "__main__":
    main()
