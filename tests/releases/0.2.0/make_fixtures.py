"""Wrote `stored/`, with the package and the programs of release 0.2.0 and PyTorch 2.14.1.

    python make_fixtures.py PROGRAMS

PROGRAMS is that release's `build/bin`.
"""

import json
import pickle
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import torch

import attnops

STORED = Path(__file__).resolve().parent / "stored"
PROGRAMS = Path(sys.argv[1]).resolve()
COMMANDS = [
    "attnops_bench",
    "generate",
    "graph molecules",
    "graph nodes",
    "seq2seq train",
    "transcribe",
    "translate",
    "vision",
]


def run(program, *arguments):
    words = [PROGRAMS / program, *map(str, arguments)]
    return subprocess.check_output(words, cwd=STORED, text=True)


def store_seq2seq():
    """A model file of format 2, with subwords and best weights."""
    texts = ["un, deux!", "deux, un.", "un deux un", "Deux? Un!"]
    (STORED / "pairs.tsv").write_text("".join(f"{text}\t{text.upper()}\n" for text in texts))
    flags = (
        "--data pairs.tsv --test pairs.tsv --valid pairs.tsv --subwords 30 --width 16 --heads 2 "
        "--layers 1 --learning-rate 0.02 --steps 300 --out seq2seq.pt"
    )
    run("seq2seq", "train", *flags.split())


def store_module(name, module, *arguments):
    for parameter in module.eval().parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    output = module(*arguments)
    (gradient,) = torch.autograd.grad(output.sin().sum(), arguments[0])
    torch.save((arguments, output.detach(), gradient), STORED / f"{name}.outputs.pt")
    torch.save(module, STORED / f"{name}.pickled.pt")
    # Once decomposed, a program holds the private operator.
    program = torch.export.export(module, arguments).run_decompositions()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, STORED / f"{name}.pt2")


def store_names():
    schemas = [
        str(getattr(torch.ops.attnops, name.removeprefix("attnops::")).default._schema)
        for name in sorted(torch._C._dispatch_get_all_op_names())
        if name.startswith("attnops::")
    ]
    (STORED / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))
    callables = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (attnops, attnops.nn)
        for name in module.__all__
        if callable(getattr(module, name))
    }
    (STORED / "callables.pickle").write_bytes(pickle.dumps(callables, protocol=0))
    helps = {command: run(*command.split(), "--help") for command in COMMANDS}
    flags = {key: sorted(set(re.findall(r"--[a-z][a-z-]*", text))) for key, text in helps.items()}
    (STORED / "flags.json").write_text(json.dumps(flags, indent=1) + "\n")


def check_for_paths():
    places = [str(Path(place).parent).encode() for place in (sys.prefix, PROGRAMS, __file__)]
    for path in STORED.iterdir():
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents += map(archive.read, archive.namelist())
        for place in [*places, b"site-packages"]:
            assert not any(place in content for content in contents), (path, place)


assert attnops.__version__ == "0.2.0"
STORED.mkdir()
torch.manual_seed(0)
run("attnops_stored_modules_0_2", "write", ".")
store_seq2seq()
store_module(
    "grid",
    attnops.nn.NeighborhoodAttention(6, 2, [3, 2], relative_bias=True),
    torch.randn(1, 4, 3, 6, requires_grad=True),
)
store_module(
    "graph",
    attnops.nn.GraphAttention(8, 3, 2),
    torch.randn(5, 8, requires_grad=True),
    torch.randint(5, (2, 12)),
)
store_names()
check_for_paths()
