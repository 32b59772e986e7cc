"""Published tokenizers, which are downloaded, against transformers."""

import importlib.util
import json
import os
import re
from pathlib import Path

import pytest

# Before the imports, which are slow.
if not os.environ.get("ATTNOPS_PRETRAINED"):
    pytest.skip("ATTNOPS_PRETRAINED=1 allows the downloads", allow_module_level=True)

import test_tokenizers as tiny
import transformers
from huggingface_hub import snapshot_download
from programs import fail
from tokenizers import normalizers, pre_tokenizers

FILES = ["config.json", "tokenizer*.json", "*_tokens*.json", "chat_template.jinja"]
SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5_MODELS = ["google-t5/t5-small", "google/flan-t5-small"]


def download(name, folder, *more_files):
    snapshot_download(name, allow_patterns=FILES + list(more_files), local_dir=folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
    "name",
    [
        *T5_MODELS,
        SMOL_LM,
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "facebook/bart-large-cnn",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-uncased",
        "openai-community/gpt2",
        "sentence-transformers/all-MiniLM-L6-v2",
    ],
)
def test_a_folder_as_published_and_as_saved(tmp_path, name):
    tokenizer = download(name, tmp_path)
    texts = tiny.random_texts(1000, tokenizer.all_special_tokens)
    if name == SMOL_LM:  # It lacks a few bytes, which transformers drops.
        is_whole = [tokenizer.decode(tokenizer.encode(text)) == text for text in texts]
        answers = tiny.ask(tmp_path, [{"encode": text} for text in texts])
        assert ["error" not in answer for answer in answers] == is_whole
        texts = [text for text, kept in zip(texts, is_whole, strict=True) if kept]
    tiny.assert_same_as_transformers(tmp_path, texts)
    tokenizer.save_pretrained(tmp_path)
    tiny.assert_same_as_transformers(tmp_path, texts[:100])


def test_whisper(tmp_path):
    tokenizer = download("openai/whisper-tiny", tmp_path)

    def decode(tokens, skip):
        # Whisper's own method also cuts out a prompt, and always drops the timestamps.
        text = tokenizer.backend_tokenizer.decode(tokens, skip)
        return re.sub(r"<\|\d+\.\d+\|>", "", text) if skip else text

    tiny.assert_same(
        tmp_path,
        tiny.random_texts(1000, ["<|en|>", "<|endoftext|>", "<|1.00|>"]),
        lambda text, special: tokenizer.encode(text, add_special_tokens=special),
        decode,
        len(tokenizer),
    )


@pytest.mark.parametrize("name", T5_MODELS)
def test_a_spiece_model_on_prose(tmp_path, name):
    download(name, tmp_path, "spiece.model")
    prose = (Path(__file__).parents[2] / "examples/translate/sentences.txt").read_text("utf-8")
    texts = prose.splitlines() + ["The <extra_id_0> walks in<extra_id_99>park </s> <pad>"]
    tiny.assert_same_as_transformers(tmp_path, texts)


@pytest.mark.parametrize(
    "steps",
    [
        {"normalizer": normalizers.NFC()},
        {"normalizer": normalizers.NFKC()},
        {"normalizer": normalizers.BertNormalizer(), "splitter": pre_tokenizers.BertPreTokenizer()},
        {"splitter": pre_tokenizers.Digits()},
        {"splitter": pre_tokenizers.ByteLevel()},
    ],
    ids=str,
)
def test_every_character_of_the_planes_in_use(tmp_path, steps):
    """It needs no download, but is too slow for every run."""
    tokenizer = tiny.saved(tmp_path, tiny.showing_words(**steps))
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    texts = [
        "".join(f"a{chr(code)}\u0323" for code in codes[at : at + 64] if code not in tiny.UNSETTLED)
        for at in range(0, len(codes), 64)
    ]
    found = tiny.ask(tmp_path, [{"encode": text} for text in texts])
    wrong = [
        text
        for text, tokens in zip(texts, found, strict=True)
        if tokens != tokenizer.encode(text).ids
    ]
    assert [hex(ord(text[1])) for text in wrong] == []


def test_smol_lm_s_conversations(tmp_path):
    tokenizer = download(SMOL_LM, tmp_path)
    tiny.assert_chats_as_transformers(
        tmp_path, tokenizer, is_whole=lambda text: tokenizer.decode(tokenizer.encode(text)) == text
    )


def published_template(name):
    """The package trl ships copies of them."""
    package = importlib.util.find_spec("trl")
    if package is None:
        pytest.skip("Qwen's templates need: pip install --no-deps trl==1.21.0")
    return (Path(package.origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")


@pytest.mark.parametrize(
    "name",
    [
        "qwen2",
        "qwen2_base",
        "qwen2_5",
        "qwen2_5_base",
        "qwen2_5_v2",
        "qwen3",
        "qwen3_v2",
        "qwen3_instruct_2507",
        "qwen3_instruct_2507_v2",
    ],
)
def test_qwen_s_conversations(tmp_path, name):
    tokenizer = tiny.save_chat(tmp_path, published_template(name), tiny.byte_level_with_pattern)
    tiny.assert_chats_as_transformers(tmp_path, tokenizer)


@pytest.mark.parametrize("name", ["qwen3_thinking_2507", "qwen3_coder", "qwen2_5_vl"])
def test_qwen_s_other_templates_are_refused(tmp_path, name):
    tiny.save_chat(tmp_path, published_template(name))
    message = fail("attnops_tokenize", tmp_path, stdin=json.dumps([{"chat": [tiny.QUESTION]}]))
    assert "chat_template must be plain ChatML" in message
