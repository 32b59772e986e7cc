"""Every rank runs these tests in step, on the same seeds. test_ring.py starts them."""

import copy
import datetime
import os
import random

import pytest
import torch
import torch.distributed as dist
from kernel_calls import KernelCalls
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import attnops
from attnops.distributed import ring_attention, slice_positions

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
several_ranks = pytest.mark.skipif(RANKS == 1, reason="needs several ranks")


@pytest.fixture(scope="module", autouse=True)
def _group():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    yield
    dist.destroy_process_group()


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def summed(tensor):
    dist.all_reduce(tensor := tensor.clone())
    return tensor


def own_positions(lengths, layout):
    """As the manual defines the layouts."""
    owners = [
        rank for rank, n in enumerate(lengths) for _ in range(n // 2 if layout == "zigzag" else n)
    ]
    for rank in reversed(range(RANKS)):
        owners += [rank] * (lengths[rank] - owners.count(rank))
    return torch.tensor([p for p, owner in enumerate(owners) if owner == RANK], dtype=torch.long)


def results(attend, inputs, options, out_gradient):
    output = attend(*inputs, **options)
    leaves = [x for x in (*inputs, *options.values()) if getattr(x, "requires_grad", False)]
    return [output, *torch.autograd.grad(output, leaves, out_gradient.to(output.dtype))]


def ring_and_whole(inputs, options, layout, query_lengths, key_lengths, dtype=torch.float64):
    """The output and the gradients from the ring, and this rank's part of a single process's."""
    rows = [own_positions(n, layout) for n in (query_lengths, key_lengths, key_lengths)]
    out_gradient = torch.randn(*inputs[0].shape[:3], inputs[2].size(3)).to(dtype)
    slices = [x[:, :, own].to(dtype) for x, own in zip(inputs, rows, strict=True)]
    ring = results(
        ring_attention, slices, options | {"layout": layout}, out_gradient[:, :, rows[0]]
    )
    whole = results(attnops.attention, inputs, options, out_gradient)
    rows = [rows[0]] + [own for x, own in zip(inputs, rows, strict=True) if x.requires_grad]
    sliced = len(rows)
    return (
        ring[:sliced] + [summed(gradient) for gradient in ring[sliced:]],
        [x[:, :, own] for x, own in zip(whole, rows, strict=False)] + whole[sliced:],
    )


@pytest.mark.parametrize("seed", range(200))
def test_random_options_match_a_single_process(seed):
    pick = random.Random(seed).choice
    query_lengths = [pick([0, 1, 2, 7, 16, 61]) for _ in range(RANKS)]
    key_lengths = pick([query_lengths, [pick([0, 1, 5, 12, 70]) for _ in range(RANKS)]])
    key_heads, value_heads = pick([(6, 6), (2, 2), (1, 1), (2, 3)])
    inputs = [
        leaf(2, sum(query_lengths), 6, 5).transpose(1, 2),
        leaf(2, key_heads, sum(key_lengths), 5),
        leaf(2, value_heads, sum(key_lengths), 3),
    ]
    for frozen in pick([[], [], [0], [1], [1, 2]]):
        inputs[frozen] = inputs[frozen].detach()
    score = pick(["dot", "cosine", "additive"])
    options = {
        "score": score,
        "score_weight": leaf(6, 5) if score == "additive" else None,
        "enable_gqa": True,
        "is_causal": pick([False, True]),
        "scale": pick([None, -0.7]),
        "softcap": pick([None, None, 2.0]),
        "window_left": pick([None, None, 0, 3, 20]),
        "window_right": pick([None, None, 0, 9]),
        "align_end": pick([False, True]),
        "query_offset": pick([0, 0, -4, 6]),
        "relative_bias": pick([None, leaf(6, 21)]),
        "alibi_slopes": pick([None, torch.rand(6)]),
    }
    layout = pick(["contiguous", "zigzag"])
    ring, whole = ring_and_whole(inputs, options, layout, query_lengths, key_lengths)
    assert_close(ring, whole, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_narrower_dtypes_stay_within_the_accuracy_rule_s_floor(dtype):
    lengths = [300, 37, 150][:RANKS]
    inputs = [leaf(1, 2, sum(lengths), 32, dtype=dtype).double() for _ in range(3)]
    ring, whole = ring_and_whole(inputs, {"is_causal": True}, "zigzag", lengths, lengths, dtype)
    floor = torch.finfo(dtype).eps * (4 if dtype.itemsize == 2 else 64)
    for got, right in zip(ring, whole, strict=True):
        assert got.dtype == dtype
        assert_close(got.double(), right, rtol=0, atol=floor * right.abs().max().item())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_values_with_a_mean_leave_a_bias_s_gradient_accurate(dtype):
    lengths = [1024 // RANKS] * RANKS
    inputs = [leaf(1, 2, sum(lengths), 64, dtype=dtype).add(mean).double() for mean in (0, 0, 4)]
    options = {"relative_bias": leaf(2, 65, dtype=torch.float32)}
    ring, whole = ring_and_whole(inputs, options, "contiguous", lengths, lengths, dtype)
    assert ring[0].dtype == dtype
    floor = 4 * torch.finfo(dtype).eps * whole[-1].abs().max().item()
    assert_close(ring[-1], whole[-1], rtol=0, atol=floor)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("score", ["dot", "cosine", "additive"])
@pytest.mark.parametrize("mean", [0, 3])
def test_only_inputs_with_a_mean_pay_for_an_accurate_query_gradient(dtype, score, mean):
    lengths = [1024, 0, 512][:RANKS]
    means = (0, 0 if score == "additive" else mean, mean)
    inputs = [leaf(1, 1, sum(lengths), 32, dtype=dtype).add(each).double() for each in means]
    options = {"score": score, "score_weight": None}
    if score == "additive":
        options["score_weight"] = torch.randn(32) / 6
    with KernelCalls() as seen:
        ring, whole = ring_and_whole(inputs, options, "contiguous", lengths, lengths, dtype)
    ran_again = any(call["query"].dtype == torch.float32 for call in seen.calls)
    assert ran_again == (mean > 0 and lengths[RANK] > 0)
    if lengths[RANK] > 0:
        floor = 4 * torch.finfo(dtype).eps * whole[1].abs().max().item()
        assert_close(ring[1].double(), whole[1], rtol=0, atol=floor)


def test_huge_scores_give_one_hot_weights_and_right_gradients():
    lengths = [20] * RANKS
    inputs = [
        leaf(1, 2, 20 * RANKS, 24, dtype=torch.float32).mul(s).double() for s in (1e4, 1e4, 1)
    ]
    ring, whole = ring_and_whole(inputs, {}, "contiguous", lengths, lengths, torch.float32)
    assert all(x.isfinite().all() for x in ring)
    assert_close([ring[0], ring[3]], [whole[0].float(), whole[3].float()])


def test_dropout_differs_between_blocks_and_backward_repeats_it():
    """With one-hot values, the output is the dropped weights themselves."""
    zeros = torch.zeros(1, 1, 64, 1, dtype=torch.float64)
    value = torch.eye(64 * RANKS, dtype=torch.float64).chunk(RANKS)[RANK][None, None]
    weights = ring_attention(zeros, zeros, value.requires_grad_(), dropout_p=0.25, layout="zigzag")
    (gradient,) = torch.autograd.grad(weights.sum(), value)
    assert_close(gradient[0, 0, :, 0], summed(weights.detach()[0, 0].sum(0)).chunk(RANKS)[RANK])
    assert (weights == 0).double().mean().item() == pytest.approx(0.25, abs=0.03)
    tiles = [None] * RANKS
    dist.all_gather_object(tiles, (weights == 0).view(2, 32, -1, 32).transpose(1, 2).flatten(0, 1))
    assert len(torch.cat(tiles).unique(dim=0)) == 4 * RANKS**2


class Traffic(KernelCalls):
    """Also counts the elements that this rank sends to each rank."""

    def __init__(self):
        super().__init__()
        self.sent = [0] * RANKS

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.c10d.send.default:
            self.sent[args[2]] += args[0][0].numel()
        return super().__torch_dispatch__(operator, types, args, kwargs)


def test_only_keys_within_reach_are_sent():
    x = leaf(1, 1, 50, 1)
    with Traffic() as forward:
        output = ring_attention(x, x, x, window_left=7, window_right=3)
    with Traffic() as backward:
        output.sum().backward()
    assert forward.sent == [{RANK + 1: 2 * 7, RANK - 1: 2 * 3}.get(r, 0) for r in range(RANKS)]
    assert backward.sent == [2 * (7 + 3) * (abs(r - RANK) == 1) for r in range(RANKS)]


def test_zigzag_gives_every_rank_the_same_causal_work():
    x = leaf(1, 1, 40, 1)
    with KernelCalls() as spy:
        ring_attention(x, x, x, is_causal=True, layout="zigzag")
    pairs = sum(
        torch.ones(call["query"].size(2), call["key"].size(2)).tril(call["query_offset"]).sum()
        for call in spy.calls
    )
    assert pairs * RANKS == 40 * RANKS * (40 * RANKS + 1) / 2


def test_only_the_rank_s_own_slice_is_kept_for_backward():
    x, saved = leaf(1, 1, 50, 8), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.numel()) or t, lambda t: t
    ):
        ring_attention(x, x, x)
    assert sum(saved) == 4 * x.numel() + 2 * 50


@several_ranks
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"is_causal": True}, "agree on is_causal, got false on rank 0 and true on rank 1"),
        ({"window_left": 3}, "agree on window_left, got None on rank 0 and 3 on rank 1"),
        ({"layout": "zigzag"}, "agree on layout"),
        ({"relative_bias": torch.ones(2, 3)}, "agree on relative_bias"),
        ({"value": torch.ones(1, 2, 4, 9)}, r"agree on value, got \[1, 2, length, 8\] Float"),
        ({"key": torch.ones(1, 2, 4, 8, requires_grad=True)}, "with a gradient on rank 1"),
        ({"key": torch.ones(1, 2, 4, 7)}, r"ring_attention: key.*7.*\(on rank 1\)"),
        ({"query": torch.ones(4, 8)}, r"query must be \(B, H, length, D\), got \[4, 8\]"),
        ({"score": "x" * 5000}, "score must be"),
        (
            dict.fromkeys(["query", "key", "value"], torch.ones(1, 2, 4, 8, device="meta")),
            r"a kind of device that the group serves, got meta \(on rank 1\)",
        ),
    ],
)
def test_every_rank_hears_of_a_bad_or_different_call(change, message):
    call = dict.fromkeys(["query", "key", "value"], torch.ones(1, 2, 4, 8))
    with pytest.raises(RuntimeError, match=message):
        ring_attention(**call | (change if RANK == 1 else {}))
    assert_close(ring_attention(**call), call["value"])


def test_a_second_derivative_is_refused():
    x = leaf(1, 1, 4, 2)
    with pytest.raises(RuntimeError, match="create_graph must be false"):
        torch.autograd.grad(ring_attention(x, x, x).sum(), x, create_graph=True)


@several_ranks
def test_a_group_of_some_ranks():
    members = [RANKS - 2, RANKS - 1]
    group, x = dist.new_group(members), leaf(1, 1, 9, 4)
    if RANK not in members:
        with pytest.raises(ValueError, match="group must include this rank"):
            ring_attention(x, x, x, group=group)
        return
    own = slice_positions(9, members.index(RANK), 2)
    expected = attnops.attention(x, x, x, is_causal=True)[:, :, own]
    assert_close(ring_attention(*[x[:, :, own]] * 3, group=group, is_causal=True), expected)


def test_autocast_checkpointing_and_compilation():
    x = leaf(1, 2, 6, 4, dtype=torch.float32) + RANK

    def layer(x):
        return ring_attention(x, x.cos(), x, is_causal=True).sin()

    expected = results(layer, [x], {}, x)
    assert_close(results(lambda x: checkpoint(layer, x, use_reentrant=False), [x], {}, x), expected)
    assert_close(results(torch.compile(layer, backend="aot_eager"), [x], {}, x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16


def test_distributed_data_parallel_matches_one_process_on_the_joined_batch():
    alone = torch.nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, dtype=torch.float64)
    models = [
        torch.nn.parallel.DistributedDataParallel(attnops.convert(copy.deepcopy(alone))),
        alone,
    ]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
    for joined in torch.randn(3, 2 * RANKS, 5, 8, dtype=torch.float64):
        batches = joined.chunk(RANKS)[RANK], joined
        for model, optimizer, batch in zip(models, optimizers, batches, strict=True):
            optimizer.zero_grad()
            (model(batch) - batch.sin()).square().mean().backward()
            optimizer.step()
    assert_close(models[0].module.state_dict(), alone.state_dict())
