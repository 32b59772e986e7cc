"""The translate example, on a tiny T5 and a tiny BART with random weights."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers
from checkpoints import edit_json, edit_weights
from families import END as BART_END
from families import load_stock, save_family, tokenizer_of
from programs import fail, run, succeed

SENTENCES = (Path(__file__).parents[2] / "examples/translate/sentences.txt").read_text("utf-8")
PIECES, END = 120, 1


def save(folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES.splitlines()),
        model_prefix=str(folder / "spiece"),
        vocab_size=PIECES,
        pad_id=0,
        eos_id=END,
        unk_id=2,
        bos_id=-1,
    )
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=PIECES + 104,  # the sentinels, and some spare tokens
        d_model=24,
        d_kv=8,
        d_ff=40,
        num_layers=3,
        num_decoder_layers=2,
        num_heads=2,
        decoder_start_token_id=0,
    )
    model = transformers.T5ForConditionalGeneration(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save(tmp_path_factory.mktemp("t5"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "t5")


def make_gated(folder):
    """As transformers 4 saved FLAN-T5: with an output matrix of its own, which is not scaled."""
    config = json.loads((folder / "config.json").read_text())
    for derived in ("dense_act_fn", "is_gated_act", "scale_decoder_outputs"):
        config.pop(derived, None)
    config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for name in [name for name in weights if ".wi." in name]:
        weights[name.replace(".wi.", ".wi_1.")] = 0.3 * torch.randn_like(weights[name])
        weights[name.replace(".wi.", ".wi_0.")] = weights.pop(name)
    weights["lm_head.weight"] = torch.randn_like(weights["shared.weight"])
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def assert_translates_as_transformers(folder, lines):
    """Gives the outputs."""
    model = transformers.T5ForConditionalGeneration.from_pretrained(folder)
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    expected = []
    for line in lines:
        source = tokenizer("say: " + line, return_tensors="pt").input_ids
        tokens = model.generate(source, max_new_tokens=10)[0, 1:].tolist()
        expected.append(" ".join(x or "<unk>" for x in tokenizer.convert_ids_to_tokens(tokens)))
    flags = "--prefix", "say: ", "--beam", 1, "--max-length", 10, "--pieces"
    output = succeed("translate", "--model", folder, *flags, stdin="\n".join(lines))
    assert output.splitlines() == expected
    return expected


@pytest.mark.parametrize("is_gated", [False, True])
def test_greedy_tokens_are_those_of_transformers(folder, is_gated):
    if is_gated:
        make_gated(folder)
    lines = SENTENCES.splitlines()[:12]
    lines += ["The <extra_id_0> walks in<extra_id_99>park </s> <pad>", "a <extra_id_1><extra_id_2>"]
    outputs = assert_translates_as_transformers(folder, lines)
    assert "<extra_id_" in "".join(outputs)
    assert len(set(outputs)) > 6


@pytest.mark.parametrize(
    "rule", [{"repetition_penalty": 2.5}, {"no_repeat_ngram_size": 2}, {"forced_bos_token_id": 9}]
)
def test_the_checkpoint_s_rules_are_applied(folder, rule):
    lines = SENTENCES.splitlines()[:12]
    without = assert_translates_as_transformers(folder, lines)
    edit_json(folder / "generation_config.json", **rule)
    assert assert_translates_as_transformers(folder, lines) != without


def test_bart_takes_no_prefix_and_its_beam_is_that_of_transformers(tmp_path):
    ends = [BART_END, *range(0, 400, 12)]
    settings = {"early_stopping": True, "length_penalty": 2.0, "eos_token_id": ends}
    edit_json(save_family(tmp_path, "bart") / "generation_config.json", **settings)
    model, tokenizer = load_stock(tmp_path, "bart"), tokenizer_of(tmp_path)
    lines, expected = SENTENCES.splitlines()[:8], []
    for line in lines:
        found = model.generate(
            **tokenizer(line, return_tensors="pt"), num_beams=4, max_new_tokens=9
        )
        expected.append(
            " ".join(x or "<unk>" for x in tokenizer.convert_ids_to_tokens(found[0, 1:]))
        )
    words = "translate", "--model", tmp_path, "--pieces", "--max-length"
    assert succeed(*words, 9, stdin="\n".join(lines)).splitlines() == expected
    assert "--max-length must be at most the model's 300" in fail(*words, 301)
    assert "line 1: a text must fit the model's 300 tokens" in fail(*words, 9, stdin="a b " * 200)


def test_an_added_token_is_one_token(folder, tmp_path):
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<de>", "house"])
    tokenizer.save_pretrained(folder)
    assert_translates_as_transformers(folder, ["<de> The house is red.", "a<de>b houses"])
    succeed("translate", "--model", folder, "--svg", tmp_path / "a.svg", stdin="a <de>")
    assert "<de>" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


def test_the_sentinels_are_as_many_as_the_tokenizer_says(folder):
    (folder / "tokenizer_config.json").write_text('{"extra_ids": 50}')
    assert_translates_as_transformers(folder, ["The <extra_id_0> walks", "<extra_id_49>"])


def test_only_the_weights_that_t5_is_known_not_to_use_may_be_left_over(folder):
    unused = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    edit_weights(folder, **{unused: torch.ones(32, 2)})
    succeed("translate", "--model", folder)
    edit_weights(folder, **{"encoder.adapter.weight": torch.ones(2)})
    assert "has no place for encoder.adapter.weight" in fail("translate", "--model", folder)


def test_an_output_that_is_cut_gets_a_warning(folder):
    result = run("translate", "--model", folder, "--max-length", 3, stdin="\nHello.")
    assert result.returncode == 0
    assert "line 2: the output is cut at --max-length, 3 tokens" in result.stderr


def test_an_endless_word_is_refused(folder):
    message = fail("translate", "--model", folder, stdin="\n" + "{" * 10**6)
    assert "line 2: a word may have at most 32768 bytes, got 1000000" in message


def test_each_line_keeps_its_place(folder, tmp_path):
    command = "translate", "--model", folder, "--max-length", 5, "--pieces"
    first, second = succeed(*command, stdin="Hello.\nGood <night>.\n").splitlines()
    result = run(
        *command, "--svg", tmp_path / "a.svg", stdin="\ufeffHello.\r\n \n\udcff\nGood <night>."
    )
    assert result.stdout.splitlines() == [first, "", "", second]
    assert result.returncode == 1
    assert "standard input, line 3" in result.stderr
    assert "</s>" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "spiece.model"])
@pytest.mark.parametrize("kept", [None, 0, 0.001, 0.9])
def test_a_missing_or_cut_file_is_named(folder, name, kept):
    file = folder / name
    if kept is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert str(file) in fail("translate", "--model", folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feed_forward_proj": "gated-mish"}, "feed_forward_proj must be"),
        ({"tie_word_embeddings": False}, "has no lm_head.weight"),
        ({"num_layers": 4}, "has no encoder.block.3"),
        ({"num_layers": 2}, "has no place for encoder.block.2"),
        ({"use_adapters": True}, "use_adapters must be absent"),
        ({"d_ff": 41}, "DenseReluDense.wi.weight must have shape [41, 24], got [40, 24]"),
        # A model of this width could not be allocated.
        ({"d_model": 2**40}, "shared.weight must have shape [224, 1099511627776]"),
    ],
)
def test_another_model_is_refused(folder, change, message):
    config = folder / "config.json"
    settings = json.loads(config.read_text())
    settings.pop("scale_decoder_outputs", None)  # With it, transformers ties an absent output.
    config.write_text(json.dumps(settings | change))
    assert message in fail("translate", "--model", folder)


def test_a_tokenizer_that_is_cut_between_two_pieces_is_named(folder):
    file = folder / "spiece.model"
    model, end = file.read_bytes(), 0
    for _ in range(60):
        end += 2 + model[end + 1]  # a tag, a size and a piece
    file.write_bytes(model[:end])
    assert f"{file}: it is cut short" in fail("translate", "--model", folder)


def test_a_folder_as_transformers_saves_it_gives_the_same_text(folder):
    words = "translate", "--model", folder, "--max-length", 6
    expected = succeed(*words, stdin=SENTENCES)
    transformers.T5Tokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "spiece.model").unlink()
    assert succeed(*words, stdin=SENTENCES) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [(torch.nan, "shared.weight must be finite"), (1e38, "logits must be finite")],
)
def test_weights_that_give_nan_are_named(folder, value, message):
    file = folder / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    weights["shared.weight"][3] = value
    weights["decoder.final_layer_norm.weight"] *= 100
    safetensors.torch.save_file(weights, file)
    result = run("translate", "--model", folder, stdin="Hello.")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
