"""The layers' operators with the rest of PyTorch. Their accuracy is tested in C++."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from skips import needs_python_torchscript
from torch.testing import assert_close

import attnops


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.up = torch.nn.Linear(64, 96)
        self.scale = torch.nn.Parameter(torch.randn(64))
        self.packed = attnops.pack_weight(self.up.weight, gated=True)

    def forward(self, x):
        x = attnops.layer_norm(attnops.rms_norm(x, self.scale), self.scale)
        return attnops.linear(x, self.up.weight, self.up.bias, "silu", True, self.packed)

    def stock(self, x):
        x = F.layer_norm(F.rms_norm(x, [64], self.scale, 1e-5), [64], self.scale)
        first, second = self.up(x).chunk(2, -1)
        return F.silu(first) * second


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


ROUTES = {
    "eager": lambda block, x: block,
    "script": lambda block, x: saved_and_loaded(torch.jit.script(block)),
    "trace": lambda block, x: saved_and_loaded(torch.jit.trace(block, x)),
    "compile": lambda block, x: torch.compile(block, backend="aot_eager", fullgraph=True),
    "export": lambda block, x: torch.export.export(block, (x,)).module(),
    "deepcopy": lambda block, x: copy.deepcopy(block),
    "vmap": lambda block, x: torch.vmap(block),
}


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(route, marks=needs_python_torchscript)
        if route in ("script", "trace")
        else route
        for route in ROUTES
    ],
)
def test_every_route_gives_the_stock_result_and_gradient(route):
    block = Block()
    x = torch.randn(3, 40, 64, requires_grad=True)
    run = ROUTES[route](block, x)
    expected = block.stock(x)
    with torch.no_grad():
        assert_close(run(x), expected)
    assert_close(
        torch.autograd.grad(run(x).sum(), x),
        torch.autograd.grad(expected.sum(), x),
        atol=1e-4,
        rtol=1e-4,
    )


def test_autocast_and_tangents_are_those_of_the_stock_layer():
    x, weight = torch.randn(40, 64), torch.randn(96, 64)
    packed = attnops.pack_weight(weight)
    with torch.autocast("cpu"):
        assert attnops.linear(x, weight, packed=packed).equal(F.linear(x, weight))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, 2 * x)
        primal, tangent = torch.autograd.forward_ad.unpack_dual(
            attnops.linear(dual, weight, packed=packed)
        )
    assert_close(tangent, 2 * primal)


def test_batched_gradients_are_those_of_the_stock_layer():
    x, weight = torch.randn(40, 64, requires_grad=True), torch.randn(96, 64, requires_grad=True)
    many = torch.randn(3, 40, 96)
    ours, stock = (
        torch.autograd.grad(layer(x, weight), (x, weight), many, is_grads_batched=True)
        for layer in (attnops.linear, F.linear)
    )
    assert_close(ours, stock)


@pytest.mark.parametrize("write", ["step", "data", "numpy"])
def test_a_write_drops_the_packed_copy(write):
    block = Block()
    x = torch.randn(5, 64)
    block(x).sum().backward()
    assert attnops.packed_size(block.packed) > 0
    if write == "step":
        torch.optim.AdamW(block.parameters(), 0.1, fused=True).step()
    elif write == "data":
        block.up.weight.data.mul_(2)
    else:
        block.up.weight.detach().numpy()[:] = 0.1
    with torch.no_grad():
        assert_close(block(x), block.stock(x), atol=1e-4, rtol=1e-4)
    assert attnops.packed_size(block.packed) == 0


def test_a_weight_in_memory_that_numpy_shares_is_left_unpacked():
    shared = torch.from_numpy(torch.randn(8, 8).numpy())
    lent = torch.randn(8, 8)
    lent.numpy()
    for weight in (shared, lent):
        assert attnops.packed_size(attnops.pack_weight(weight)) == 0


def test_a_loaded_weight_can_be_packed_twice():
    file = io.BytesIO()
    torch.save(torch.randn(8, 8), file)
    weight = torch.load(io.BytesIO(file.getvalue()))
    assert all(attnops.packed_size(attnops.pack_weight(weight)) > 0 for _ in range(2))


@needs_python_torchscript
def test_a_trace_keeps_each_weights_packed_copy():
    weights = torch.randn(64, 64), torch.randn(64, 64)
    copies = [attnops.pack_weight(weight, "int8") for weight in weights]

    def both(x):
        return tuple(attnops.linear(x, w, packed=p) for w, p in zip(weights, copies, strict=True))

    x = torch.randn(5, 64)
    assert_close(torch.jit.trace(both, x)(x), both(x), atol=0, rtol=0)


def test_the_profiler_sees_the_same_kernel_and_result():
    x, weight = torch.randn(5, 64), torch.randn(96, 64)
    packed = attnops.pack_weight(weight, "int8")
    with torch.profiler.profile() as profile:
        profiled = attnops.linear(x, weight, packed=packed)
    assert profiled.equal(attnops.linear(x, weight, packed=packed))
    assert "attnops::_linear" in {event.name for event in profile.events()}


@pytest.mark.parametrize("name", ["linear", "layer_norm", "rms_norm"])
def test_opcheck(name):
    weight = torch.randn([48, 40] if name == "linear" else [40], requires_grad=True)
    x = torch.randn(3, 40, requires_grad=True)
    torch.library.opcheck(getattr(torch.ops.attnops, name).default, (x, weight))
