"""read_state_dict on damaged safetensors checkpoints. The examples' tests read sound ones."""

import json

import pytest
from programs import fail

ONE = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


def write(path, header, size):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(size))


def fault_in(folder):
    """The program reads weights.pt, whatever its format."""
    return fail("attnops_run_python_weights", "post_norm", folder)


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        ({"a": ONE}, 3, "it is cut short"),
        ({"a": ONE}, 5, "by its header it must have"),
        ({"a": ONE, "b": ONE}, 8, "must start where the tensor before it ends"),
        ({"a": ONE | {"shape": [2]}}, 4, "a's data_offsets must span its shape [2] of F32"),
        ({"a": ONE | {"shape": [2**40], "data_offsets": [0, 2**42]}}, 4, "it is cut short"),
        ({"a": ONE | {"shape": [2**61, 8], "data_offsets": [0, 0]}}, 0, "must span its shape"),
        ({"a": ONE | {"shape": [-1]}}, 4, "a's shape must be a list of whole numbers"),
        ({"a": ONE | {"dtype": "F8_E4M3"}}, 4, "a's dtype must be"),
        ({"a": 1}, 0, "cannot read"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, header, size, message):
    write(tmp_path / "weights.pt", header, size)
    fault = fault_in(tmp_path)
    assert message in fault
    assert str(tmp_path / "weights.pt") in fault


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ({"a": "one", "b": "two"}, "cannot read {}/two"),
        ({"a": "one", "b": "one"}, "{}/one must hold b"),
        ({"b": "one"}, "puts there, got a"),
        ({"a": "../one"}, "a must be in a file beside the index"),
    ],
)
def test_shards_must_agree_with_their_index(tmp_path, places, message):
    folder = tmp_path / "weights.pt"
    folder.mkdir()
    write(folder / "one", {"a": ONE}, 4)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert message.format(folder) in fault_in(tmp_path)
