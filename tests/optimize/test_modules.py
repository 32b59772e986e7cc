"""attnops.optimize on models that are made of torch.nn alone."""

import copy
import functools
import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from observing import assert_same, gradients_of, operators, packed_bytes
from skips import HAS_PYTHON_TORCHSCRIPT, needs_python_torchscript
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import attnops


class Attention(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.qkv, self.dropout = nn.Linear(32, 96), dropout

    def forward(self, x):
        return self.attend(self.qkv(x))

    def attend(self, qkv):
        heads = qkv.unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        out = functional.scaled_dot_product_attention(
            *heads, dropout_p=self.dropout if self.training else 0, is_causal=True
        )
        return out.transpose(1, 2).flatten(2)


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)

    def forward(self, x):
        hidden = self.up(x)
        hidden = self.act(hidden)
        return x + self.down(hidden)


def network(dropout=0.0):
    return nn.Sequential(Attention(dropout), FeedForward(), nn.Linear(32, 32), nn.SiLU()).eval()


def pair(stock=None, **options):
    stock = network() if stock is None else stock
    return attnops.optimize(copy.deepcopy(stock), **options), stock


X = torch.randn(2, 70, 32, generator=torch.Generator().manual_seed(0))
infer = torch.no_grad()(lambda model, x=X: model(x))


def state_of(model):
    return [(type(module), sorted(vars(module))) for module in model.modules()]


def test_it_runs_on_attnops_with_the_stock_results_and_says_so():
    ours, stock = pair()
    with operators() as calls:
        out = infer(ours)
    assert [calls.count(f"attnops::{name}") for name in ("attention", "linear")] == [1, 4]
    assert not {"aten::gelu", "aten::silu", "aten::addmm"} & set(calls)
    assert_same(out, infer(stock))
    assert_same(*(gradients_of(model, model(X).square().sum()) for model in (ours, stock)))
    assert str(attnops.optimization_report(ours)).splitlines() == [
        "Taken:",
        "  attention: 1 Attention",
        "  linear layers: 4 Linear, packed in float32",
        "  activations: 1 Sequential, fused with the linear layer",
        "  activations: 1 FeedForward, fused with the linear layer",
    ]
    with operators() as calls:
        infer(stock)
    assert not any(name.startswith("attnops") for name in calls)


def test_twice_is_harmless_and_revert_gives_the_stock_model():
    stock = nn.Sequential(network(), nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)).eval()
    ours, _ = pair(stock, precision="int8")
    parameters, once = list(ours.parameters()), state_of(ours)
    infer(ours)
    assert attnops.optimize(ours) is ours
    assert state_of(ours) == once
    assert_same(infer(ours), infer(stock))
    assert ours.state_dict().keys() == stock.state_dict().keys()
    assert state_of(attnops.revert(ours)) == state_of(stock)
    assert all(a is b for a, b in zip(ours.parameters(), parameters, strict=True))
    assert infer(ours).equal(infer(stock))


@pytest.mark.parametrize("was_optimized", [False, True])
def test_a_failure_leaves_the_model_as_it_was(was_optimized, monkeypatch):
    model = nn.Sequential(network(), nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)).eval()
    if was_optimized:
        attnops.optimize(model, "int8")
    before, out = state_of(model), infer(model)
    monkeypatch.setattr("attnops._optimize.fuse_activations", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        attnops.optimize(model, "bfloat16")
    assert state_of(model) == before
    assert infer(model).equal(out)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"model must be a torch.nn.Module .* got str"):
        attnops.optimize("bert")
    with pytest.raises(ValueError, match=r"precision must be \"float32\", .* got 'int4'"):
        attnops.optimize(network(), "int4")
    with pytest.raises(TypeError, match="drop_padding must be None, True or False, got 1"):
        attnops.optimize(network(), drop_padding=1)
    with pytest.raises(ValueError, match="model must have been given to attnops"):
        attnops.optimization_report(attnops.revert(pair()[0]))
    model = network()
    model[2].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"finite weights, got NaN or infinity in '2.weight'"):
        attnops.optimize(model, "int8")


def test_a_model_that_gains_nothing_gets_one_warning():
    with pytest.warns(UserWarning, match="(?s)nothing to make faster.*fewer than 32") as caught:
        model = attnops.optimize(nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(4, 4)))
    assert len(caught) == 1
    assert attnops.optimization_report(model).taken == ()


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("bfloat16", 1e-4, 1e-2), ("int8", 1e-3, 3e-2)]
)
def test_a_precision_is_for_inference_alone(precision, least, most):
    ours, stock = pair(precision=precision)
    exact = infer(stock)
    assert least < (infer(ours) - exact).norm() / exact.norm() < most
    assert_same(ours(X), exact, 1e-5)
    assert_same(infer(ours.train()), exact, 1e-5)


def step_with_fused_adamw(model):
    model(X).sum().backward()
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


def load_other_weights(model, **options):
    torch.manual_seed(5)
    model.load_state_dict(network().state_dict(), **options)


def load_by_swapping(model):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        load_other_weights(model)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


WRITES = {
    "data": lambda model: model[2].weight.data.mul_(2),
    "new data": lambda model: setattr(model[2].weight, "data", model[2].weight.data * 2),
    "numpy": lambda model: model[2].weight.detach().numpy().fill(0.1),
    "fused step": step_with_fused_adamw,
    "load": load_other_weights,
    "assign": lambda model: load_other_weights(model, assign=True),
    "swap": load_by_swapping,
    "to": lambda model: model.bfloat16().float(),
    "share": lambda model: model.share_memory()[2].weight.data.add_(1),
    "prune": lambda model: prune.l1_unstructured(model[2], "weight", 0.5),
    "parametrize": lambda model: parametrizations.weight_norm(model[2]),
    "another class": lambda model: setattr(model[2], "__class__", Negated),
    "another activation": lambda model: setattr(model[1], "act", nn.Tanh()),
}


@pytest.mark.parametrize("write", WRITES)
def test_results_follow_a_change(write):
    ours, stock = pair()
    infer(ours)
    assert packed_bytes(ours[2]) > 0
    for model in (ours, stock):
        WRITES[write](model)
    if write == "fused step":  # Adam magnifies the rounding of a gradient that is about 0.
        stock.load_state_dict(ours.state_dict())
    assert_same(infer(ours), infer(stock))
    assert_same(infer(attnops.revert(ours)), infer(stock))


def test_other_dtypes_devices_and_autocast_get_the_stock_layers_and_free_the_copy():
    ours, stock = pair()
    infer(ours)
    with torch.autocast("cpu"):
        assert_same(infer(ours), infer(stock), 3e-2)
    assert_same(infer(ours.double(), X.double()), infer(stock.double(), X.double()), 1e-9)
    assert packed_bytes(ours[2]) == 0
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    ours.append(attnops.optimize(layer))
    with operators() as calls:
        assert infer(ours.to("meta").float(), X.to("meta")).shape == X.shape
    assert not any(name.startswith("attnops") for name in calls)


def test_weights_that_others_can_write_stay_where_they_are(tmp_path):
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4))).eval()
    np.save(tmp_path / "weight.npy", np.ones((32, 32), np.float32))
    mapped, array = np.load(tmp_path / "weight.npy", mmap_mode="c"), np.eye(32, dtype=np.float32)
    torch.save(torch.eye(32), tmp_path / "weight.pt")
    held = torch.load(tmp_path / "weight.pt", mmap=True)
    for linear, weight in zip(model, [mapped, array, held], strict=False):
        linear.weight = nn.Parameter(torch.as_tensor(weight))
    model[3].share_memory()
    with pytest.warns(UserWarning, match="(?s)shares its memory.*shared memory"):
        attnops.optimize(model)
    infer(model)
    mapped *= 2
    array *= 3
    held *= 5
    assert [linear.weight[0, 0].item() for linear in model[:3]] == [2, 3, 5]
    assert model[3].weight.is_shared()
    assert_same(infer(model), infer(attnops.revert(model)))


@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_weights_are_packed(mmap, tmp_path):
    torch.save(network().state_dict(), tmp_path / "weights.pt")
    model = network()
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=mmap), assign=True)
    assert attnops.optimization_report(attnops.optimize(model)).left == ()
    infer(model)
    assert packed_bytes(model[2]) > 0


@pytest.mark.parametrize("changes_mode", [False, True])
def test_alternating_training_and_inference_seldom_packs(changes_mode):
    model = attnops.optimize(nn.Linear(32, 32).eval())
    packs = 0
    for _ in range(200):
        model.train(changes_mode).weight.data.add_(0.01)
        infer(model.eval())
        packs += packed_bytes(model) > 0
    assert 3 <= packs <= 10
    for _ in range(65):
        infer(model)
    model(X).sum().backward()
    assert packed_bytes(model) > 0, "it packs again at last, and a gradient does not drop the copy"
    if not hasattr(torch.Tensor, "const_data_ptr"):
        pytest.skip("this PyTorch cannot show an address without asking to write")
    address = model.weight.const_data_ptr()
    assert model.train().weight.data.add_(1).const_data_ptr() == address


def test_threads_may_make_the_first_call_together():
    for _ in range(5):
        ours, stock = pair(precision="int8")
        start = threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _, m=ours, s=start: (s.wait(), infer(m))[1], range(4)))
        assert all(result.equal(infer(ours)) for result in results)
        assert_same(results[0], infer(stock), 5e-2)


def test_hooks_and_other_callers_see_the_values_before_an_activation():
    ours, stock = pair()
    assert_same(infer(ours[1].up), infer(stock[1].up))
    seen = []
    for model in (ours, stock):
        for module in (model[1].up, model[3]):
            module.register_forward_hook(lambda _, given, out: seen.append((given, out)))
        infer(model)
    assert len(seen) == 4
    assert_same(seen[:2], seen[2:])


class Gated(FeedForward):
    def forward(self, x):
        hidden = self.up(x)
        gate = self.act(hidden)
        return self.down(gate * hidden)


def test_a_value_that_is_read_twice_is_not_fused():
    ours, stock = pair(Gated().eval())
    assert_same(infer(ours), infer(stock))


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_fusion_follows_a_method_s_new_code(is_reloaded, monkeypatch):
    ours, stock = pair(FeedForward().eval())
    if is_reloaded:  # as a notebook's autoreload does it
        monkeypatch.setattr(FeedForward.forward, "__code__", Gated.forward.__code__)
    else:
        monkeypatch.setattr(FeedForward, "forward", Gated.forward)
    for model in (ours, copy.deepcopy(ours), pair(stock)[0]):
        assert_same(infer(model), infer(stock))


def test_a_subclass_of_our_attention_may_hold_layers_of_its_own():
    class Block(attnops.nn.MultiheadAttention):
        def feed_forward(self, x):
            return self.act(self.up(x))

    block = Block(32, 4)
    block.up, block.act = nn.Linear(32, 32), nn.GELU()
    assert_same(*(model(X, X, X) for model in pair(block)))


class CheckpointsWithin(Attention):
    def forward(self, x):
        return checkpoint(self.attend, self.qkv(x), use_reentrant=self.is_reentrant)


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("is_within", [False, True])
def test_a_checkpoint_draws_one_dropout_mask_in_both_runs(is_reentrant, is_within):
    layer = (CheckpointsWithin if is_within else Attention)(0.5)
    layer.is_reentrant = is_reentrant
    reference = Attention(0.5)
    reference.load_state_dict(layer.state_dict())
    attnops.optimize(layer if is_within else nn.ModuleList([layer, reference]))

    def gradient(run):
        torch.manual_seed(1)
        x = X.clone().requires_grad_()
        run(x).square().sum().backward()
        return x.grad

    with operators() as calls:
        got = gradient(
            layer if is_within else lambda x: checkpoint(layer, x, use_reentrant=is_reentrant)
        )
    assert calls.count("attnops::attention") == (0 if is_within else 2)
    assert_same(got, gradient(reference))


def test_a_compiled_model_attends_on_attnops_with_dropout():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    ours, stock = pair(network(dropout=0.5).append(layer).eval())
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_same(infer(compiled), infer(stock))
    ours.train()
    compiled(X)
    with operators() as calls:
        compiled(X).sum().backward()
    assert [calls.count(f"attnops::_attention{x}") for x in ("", "_backward")] == [2, 2]


@pytest.mark.parametrize("shape", [(2, 4, 5, 8), (4, 5, 8), (1, 2, 4, 5, 8)])
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_attention_has_pytorch_s_layout_errors_and_choice_of_kernel(shape, dropout):
    class Bare(nn.Module):
        def forward(self, *args, **kwargs):
            return functional.scaled_dot_product_attention(*args, **kwargs)

    ours, stock = pair(Bare())
    x = torch.randn(shape).transpose(-2, -3)
    masks = [torch.randn(x.shape[-3:-1] + x.shape[-2:-1]), torch.eye(4).requires_grad_()]
    calls = [(x, x, x, mask) for mask in (None, torch.eye(4), *masks)]
    calls += [(x, x, x[..., :4], None), (x, x[:1], x[:1], None), (x.contiguous(), x, x, None)]
    for call in calls:
        assert ours(*call, dropout).stride() == stock(*call, dropout).stride()
    with operators() as calls, sdpa_kernel(SDPBackend.MATH):
        ours(x, x, x)
    assert "attnops::attention" not in calls
    with pytest.raises(RuntimeError, match="same dtype"):
        ours(x, x.double(), x)


def test_narrow_keys_still_get_pytorch_s_error():
    class Mixed(nn.Module):
        def forward(self, x):
            return functional.scaled_dot_product_attention(x, x.bfloat16(), x.bfloat16())

    with pytest.raises(RuntimeError, match="same dtype"):
        attnops.optimize(Mixed())(X)


def test_a_padded_encoder_keeps_pytorch_s_results():
    stock = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2).eval()
    ours, _ = pair(stock)
    padding = torch.arange(70) >= torch.tensor([[70], [9]])
    with operators() as calls, torch.no_grad():
        assert_same(ours(X, None, padding), stock(X, None, padding))
    assert [calls.count(f"attnops::{name}") for name in ("attention_packed", "linear")] == [2, 8]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_subclass_of_the_encoder_keeps_its_zeros_at_padded_positions():
    class Encoder(nn.TransformerEncoder):
        pass

    ours, stock = pair(Encoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2).eval())
    padding = torch.arange(70) >= torch.tensor([[70], [9]])
    with torch.no_grad():
        assert_same(ours(X, None, padding), stock(X, None, padding))
    assert "TransformerEncoder is a subclass" in str(attnops.optimization_report(ours))


@pytest.mark.parametrize("kdim", [32, 40])
def test_multihead_attention_s_projections_are_packed_and_follow_writes(kdim):
    ours, stock = pair(nn.MultiheadAttention(32, 4, kdim=kdim, vdim=kdim).eval())
    for memory in (X if kdim == 32 else torch.randn(3, 70, kdim), torch.randn(3, 70, kdim)):
        with torch.no_grad():
            assert_same(ours(X, memory, memory), stock(X, memory, memory))
            for parameter in (*ours.parameters(), *stock.parameters()):
                parameter.data.mul_(-2)
    assert attnops.optimization_report(ours).left == ()


def test_copies_and_pickles_are_optimized_and_independent():
    ours, stock = pair()
    infer(ours)
    file = io.BytesIO()
    torch.save(ours, file)
    for other in (copy.deepcopy(ours), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert state_of(other) == state_of(ours)
        assert_same(infer(other), infer(stock))
        assert packed_bytes(other[2]) > 0
        other[2].weight.data.zero_()
    assert_same(infer(ours), infer(stock))


def test_tracers_get_the_stock_results():
    ours, stock = pair()
    infer(ours)
    recorded = [torch.export.export(ours, (X,)).module(), torch.fx.symbolic_trace(ours[1:])]
    recorded += [torch.jit.trace(ours, X)] if HAS_PYTHON_TORCHSCRIPT else []
    for model, reference in zip(recorded, (stock, stock[1:], stock), strict=False):
        assert_same(infer(model, 2 * X), infer(reference, 2 * X))


@needs_python_torchscript
def test_scripting_asks_for_revert():
    model = attnops.optimize(FeedForward())
    with pytest.raises(TypeError, match=r"Call attnops.revert first"):
        torch.jit.script(model)
    assert_same(torch.jit.script(attnops.revert(model))(X), model(X))


def test_it_imports_no_other_library():
    code = (
        "import sys, torch, attnops; attnops.optimize(torch.nn.Linear(32, 32))\n"
        "assert not {'transformers', 'timm', 'torch_geometric', 'peft'} & sys.modules.keys()"
    )
    assert subprocess.call([sys.executable, "-c", code]) == 0


def test_a_wrapper_that_holds_a_method_outlives_revert_and_a_second_call():
    """Accelerate's mixed precision and sentence-transformers' MatryoshkaLoss leave one behind."""
    ours, stock = pair()
    for module in ours.modules():
        module.forward = module.forward
    assert_same(infer(attnops.revert(ours)), infer(stock))
    with pytest.warns(UserWarning, match="its forward has been wrapped"):
        attnops.optimize(ours)
    assert_same(infer(ours), infer(stock))


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize("kind", [Attention, FeedForward, nn.Linear, nn.GELU])
def test_a_patch_of_a_class_is_followed_while_it_lasts(kind, is_later):
    ours, stock = pair()
    forward = kind.forward
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "forward", functools.wraps(forward)(lambda *x: 2 * forward(*x)))
        if not is_later:
            attnops.optimize(ours)
        assert_same(infer(ours), infer(stock))
    assert_same(infer(ours), infer(stock))


def test_a_copy_keeps_a_class_that_was_derived_from_ours():
    ours, _ = pair(nn.Linear(32, 32))
    ours.__class__ = type("Negating", (type(ours),), {"forward": lambda _, x: -x})
    assert copy.deepcopy(ours)(X).equal(-X)


def test_pytorch_keeps_the_products_that_it_does_faster():
    ours, stock = pair(nn.Linear(32, 32).eval())
    with operators() as calls:
        assert_same(infer(torch.vmap(ours)), infer(stock))
        assert_same(ours.train()(X[0, :31]), stock(X[0, :31]))
    assert calls.count("attnops::linear") == 0
    with operators() as calls:
        ours(X[0, :32])
    assert calls.count("attnops::linear") > 0


def test_a_class_keeps_the_arguments_of_its_own_train():
    class Frozen(FeedForward):
        def train(self, mode=True, freeze=False):
            return super().train(mode and not freeze)

    assert not attnops.optimize(Frozen()).train(True, freeze=True).training


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_a_sparse_weight_and_a_bias_that_broadcasts_get_the_stock_layer():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(3))).eval()
    model[0].weight = nn.Parameter(model[0].weight.detach().to_sparse_csr())
    model[1].bias = nn.Parameter(torch.randn(1, 32))
    model[2].bias = nn.Parameter(torch.randn(1))
    expected = infer(model, X[0])
    assert_same(infer(attnops.optimize(model, "int8"), X[0]), expected)


def test_a_spectral_norm_in_multihead_attention_takes_the_stock_steps():
    stock = nn.MultiheadAttention(32, 4)
    parametrizations.spectral_norm(stock.out_proj).parametrizations.weight.original.data.normal_()
    assert_same(*(model(X, X, X) for model in pair(stock)))
