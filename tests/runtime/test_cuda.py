"""How the CUDA kernels sit in PyTorch's runtime. Their accuracy is tested in C++."""

from typing import Any

import pytest
import torch
from samples import EveryOperator, every_operator_inputs, outputs_and_gradients
from torch import Tensor
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ops = torch.ops.attnops


def inputs_on(device: str) -> list[Tensor]:
    torch.manual_seed(0)
    return [
        x.detach().to(device).requires_grad_(x.requires_grad) for x in every_operator_inputs(3, 70)
    ]


def test_a_side_stream_orders_the_kernels_after_their_inputs() -> None:
    x, bias, starts = inputs_on("cuda")
    expected = [y.detach() for y in outputs_and_gradients(EveryOperator(), x, bias, starts)]
    late = torch.full_like(x, torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(x.detach()).requires_grad_()
        actual = outputs_and_gradients(EveryOperator(), late, bias, starts)
    torch.cuda.synchronize()
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_tensors_choose_the_device() -> None:
    first, second = (
        outputs_and_gradients(EveryOperator(), *inputs_on(f"cuda:{n}")) for n in (0, 1)
    )
    assert torch.cuda.current_device() == 0
    assert_close(first, second, check_device=False)


# Capture fails on any wait for the device, and on memory from outside PyTorch's allocator.
# The second size takes tensor cores, split keys and more than 48 KiB of shared memory.
@pytest.mark.parametrize(
    ("length", "dim", "dtype"), [(70, 4, torch.float32), (600, 128, torch.bfloat16)]
)
def test_a_graph_captures_every_operator_and_replays_it_with_new_dropout(
    length: int, dim: int, dtype: torch.dtype
) -> None:
    x = torch.randn(2, 2, length, dim, dtype=dtype, device="cuda", requires_grad=True)
    bias = torch.randn(2, 5, device="cuda", requires_grad=True)
    starts = torch.arange(3, device="cuda") * length

    def step() -> Tensor:
        loss = sum(output.square().sum() for output in EveryOperator()(x, bias, starts))
        return torch.autograd.grad(loss, [x, bias])[0]

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.manual_seed(1)
        eager = step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    torch.manual_seed(1)
    graph.replay()
    assert_close(replayed, eager, rtol=0, atol=0)
    graph.replay()
    assert not replayed.equal(eager)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_lowers_the_inputs(dtype: torch.dtype) -> None:
    x, bias, _ = inputs_on("cuda")
    with torch.autocast("cuda", dtype):
        actual = ops.attention(x, x, x, relative_bias=bias)
    low = x.to(dtype)
    assert_close(actual, ops.attention(low, low, low, relative_bias=bias), rtol=0, atol=0)


def dropped_weights(seed: Tensor) -> Tensor:
    zeros = seed.new_zeros(2, 3, 70, 70, dtype=torch.float16)
    arguments: dict[str, Any] = {
        argument.name: {"bool": False, "int": 0}.get(str(argument.type))
        for argument in ops._attention.default._schema.arguments
    }
    arguments |= {"op": "attention", "score": "dot", "dropout_p": 0.3, "seed": seed}
    arguments |= {"query": zeros, "key": zeros, "value": torch.eye(70).to(zeros)}
    return ops._attention(**arguments)[0] == 0


def test_one_seed_gives_one_dropout_mask_on_both_devices() -> None:
    seed = torch.tensor([0x123456789ABCDEF])
    assert_close(dropped_weights(seed.cuda()).cpu(), dropped_weights(seed))


@pytest.mark.skipif(not torch.distributed.is_nccl_available(), reason="PyTorch has no NCCL")
def test_a_ring_of_one_rank_runs_on_nccl() -> None:
    x, bias, _ = inputs_on("cuda")
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        options = {"is_causal": True, "relative_bias": bias}
        name = torch.distributed.distributed_c10d._get_default_group().group_name
        actual, expected = (
            (out, *torch.autograd.grad(out.square().sum(), [x, bias]))
            for out in (
                ops._ring_attention(x, x, x, **options, group_name=name, zigzag=False),
                ops.attention(x, x, x, **options),
            )
        )
    finally:
        torch.distributed.destroy_process_group()
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
