"""The fine_tune example, on tiny models with random weights."""

import re
import signal
import subprocess

import pytest
from families import load_stock, save_family
from programs import command, fail, run, succeed

PAIRS = "The house\tis red.\nA dog\tbarks\n"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"), "llama3")


def tune(folder, place, text, *flags):
    place.mkdir()
    (place / "pairs.tsv").write_bytes(text.encode())
    return "fine_tune", folder, "--pairs", place / "pairs.tsv", "--output", place / "saved", *flags


def test_it_learns_a_sentence(llama):
    assert succeed("fine_tune", llama, "The", "house is red.") == "The house is red.\n"


@pytest.mark.parametrize(("name", "rank"), [("t5", 0), ("bart", 0), ("qwen2", 0), ("qwen3", 8)])
def test_it_learns_pairs_and_saves_for_transformers(name, rank, tmp_path):
    folder = save_family(tmp_path / "model", name)
    flags = "--steps", 150, "--learning-rate", 0.02, "--lora", rank, "--prefix", "say: "
    log = succeed(*tune(folder, tmp_path / "run", PAIRS, *flags))
    losses = list(map(float, re.findall(r"loss +(\S+)", log)))
    assert len(losses) == 10
    assert losses[-1] < losses[0] / 2
    saved = tmp_path / "run/saved"
    before, after = (load_stock(x, name).get_input_embeddings().weight for x in (folder, saved))
    assert before.equal(after) == (rank > 0)
    if name.startswith("qwen"):
        said = succeed("generate", "--model", saved, stdin="say: The house\nsay: A dog")
        assert said == " is red.\n barks\n"
    else:
        said = succeed("translate", "--model", saved, "--prefix", "say: ", stdin="The house\nA dog")
        assert said == "is red.\nbarks\n"


def test_a_file_as_people_save_it_gives_the_same_model(llama, tmp_path):
    for name, text in [("a", PAIRS), ("b", "\ufeff" + PAIRS.replace("\n", " \r\n\r\n "))]:
        succeed(*tune(llama, tmp_path / name, text, "--steps", 3))
    first, second = (tmp_path / name / "saved/model.safetensors" for name in "ab")
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\nThe house,is red\n", "pairs.tsv:2: a line must have two texts with one tab"),
        ("a\t \n", "and a blank text"),
        ("a\t" + "b c " * 200, "pairs.tsv:1: a prompt and its output must fit the model's 200"),
        ('"a"\t"b"\n', "every text is in quotes"),
        ('a\t"Say ""b""."\n', "pairs.tsv:1: found doubled quotes"),
        ("\n", "must have a pair of texts, got none"),
    ],
    ids=["commas", "blank", "long", "quoted", "doubled", "empty"],
)
def test_a_bad_file_is_named(llama, tmp_path, text, message):
    assert message in fail(*tune(llama, tmp_path / "run", text))
    assert not (tmp_path / "run/saved").exists()


def test_a_sentence_that_is_not_learned_is_a_failure(llama, tmp_path):
    flags = "--learning-rate", 1e-9, "--output", tmp_path / "saved", "--threads", 1
    assert "has not learned it" in fail("fine_tune", llama, "The", "end", *flags)
    assert not (tmp_path / "saved").exists()


def test_an_output_with_an_unknown_token_is_named(llama, tmp_path):
    result = run(*tune(llama, tmp_path / "run", "\na\tb\nc\td <unk>\n", "--steps", 1))
    assert "pairs.tsv:3: the model has no token for a character" in result.stderr
    assert "1 of the 2 pairs" in result.stderr


def test_a_run_that_is_stopped_is_saved(llama, tmp_path):
    words = command(*tune(llama, tmp_path / "run", PAIRS, "--seconds", 20))
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as training:
        assert "loss" in training.stdout.readline()
        training.terminate()
        assert training.wait() == 128 + signal.SIGTERM
    before, after = (
        load_stock(x, "llama3").lm_head.weight for x in (llama, tmp_path / "run/saved")
    )
    assert not before.equal(after)


def test_it_refuses_to_replace_a_model_before_it_trains(llama, tmp_path):
    words = tune(llama, tmp_path / "run", PAIRS, "--steps", 2)
    succeed(*words)
    message = fail(*words[:-1], 10**9)
    assert "must be new or empty" in message
    succeed(*words, "--overwrite")
