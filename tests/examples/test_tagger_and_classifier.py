"""The tagger and the classifier, run as their users run them."""

import gzip

import pytest
from programs import fail, succeed


def train_until(expected, *words):
    """Training is on the clock, so a slow machine gets longer."""
    for seconds in (1, 4, 16):
        report = succeed(*words, "--seconds", seconds)
        if all(text in report for text in expected):
            return
    pytest.fail(report)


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
    expected = ["accuracy 100.00%, against 87.50%", "I/PRON saw/VERB a/DET saw/NOUN"]
    train_until(expected, "tagger", "--train", train, "--test", test)

    train.write_bytes(train.read_bytes()[:-12])
    assert f"{train}: unexpected end of file" in fail("tagger", "--train", train, "--test", test)


def test_the_classifier_tells_rows_from_columns(tmp_path):
    images = [
        [9 * (divmod(pixel, 8)[label] == place) for pixel in range(64)] + [label]
        for place in list(range(8)) * 2
        for label in (0, 1)
    ]
    data = tmp_path / "digits.csv"
    data.write_text("".join(",".join(map(str, image)) + "\n" for image in images))
    train_until(["On 6 held-out images: accuracy 100.00%"], "classifier", "--data", data)
