"""Times Python models under attnops.optimize, beside stock PyTorch, ONNX Runtime and OpenVINO."""

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import baseline
import optimize_peers as peers
import pretrained_cases
import timm
import torch
import transformers
from interleaving import interleaved_medians
from pretrained_cases import SENTENCES
from sentence_transformers import CrossEncoder, SentenceTransformer
from verdict import add_targets_flag, speed_up

import attnops

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
QUERY = "How do I make my model faster?"
ROUND_SECONDS = 0.3

# A name, our seconds, the other way's seconds, and the target ratio.
Row = tuple[str, float, float, float]


def timed(name: str, run: Callable[[Any], Any], ours: Any, stock: Any, target: float = 1) -> Row:
    """Both models must give one result."""
    torch.testing.assert_close(run(ours), run(stock), rtol=1e-3, atol=1e-3)
    ways = {"ours": partial(run, ours), "stock": partial(run, stock)}
    seconds = interleaved_medians(ways, ROUND_SECONDS)
    return name, seconds["ours"], seconds["stock"], target


def pair_of(load: Callable[[], Any]) -> tuple[Any, Any]:
    """An optimized model and a stock one, each freshly loaded."""
    torch.manual_seed(0)
    ours = attnops.optimize(load())
    torch.manual_seed(0)
    return ours, load()


def texts_of(tokenizer: Any, lengths: list[int]) -> list[str]:
    """Each has about so many tokens, with the two that the tokenizer adds."""
    tokens = tokenizer(" ".join(SENTENCES), add_special_tokens=False, verbose=False)["input_ids"]
    return [tokenizer.decode(tokens[at : at + n - 2]) for at, n in enumerate(lengths)]


def skewed_lengths(longest: int) -> list[int]:
    """32 that fill 30% of their batch: many are short, and few are long."""
    return [round(8 + (longest - 8) * (n / 31) ** 2.95) for n in range(32)]


def sentences(name: str, load: Callable[[], Any], run: Callable[..., Any]) -> Iterator[Row]:
    ours, stock = pair_of(load)
    tokenizer = stock.tokenizer
    for lengths, target in [(skewed_lengths(128), 3), ([32] * 32, 1), ([8, 12], 1)]:
        texts = texts_of(tokenizer, lengths)
        is_real = tokenizer(texts, padding=True, return_tensors="pt")["attention_mask"].float()
        label = f"{name}, {len(texts)} x {is_real.size(1)}, {is_real.mean():.0%} real"
        yield timed(label, partial(run, texts=texts), ours, stock, target)
    yield timed(f"{name}, one query", partial(run, texts=[QUERY]), ours, stock, 1.5)


def encode(model: Any, texts: list[str]) -> Any:
    return model.encode(texts)


def mini_lm() -> Iterator[Row]:
    return sentences("MiniLM encode", partial(SentenceTransformer, MINI_LM, device="cpu"), encode)


def mpnet() -> Iterator[Row]:
    return sentences("MPNet encode", partial(SentenceTransformer, MPNET, device="cpu"), encode)


def reranker() -> Iterator[Row]:
    def predict(model: Any, texts: list[str]) -> Any:
        """Each text is cut in two, so that the pairs have the texts' lengths and one token more."""
        return model.predict([tuple(text.split(" ", 1)) for text in texts])

    return sentences("MiniLM predict", partial(CrossEncoder, RERANKER, device="cpu"), predict)


@torch.no_grad()
def bert() -> Iterator[Row]:
    load = partial(transformers.AutoModel.from_pretrained, BERT)
    exact, stock = pair_of(load)
    narrow = attnops.optimize(load(), "bfloat16")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(BERT)
    text = " ".join(SENTENCES * 2)
    tokens = tokenizer(text, truncation=True, max_length=512, return_tensors="pt")["input_ids"]
    with tempfile.TemporaryDirectory() as folder:
        file = peers.export(stock, tokens, Path(folder))
        ways: dict[str, Callable[[], Any]] = {
            "float32": lambda: exact(tokens)[0],
            "bfloat16": lambda: narrow(tokens)[0],
            "PyTorch": lambda: stock(tokens)[0],
            "ONNX Runtime": peers.by_onnx_runtime(file, tokens),
            "OpenVINO": peers.by_openvino(file, tokens, "float32"),
            "OpenVINO bfloat16": peers.by_openvino(file, tokens, "bfloat16"),
        }
        expected = ways["PyTorch"]()
        errors = {name: (way() - expected).norm() / expected.norm() for name, way in ways.items()}
        print("Relative errors: " + ", ".join(f"{name} {x:.1e}" for name, x in errors.items()))
        seconds = interleaved_medians(ways, round_seconds=1)
    for precision, other in [
        ("float32", "PyTorch"),
        ("float32", "ONNX Runtime"),
        ("float32", "OpenVINO"),
        ("bfloat16", "OpenVINO bfloat16"),
    ]:
        yield f"BERT-base {precision}, 512, {other}", seconds[precision], seconds[other], 1


class StepTimes(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())


def trainer() -> Iterator[Row]:
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    models = pair_of(partial(load, MINI_LM))
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MINI_LM)

    def step_seconds(model: Any, examples: list[dict[str, Any]]) -> float:
        """Each epoch is one batch. The first step also makes the optimizer's state."""
        with tempfile.TemporaryDirectory() as folder:
            arguments = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=len(examples),
                max_steps=4,
                use_cpu=True,
                save_strategy="no",
                disable_tqdm=True,
            )
            times = StepTimes()
            run = transformers.Trainer(
                model, arguments, None, examples, None, tokenizer, callbacks=[times]
            )
            run.remove_callback(transformers.PrinterCallback)
            run.train()
        return (times.ends[-1] - times.ends[0]) / (len(times.ends) - 1)

    for lengths, target in [([4 * n + 4 for n in range(32)], 1.7), ([32] * 8, 1)]:
        texts = texts_of(tokenizer, lengths)
        examples = [{**tokenizer(text), "labels": n % 2} for n, text in enumerate(texts)]
        rounds = [[step_seconds(model, examples) for model in models] for _ in range(3)]
        ours, stock = map(statistics.median, zip(*rounds, strict=True))
        sizes = [len(example["input_ids"]) for example in examples]
        share = statistics.mean(sizes) / max(sizes)
        yield f"MiniLM Trainer, {len(sizes)} x {max(sizes)}, {share:.0%} real", ours, stock, target


@torch.no_grad()
def vision() -> Iterator[Row]:
    for name, kind in [
        ("ViT-S", "vit_small_patch16_224"),
        ("Swin-T", "swin_tiny_patch4_window7_224"),
    ]:
        ours, stock = (model.eval() for model in pair_of(partial(timm.create_model, kind)))
        for batch in (1, 8):
            images = torch.randn(batch, 3, 224, 224)
            yield timed(f"timm {name}, {batch} x 224 px", lambda m, x=images: m(x), ours, stock)  # type: ignore[misc]


def generation() -> Iterator[Row]:
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, dtype=torch.float32)
    for name in (pretrained_cases.SMOL_LM, pretrained_cases.GPT2):
        ours, stock = pair_of(partial(load, name))
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        tokenizer.pad_token = tokenizer.eos_token
        for batch in (1, 8):
            inputs = tokenizer(SENTENCES[:batch], padding=True, return_tensors="pt")
            options = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False, **inputs}
            label = f"{name.split('/')[1][:12]} generate, {batch} x 12 tokens"
            yield timed(label, lambda m, x=options: m.generate(**x), ours, stock)  # type: ignore[misc]


@torch.no_grad()
def torch_nn() -> Iterator[Row]:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    stock = torch.nn.TransformerEncoder(layer, 4).eval()
    ours = attnops.optimize(copy.deepcopy(stock))
    for batch, length in [(1, 16), (8, 128)]:
        x = torch.randn(batch, length, 256)
        yield timed(f"TransformerEncoder, {batch} x {length}", lambda m, x=x: m(x), ours, stock)  # type: ignore[misc]


CASES = {
    case.__name__: case
    for case in (mini_lm, mpnet, reranker, bert, trainer, vision, generation, torch_nn)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    add_targets_flag(parser)
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    print(baseline.confirm(), end="\n\n")
    print(f"{'':46}{'attnops ms':>11}{'other ms':>9}{'speed-up':>9}")
    for name in arguments.case:
        for label, ours, other, target in CASES[name]():
            verdict = speed_up(other / ours, target, arguments.targets)
            print(f"{label:46}{1e3 * ours:11.1f}{1e3 * other:9.1f} {verdict}", flush=True)


if __name__ == "__main__":
    main()
