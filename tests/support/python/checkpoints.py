"""Tiny random models, saved as Hugging Face folders."""

import json
from pathlib import Path

import safetensors.torch
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SENTENCES = (Path(__file__).parents[3] / "examples/translate/sentences.txt").read_text("utf-8")
CHATML = (
    "{% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %}"
    "{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}"
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def train_tokenizer(folder, special_tokens=(), pre_tokenizer=None, size=400):
    """The special tokens come last, as Whisper's do."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer or pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    extra = ["aaaa    2024 2024 1000 日本語 é"] * 30
    tokenizer.train_from_iterator(SENTENCES.splitlines() + extra, trainer)
    tokenizer.add_special_tokens(list(special_tokens))
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def randomised(model):
    """Fresh weights are so small that a model repeats one token."""
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        torch.nn.init.normal_(parameter, mean=float(is_gain), std=0.3)
    return model.eval()


def edit_weights(folder, **changes):
    file = folder / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes()) | changes
    safetensors.torch.save_file(weights, file, metadata={"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
