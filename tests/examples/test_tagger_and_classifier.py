"""The tagger and the classifier, run as their users run them."""

import contextlib
import fcntl
import gzip
import os
import re
import struct
import subprocess
import termios

import pytest
from programs import command, fail, succeed


@pytest.mark.parametrize(
    "words",
    [
        "seq2seq train",
        "seq2seq decode",
        "seq2seq export",
        "tagger",
        "classifier",
        "run_torchscript",
    ],
)
def test_help_lists_the_common_flags(words):
    text = succeed(*words.split(), "--help")
    assert "--device" in text
    assert "--seed" in text


def test_the_tagger_reads_the_context(tmp_path):
    def sentence(text):
        pairs = (word.split("/") for word in text.split())
        rows = (
            f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, (word, tag) in enumerate(pairs, 1)
        )
        return "".join(rows) + "\n"

    train, test = tmp_path / "train.conllu.gz", tmp_path / "test.conllu"
    text = sentence("I/PRON saw/VERB a/DET cat/NOUN") + sentence("I/PRON see/VERB a/DET saw/NOUN")
    train.write_bytes(gzip.compress(text.encode() * 8))
    test.write_text(text)
    report = succeed("tagger", "--train", train, "--test", test, "--steps", 100)
    assert "accuracy 100.00%, against 87.50%" in report
    assert "I/PRON saw/VERB a/DET saw/NOUN" in report

    train.write_bytes(train.read_bytes()[:-12])
    assert f"{train}: unexpected end of file" in fail("tagger", "--train", train, "--test", test)


@pytest.fixture
def digits(tmp_path):
    """The label says whether the ink is a row or a column."""
    images = [
        [9 * (divmod(pixel, 8)[label] == place) for pixel in range(64)] + [label]
        for place in list(range(8)) * 2
        for label in (0, 1)
    ]
    data = tmp_path / "digits.csv"
    data.write_text("".join(",".join(map(str, image)) + "\n" for image in images))
    return data


def test_the_classifier_tells_rows_from_columns(digits):
    report = succeed("classifier", "--data", digits, "--steps", 100)
    assert "On 6 held-out images: accuracy 100.00%" in report


@pytest.mark.parametrize("words", ["seq2seq train", "tagger", "classifier", "vision"])
def test_the_default_budget_is_steps(words):
    text = succeed(*words.split(), "--help")
    assert re.search(r"--steps .*\[\d+\]", text)
    assert not re.search(r"--seconds .*\[[\d.]+\]", text)


def test_a_log_gets_a_line_for_each_tenth_and_the_same_losses(digits):
    first, second = (succeed("classifier", "--data", digits, "--steps", 20) for _ in range(2))
    progress = re.compile(r"^ *(\d+)%  step +(\d+)  loss +(\S+)", re.MULTILINE)
    assert [(int(share), int(step)) for share, step, _ in progress.findall(first)] == [
        (10 * n, 2 * n) for n in range(1, 11)
    ]
    assert progress.findall(first) == progress.findall(second)
    assert "\033" not in first


@pytest.mark.parametrize("columns", [80, 30])
def test_a_terminal_gets_a_bar_that_fits_it(digits, columns):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    words = command("classifier", "--data", digits, "--steps", 10)
    subprocess.run(words, stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    bars = shown.decode().split("\r\n")[0].split("\r\033[K")
    assert [bar[:22] for bar in bars] == [f"[{'#' * 2 * n:.<20}]" for n in range(1, 11)]
    assert max(map(len, bars)) < columns
