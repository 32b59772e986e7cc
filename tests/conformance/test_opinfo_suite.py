"""PyTorch's own samples for attention, given unchanged to attnops.attention and to the switch."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves

import attnops

(OPINFO,) = (op for op in op_db if op.name == "nn.functional.scaled_dot_product_attention")
DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


@sdpa_kernel(SDPBackend.MATH)
def plain_attention(*inputs, **options):
    return torch.nn.functional.scaled_dot_product_attention(*inputs, **options)


def in_float64(x):
    if isinstance(x, torch.Tensor) and x.is_floating_point():
        return x.detach().double().requires_grad_(x.requires_grad)
    return x


def with_gradients(attend, sample, **changes):
    inputs, options = (sample.input, *sample.args), sample.kwargs | changes
    output = attend(*inputs, **options)
    leaves = [x for x in (*inputs, *options.values()) if getattr(x, "requires_grad", False)]
    cotangent = (torch.arange(output.numel()) % 7 - 3).view(output.shape).to(output.dtype)
    return [output, *torch.autograd.grad(output, leaves, cotangent)]


def largest(x):
    return x.abs().max().item() if x.numel() else 0


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_samples_meet_the_accuracy_rule(dtype):
    """Dropout is off, since our masks are not PyTorch's. See docs/reference/operators.md."""
    samples = list(OPINFO.sample_inputs("cpu", dtype, requires_grad=True))
    assert len(samples) >= 15
    floor = torch.finfo(dtype).eps * (4 if dtype.itemsize == 2 else 64)
    for sample in samples:
        ours = with_gradients(attnops.attention, sample, dropout_p=0.0)
        plain = with_gradients(plain_attention, sample, dropout_p=0.0)
        exact = with_gradients(plain_attention, sample.transform(in_float64), dropout_p=0.0)
        for index, (got, rough, right) in enumerate(zip(ours, plain, exact, strict=True)):
            allowed = (3 if index else 2) * largest(rough - right) + floor * largest(right)
            assert got.dtype == dtype
            assert_close(
                got.double(), right, rtol=0, atol=allowed, msg=lambda m, s=sample: f"{m}\n{s}"
            )


def test_samples_with_dropout_have_right_gradients():
    samples = OPINFO.sample_inputs("cpu", torch.float64, requires_grad=True)
    dropping = [sample for sample in samples if sample.kwargs.get("dropout_p")]
    assert dropping
    for sample in dropping:

        def attend(*inputs, options=sample.kwargs):
            with torch.random.fork_rng():
                torch.manual_seed(0)
                return attnops.attention(*inputs, **options)

        assert torch.autograd.gradcheck(attend, (sample.input, *sample.args), fast_mode=True)


def off_and_on(run):
    """Each is the results, then the gradients of the leaves that `run` returns beside them."""

    def once():
        results, leaves = run()
        results = [x for x in tree_leaves(results) if x is not None]
        tracked = [x.sin().sum() for x in results if x.requires_grad]
        return results, torch.autograd.grad(tracked, leaves) if tracked else ()

    return once(), attnops.activated()(once)()


def test_samples_give_native_s_results_through_the_switch():
    samples = list(OPINFO.sample_inputs("cpu", torch.float64, requires_grad=True))
    attnops.activation_counts(reset=True)
    for sample in samples:
        inputs, options = (sample.input, *sample.args), sample.kwargs | {"dropout_p": 0.0}
        off, on = off_and_on(lambda x=inputs, options=options: (OPINFO(*x, **options), x))
        assert_close(on, off)
        assert on[0][0].stride() == off[0][0].stride()
    assert attnops.activation_counts() == (len(samples), {})


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("need_weights", [False, True])
def test_the_attention_module_s_samples_through_the_switch(mode, need_weights):
    (info,) = (each for each in module_db if each.module_cls is torch.nn.MultiheadAttention)
    is_training = mode == "train"
    samples = info.module_inputs_func(
        info, device="cpu", dtype=torch.float64, requires_grad=is_training, training=is_training
    )
    attnops.activation_counts(reset=True)
    for sample in samples:
        built, called = sample.constructor_input, sample.forward_input
        module = info.module_cls(*built.args, **built.kwargs).double().train(is_training)

        @torch.set_grad_enabled(is_training)
        def run(module=module, called=called):
            results = module(*called.args, **called.kwargs | {"need_weights": need_weights})
            return results, list(module.parameters())

        assert_close(*off_and_on(run), equal_nan=True)
    taken, passed = attnops.activation_counts()
    assert passed == {}
    assert need_weights or taken == len(samples) > 0
