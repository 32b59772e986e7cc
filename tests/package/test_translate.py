"""The translate example, on a tiny T5 with random weights."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import safetensors.torch
import sentencepiece
import torch
import transformers
from programs import fail, run, succeed

SENTENCES = (Path(__file__).parents[2] / "examples/translate/sentences.txt").read_text("utf-8")
PIECES, END = 120, 1


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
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


@pytest.mark.parametrize("is_gated", [False, True])
def test_greedy_tokens_are_those_of_transformers(folder, is_gated):
    if is_gated:
        make_gated(folder)
    model = transformers.T5ForConditionalGeneration.from_pretrained(folder)
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder)
    lines = SENTENCES.splitlines()[:12]
    lines += ["The <extra_id_0> walks in<extra_id_99>park </s> <pad>", "a <extra_id_1><extra_id_2>"]
    expected = []
    for line in lines:
        source = tokenizer("say: " + line, return_tensors="pt").input_ids
        tokens = model.generate(source, max_new_tokens=10)[0, 1:].tolist()
        expected.append(" ".join(x or "<unk>" for x in tokenizer.convert_ids_to_tokens(tokens)))
    assert "<extra_id_" in "".join(expected)
    assert len(set(expected)) > 6
    flags = "--prefix", "say: ", "--beam", 1, "--max-length", 10, "--pieces"
    output = succeed("translate", "--model", folder, *flags, stdin="\n".join(lines))
    assert output.splitlines() == expected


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
        ({"num_layers": 2}, "the encoder must have 2 layers, got more"),
        ({"d_ff": 41}, "DenseReluDense.wi.weight must have shape [41, 24], got [40, 24]"),
        # A model of this width could not be allocated.
        ({"d_model": 2**40}, "shared.weight must have shape [224, 1099511627776]"),
    ],
)
def test_another_model_is_refused(folder, change, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert message in fail("translate", "--model", folder)


def test_a_tokenizer_that_is_cut_between_two_pieces_is_named(folder):
    file = folder / "spiece.model"
    model, end = file.read_bytes(), 0
    for _ in range(60):
        end += 2 + model[end + 1]  # a tag, a size and a piece
    file.write_bytes(model[:end])
    assert f"{file}: it is cut short" in fail("translate", "--model", folder)


def test_a_folder_as_transformers_saves_it_is_told_what_to_copy(folder):
    (folder / "spiece.model").unlink()
    assert "hf download google-t5/t5-small spiece.model" in fail("translate", "--model", folder)


@pytest.mark.parametrize(
    ("value", "message"), [(torch.nan, "shared.weight must be finite"), (1e38, "are NaN")]
)
def test_weights_that_give_nan_are_named(folder, value, message):
    file = folder / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    weights["shared.weight"][3] = value
    weights["decoder.final_layer_norm.weight"] *= 100
    safetensors.torch.save_file(weights, file)
    result = run("translate", "--model", folder, stdin="Hello.")
    assert (result.returncode, result.stdout) == (1, "")
    assert str(file) in result.stderr
    assert message in result.stderr
