"""FlashAttention's functions, against the formula that its documentation gives, in float64."""

import inspect
import itertools
import re

import pytest
import torch
from torch.nn.attention import varlen as stock
from torch.testing import assert_close

import attnops
from attnops import flash_attn as flash

HEADS, KEY_HEADS, DEPTH = 4, 2, 6
SLOPES = torch.tensor([0.5, 0.25, 0.1, 0.0])
OPTIONS = [
    {},
    {"causal": True},
    {"window_size": (2, 1), "softmax_scale": 0.3},
    {"window_size": [-1, 2], "softcap": 1.5},
    {"causal": True, "window_size": (3, 5), "alibi_slopes": SLOPES},
]
options_cases = pytest.mark.parametrize("options", OPTIONS, ids=lambda o: "-".join(o) or "plain")


def leaf(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def formula(
    q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None
):
    """One sequence, (length, H, D). Gives its output, and its lse as (H, length)."""
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) * (softmax_scale or q.size(2) ** -0.5)
    if softcap > 0:
        scores = softcap * (scores / softcap).tanh()
    ahead = torch.arange(len(k)) - (torch.arange(len(q))[:, None] + len(k) - len(q))
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.double()[:, None, None] * ahead.abs()
    left, right = window_size[0], 0 if causal else window_size[1]
    is_seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
    weights = scores.exp() * is_seen
    sums = weights.sum(2, keepdim=True)
    out = torch.einsum("hij,jhd->ihd", weights / sums.where(sums > 0, 1), v)
    return out, sums.squeeze(2).detach().log()


def assert_same_with_gradients(found, expected, inputs):
    assert found.is_contiguous()
    assert_close(found, expected)
    direction = torch.randn_like(found)
    assert_close(*(torch.autograd.grad(x, inputs, direction) for x in (found, expected)))


@options_cases
@pytest.mark.parametrize(("queries", "keys"), [(3, 7), (7, 3)])
def test_padded_batches(options, queries, keys):
    q, kv = leaf(2, queries, HEADS, DEPTH), leaf(2, keys, 2, KEY_HEADS, DEPTH)
    out, lse, mask = flash.flash_attn_kvpacked_func(q, kv, **options, return_attn_probs=True)
    expected = [formula(q[b], kv[b, :, 0], kv[b, :, 1], **options) for b in range(2)]
    assert_same_with_gradients(out, torch.stack([x for x, _ in expected]), [q, kv])
    assert_close(lse, torch.stack([x for _, x in expected]))
    assert mask.numel() == 0


def test_each_sample_may_have_its_own_slopes():
    qkv, slopes = leaf(2, 5, 3, HEADS, DEPTH), torch.stack([SLOPES, SLOPES.flip(0)])
    expected = [formula(*qkv[b].unbind(1), alibi_slopes=slopes[b])[0] for b in range(2)]
    out = flash.flash_attn_qkvpacked_func(qkv, alibi_slopes=slopes)
    assert_same_with_gradients(out, torch.stack(expected), [qkv])


def packed_formula(q, starts, keys, values, **options):
    parts = zip(q.split(starts.diff().tolist()), keys, values, strict=True)
    results = [formula(*part, **options) for part in parts]
    return torch.cat([x for x, _ in results]), torch.cat([x for _, x in results], 1)


QUERY_STARTS = torch.tensor([0, 2, 2, 7, 9], dtype=torch.int32)
KEY_STARTS = torch.tensor([0, 5, 6, 9, 9], dtype=torch.int32)


@options_cases
def test_packed_batches(options):
    q, kv = leaf(9, HEADS, DEPTH), leaf(9, 2, KEY_HEADS, DEPTH)
    out, lse, _ = flash.flash_attn_varlen_kvpacked_func(
        q, kv, QUERY_STARTS, KEY_STARTS, 5, 5, **options, return_attn_probs=True
    )
    keys, values = (x.split(KEY_STARTS.diff().tolist()) for x in kv.unbind(1))
    expected = packed_formula(q, QUERY_STARTS, keys, values, **options)
    assert_same_with_gradients(out, expected[0], [q, kv])
    assert_close(lse, expected[1], check_stride=True)

    qkv = leaf(9, 3, HEADS, DEPTH)
    keys, values = (qkv[:, n].split(KEY_STARTS.diff().tolist()) for n in (1, 2))
    expected = packed_formula(qkv[:, 0], KEY_STARTS, keys, values, **options)
    out = flash.flash_attn_varlen_qkvpacked_func(qkv, KEY_STARTS, 5, **options)
    assert_same_with_gradients(out, expected[0], [qkv])


def test_the_lse_of_packed_sequences_is_minus_infinity_past_the_last():
    x, starts = leaf(7, HEADS, DEPTH), torch.tensor([0, 2, 5])
    for ends in (starts, starts * 0):
        out, lse = attnops.attention_packed_with_lse(x, x, x, ends, ends, 3, 3)
        assert lse[: ends[-1]].isfinite().all()
        assert lse[ends[-1] :].isneginf().all()
        assert_close(attnops.merge_attention([out], [lse]), (out, lse))


@pytest.mark.parametrize("window_size", [(-1, -1), (-1, 0), (1, 0)])
@pytest.mark.parametrize("keys_in", ["sequences", "slots", "pages"])
def test_varlen_attn(window_size, keys_in):
    q, lengths = leaf(9, HEADS, DEPTH), torch.tensor([4, 1, 2, 0])
    table = torch.tensor([[3, 0, -1], [1, 99, 99], [3, -1, -1], [-1, -1, -1]], dtype=torch.int32)
    if keys_in == "pages":
        k, v = leaf(4, 3, KEY_HEADS, DEPTH), leaf(4, 3, KEY_HEADS, DEPTH)
        slots = [[x[row.clamp(0, 3)].flatten(0, 1) for row in table] for x in (k, v)]
        extra = {"seqused_k": lengths, "block_table": table}
    else:
        k, v = leaf(9, KEY_HEADS, DEPTH), leaf(9, KEY_HEADS, DEPTH)
        slots = [x.split(KEY_STARTS.diff().tolist()) for x in (k, v)]
        extra = {"seqused_k": lengths} if keys_in == "slots" else {}
    if extra:
        slots = [[slot[:n] for slot, n in zip(x, lengths, strict=True)] for x in slots]
    expected = packed_formula(q, QUERY_STARTS, *slots, window_size=window_size, softmax_scale=0.4)
    out, lse = attnops.varlen_attn(
        *(q, k, v, QUERY_STARTS, None if keys_in == "pages" else KEY_STARTS, 5, 5),
        return_aux=stock.AuxRequest(lse=True),
        scale=0.4,
        window_size=window_size,
        enable_gqa=True,
        **extra,
    )
    assert_same_with_gradients(out, expected[0], [q, k, v])
    assert_close(lse, expected[1])
    if keys_in == "pages":
        starts = torch.cat([lengths[:1] * 0, lengths.cumsum(0)])
        paged = flash.flash_attn_varlen_func(
            q, k, v, QUERY_STARTS, starts, 5, 4, 0.0, 0.4, False, window_size, block_table=table
        )
        assert_close(paged, out)


def test_varlen_attn_has_pytorch_s_arguments():
    def arguments(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    ours = arguments(attnops.varlen_attn)
    assert [x for x in arguments(stock.varlen_attn) if x not in ours] == []


def turned(x, positions, angles, is_interleaved):
    """Each pair of features is a complex number."""
    half = angles.size(1)
    first = torch.arange(half) * (2 if is_interleaved else 1)
    second = first + (1 if is_interleaved else half)
    pairs = torch.complex(x[..., first], x[..., second]) * (1j * angles[positions, None]).exp()
    x = x.clone()
    x[..., first], x[..., second] = pairs.real, pairs.imag
    return x


@options_cases
@pytest.mark.parametrize("layout", ["plain", "rows", "left", "pages", "slopes"])
def test_a_cache_is_extended_and_read(options, layout):
    for added, is_interleaved in itertools.product([0, 3], [None, False, True]):
        if is_interleaved is not None and added == 0:
            continue
        q = torch.randn(2, 3, HEADS, DEPTH, dtype=torch.float64)
        new = torch.randn(2, 2, added, KEY_HEADS, DEPTH, dtype=torch.float64)
        shape = (6, 4) if layout == "pages" else (3, 8)
        caches = torch.randn(2, *shape, KEY_HEADS, DEPTH, dtype=torch.float64)
        lengths, angles = torch.tensor([5, 1], dtype=torch.int32), torch.randn(8, 2).double()
        given = (
            options
            | {
                "plain": {},
                "rows": {"cache_batch_idx": torch.tensor([2, 0])},
                "left": {"cache_leftpad": torch.tensor([2, 1])},
                "pages": {"block_table": torch.tensor([[4, 1], [2, -1]])},
                "slopes": {"alibi_slopes": torch.stack([SLOPES, SLOPES.flip(0)])},
            }[layout]
        )
        if is_interleaved is not None:
            given |= {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}
            given |= {"rotary_interleaved": is_interleaved}

        expected_caches, expected = caches.clone(), []
        for b, start in enumerate(lengths.tolist()):
            query, (key, value) = q[b], new[:, b]
            if is_interleaved is not None:
                steps = torch.arange(3)
                query = turned(query, start + steps * bool(options), angles, is_interleaved)
                key = turned(key, start + steps, angles, is_interleaved)
            places = torch.arange(start + added)
            if layout == "pages":
                rows, places = given["block_table"][b][places // 4], places % 4
            else:
                rows = torch.full_like(places, [2, 0][b] if layout == "rows" else b)
            expected_caches[:, rows[start:], places[start:]] = torch.stack([key, value])
            first = [2, 1][b] if layout == "left" else 0
            own = options | (
                {"alibi_slopes": given["alibi_slopes"][b]} if layout == "slopes" else {}
            )
            expected.append(
                formula(query, *expected_caches[:, rows[first:], places[first:]], **own)
            )

        inputs = [q, *caches, *(new if added else ())]
        found = flash.flash_attn_with_kvcache(
            *inputs, cache_seqlens=lengths, return_softmax_lse=True, **given
        )
        assert_close(found, tuple(map(torch.stack, zip(*expected, strict=True))))
        assert_close(caches, expected_caches)


def test_a_cache_s_length_may_be_a_number_or_all_of_it():
    q, (k, v) = torch.randn(2, 1, HEADS, DEPTH), torch.randn(2, 2, 8, KEY_HEADS, DEPTH)
    assert_close(flash.flash_attn_with_kvcache(q, k, v), flash.flash_attn_func(q, k, v))
    short = flash.flash_attn_func(q, k[:, :3], v[:, :3])
    assert_close(flash.flash_attn_with_kvcache(q, k, v, cache_seqlens=3), short)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cache_seqlens": 7}, "cache_seqlens must hold values from 0 to 6, the cache's 8 places"),
        ({"cache_seqlens": torch.tensor([1, -1])}, "less the 2 new keys, got -1"),
        ({"cache_seqlens": None}, "cache_seqlens must say where k and v go, got None"),
        ({"cache_seqlens": torch.ones(2)}, "cache_seqlens must be int32 or int64"),
        ({"v": None}, "k and v must be given together"),
        ({"v": torch.ones(2, 2, 2, 6).half()}, "v must have its cache's dtype, torch.float32"),
        ({"k": torch.ones(1, 2, 2, 6)}, "k must be a tensor of shape (2, new keys, 2, 6)"),
        ({"cache_batch_idx": torch.tensor([0, -1])}, "from 0 to 1, the last row, got -1"),
        ({"cache_leftpad": torch.tensor([0, 4])}, "the row's cache_seqlens, got 4"),
        ({"block_table": torch.tensor([[0], [2]])}, "from 0 to 1, the last page, got 2"),
        ({"rotary_cos": torch.ones(8, 2)}, "rotary_cos, rotary_sin, k and v must be given"),
        (dict.fromkeys(["rotary_cos", "rotary_sin"], torch.ones(4, 2)), "to fit in rotary_cos"),
        (dict.fromkeys(["rotary_cos", "rotary_sin"], torch.ones(8, 4)), "at most 3 columns"),
        ({"window_size": 4}, "window_size must be a pair of ints (left, right), got 4"),
        ({"window_size": (None, 0)}, "got (None, 0)"),
        ({"softcap": None}, "softcap must be above 0, or 0 for none, got None"),
        ({"cache_batch_idx": torch.tensor([1, 1])}, "must not repeat a row with new keys"),
        ({"softcap": -1.0}, "softcap must be above 0, or 0 for none, got -1.0"),
        ({"q": torch.ones(2, 2, 3, 6)}, "the head count of key must divide"),
        ({"q": torch.ones(2, 2, 4, 6).double()}, "dtype"),
        ({"alibi_slopes": torch.ones(3)}, "alibi_slopes"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_the_cache_as_it_was(change, message):
    caches = torch.zeros(2, 2, 8, KEY_HEADS, DEPTH)
    given = {"q": torch.ones(2, 2, HEADS, DEPTH), "k_cache": caches[0], "v_cache": caches[1]}
    given |= dict.fromkeys("kv", torch.ones(2, 2, KEY_HEADS, DEPTH)) | {"cache_seqlens": 3}
    with pytest.raises((ValueError, RuntimeError), match=re.escape(message)):
        flash.flash_attn_with_kvcache(**given | change)
    assert not caches.any()


def test_what_cannot_be_honoured_is_refused():
    x, starts = torch.randn(4, HEADS, DEPTH), torch.tensor([0, 1, 4])
    packed = x, x, x, starts, starts, 3, 3
    with pytest.raises(ValueError, match="dropout_p must be 0 with return_attn_probs"):
        flash.flash_attn_func(x[None], x[None], x[None], 0.1, return_attn_probs=True)
    with pytest.raises(ValueError, match=r"q must be a tensor of shape \(batch, queries"):
        flash.flash_attn_func(x, x, x)
    with pytest.raises(RuntimeError, match="alibi_slopes"):
        flash.flash_attn_varlen_func(*packed, alibi_slopes=SLOPES.expand(2, -1))
    with pytest.raises(ValueError, match="num_splits must not be 1"):
        attnops.varlen_attn(*packed, num_splits=1)
    with pytest.raises(ValueError, match="seqused_k must hold values from 0 to the length in"):
        attnops.varlen_attn(*packed, seqused_k=torch.tensor([2, 1]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_dtypes_dropout_and_compiling(dtype):
    x, starts = torch.randn(2, 5, HEADS, DEPTH).to(dtype), torch.tensor([0, 4, 10])

    def attend(x):
        tokens = flash.flash_attn_func(x, x, x, causal=True).flatten(0, 1)
        return flash.flash_attn_varlen_func(tokens, tokens, tokens, starts, starts, 6, 6)

    assert_close(
        attend(x), attend(x.double()).to(dtype), atol=4 * torch.finfo(dtype).eps, rtol=0.01
    )
    assert_close(torch.compile(attend, backend="aot_eager", fullgraph=True)(x), attend(x))
    assert not flash.flash_attn_func(x, x, x, 1.0).any()
    assert not flash.flash_attn_varlen_qkvpacked_func(x[:, :3], torch.tensor([0, 2]), 2, 1.0).any()
