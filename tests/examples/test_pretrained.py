"""Real models, which are downloaded. docs/internals/testing.md gives the command."""

import difflib
import os
import re
from pathlib import Path

import pytest

# Before the imports, which are slow.
if not os.environ.get("ATTNOPS_PRETRAINED"):
    pytest.skip("ATTNOPS_PRETRAINED=1 allows the downloads", allow_module_level=True)

import numpy as np
import pretrained_cases as cases
import soundfile
import tokenizers
import torch
import transformers
from kernel_calls import KernelCalls
from programs import succeed


@pytest.mark.parametrize("name", [cases.T5, cases.FLAN_T5])
def test_t5_s_greedy_tokens_are_those_of_transformers(name):
    folder = cases.folder_of(name)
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


def test_t5_s_beam():
    beam = succeed(
        "translate", "--model", cases.folder_of(cases.T5), stdin="The house is wonderful."
    )
    assert beam == "Das Haus ist wunderbar.\n"


@pytest.mark.parametrize("name", [cases.SMOL_LM, cases.GPT2])
def test_a_language_model_s_greedy_tokens_are_those_of_transformers(name):
    folder = cases.folder_of(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    prompts = [*cases.prompts(17), "12345 + 678 =", "  naïve café 日本語 🙂", "def f(x):\treturn"]
    expected = []
    for prompt in prompts:
        start = tokenizer.encode(prompt).ids
        inputs = torch.tensor([start])
        tokens = model.generate(inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=16)
        expected.append(" ".join(map(str, [*start, "|", *tokens[0, len(start) :].tolist()])))
    for size in (1, 20):
        flags = "--model", folder, "--max-tokens", 16, "--batch-size", size, "--tokens"
        assert succeed("generate", *flags, stdin="\n".join(prompts)).splitlines() == expected


@pytest.fixture
def clips():
    if "ATTNOPS_CLIPS" not in os.environ:
        pytest.skip("ATTNOPS_CLIPS does not name a folder of speech")
    found = sorted(Path(os.environ["ATTNOPS_CLIPS"]).glob("*.wav"))
    assert found
    return found


def transcribe(*arguments):
    folder = cases.folder_of(cases.WHISPER)
    return succeed("transcribe", "--model", folder, "--language", "en", *arguments).splitlines()


def test_whisper_s_greedy_text_is_that_of_transformers(clips):
    model = cases.load_whisper("sdpa")
    tokenizer = transformers.AutoTokenizer.from_pretrained(cases.WHISPER)
    outputs = [model.generate(**cases.whisper_inputs(clip), language="en")[0] for clip in clips]
    expected = [tokenizer.decode(tokens, skip_special_tokens=True).strip() for tokens in outputs]
    assert transcribe("--beam", 1, *clips) == expected


def test_a_long_recording_loses_no_words_at_its_cuts(clips, tmp_path):
    """Whisper spells a few words differently in a longer window, but leaves out no run of them."""
    speech = np.concatenate([soundfile.read(clip)[0] for clip in clips * 3])
    assert len(speech) > 60 * 16000
    soundfile.write(tmp_path / "long.flac", speech, 16000)
    expected, actual = (
        re.findall(r"\w+", " ".join(lines).lower())
        for lines in (transcribe(*clips) * 3, transcribe(tmp_path / "long.flac"))
    )
    changes = difflib.SequenceMatcher(a=expected, b=actual, autojunk=False).get_opcodes()
    assert max((end - start) - (stop - first) for _, start, end, first, stop in changes) <= 2
    assert len(actual) == pytest.approx(len(expected), rel=0.05)


@pytest.mark.parametrize("beam", [1, 4])
@pytest.mark.parametrize(
    "gains", [{0: 1, 1: 0.1, 2: 0.1}, {0: 1, 2: 0.1, 3: 0.1, 4: 1}, {1: 0.05, 0: 1, 4: 1}], ids=str
)
def test_softer_sentences_beside_a_loud_one_are_heard(clips, tmp_path, beam, gains):
    chosen = [clips[number] for number in gains]
    parts = [np.pad(gain * soundfile.read(clips[n])[0], (0, 16000)) for n, gain in gains.items()]
    soundfile.write(tmp_path / "fading.wav", np.concatenate(parts), 16000)
    heard, *sentences = (
        set(re.findall(r"\w+", line.lower()))
        for line in transcribe("--beam", beam, tmp_path / "fading.wav", *chosen)
    )
    assert min(len(words & heard) / len(words) for words in sentences) > 0.6


def test_whisper_hears_no_words_in_silence_or_noise(tmp_path):
    noise = np.random.default_rng(0).normal(size=10 * 16000)
    hum = np.sin(np.arange(len(noise)) * 2 * np.pi * 50 / 16000)
    sounds = [0 * noise, 0.001 * noise, 0.01 * noise, 0.1 * noise, 0.1 * hum]
    files = [tmp_path / f"{n}.wav" for n in range(len(sounds))]
    for file, sound in zip(files, sounds, strict=True):
        soundfile.write(file, sound, 16000)
    for beam in (1, 4):
        assert transcribe("--beam", beam, *files) == [""] * len(files)


def assert_generates_as_sdpa(load, **call):
    with KernelCalls() as spy:
        tokens = load("attnops").generate(**call)
    assert len(spy.calls) > 50
    assert torch.equal(tokens, load("sdpa").generate(**call))


def test_whisper_hears_the_same_tokens(clips):
    inputs = cases.whisper_inputs(clips[0])
    assert_generates_as_sdpa(cases.load_whisper, **inputs, language="en")


def test_gpt2_continues_a_left_padded_batch_alike():
    inputs = cases.gpt2_inputs(cases.SENTENCES[::7])
    assert not inputs["attention_mask"][:, 0].all()
    assert_generates_as_sdpa(cases.load_gpt2, **inputs, max_new_tokens=32, do_sample=False)
