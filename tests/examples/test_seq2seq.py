"""The seq2seq example, run as its users run it."""

import io
import itertools
import re
import signal
import subprocess
import zlib
from xml.etree import ElementTree

import pytest
import torch
from programs import command, fail, run, succeed
from skips import needs_export, needs_python_torchscript

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

WORDS = {"a": "一", "b": "二", "<&>": "</svg>"}
SOURCES = [" ".join(words) for size in (1, 2, 3) for words in itertools.product(WORDS, repeat=size)]
SMALL = ["--width", 16, "--heads", 2, "--layers", 1, "--batch-size", 16, "--learning-rate", 0.02]


def translate(source):
    return " ".join(WORDS[word] for word in source.split())


def lines(texts):
    return "".join(text + "\n" for text in texts)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "pairs.tsv"
    path.write_text(lines(f"{source}\t{translate(source)}" for source in SOURCES))
    return path


def training(pairs, out, seconds, *flags):
    return ["seq2seq", "train", "--data", pairs, "--out", out, "--seconds", seconds, *SMALL, *flags]


@pytest.fixture(scope="module", params=["transformer", "gru"])
def model(request, pairs, tmp_path_factory):
    """A fixed number of steps, well past the first right answers, so that a beam agrees too."""
    path = tmp_path_factory.mktemp("model") / "model.pt"
    flags = ["--steps", 500, "--arch", request.param, "--test", pairs, *SMALL]
    assert "sequence error 0.0%" in succeed(
        "seq2seq", "train", "--data", pairs, "--out", path, *flags
    )
    return path


@pytest.mark.parametrize("beam", [1, 4])
def test_decodes_what_it_learned(model, beam):
    output = succeed("seq2seq", "decode", "--model", model, "--beam", beam, stdin=lines(SOURCES))
    assert output == lines(map(translate, SOURCES))


def test_odd_lines_keep_their_places(model):
    result = run("seq2seq", "decode", "--model", model, stdin="\ufeffa b\r\n\na zebra\n\udcff\nb")
    first, empty, unknown, malformed, last = result.stdout.splitlines()
    assert (first, empty, malformed, last) == ("一 二", "", "", "二")
    assert set(unknown.split()) <= set(WORDS.values())
    assert result.returncode == 1
    assert "line 4: found the byte 0xff" in result.stderr


def test_draws_the_alignment_with_tokens_as_text(model, tmp_path):
    svg = tmp_path / "map.svg"
    result = run("seq2seq", "decode", "--model", model, "--heat-map", "--svg", svg, stdin="<&> a\n")
    assert result.stdout == "</svg> 一\n"
    assert re.fullmatch(r"<&>\n│ a\n.{4} </svg>\n.{4} 一\n\n", result.stderr)
    picture = ElementTree.parse(svg)
    assert [text.text for text in picture.findall(".//{*}text")] == ["<&>", "a", "</svg>", "一"]
    weights = [float(cell.get("fill-opacity")) for cell in picture.findall("{*}g/{*}rect")]
    assert [sum(weights[:2]), sum(weights[2:])] == pytest.approx([1, 1], abs=0.011)


@needs_export
@needs_python_torchscript
def test_an_exported_archive_runs_in_python(model, tmp_path):
    succeed("seq2seq", "export", "--model", model, "--out", tmp_path / "script.pt")
    script = torch.jit.load(tmp_path / "script.pt")

    def encode(texts, vocabulary):
        rows = [torch.tensor([vocabulary.index(word) for word in text.split()]) for text in texts]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return padded, torch.tensor([len(row) for row in rows])

    source, source_lengths = encode(SOURCES, script.source_vocabulary)
    expected, expected_lengths = encode(
        [translate(text) + " <end>" for text in SOURCES], script.target_vocabulary
    )
    limits = script.start_token, script.end_token, script.max_output_length
    for beam in (1, 3):
        tokens, lengths, scores, _ = script.generate(
            source, *limits, beam_size=beam, source_lengths=source_lengths
        )
        assert tokens.equal(expected)
        assert lengths.equal(expected_lengths)
    logits = script(source, torch.nn.functional.pad(expected, (1, -1)), source_lengths)
    chosen = logits.log_softmax(2).gather(2, expected.unsqueeze(2)).squeeze(2)
    is_real = torch.arange(expected.size(1)) < lengths.unsqueeze(1)
    torch.testing.assert_close(scores, (chosen * is_real).sum(1), rtol=0, atol=1e-4)

    with pytest.raises(RuntimeError, match="beam_size must be from 1 to 65536, got 0"):
        script.generate(source, *limits, beam_size=0)
    with pytest.raises(RuntimeError, match="source_lengths must hold values from 0 to 3"):
        script.generate(source, *limits, source_lengths=source_lengths + 1)


@needs_export
def test_an_exported_archive_runs_in_cpp(model, tmp_path):
    succeed("seq2seq", "export", "--model", model, "--out", tmp_path / "script.pt")
    # The vocabulary has two tokens of its own, and then the words in the order of the data.
    tokens = [2 + list(WORDS).index(word) for word in ["b", "<&>", "a"]]
    in_cpp = succeed("run_torchscript", tmp_path / "script.pt", "--tokens", *tokens)
    assert in_cpp == translate("b <&> a") + " <end>\n"
    assert "`seq2seq export`" in fail("run_torchscript", model)


@needs_python_torchscript
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(number, pairs, tmp_path):
    out = tmp_path / "model.pt"
    words = command(*training(pairs, out, 1000, "--save-every", 0))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        while not out.exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(number)
    assert process.returncode == (130 if number == signal.SIGINT else -number)

    saved = torch.jit.load(out)
    report = succeed(*training(pairs, out, saved.seconds + 0.1))
    assert f"from step {saved.steps}," in report
    resumed = torch.jit.load(out)
    assert resumed.steps > saved.steps
    assert next(resumed.optimizer.state.children()).step == resumed.steps


@needs_python_torchscript
def test_recomputing_learns_the_same_weights(pairs, tmp_path):
    def weights(name, *flags):
        common = "--data", pairs, *SMALL, "--steps", 5, "--dropout", 0.2
        succeed("seq2seq", "train", *common, "--out", tmp_path / name, *flags)
        state = torch.jit.load(tmp_path / name).weights.state_dict()
        # Adam turns the rounding of a gradient that is truly 0, a key bias's, into whole steps.
        return {key: value for key, value in state.items() if not key.endswith("in_proj_bias")}

    torch.testing.assert_close(weights("again.pt", "--recompute"), weights("kept.pt"))


def test_no_file_is_replaced_by_accident(pairs, tmp_path):
    out = tmp_path / "model.pt"
    out.touch()  # An empty one, as from mktemp, holds nothing to lose.
    succeed(*training(pairs, out, 0.01))
    other = tmp_path / "other.tsv"
    other.write_text("x\ty\n")
    before = out.read_bytes(), other.read_bytes()
    assert "holds another model" in fail(*training(pairs, out, 1, "--score", "cosine"))
    assert "was trained on other data" in fail(*training(other, out, 1))
    assert "--out must not replace" in fail(*training(pairs, other, 1))
    assert "--out must not replace" in fail(*training(other, other, 1, "--overwrite"))
    assert "--out must not replace" in fail("seq2seq", "export", "--model", out, "--out", out)
    assert (out.read_bytes(), other.read_bytes()) == before
    out.chmod(0o600)
    succeed(*training(other, out, 0.01, "--overwrite"))
    assert out.read_bytes() != before[0]
    assert out.stat().st_mode & 0o777 == 0o600


def test_a_damaged_model_is_named(pairs, tmp_path):
    out = tmp_path / "model.pt"
    succeed(*training(pairs, out, 0.01))
    whole = out.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (b"", whole[:middle], flipped):
        out.write_bytes(damaged)
        assert f"{out} is damaged" in fail("seq2seq", "decode", "--model", out)


@needs_python_torchscript
def test_a_newer_model_is_named(pairs, tmp_path):
    out = tmp_path / "model.pt"
    succeed(*training(pairs, out, 0.01))
    saved = torch.jit.load(out)
    saved.format_version = 3
    newer = io.BytesIO()
    torch.jit.save(saved, newer)
    out.write_bytes(newer.getvalue() + b"\nseq2seq crc32 %08x\n" % zlib.crc32(newer.getvalue()))
    assert f"{out} has format version 3" in fail("seq2seq", "decode", "--model", out)


def test_bad_data_and_flags_are_named(pairs, tmp_path):
    out = tmp_path / "model.pt"
    data = tmp_path / "bad.tsv"
    data.write_text("a\tb\nno tab\n")
    assert f"{data}:2: expected a source, a tab and a target" in fail(*training(data, out, 1))
    data.write_text("a\tb\n" + "x" * 70_000 + "\tb\n")
    assert f"{data}:2: a word may have at most" in fail(*training(data, out, 1, "--subwords", 50))
    assert "--seconds: must be from" in fail(*training(pairs, out, "nan"))
    assert "--score none needs --arch gru" in fail(*training(pairs, out, 1, "--score", "none"))
    recurrent = training(pairs, out, 1, "--arch", "gru", "--recompute")
    assert "--recompute needs --arch transformer" in fail(*recurrent)
    assert "cannot use --device tpu" in fail(*training(pairs, out, 1, "--device", "tpu"))
    assert "folder that exists" in fail(*training(pairs, tmp_path / "absent" / "model.pt", 100))
    assert not out.exists()


def test_a_dictionary_model_reads_words_as_letters(tmp_path):
    dictionary = tmp_path / "words.dict"
    dictionary.write_text("at AE1 T\ntat T AE1 T\n")
    out = tmp_path / "model.pt"
    flags = ["--dictionary", dictionary, "--test", dictionary, "--out", out, "--seconds", 0.1]
    assert "On 2 held-out words" in succeed("seq2seq", "train", *flags)
    drawn = run("seq2seq", "decode", "--model", out, "--heat-map", stdin="TAt\n").stderr
    assert "t a t " in drawn.splitlines()


RAW = ["un, deux!", "deux, un.", "un deux un", "Deux? Un!"]


def raw_training(folder, *flags):
    (folder / "raw.tsv").write_text(lines(f"{text}\t{text.upper()}" for text in RAW))
    data = "--data", folder / "raw.tsv", "--test", folder / "raw.tsv"
    return "seq2seq", "train", *data, "--out", folder / "model.pt", *SMALL, *flags


def test_subwords_are_learned_from_raw_text_and_joined_again(tmp_path):
    assert "--subwords must exceed" in fail(*raw_training(tmp_path, "--subwords", 5))
    succeed(*raw_training(tmp_path, "--subwords", 30, "--steps", 100))
    report = succeed(*raw_training(tmp_path, "--subwords", 30, "--steps", 300))
    assert "from step 100" in report
    assert "sequence error 0.0%" in report
    output = succeed("seq2seq", "decode", "--model", tmp_path / "model.pt", stdin=lines(RAW))
    assert output == lines(RAW).upper()
    assert "--subwords 30): give those flags" in fail(*raw_training(tmp_path))


def test_the_weights_that_are_best_on_the_validation_set_are_kept(tmp_path):
    """Training learns to contradict this set, so its last weights are not the best."""
    (tmp_path / "valid.tsv").write_text(lines(f"{text}\tUN! UN! DEUX? DEUX?" for text in RAW))
    validation = "--valid", tmp_path / "valid.tsv", "--valid-every", 2
    report = succeed(*raw_training(tmp_path, *validation, "--steps", 60))
    report += succeed(*raw_training(tmp_path, *validation, "--steps", 120))
    losses = {step: float(loss) for step, loss in re.findall(r"at step (\d+): (\S+)", report)}
    best = min(losses, key=losses.get)
    assert len(losses) == 60
    assert int(best) < 60
    assert report.count(f"with the weights of step {best},") == 2
    output = succeed("seq2seq", "decode", "--model", tmp_path / "model.pt", stdin=lines(RAW))
    assert output != lines(RAW).upper()
    assert "give the same --valid" in fail(*raw_training(tmp_path, "--steps", 130))
    succeed(*raw_training(tmp_path, "--steps", 120, "--overwrite"))
    output = succeed("seq2seq", "decode", "--model", tmp_path / "model.pt", stdin=lines(RAW))
    assert output == lines(RAW).upper()
