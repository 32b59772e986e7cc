"""torch.func and forward mode, against plain autograd on one sample at a time."""

import pytest
import torch
from samples import SAMPLE_NAMES, make_samples
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

# PyTorch warns where it loops over an operator that has no batching rule.
pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")

each_sample = pytest.mark.parametrize("name", SAMPLE_NAMES)
DROPPING = [name for name, x in make_samples(torch.float64).items() if "dropout_p" in x.kwargs]
ops = torch.ops.attnops


def function_of(name, dropout=True):
    """Every call draws the same dropout mask."""
    sample = make_samples(torch.float64)[name]
    if not dropout:
        sample.kwargs.pop("dropout_p", None)
    function, inputs = sample.as_function()

    def seeded(*tensors):
        torch.default_generator.manual_seed(2)
        # max_scores has no derivative, though it does change with the inputs.
        return function(*tensors)[:2] if name == "flex" else function(*tensors)

    return seeded, tuple(x.detach() for x in inputs)


def loss_of(function):
    return lambda *inputs: sum(x.sin().sum() for x in tree_leaves(function(*inputs)))


def by_autograd(loss, inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(loss(*leaves), leaves)


def stacked(results):
    return tree_map(lambda *parts: torch.stack(parts), *results)


def kernel_calls(run):
    """Those of the innermost level, which allocate the results."""
    with torch.profiler.profile() as profile:
        run()
    return [
        sum(
            event.name in (f"attnops::{name}", f"attnops::_graph{name}")
            and all(child.name != event.name for child in event.cpu_children)
            for event in profile.events()
        )
        for name in ("_attention", "_attention_backward")
    ]


@each_sample
@pytest.mark.parametrize("records", [True, False])
def test_grad_and_jacrev(name, records):
    function, inputs = function_of(name)
    every = tuple(range(len(inputs)))
    gradients = by_autograd(loss_of(function), inputs)
    jacobian = torch.autograd.functional.jacobian(function, inputs)
    assert_close(torch.autograd.functional.jacobian(function, inputs, vectorize=True), jacobian)
    with torch.set_grad_enabled(records):
        assert_close(func.grad(loss_of(function), every)(*inputs), gradients)
        assert_close(func.jacrev(function, every)(*inputs), jacobian)


@each_sample
def test_forward_mode(name):
    function, inputs = function_of(name)
    jacobian = func.jacfwd(function, tuple(range(len(inputs))), randomness="same")(*inputs)
    assert_close(jacobian, torch.autograd.functional.jacobian(function, inputs))
    leaves = [x.requires_grad_() for x in inputs]
    only_forward = {"check_forward_ad": True, "check_backward_ad": False, "fast_mode": True}
    assert gradcheck(function, leaves, **only_forward)
    assert gradgradcheck(function, leaves, check_fwd_over_rev=True, fast_mode=True)


@each_sample
def test_every_way_to_a_hessian_agrees_with_finite_differences(name):
    function, inputs = function_of(name)
    sizes = [x.numel() for x in inputs]

    def loss(flat):
        parts = (part.view(x.shape) for part, x in zip(flat.split(sizes), inputs, strict=True))
        return loss_of(function)(*parts)

    point = torch.cat([x.flatten() for x in inputs])
    step = 1e-6 * torch.randn_like(point)
    (ahead,), (behind,) = by_autograd(loss, [point + step]), by_autograd(loss, [point - step])

    def jacfwd(inner):
        return func.jacfwd(inner, randomness="same")

    ways = [jacfwd(func.jacrev(loss)), func.jacrev(func.jacrev(loss)), func.jacrev(jacfwd(loss))]
    for way in ways + ([] if name in DROPPING else [func.hessian(loss)]):
        assert_close(way(point) @ step, (ahead - behind) / 2, rtol=1e-5, atol=1e-12)


@each_sample
@pytest.mark.parametrize("varying", ["all", "first", "last"])
@pytest.mark.parametrize("dropout", [False, True])
def test_per_sample_results_and_gradients(name, varying, dropout):
    function, inputs = function_of(name, dropout)
    every = tuple(range(len(inputs)))
    chosen = {"all": every, "first": every[:1], "last": every[-1:]}[varying]
    axes = tuple(1 if n in chosen else None for n in every)
    rows = [[x + n * torch.randn_like(x) for n in range(3)] for x in inputs]
    samples = [[rows[n][v] if n in chosen else inputs[n] for n in every] for v in range(3)]
    whole = [torch.stack(rows[n], 1) if n in chosen else inputs[n] for n in every]

    results = func.vmap(function, axes, randomness="same")(*whole)
    assert_close(results, stacked([function(*sample) for sample in samples]))
    per_sample = func.vmap(func.grad(loss_of(function), every), axes, randomness="same")
    expected = stacked([by_autograd(loss_of(function), sample) for sample in samples])
    assert_close(per_sample(*whole), expected)
    if not dropout and name not in ("flex", "merge", "weights_mean_additive"):
        assert kernel_calls(lambda: per_sample(*whole)) == [1, 1]


@pytest.mark.parametrize("name", DROPPING)
def test_each_sample_can_have_its_own_dropout_mask_in_one_call(name):
    function, inputs = function_of(name)
    every = tuple(range(len(inputs)))
    whole = [x.expand(3, *x.shape).clone().requires_grad_() for x in inputs]
    mapped = func.vmap(function, randomness="different")
    out = tree_leaves(mapped(*whole))[0]
    assert not torch.allclose(out[0], out[1])
    assert gradcheck(mapped, whole, fast_mode=True)
    per_sample = func.vmap(func.grad(loss_of(function), every), randomness="different")
    assert_close(per_sample(*whole), by_autograd(loss_of(mapped), whole))
    assert name == "flex" or kernel_calls(lambda: per_sample(*whole)) == [1, 1]
    with pytest.raises(RuntimeError, match='needs vmap\'s randomness="same"'):
        func.vmap(lambda *x: func.jvp(function, x, x), randomness="different")(*whole)


def test_vmap_s_randomness_applies_to_inputs_that_do_not_vary():
    x = torch.randn(2, 6, 4)

    def attend(_):
        return ops.attention(x, x, x, None, 0.5)

    assert not torch.equal(*func.vmap(attend, randomness="different")(torch.ones(2)))
    assert torch.equal(*func.vmap(attend, randomness="same")(torch.ones(2)))
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(attend)(torch.ones(2))


@pytest.mark.parametrize("learns", [False, True])
def test_lengths_and_masks_may_vary_by_sample(learns):
    x, table = torch.randn(3, 2, 2, 5, 4).double(), torch.randn(1, 3).double()
    lengths, masks = torch.randint(6, (3, 2)), torch.rand(3, 5, 5) > 0.3

    def loss(x, table, lengths, mask):
        options = {"relative_bias": table, "key_lengths": lengths, "align_end": True}
        return ops.attention(x, x, x, mask, **options).sin().sum()

    gradient = func.grad(loss, (0, 1) if learns else 0)
    per_sample = func.vmap(gradient, (0, None, 0, 0))
    expected = stacked([gradient(x[v], table, lengths[v], masks[v]) for v in range(3)])
    assert_close(per_sample(x, table, lengths, masks), expected)
    assert kernel_calls(lambda: per_sample(x, table, lengths, masks)) == [1, 3 if learns else 1]


@pytest.mark.parametrize("count", [0, 1, 2])
def test_nested_vmaps_of_any_size_on_two_axes(count):
    query, key = torch.randn(count, 4, 3), torch.randn(2, 5, 3)
    gradient = func.grad(lambda q, k: ops.attention(q, k, k).sin().sum(), 1)
    actual = func.vmap(func.vmap(gradient, (None, 0)), (0, None))(query, key)
    assert actual.shape == (count, 2, 5, 3)
    for row, q in zip(actual, query, strict=True):
        assert_close(row, torch.stack([gradient(q, k) for k in key]))


def test_an_error_under_vmap_describes_one_sample():
    with pytest.raises(RuntimeError, match=r"key must have query's last size, 3, got \[5, 2\]"):
        func.vmap(ops.attention)(torch.ones(7, 4, 3), torch.ones(7, 5, 2), torch.ones(7, 5, 2))


def test_a_second_derivative_under_hooks_on_saved_tensors():
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        assert gradgradcheck(lambda x: ops.attention(x, x, x), [x])


def test_per_sample_gradients_compile():
    per_sample = func.vmap(func.grad(lambda x: ops.attention(x, x, x, None, 0.0, True).sin().sum()))
    x = torch.randn(3, 2, 5, 4)
    assert_close(torch.compile(per_sample, fullgraph=True, backend="aot_eager")(x), per_sample(x))
