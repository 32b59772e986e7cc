"""Real models, which are downloaded. docs/pretrained.md gives the command."""

import os
from pathlib import Path

import pytest

# Before the imports, which are slow.
if not os.environ.get("ATTNOPS_PRETRAINED"):
    pytest.skip("ATTNOPS_PRETRAINED=1 allows the downloads", allow_module_level=True)

import pretrained_cases as cases
import torch
import transformers
from kernel_calls import KernelCalls
from programs import succeed


def test_t5_s_greedy_tokens_are_those_of_transformers():
    folder = cases.t5_folder()
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = []
    for sentence in cases.SENTENCES:
        source = tokenizer(cases.T5_PREFIX + sentence, return_tensors="pt")
        tokens = model.generate(**source, max_new_tokens=cases.T5_MAX_LENGTH)[0, 1:]
        expected.append(" ".join(tokenizer.convert_ids_to_tokens(tokens)))
    text = "\n".join(cases.SENTENCES)
    output = succeed("translate", "--model", folder, "--beam", 1, "--pieces", stdin=text)
    assert len(expected) == 50
    assert output.splitlines() == expected
    beam = succeed("translate", "--model", folder, stdin="The house is wonderful.")
    assert beam == "Das Haus ist wunderbar.\n"


def assert_generates_as_sdpa(load, **call):
    with KernelCalls() as spy:
        tokens = load("attnops").generate(**call)
    assert len(spy.calls) > 50
    assert torch.equal(tokens, load("sdpa").generate(**call))


def test_whisper_hears_the_same_tokens():
    if "ATTNOPS_CLIP" not in os.environ:
        pytest.skip("ATTNOPS_CLIP does not name a clip of speech")
    inputs = cases.whisper_inputs(Path(os.environ["ATTNOPS_CLIP"]))
    assert_generates_as_sdpa(cases.load_whisper, **inputs, language="en")


def test_gpt2_continues_a_left_padded_batch_alike():
    inputs = cases.gpt2_inputs(cases.SENTENCES[::7])
    assert not inputs["attention_mask"][:, 0].all()
    assert_generates_as_sdpa(cases.load_gpt2, **inputs, max_new_tokens=32, do_sample=False)
