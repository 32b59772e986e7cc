"""PyTorch's own samples for scaled_dot_product_attention, given to attnops.attention unchanged."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db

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
    """Dropout is off, since our masks are not PyTorch's. The rule is in docs/operators.md."""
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
