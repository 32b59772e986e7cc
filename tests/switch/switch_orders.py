"""Takes seeded random steps, and saves what each gave. Usage: switch_orders.py SEED OUT [MOVER]

With a mover, the switch moves between the steps and inside them: through the package ("python"),
or through the library's bare operators ("cpp"). Without one, attnops is never loaded.
"""

import os
import random
import sys

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

seed, out, mover = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
steps, moves = random.Random(seed), random.Random(seed + 1000)
torch.manual_seed(seed)
torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
torch._dynamo.config.recompile_limit = 100

if mover == ["python"]:
    from attnops import activate, deactivate
elif mover:
    torch.ops.load_library(os.environ["ATTNOPS_LIBRARY"])
    deactivate = torch.ops.attnops._deactivate

    def activate():
        torch.ops.attnops._activate(False, False)


def move(on=None):
    if mover:
        deactivate()
        if moves.random() < 0.5 if on is None else on:
            activate()


class Unfused(nn.Module):
    """PyTorch takes plain operators for a mask with a gradient."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(40, 40))

    def forward(self, x):
        heads = x.unflatten(2, (2, 8)).transpose(1, 2)
        return sdpa(heads, heads, heads, self.bias[: x.size(1), : x.size(1)])


models = [nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True), Unfused()]
compiled = [torch.compile(model, backend="aot_eager", dynamic=False) for model in models]


def train(number, run, x):
    x = x.requires_grad_()
    result = run(x)
    move()
    models[number].zero_grad()
    result.sin().sum().backward()
    return [result.detach(), x.grad, *(each.grad for each in models[number].parameters())]


def eager(number, x):
    return train(number, models[number], x)


def compile_or_rerun(number, x):
    return train(number, compiled[number], x)


def compile_afresh(number, x):
    torch.compiler.reset()
    return compile_or_rerun(number, x)


def infer(number, x):
    with torch.inference_mode():
        return [steps.choice([models, compiled])[number](x)]


def checkpointed(number, x):
    is_reentrant = steps.random() < 0.5
    return train(number, lambda x: checkpoint(models[number], x, use_reentrant=is_reentrant), x)


def export(number, x):
    program = torch.export.export(models[number], (x,))
    if steps.random() < 0.5:
        move()
        program = program.run_decompositions()
    move()
    operators = " ".join(str(node.target) for node in program.graph.nodes)
    return [program.module()(x).detach(), torch.tensor(list(operators.encode()))]


def fork(number, x):
    path = f"{out}.child"
    if (child := os.fork()) == 0:
        try:
            move()
            with torch.no_grad():
                torch.save([models[number](x)], path)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    return torch.load(path)


kinds = [eager, compile_or_rerun, compile_afresh, infer, checkpointed, export, fork]
plan = [(kind, number) for kind in kinds for number in (0, 1)]
steps.shuffle(plan)
results = []
# First the order in which a kernel that is gone would be called: compiled on, and then off.
for length, on in ((5, True), (6, False)):
    move(on)
    results.append((f"compiled at {length}", compile_or_rerun(0, torch.randn(2, length, 16))))
for kind, number in plan:
    move()
    x = torch.randn(2, steps.choice([5, 6, 7, 33]), 16)
    results.append((f"{kind.__name__} of model {number}", kind(number, x)))
assert ("attnops" in sys.modules) == (mover == ["python"])
torch.save(results, out)
