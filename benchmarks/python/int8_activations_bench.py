"""The error and the speed of precision="int8" on the activations of three pretrained models."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pretrained_cases as cases
import torch
import transformers
from interleaving import interleaved_medians
from torch import Tensor

import attnops

BERT = "google-bert/bert-base-uncased"
TOKENS = 512
IMPLEMENTATION = "observed"


class ObservedAttention:
    """For one sequence with no padding. It keeps each layer's call, so that it can be repeated."""

    def __init__(self) -> None:
        self.calls: list[Callable[..., Tensor]] = []
        self.precision: str | None = None

    def __call__(self, module: Any, *inputs: Any, scaling: float, **_: Any) -> tuple[Tensor, None]:
        options = {"is_causal": module.is_causal, "scale": scaling, "enable_gqa": True}
        self.calls.append(partial(attnops.attention, *inputs[:3], **options))
        return self.calls[-1](precision=self.precision).transpose(1, 2), None


def models(text: str, clip: Path) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    """Each one's name, and a run that gives its last hidden states or its logits."""
    auto: Any = transformers

    def tokens(name: str) -> Any:
        tokenizer = auto.AutoTokenizer.from_pretrained(name)
        return tokenizer(text, truncation=True, max_length=TOKENS, return_tensors="pt").input_ids

    options = {"attn_implementation": IMPLEMENTATION, "dtype": torch.float32}
    whisper = auto.AutoModel.from_pretrained(cases.WHISPER, **options).encoder
    sound = cases.whisper_inputs(clip)["input_features"]
    yield "whisper-tiny's encoder", lambda: whisper(sound)[0]
    bert = auto.AutoModel.from_pretrained(BERT, **options)
    yield "BERT-base", lambda: bert(tokens(BERT))[0]
    smol = auto.AutoModelForCausalLM.from_pretrained(cases.SMOL_LM, **options)
    yield "SmolLM2-135M", lambda: smol(tokens(cases.SMOL_LM)).logits


def error_of(actual: Tensor, exact: Tensor) -> float:
    return float((actual - exact).norm() / exact.norm())


@torch.no_grad()
def report(name: str, run: Callable[[], Tensor], attention: ObservedAttention) -> None:
    attention.calls, attention.precision = [], None
    exact = run()
    calls = list(attention.calls)
    attention.precision = "int8"
    rough = run()
    errors = [error_of(call(precision="int8"), call()) for call in calls]
    seconds = interleaved_medians(
        {
            "exact": lambda: [call() for call in calls],
            "int8": lambda: [call(precision="int8") for call in calls],
        },
        round_seconds=0.3,
    )
    row = f"{name:24}a layer's error: mean {sum(errors) / len(errors):.2%}, most {max(errors):.2%}."
    row += f" {seconds['exact'] / seconds['int8']:.2f}x our float32. The model's "
    if name.startswith("Smol"):
        ours, true = (x[0].log_softmax(-1) for x in (rough, exact))
        divergence = (true.exp() * (true - ours)).sum(-1).mean()
        print(f"{row}KL divergence: {divergence:.1e}")
    else:
        print(f"{row}error: {error_of(rough, exact):.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help=f"at least {TOKENS} tokens of English")
    parser.add_argument("clip", type=Path, help="speech in English: one channel, at 16 kHz")
    arguments = parser.parse_args()
    attention = ObservedAttention()
    transformers.AttentionInterface.register(IMPLEMENTATION, attention)
    for name, run in models(arguments.text.read_text(encoding="utf-8"), arguments.clip):
        report(name, run, attention)


if __name__ == "__main__":
    main()
