"""Real models, which are downloaded. docs/internals/testing.md gives the command."""

import os
from pathlib import Path

import pytest

# Before the imports, which are slow.
if not os.environ.get("ATTNOPS_PRETRAINED"):
    pytest.skip("ATTNOPS_PRETRAINED=1 allows the downloads", allow_module_level=True)

import huggingface_hub
import torch
import transformers
from checkpoints import SENTENCES
from families import assert_close, run_steps

TEXTS = SENTENCES.splitlines()


def folder_of(name):
    kinds = ["*.json", "model.safetensors", "*.model", "vocab.txt", "merges.txt"]
    return Path(
        huggingface_hub.snapshot_download(name, allow_patterns=kinds, ignore_patterns="*onnx*")
    )


def stock_outputs(folder, texts):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    found = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"))
    return tokenizer.batch_decode(found, skip_special_tokens=True)


def test_bart_s_summaries_are_those_of_transformers():
    folder, articles = (
        folder_of("facebook/bart-large-cnn"),
        [" ".join(TEXTS[:14]), " ".join(TEXTS[30:])],
    )
    assert run_steps(folder, {"do": "outputs", "inputs": articles}) == [
        stock_outputs(folder, articles)
    ]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_fine_tuned_t5_gives_the_same_texts_in_transformers(name, tmp_path):
    pairs = {
        "inputs": [f"shout: {x}" for x in TEXTS[:4]],
        "outputs": [x.upper() for x in TEXTS[:4]],
    }
    outputs = {"do": "outputs"} | pairs
    training = {"do": "train", "steps": 6, "rate": 0.01} | pairs
    before, _, after, _ = run_steps(
        folder_of(name), outputs, training, outputs, {"do": "save", "path": tmp_path / "saved"}
    )
    assert before == stock_outputs(folder_of(name), pairs["inputs"])
    assert before != after == stock_outputs(tmp_path / "saved", pairs["inputs"])


@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_a_sentence_model_gives_the_vectors_of_its_library(name, tmp_path):
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS, "", "  Naïve café 日本語 🙂 ", SENTENCES]
    vectors, _ = run_steps(
        folder_of(name),
        {"do": "outputs", "inputs": texts},
        {"do": "save", "path": tmp_path / "saved"},
    )
    for folder in (folder_of(name), tmp_path / "saved"):
        stock = SentenceTransformer(str(folder), device="cpu")
        assert_close(vectors, stock.encode(texts, convert_to_tensor=True), 1e-5)


@pytest.mark.parametrize(
    ("name", "auto"),
    [
        ("google-bert/bert-base-uncased", "AutoModel"),
        ("FacebookAI/roberta-base", "AutoModel"),
        ("FacebookAI/xlm-roberta-base", "AutoModel"),
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"),
    ],
)
def test_a_model_gives_the_results_of_transformers_before_and_after_saving(name, auto, tmp_path):
    tokens = transformers.AutoTokenizer.from_pretrained(folder_of(name))(TEXTS[0]).input_ids
    ours, _ = run_steps(
        folder_of(name),
        {"do": "logits", "tokens": tokens},
        {"do": "save", "path": tmp_path / "saved"},
    )
    for folder in (folder_of(name), tmp_path / "saved"):
        model = getattr(transformers, auto).from_pretrained(folder, dtype=torch.float32)
        assert_close(ours, model(torch.tensor([tokens]))[0].detach(), 1e-3)
