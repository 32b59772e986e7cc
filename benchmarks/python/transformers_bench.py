"""Times whisper-tiny and distilgpt2 in transformers, through attnops and through sdpa."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import baseline
import pretrained_cases as cases
import torch
from interleaving import interleaved_medians
from verdict import add_targets_flag, speed_up

IMPLEMENTATIONS = ["attnops", "sdpa"]
TARGET = 1


def generation(model: Any, inputs: dict[str, Any]) -> Callable[[], object]:
    return partial(model.generate, **inputs)


def fine_tuning(model: Any, inputs: dict[str, Any]) -> Callable[[], object]:
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-6, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        model(**inputs).loss.backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("clip", type=Path, help="speech in English: one channel, at 16 kHz")
    add_targets_flag(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    audio = cases.whisper_inputs(arguments.clip)
    transcript = cases.load_whisper("sdpa").generate(**audio, language="en")
    prompts = cases.gpt2_inputs(cases.SENTENCES[::7]) | {"max_new_tokens": 32, "do_sample": False}
    text = cases.gpt2_inputs([" ".join(cases.SENTENCES * 2)])["input_ids"][:, :1024]

    print(f"{'':32}{'attnops ms':>11}{'sdpa ms':>9}{'speed-up':>9}")
    for name, load, task, inputs in [
        ("whisper-tiny, transcribing", cases.load_whisper, generation, audio | {"language": "en"}),
        (
            "whisper-tiny, fine-tuning",
            cases.load_whisper,
            fine_tuning,
            audio | {"labels": transcript},
        ),
        ("distilgpt2, generating", cases.load_gpt2, generation, prompts),
        (
            "distilgpt2, fine-tuning",
            cases.load_gpt2,
            fine_tuning,
            {"input_ids": text, "labels": text},
        ),
    ]:
        ways = {way: task(load(way), inputs) for way in IMPLEMENTATIONS}
        ours, native = interleaved_medians(ways, round_seconds=1).values()
        verdict = speed_up(native / ours, TARGET, arguments.targets)
        print(f"{name:32}{1e3 * ours:11.0f}{1e3 * native:9.0f} {verdict}", flush=True)


if __name__ == "__main__":
    main()
