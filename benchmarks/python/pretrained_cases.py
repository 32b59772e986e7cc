"""The pretrained models and their inputs, for tests and timings. Each downloads by name."""

from pathlib import Path
from typing import Any

import huggingface_hub
import soundfile  # type: ignore[import-untyped]
import transformers

import attnops

T5 = "google-t5/t5-small"
FLAN_T5 = "google/flan-t5-small"
SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
GPT2 = "distilbert/distilgpt2"
T5_PREFIX = "translate English to German: "
T5_MAX_LENGTH = 256
SENTENCES = (
    (Path(__file__).parents[2] / "examples/translate/sentences.txt").read_text("utf-8").splitlines()
)

attnops.register_transformers()


def folder_of(name: str) -> str:
    files = ["*.json", "merges.txt", "model.safetensors", "spiece.model"]
    return huggingface_hub.snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")


def prompts(count: int) -> list[str]:
    """Up to 20, of 1 to 8 sentences. The last lacks its last two words."""
    texts = [" ".join(SENTENCES[2 * n : 2 * n + 1 + n % 8]) for n in range(count)]
    return [text.rsplit(maxsplit=2)[0] for text in texts]


def load_whisper(implementation: str) -> Any:
    return transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
        WHISPER, attn_implementation=implementation, attention_dropout=0.1
    )


def whisper_inputs(clip: Path) -> dict[str, Any]:
    """The clip has one channel, at 16 kHz."""
    samples, rate = soundfile.read(clip)
    if samples.ndim != 1:
        raise ValueError(f"{clip} must have 1 channel, got {samples.shape[1]}")
    extractor: Any = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    return dict(extractor(samples, sampling_rate=rate, return_tensors="pt"))


def load_gpt2(implementation: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        GPT2, attn_implementation=implementation, attn_pdrop=0.1
    )


def gpt2_inputs(texts: list[str]) -> dict[str, Any]:
    """Padded on the left."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(GPT2, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))
