"""Every program against a full disk, an unreadable input and an output that names another file."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import test_generate
import test_transcribe
import test_translate
import test_vision
import torch
from families import save_whisper
from programs import command, succeed
from skips import HAS_EXPORT

ROOT = Path(__file__).parents[2]
SMALL = "--width 16 --heads 2 --layers 1 --steps 1"
# Each run is quick and valid. IN is an input, and OUT an output.
RUNS = {
    "seq2seq train": f"seq2seq train --data IN:pairs.tsv --out OUT --overwrite {SMALL}",
    "seq2seq decode": "seq2seq decode --model IN:model.pt --svg OUT",
    "seq2seq export": "seq2seq export --model IN:model.pt --out OUT",
    "tagger": "tagger --train IN:tags.conllu --test IN:tags.conllu --seconds 0.01",
    "classifier": "classifier --data IN:digits.csv --seconds 0.01",
    "vision": "vision --data IN:images --steps 1 --batch-size 4 --svg OUT",
    "graph": "graph nodes --nodes IN:nodes.tsv --edges IN:edges.tsv --epochs 1",
    "run_torchscript": "run_torchscript IN:layer.pt --shape 2 5 8",
    "run_aoti": "run_aoti IN:absent.pt2",  # but this one: making a package takes a minute
    "translate": "translate --model IN:t5 --max-length 2 --svg OUT",
    "generate": "generate --model IN:llama --max-tokens 2",
    "fine_tune": "fine_tune IN:llama The house",
    "transcribe": "transcribe --model IN:whisper --beam 1 IN:sound.wav --times OUT",
    "transcribe --svg": "transcribe --model IN:whisper --beam 1 IN:sound.wav --svg OUT",
}
if not HAS_EXPORT:
    del RUNS["seq2seq export"]
WRITERS = [name for name in RUNS if "OUT" in RUNS[name]]
READERS_OF_LINES = ["seq2seq decode", "translate", "generate"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name in ("t5", "llama", "whisper", "images"):
        (folder / name).mkdir()
    test_translate.save(folder / "t5")
    test_generate.save(folder / "llama", "llama")
    save_whisper(folder / "whisper")
    test_vision.save(folder / "images")
    test_transcribe.write(folder / "sound.wav", test_transcribe.chirp(1, 400))
    texts = {
        "pairs.tsv": "a b\tc d\n" * 4,
        "tags.conllu": "1\ta\t_\tDET" + "\t_" * 6 + "\n\n",
        "digits.csv": "".join("1," * 64 + f"{n % 2}\n" for n in range(20)),
        "nodes.tsv": "train\t0\t1\nvalid\t1\t2\ntest\t0\t1\n",
        "edges.tsv": "0\t1\n",
        "logo.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="24" height="24"></svg>',
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    shutil.copy(ROOT / "tests/releases/0.1.0/stored/layer.script.pt", folder / "layer.pt")
    succeed(*words_of("seq2seq train", folder, folder / "model.pt"))
    with zipfile.ZipFile(folder / "backup.zip", "w") as backup:
        backup.write(folder / "model.pt", "model.pt")
    return folder


def words_of(name, inputs, output):
    return [
        output if word == "OUT" else word.replace("IN:", f"{inputs}/")
        for word in RUNS[name].split()
    ]


def run(words, **options):
    options = {"stdout": subprocess.PIPE} | options
    if "stdin" not in options:
        options["input"] = "a b\n"
    return subprocess.run(
        command(*words), stderr=subprocess.PIPE, text=True, check=False, **options
    )


def assert_refused(result, message):
    assert result.returncode > 0, result.stderr
    assert message in result.stderr


def test_no_program_is_forgotten():
    built = {path.name for path in Path(os.environ["ATTNOPS_PROGRAMS"]).iterdir()}
    examples = {name for name in built - {"plain_libtorch"} if not name.startswith("attnops_")}
    assert examples == {name.split()[0] for name in RUNS}


@pytest.mark.parametrize("name", [name for name in RUNS if name != "seq2seq export"])
def test_a_full_standard_output(inputs, tmp_path, name):
    """The one that is left out prints nothing."""
    words = words_of(name, inputs, tmp_path / "out")
    with open("/dev/full", "w") as full:
        result = run(["run_aoti", "--help"] if name == "run_aoti" else words, stdout=full)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr or "cannot write to" in result.stderr


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_keeps_the_earlier_output(inputs, tmp_path, name):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))

    output = tmp_path / ("o" * 255)
    words = words_of(name, inputs, output)
    assert run(words).returncode == 0
    output.chmod(0o600)
    assert run(words).returncode == 0
    assert output.stat().st_mode & 0o777 == 0o600
    earlier = output.read_bytes()
    result = run(words, preexec_fn=fill_the_disk)
    assert result.returncode == 1
    assert f"cannot write {output}" in result.stderr
    assert output.read_bytes() == earlier
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_that_names_another_file(inputs, tmp_path, name):
    for other in ("sound.wav", "t5/model.safetensors", "layer.pt", "logo.svg", "backup.zip"):
        output = Path(shutil.copy(inputs / other, tmp_path))
        result = run(words_of(name, inputs, output))
        assert_refused(result, "must not replace a file unless it is empty or")
        assert (result.stdout, output.read_bytes()) == ("", (inputs / other).read_bytes())
    result = run(words_of(name, inputs, tmp_path / "absent/out"))
    assert_refused(result, "must be in a folder that exists")
    assert result.stdout == ""


@pytest.mark.parametrize("name", RUNS)
def test_an_unreadable_input(inputs, tmp_path, name):
    """A folder stands where each file should be."""
    for path in inputs.rglob("*"):
        (tmp_path / "in" / path.relative_to(inputs)).mkdir(parents=True, exist_ok=True)
    assert_refused(run(words_of(name, tmp_path / "in", tmp_path / "out")), str(tmp_path / "in"))


@pytest.mark.parametrize("name", READERS_OF_LINES)
def test_standard_input_is_a_folder(inputs, tmp_path, name):
    folder = os.open(tmp_path, os.O_RDONLY)
    result = run(words_of(name, inputs, tmp_path / "out"), stdin=folder)
    os.close(folder)
    assert result.returncode == 1
    assert "cannot read standard input" in result.stderr


def test_a_warning_that_cannot_be_written_stops_nothing(inputs):
    words = command(*words_of("generate", inputs, None), "--batch-size", 1, "--tokens")
    with open("/dev/full", "w") as full:
        output = subprocess.check_output(words, input="a\nb\nc\n", stderr=full, text=True)
    assert len(output.splitlines()) == 3


@pytest.mark.parametrize("name", READERS_OF_LINES)
def test_the_lines_after_an_overlong_one_are_answered(inputs, tmp_path, name):
    (tmp_path / "lines").write_text("a b\n" + "a " * 2**23 + "\na b\n")
    with (tmp_path / "lines").open() as lines:
        result = run(words_of(name, inputs, tmp_path / "out"), stdin=lines)
    assert result.returncode == 1
    assert "standard input, line 2: " in result.stderr
    once = run(words_of(name, inputs, tmp_path / "out")).stdout
    assert result.stdout == f"{once}\n{once}"


@pytest.mark.parametrize(
    "words",
    [
        "attnops_bench --json",
        "attnops_bench --markdown",
        "attnops_model_bench --json",
        "examples/save_model.py",
        "benchmarks/python/gpu_bench.py library --json",
    ],
)
def test_benchmarks_and_scripts_keep_another_file_too(tmp_path, words):
    program, *flags = words.split()
    start = [sys.executable, ROOT / program] if program.endswith(".py") else command(program)
    if not os.path.exists(start[0]):
        pytest.skip("needs the benchmarks")
    output = tmp_path / "weights.pt"
    torch.save(torch.ones(2), output)
    before = output.read_bytes()
    result = subprocess.run([*start, *flags, output], capture_output=True, text=True, check=False)
    assert_refused(result, f"got {output}")
    assert output.read_bytes() == before
