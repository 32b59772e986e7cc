"""What each rank of test_dtensor.py runs: sharded calls, against the same calls whole."""

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import attnops


def with_gradients(function, inputs):
    results = [
        x.full_tensor() if isinstance(x, DTensor) else x for x in tree_leaves(function(*inputs))
    ]
    gradients = torch.autograd.grad(sum(x.sin().sum() for x in results), inputs)
    return results + [x.full_tensor() if isinstance(x, DTensor) else x for x in gradients]


def check_every_operator_with_the_query_sharded_on_each_axis(mesh):
    from samples import make_samples  # which needs the operators as it is imported

    for sample in make_samples(torch.float64).values():
        sample.kwargs.pop("dropout_p", None)
        function, inputs = sample.as_function()
        expected = with_gradients(function, inputs)
        for axis in range(inputs[0].dim()):
            places = [Shard(axis)] + [Replicate()] * (len(inputs) - 1)
            sharded = [distribute_tensor(x, mesh, [p]) for x, p in zip(inputs, places, strict=True)]
            assert_close(with_gradients(function, sharded), expected)


def check_that_shards_of_samples_or_heads_stay_where_they_are(mesh):
    shapes = [(3, 4, 5, 8), (3, 2, 6, 8), (3, 2, 6, 8)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def attend(*given):
        return attnops.attention(*given, is_causal=True, enable_gqa=True)

    for place in (Shard(0), Shard(1)):
        sharded = [distribute_tensor(x, mesh, [place]) for x in inputs]
        with CommDebugMode() as messages:
            out = attend(*sharded)
            gradients = torch.autograd.grad(out, sharded, out)
        assert messages.get_total_counts() == 0
        assert {x.placements for x in (out, *gradients)} == {(place,)}
        assert_close(with_gradients(attend, sharded), with_gradients(attend, inputs))
        with torch.inference_mode():
            assert_close(attend(*sharded).to_local(), out.to_local())
        if torch.__version__ < "2.14":  # whose own attention refuses a DTensor on the CPU
            continue
        with attnops.activated():
            torch.nn.functional.scaled_dot_product_attention(*[sharded[1]] * 3)
        assert attnops.activation_counts(reset=True) == (1, {})


def check_that_each_shard_has_its_own_dropout_mask(mesh):
    x = distribute_tensor(torch.ones(2, 1, 16, 4), mesh, [Shard(0)])
    value = x.clone().requires_grad_()
    out = attnops.attention(x, x, value, dropout_p=0.5).full_tensor()
    assert not torch.equal(*out)
    # The output is linear in the values, so their gradient must give it back.
    (gradient,) = torch.autograd.grad(out.sum(), value)
    assert_close(gradient.full_tensor().sum((1, 2, 3)), out.sum((1, 2, 3)))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check(init_device_mesh("cpu", (dist.get_world_size(),)))
            print("passed")
    dist.destroy_process_group()
