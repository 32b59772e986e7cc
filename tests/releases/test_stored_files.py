"""What users stored with a release opens whole, and gives the same results."""

import functools
import hashlib
import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from programs import succeed
from skips import needs_python_torchscript
from tiny_models import tiny_config
from torch.testing import assert_close

import attnops
import attnops.distributed
from attnops._roles import role_of

HERE = Path(__file__).parent
STORED = HERE / "0.1.0/stored"
STORED_0_2 = HERE / "0.2.0/stored"
STORED_0_3 = HERE / "0.3.0/stored"
SEQ2SEQ = json.loads((STORED / "seq2seq.json").read_text())
SCHEMAS = [
    schema
    for file in sorted(HERE.glob("*/stored/schemas.txt"))
    for schema in file.read_text().splitlines()
]


def test_the_stored_files_are_unchanged():
    """Each file has its checksum, and each checksum its file."""
    listed = {line for file in HERE.glob("*.sha256") for line in file.read_text().splitlines()}
    assert listed == {
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.relative_to(HERE)}"
        for file in HERE.glob("*/stored/*")
    }


@pytest.mark.parametrize("name", SEQ2SEQ)
def test_a_seq2seq_model_decodes(name):
    record = SEQ2SEQ[name]
    words = "seq2seq", "decode", "--model", STORED / name, "--beam", 2
    assert succeed(*words, stdin=record["sources"]) == record["decoded"]


@needs_python_torchscript
@pytest.mark.parametrize("name", SEQ2SEQ)
def test_a_seq2seq_model_resumes(name, tmp_path, monkeypatch):
    """Without the optimizer's state or the progress, the weights would go elsewhere."""
    monkeypatch.chdir(STORED)
    record = SEQ2SEQ[name]
    model = shutil.copy(name, tmp_path)
    before = torch.jit.load(model).weights.state_dict()
    report = succeed(
        "seq2seq", "train", *record["flags"], "--steps", record["resumed_steps"], "--out", model
    )
    assert f"from step {record['steps']}," in report

    actual = torch.jit.load(model).weights.state_dict()
    expected = torch.load(Path(name).with_suffix(".resumed_weights.pt"))
    assert actual.keys() == expected.keys()
    # Adam turns the rounding of a gradient that is truly 0, a key bias's, into whole steps.
    compared = [key for key in expected if not key.endswith("in_proj_bias")]
    error, moved = (
        torch.cat([(weights[key] - expected[key]).flatten() for key in compared]).norm()
        for weights in (actual, before)
    )
    assert error < 0.01 * moved


def test_a_seq2seq_model_of_format_2_decodes_and_resumes(tmp_path):
    """It has subwords, and the weights that were best on its validation set."""
    pairs = STORED_0_2 / "pairs.tsv"
    sources, targets = zip(
        *(line.split("\t") for line in pairs.read_text().splitlines()), strict=True
    )
    model = shutil.copy(STORED_0_2 / "seq2seq.pt", tmp_path)
    decoded = succeed("seq2seq", "decode", "--model", model, stdin="\n".join(sources))
    assert tuple(decoded.splitlines()) == targets
    flags = "--subwords", 30, "--width", 16, "--heads", 2, "--layers", 1, "--learning-rate", 0.02
    data = "--data", pairs, "--test", pairs, "--valid", pairs
    report = succeed("seq2seq", "train", *flags, *data, "--steps", 301, "--out", model)
    assert "from step 300," in report
    assert "sequence error 0.0%" in report


def assert_is_the_stored_layer(layer, outputs=STORED / "layer.outputs.pt"):
    arguments, expected, expected_gradient = torch.load(outputs)
    output = layer(*arguments)
    (gradient,) = torch.autograd.grad(output.sin().sum(), arguments[0])
    assert_close((output, gradient), (expected, expected_gradient))


def test_a_pickled_layer():
    layer = torch.load(STORED / "layer.pickled.pt", weights_only=False)
    assert type(layer.self_attn) is attnops.nn.MultiheadAttention
    assert_is_the_stored_layer(layer)


@needs_python_torchscript
def test_a_scripted_layer():
    layer = torch.jit.load(STORED / "layer.script.pt")
    assert "attnops::attention(" in str(layer.inlined_graph)
    assert_is_the_stored_layer(layer)


def test_a_scripted_layer_in_cpp():
    layer = torch.load(STORED / "layer.pickled.pt", weights_only=False)
    torch.manual_seed(7)
    expected = layer(torch.randn(3, 4, 8)).norm().item()
    report = succeed("run_torchscript", STORED / "layer.script.pt", "--shape", 3, 4, 8, "--seed", 7)
    assert float(report.split()[-1]) == pytest.approx(expected, rel=1e-5)


needs_pytorch_2_14 = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="PyTorch cannot load a program that a later PyTorch exported"
)


@needs_pytorch_2_14
@pytest.mark.parametrize(
    ("name", "operator"), [("exported", "attention"), ("decomposed", "_attention")]
)
def test_an_exported_layer(name, operator):
    program = torch.export.load(STORED / f"layer.{name}.pt2")
    assert getattr(torch.ops.attnops, operator).default in {n.target for n in program.graph.nodes}
    assert_is_the_stored_layer(program.module())


@pytest.mark.parametrize("name", ["grid", "graph"])
def test_a_pickled_module_of_0_2(name):
    module = torch.load(STORED_0_2 / f"{name}.pickled.pt", weights_only=False)
    assert_is_the_stored_layer(module, STORED_0_2 / f"{name}.outputs.pt")


@needs_pytorch_2_14
@pytest.mark.parametrize("name", ["grid", "graph"])
def test_an_exported_module_of_0_2(name):
    program = torch.export.load(STORED_0_2 / f"{name}.pt2")
    assert_is_the_stored_layer(program.module(), STORED_0_2 / f"{name}.outputs.pt")


@needs_python_torchscript
def test_traced_functions_of_flex_attention():
    """Its two programs use every instruction of the format's version 1."""
    layer = torch.jit.load(STORED_0_3 / "flex.script.pt")
    assert_is_the_stored_layer(layer, STORED_0_3 / "flex.outputs.pt")


def test_traced_functions_of_flex_attention_in_cpp():
    """The stored input is the one that this seed gives."""
    _, expected, _ = torch.load(STORED_0_3 / "flex.outputs.pt")
    shape = "--shape", 2, 2, 21, 4
    report = succeed("run_torchscript", STORED_0_3 / "flex.script.pt", *shape, "--seed", 7)
    assert float(report.split()[-1]) == pytest.approx(expected.norm().item(), rel=1e-5)


@needs_pytorch_2_14
def test_exported_functions_of_flex_attention():
    program = torch.export.load(STORED_0_3 / "flex.pt2")
    assert_is_the_stored_layer(program.module(), STORED_0_3 / "flex.outputs.pt")


@needs_pytorch_2_14
def test_exported_layers():
    program = torch.export.load(STORED_0_3 / "layers.pt2")
    assert_is_the_stored_layer(program.module(), STORED_0_3 / "layers.outputs.pt")


def test_a_pickled_optimized_model():
    model = torch.load(STORED_0_3 / "optimized.pickled.pt", weights_only=False)
    outputs = STORED_0_3 / "optimized.outputs.pt"
    assert_is_the_stored_layer(model, outputs)
    arguments, expected, _ = torch.load(outputs)
    with torch.no_grad(), torch.profiler.profile() as profile:
        assert_close(model(*arguments), expected)
    assert "attnops::linear" in {event.name for event in profile.events()}
    assert_is_the_stored_layer(attnops.revert(model), outputs)


def states_of_roles():
    """The attributes that a pickle holds of each role that a model of transformers gets."""
    found = {}
    for kind, auto_class in [
        ("bert", transformers.AutoModelForSequenceClassification),
        ("bert", transformers.AutoModelForTokenClassification),
        ("mpnet", transformers.AutoModel),
        ("swin", transformers.AutoModel),
    ]:
        model = attnops.optimize(auto_class.from_config(tiny_config(kind)))
        for role in filter(None, map(role_of, model.modules())):
            _, _, state, *_ = *role.__reduce_ex__(2), None
            found[type(role).__name__] = sorted(state or ())
    return found


def test_the_roles_in_a_pickled_model_of_transformers_keep_their_attributes():
    """Such a pickle opens only with its own release of transformers, so none is stored."""
    assert states_of_roles() == json.loads((STORED_0_3 / "roles.json").read_text())


@pytest.mark.parametrize(("folder", "count"), [(STORED, 11), (STORED_0_2, 21), (STORED_0_3, 58)])
def test_pickled_functions_and_classes_are_found_in_their_modules(folder, count):
    callables = pickle.loads((folder / "callables.pickle").read_bytes())
    assert len(callables) == count
    for name, found in callables.items():
        assert found is functools.reduce(getattr, name.split(".")[1:], attnops)


def described(arguments):
    return [
        (a.name, str(a.real_type), a.N, a.kwarg_only, a.has_default_value(), a.default_value)
        for a in arguments
    ]


@pytest.mark.parametrize("text", SCHEMAS, ids=lambda text: text.partition("(")[0])
def test_a_schema_has_only_gained_defaults_at_its_end(text):
    """The private operators count too, since exported programs hold them."""
    released = torch._C.parse_schema(text)
    today = getattr(torch.ops.attnops, released.name.removeprefix("attnops::")).default._schema
    count = len(released.arguments)
    assert described(today.arguments[:count]) == described(released.arguments)
    assert described(today.returns) == described(released.returns)
    assert [a.name for a in today.arguments[count:] if not a.has_default_value()] == []
