"""Times whole models that skip their padding, and unchanged models under the switch."""

import argparse
import copy
import importlib
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import baseline
import torch
import transformers
from interleaving import interleaved_medians
from pretrained_cases import SENTENCES
from torch import Tensor
from verdict import add_targets_flag, speed_up

import attnops

# A name, our seconds, the stock way's seconds, and the target ratio.
Row = tuple[str, float, float, float]


def timed(name: str, ours: Callable[[], Any], stock: Callable[[], Any], target: float) -> Row:
    seconds = interleaved_medians({"ours": ours, "stock": stock}, round_seconds=1)
    return name, seconds["ours"], seconds["stock"], target


@torch.no_grad()
def embedding() -> Iterator[Row]:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    load = partial(transformers.AutoModel.from_pretrained, name)
    ours, stock = load(attn_implementation="attnops"), load(attn_implementation="sdpa")
    tokens = tokenizer(" ".join(SENTENCES), add_special_tokens=False, verbose=False)["input_ids"]
    texts = [tokenizer.decode(tokens[:count]) for count in torch.linspace(4, 254, 12).long()]
    batch = tokenizer(texts, padding=True, return_tensors="pt")

    def flattened() -> Any:
        flat = attnops.flatten_batch(ours, batch)
        return flat.restore(ours(**flat.inputs)).last_hidden_state

    is_real = batch["attention_mask"].bool()
    torch.testing.assert_close(flattened()[is_real], stock(**batch)[0][is_real], rtol=0, atol=1e-4)
    label = f"MiniLM, {list(is_real.shape)}, {is_real.float().mean():.0%} real"
    yield timed(label, flattened, lambda: stock(**batch), 1.8)


def packed_training() -> Iterator[Row]:
    """Both passes of one layer's attention function, on the arguments that the model gives it."""
    positions = torch.cat([torch.arange(n) for n in (100, 300, 180, 240, 204)]).unsqueeze(0)

    def attention_of(implementation: str) -> Callable[[], object]:
        config = transformers.AutoConfig.for_model(
            "llama", hidden_size=512, num_attention_heads=8, num_hidden_layers=1, vocab_size=99
        )
        model: Any = transformers.AutoModel.from_config(  # type: ignore[no-untyped-call]
            config, attn_implementation=implementation, dtype=torch.bfloat16
        )
        attend, calls = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS[implementation], []

        def spy(*args: Any, **kwargs: Any) -> Any:
            calls.append((args, kwargs))
            return attend(*args, **kwargs)

        transformers.AttentionInterface.register(implementation, spy)
        model.train()(torch.randint(99, (1, 1024)), position_ids=positions, use_cache=False)
        transformers.AttentionInterface.register(implementation, attend)
        ((args, kwargs),) = calls

        def step() -> object:
            out = attend(*args, **kwargs)[0]
            return torch.autograd.grad(out, args[1:4], out)

        return step

    yield timed("Llama's attention, training", attention_of("attnops"), attention_of("sdpa"), 5)


def encoder_of(layers: int) -> torch.nn.Module:
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers).eval()


@torch.no_grad()
def padded_encoder() -> Iterator[Row]:
    stock = encoder_of(4)
    ours = attnops.convert(copy.deepcopy(stock))
    for batch, length in [(16, 32), (8, 128)]:
        lengths = torch.linspace(length / 4, length, batch).long().unsqueeze(1)
        call = torch.randn(batch, length, 256), None, torch.arange(length) >= lengths
        torch.testing.assert_close(ours(*call), stock(*call), rtol=0, atol=1e-4)
        label = f"TransformerEncoder, {batch} x {length}"
        yield timed(label, partial(ours, *call), partial(stock, *call), 1.05)


def vision() -> Iterator[Row]:
    timm = importlib.import_module("timm")
    for side, batch in [(224, 8), (512, 2)]:
        model = timm.create_model("vit_small_patch16_224", img_size=side)
        images = torch.randn(batch, 3, side, side)

        def infer(model: Any = model, images: Tensor = images) -> Any:
            with torch.no_grad():
                return model.eval()(images)

        def train(model: Any = model, images: Tensor = images) -> Any:
            return torch.autograd.grad(model.train()(images).sum(), list(model.parameters()))

        torch.testing.assert_close(attnops.activated()(infer)(), infer(), rtol=0, atol=1e-4)
        for run in (infer, train):
            label = f"timm ViT-S/16, {batch} x {side} px, {run.__name__}"
            yield timed(label, attnops.activated()(run), run, 1)


def cpp_program() -> Iterator[Row]:
    program = baseline.BUILD_DIR / "bin/plain_libtorch"
    off = baseline.environment_for(program)
    preloads = f"{off.get('LD_PRELOAD', '')} {baseline.BUILD_DIR / 'lib/libattnops.so'}"
    on = off | {"LD_PRELOAD": preloads, "ATTNOPS_ACTIVATE": "1"}
    with tempfile.NamedTemporaryFile() as archive:
        torch.jit.save(torch.jit.script(encoder_of(4)), archive.name)

        def seconds_in(environment: dict[str, str], shape: list[str]) -> float:
            command = [str(program), archive.name, "--runs", "25", "--shape", *shape]
            return float(subprocess.check_output(command, env=environment).split()[0])

        for shape in (["8", "128", "256"], ["2", "1024", "256"]):
            rounds = [(seconds_in(on, shape), seconds_in(off, shape)) for _ in range(3)]
            ours, stock = map(statistics.median, zip(*rounds, strict=True))
            yield f"C++ program, {shape[0]} x {shape[1]}", ours, stock, 1


CASES = {
    case.__name__: case
    for case in (embedding, packed_training, padded_encoder, vision, cpp_program)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=baseline.HELP)
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    add_targets_flag(parser)
    arguments = parser.parse_args()
    print(baseline.confirm(), end="\n\n")
    print(f"{'':40}{'attnops ms':>11}{'stock ms':>9}{'speed-up':>9}")
    torch.manual_seed(0)
    for name in arguments.case:
        for label, ours, stock, target in CASES[name]():
            verdict = speed_up(stock / ours, target, arguments.targets)
            print(f"{label:40}{1e3 * ours:11.1f}{1e3 * stock:9.1f} {verdict}", flush=True)


if __name__ == "__main__":
    main()
