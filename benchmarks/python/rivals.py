"""The other libraries' side of program_rates.py: rivals.py FUNCTION < ARGUMENTS.json

Each function imports its own library alone, so that the process's memory is that library's.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

# Does the work, and gives the number of tokens that it wrote, end tokens included.
Work = Callable[[], int]


def import_ctranslate2() -> Any:
    # Its converters would bring these two in.
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
    import ctranslate2  # type: ignore[import-not-found, import-untyped, unused-ignore]

    return ctranslate2


def translate(
    model: str,
    compute_type: str,
    threads: int,
    sources: list[list[str]],
    size: int,
    beam: int,
    max_length: int,
) -> Work:
    translator = import_ctranslate2().Translator(
        model, compute_type=compute_type, intra_threads=threads
    )
    return lambda: sum(
        len(result.hypotheses[0]) + 1
        for at in range(0, len(sources), size)
        for result in translator.translate_batch(
            sources[at : at + size], beam_size=beam, max_decoding_length=max_length
        )
    )


def transcribe(
    model: str, compute_type: str, threads: int, features: str, size: int, beam: int
) -> Work:
    import numpy as np

    ctranslate2 = import_ctranslate2()
    whisper = ctranslate2.models.Whisper(model, compute_type=compute_type, intra_threads=threads)
    batches = np.load(features)
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    return lambda: sum(
        len(result.sequences_ids[0]) + 1
        for batch in np.split(batches, len(batches) // size)
        for result in whisper.generate(
            ctranslate2.StorageView.from_array(batch), [prompt] * size, beam_size=beam
        )
    )


def generate(model: str, prompts: list[str], max_tokens: int) -> Work:
    import baseline

    baseline.confirm()
    import torch
    import transformers

    network: Any = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    batch = tokenizer(prompts, padding=True, return_tensors="pt")

    @torch.inference_mode()
    def work() -> int:
        tokens = network.generate(**batch, max_new_tokens=max_tokens, do_sample=False)
        is_end = tokens[:, batch.input_ids.size(1) :] == network.generation_config.eos_token_id
        return int((is_end.cumsum(1) - is_end.long() == 0).sum())

    return work


def main() -> None:
    work = globals()[sys.argv[1]](**json.load(sys.stdin))
    start = time.perf_counter()
    tokens = work()
    print(f"{tokens} tokens in {time.perf_counter() - start:.3f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
