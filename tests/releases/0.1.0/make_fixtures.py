"""Wrote `stored/`, with the package and the programs of release 0.1.0 and PyTorch 2.14.1.

    python make_fixtures.py PROGRAMS

PROGRAMS is that release's `build/bin`, and also holds stored_modules.cpp as `stored_modules`.
"""

import json
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import torch

import attnops
import attnops.distributed

STORED = Path(__file__).resolve().parent / "stored"
PROGRAMS = Path(sys.argv[1]).resolve()
COMMANDS = [
    "attnops_bench",
    "attnops_model_bench",
    "classifier",
    "run_aoti",
    "run_torchscript",
    "seq2seq decode",
    "seq2seq export",
    "seq2seq train",
    "tagger",
    "translate",
]


def run(program, *arguments, stdin=""):
    words = [PROGRAMS / program, *map(str, arguments)]
    return subprocess.run(
        words, input=stdin, cwd=STORED, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def write_json(name, value):
    (STORED / name).write_text(json.dumps(value, indent=1) + "\n")


def store_seq2seq():
    """Each model, what it decodes, and where a resumed run takes it."""
    sources = [" ".join(word) for word in ["a", "b", "c", "ab", "bc", "ca", "abc", "cab", "bba"]]
    lines = "".join(f"{source}\n" for source in sources)
    pairs = "".join(f"{source}\t{source.upper()[::-1]}\n" for source in sources)
    (STORED / "pairs.tsv").write_text(pairs)
    records = {}
    for architecture in ("transformer", "gru"):
        model = f"seq2seq_{architecture}.pt"
        flags = (
            f"--data pairs.tsv --test pairs.tsv --arch {architecture} --width 8 --heads 2 "
            "--layers 1 --batch-size 9 --learning-rate 0.02"
        ).split()
        run("seq2seq", "train", *flags, "--steps", 150, "--out", model)
        decoded = run("seq2seq", "decode", "--model", model, "--beam", 2, stdin=lines)
        with tempfile.TemporaryDirectory() as folder:
            resumed = shutil.copy(STORED / model, folder)
            run("seq2seq", "train", *flags, "--steps", 160, "--out", resumed)
            weights = dict(torch.jit.load(resumed).weights.state_dict())
        torch.save(weights, STORED / f"seq2seq_{architecture}.resumed_weights.pt")
        records[model] = {
            "flags": flags,
            "steps": 150,
            "resumed_steps": 160,
            "sources": lines,
            "decoded": decoded,
        }
    write_json("seq2seq.json", records)


def without_source_files(path):
    """A TorchScript archive's debug records name the source files, and nothing needs them."""
    with zipfile.ZipFile(path) as archive:
        kept = {name: archive.read(name) for name in archive.namelist() if "debug_pkl" not in name}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in kept.items():
            archive.writestr(name, content)


def store_python_layer():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 12, dropout=0.0, batch_first=True)
    attnops.convert(layer).eval()
    x = torch.randn(2, 5, 8, requires_grad=True)
    arguments = x, torch.randn(5, 5), torch.zeros(2, 5).index_fill(1, torch.tensor(4), -torch.inf)
    output = layer(*arguments)
    (gradient,) = torch.autograd.grad(output.sin().sum(), x)
    torch.save((arguments, output.detach(), gradient), STORED / "layer.outputs.pt")

    torch.save(layer, STORED / "layer.pickled.pt")
    torch.jit.script(layer).save(STORED / "layer.script.pt")
    without_source_files(STORED / "layer.script.pt")
    # A program holds the public operator at first, and the private one once it is decomposed.
    program = torch.export.export(layer, arguments)
    for name, each in [("exported", program), ("decomposed", program.run_decompositions())]:
        for node in each.graph.nodes:
            node.meta.pop("stack_trace", None)
        torch.export.save(each, STORED / f"layer.{name}.pt2")


def store_names():
    """What stored files and users' scripts refer to by name."""
    operators = sorted(torch._C._dispatch_get_all_op_names())
    schemas = [
        str(getattr(torch.ops.attnops, name.removeprefix("attnops::")).default._schema)
        for name in operators
        if name.startswith("attnops::")
    ]
    (STORED / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))

    callables = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (attnops, attnops.nn, attnops.distributed)
        for name in module.__all__
        if callable(getattr(module, name))
    }
    (STORED / "callables.pickle").write_bytes(pickle.dumps(callables, protocol=0))

    helps = {command: run(*command.split(), "--help") for command in COMMANDS}
    flags = {key: sorted(set(re.findall(r"--[a-z][a-z-]*", text))) for key, text in helps.items()}
    write_json("flags.json", flags)


def check_for_paths():
    places = [str(Path(place).parent).encode() for place in (sys.prefix, PROGRAMS, __file__)]
    for path in STORED.iterdir():
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents += map(archive.read, archive.namelist())
        for place in [*places, b"site-packages"]:
            assert not any(place in content for content in contents), (path, place)


assert attnops.__version__ == "0.1.0"
STORED.mkdir()
run("stored_modules", "write", ".")
store_seq2seq()
store_python_layer()
store_names()
check_for_paths()
