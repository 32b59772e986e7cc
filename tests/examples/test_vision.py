"""The vision example, on IDX files of bars that lie either way."""

import gzip
import re
import struct
from xml.etree import ElementTree

import pytest
import torch
from programs import fail, succeed


def idx(values):
    header = struct.pack(f">4B{values.dim()}I", 0, 0, 8, values.dim(), *values.shape)
    return header + values.to(torch.uint8).numpy().tobytes()


def bars(count):
    labels, places = torch.arange(count) % 2, torch.randint(9, (count, 1, 1))
    rows, columns = torch.meshgrid(torch.arange(9), torch.arange(11), indexing="ij")
    return (torch.where(labels.view(-1, 1, 1) == 0, rows, columns) == places) * 255, labels


def save(folder):
    for name, count in [("train", 64), ("t10k", 20)]:
        images, labels = bars(count)
        (folder / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{name}-labels.idx1-ubyte").write_bytes(idx(labels))
    return folder


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path)


def test_it_learns_and_draws_each_block_s_window(folder):
    zipped, picture = folder / "train-images-idx3-ubyte.gz", folder / "gaze.svg"
    zipped.with_suffix("").write_bytes(gzip.decompress(zipped.read_bytes()))
    flags = "--steps", 30, "--batch-size", 16, "--pixel", 0, 10
    report = succeed("vision", "--data", folder, "--svg", picture, *flags)
    assert "100%" in report
    assert float(re.search(r"On 20 test images: accuracy (\S+)%", report)[1]) >= 95
    gazes = ElementTree.parse(picture).findall(".//{*}g[@fill='red']")
    corners = [[re.match(r"M(\d+) (\d+)", x.get("d")).groups() for x in gaze] for gaze in gazes]
    assert len(corners) == 4
    # The first stage has 5 x 6 tokens, and the window of the top right one leaves out column 0.
    assert {int(x) for x, _ in corners[0]} <= {2, 4, 6, 8, 10}
    assert 5 <= len(corners[0]) <= 25


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("t10k-labels.idx1-ubyte", lambda x: x[:-1], "must hold the 20 values.*got 19"),
        ("t10k-labels.idx1-ubyte", lambda x: x[:6], "is cut short"),
        ("t10k-labels.idx1-ubyte", lambda _: idx(torch.ones(19)), "each of the 20 images.*got 19"),
        ("t10k-labels.idx1-ubyte", lambda _: idx(200 * torch.ones(20)), "set's labels.*got 200"),
        ("train-labels.idx1-ubyte", lambda _: b"label\n1\n2\n", "must be an IDX file"),
        ("train-images-idx3-ubyte.gz", lambda x: x[:-30], ""),
        ("train-images-idx3-ubyte.gz", lambda _: idx(torch.ones(64)), "with 3 axes"),
        ("t10k-images-idx3-ubyte.gz", lambda _: idx(torch.ones(20, 9, 9)), "9 x 11.*got 9 x 9"),
        ("t10k-images-idx3-ubyte.gz", lambda _: idx(torch.ones(20, 1, 300)), "at most 256"),
    ],
)
def test_a_cut_or_mismatched_file_is_named(folder, name, change, message):
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    assert re.search(f"{re.escape(name)}.*{message}", fail("vision", "--data", folder))


def test_flags_and_missing_files_are_refused_before_training(folder):
    assert "row of --pixel must be from 0 to 8, got 9" in fail(
        "vision", "--data", folder, "--pixel", 9, 0
    )
    assert "--image must be from 0 to 19" in fail("vision", "--data", folder, "--image", 20)
    (folder / "t10k-labels.idx1-ubyte").unlink()
    assert 'one file with "labels" and "t10k" or "test"' in fail("vision", "--data", folder)
