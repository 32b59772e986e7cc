"""torch.compile and torch.export, with sizes that stay symbolic."""

import io
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from samples import (
    SAMPLE_NAMES,
    EveryOperator,
    every_operator_inputs,
    make_samples,
    outputs_and_gradients,
)
from skips import in_full
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten


@pytest.fixture(autouse=True)
def _compile_afresh_and_only_once() -> Iterator[None]:
    """Caches on disk know nothing of a rebuilt library, and a recompilation is a failure."""
    torch.compiler.reset()
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(fx_graph_cache=False, fallback_random=True),
    ):
        yield


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_new_sizes_need_no_recompilation(backend: str) -> None:
    compiled = torch.compile(EveryOperator(), fullgraph=True, dynamic=True, backend=backend)
    # The first sizes are all different, since the compiler takes equal sizes for one symbol.
    for batch, length in [(6, 9), (3, 6), (2, 70)]:
        inputs = every_operator_inputs(batch, length)
        assert_close(
            outputs_and_gradients(compiled, *inputs),
            outputs_and_gradients(EveryOperator(), *inputs),
            rtol=1e-4,
            atol=1e-4,
        )


@pytest.mark.parametrize("name", SAMPLE_NAMES)
def test_every_argument_compiles(name: str) -> None:
    function, inputs = make_samples(torch.float32)[name].as_function()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(outputs_and_gradients(compiled, *inputs), outputs_and_gradients(function, *inputs))


def test_a_growing_cache_needs_no_recompilation() -> None:
    def step(query: Tensor, cache: Tensor, position: int) -> Any:
        return torch.ops.attnops.attention(
            query, cache, cache, is_causal=True, enable_gqa=True, query_offset=position
        )

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in [11, 12, 300]:
        inputs = torch.randn(3, 4, 1, 8), torch.randn(3, 2, length, 8), length - 2
        assert_close(compiled(*inputs), step(*inputs))


def test_identical_dropout_calls_differ() -> None:
    def twins(x: Tensor) -> Any:
        attention = torch.ops.attnops.attention
        return attention(x, x, x, None, 0.5), attention(x, x, x, None, 0.5)

    compiled = torch.compile(twins, fullgraph=True)
    x = torch.randn(2, 8, 4)
    with torch._inductor.config.patch(fallback_random=False):
        first, second = compiled(x)
        assert not torch.equal(first, second)
        assert not torch.equal(first, compiled(x)[0])


def test_autocast_compiles() -> None:
    # Eager mode's cache would cast x once, and so sum its three gradients in bfloat16.
    @torch.autocast("cpu", torch.bfloat16, cache_enabled=False)
    def attention(x: Tensor, mask: Tensor) -> Any:
        return torch.ops.attnops.attention(x, x, x, mask)

    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    inputs = [torch.randn(2, 5, 5, requires_grad=True) for _ in range(2)]
    assert_close(
        outputs_and_gradients(compiled, *inputs), outputs_and_gradients(attention, *inputs)
    )


@pytest.mark.parametrize("decomposed", [False, True])
def test_exported_program_takes_new_sizes(decomposed: bool) -> None:
    batch, length = torch.export.Dim("batch", min=2), torch.export.Dim("length", min=4)
    program = torch.export.export(
        EveryOperator(),
        every_operator_inputs(3, 7),
        dynamic_shapes=({0: batch, 2: length}, None, {0: batch + 1}),
    )
    if decomposed:
        program = program.run_decompositions()
    saved = io.BytesIO()
    torch.export.save(program, saved)
    saved.seek(0)
    loaded = torch.export.load(saved).module()

    inputs = every_operator_inputs(5, 30)
    assert_close(
        outputs_and_gradients(loaded, *inputs), outputs_and_gradients(EveryOperator(), *inputs)
    )


@pytest.mark.parametrize("name", [in_full(x) if n % 3 else x for n, x in enumerate(SAMPLE_NAMES)])
def test_compiled_autograd_follows_an_eager_forward(name: str) -> None:
    function, inputs = make_samples(torch.float32)[name].as_function()
    expected = outputs_and_gradients(function, *inputs)[-len(inputs) :]
    torch.manual_seed(1)
    loss = sum(output.double().square().sum() for output in tree_flatten(function(*inputs))[0])
    with torch._dynamo.config.patch(compiled_autograd=True, error_on_recompile=False):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    assert torch._dynamo.utils.counters["compiled_autograd"].pop("captures") == 1
    assert_close([x.grad for x in inputs], expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_memory_budget_keeps_the_dropout_mask(backend: str) -> None:
    """With one-hot values, the output is the dropped weights themselves."""

    def attend(x: Tensor, value: Tensor) -> Any:
        return torch.ops.attnops.attention(x, x, value, None, 0.5)

    x, value = torch.randn(1, 2, 32, 8), torch.eye(32).repeat(1, 2, 1, 1).requires_grad_()
    with (
        torch._functorch.config.patch(activation_memory_budget=0.99),
        torch._inductor.config.patch(fallback_random=False),
    ):
        weights = torch.compile(attend, fullgraph=True, backend=backend)(x, value)
        weights.sum().backward()
    assert_close(value.grad[..., 0], weights.sum(2))
