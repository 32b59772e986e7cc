"""flex_attention from Python, against the same functions on dense tensors and against PyTorch's."""

import inspect
import math
import operator
import random

import pytest
import torch
from skips import IS_SAMPLE, in_full, needs_python_torchscript
from torch.nn.attention import flex_attention as native
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import attnops


def make_inputs(batch=2, heads=4, queries=75, keys=290, dtype=torch.float64, key_heads=2):
    shapes = [(heads, queries), (key_heads, keys), (key_heads, keys)]
    return [torch.randn(batch, *shape, 16, dtype=dtype, requires_grad=True) for shape in shapes]


def dense_attention(query, key, value, score_mod=None, mask_mod=None):
    batch, heads, queries, depth = query.shape
    key, value = (x.repeat_interleave(heads // x.size(1), 1) for x in (key, value))
    indices = torch.meshgrid(
        *map(torch.arange, (batch, heads, queries, key.size(2))), indexing="ij"
    )
    logits = query @ key.mT / math.sqrt(depth)
    logits = score_mod(logits, *indices) if score_mod else logits
    visible = mask_mod(*indices) if mask_mod else torch.ones_like(logits, dtype=torch.bool)
    sees = visible.any(-1, keepdim=True)
    logits = logits.where(visible, -math.inf).where(sees, 0)
    return logits.softmax(-1).where(sees, 0) @ value, logits.logsumexp(-1).where(
        sees[..., 0], -math.inf
    )


def with_gradients(results, leaves):
    loss = sum(x.nan_to_num(neginf=0).sin().sum() for x in results)
    return *results, *torch.autograd.grad(loss, leaves, materialize_grads=True)


def assert_follows(score_mod, mask_mod, tables=(), block_size=32, attend=attnops.flex_attention):
    inputs = make_inputs()
    mask = mask_mod and attnops.create_block_mask(mask_mod, 2, 4, 75, 290, "cpu", block_size)
    ours = attend(*inputs, score_mod, mask, enable_gqa=True, return_lse=True)
    leaves = [*inputs, *tables]
    expected = with_gradients(dense_attention(*inputs, score_mod, mask_mod), leaves)
    assert_close(with_gradients(ours, leaves), expected, rtol=1e-9, atol=1e-9)


def causal(b, h, i, j):
    return i >= j


# Each keeps its values of a modest size.
ON_FLOATS = [
    *(operator.add, operator.sub, torch.minimum, torch.maximum),
    lambda x, y: x.tanh() * y.sigmoid() / (1 + y**2),
    lambda x, y: torch.exp(x.sin()) - torch.exp2(y.cos()) + 2 ** x.tanh(),
    lambda x, y: torch.log(x.abs() + 1) + (y * y + 0.5).log2() + torch.log1p(x.relu()),
    lambda x, y: (x * x + 1).sqrt() * torch.rsqrt(1 + y.square()),
    lambda x, y: torch.where(x > y + 0.1, x.clamp(-0.5, 0.75), -y),
    lambda x, y: (1.5 + x.tanh()) ** y.sin() + x % 100 - 100 * (x < 0),
]
ON_INTEGERS = [
    *(operator.add, operator.sub, operator.and_, operator.or_, operator.xor, torch.minimum),
    lambda m, n: m * n % 97 - m // (n | 1),
    lambda m, n: (m << (n & 3)) + (~n >> 2),
    lambda m, n: torch.logical_xor(m > 3, torch.logical_or(n <= 5, m == n)).long() + abs(n),
    lambda m, n: (m.double() / 3).floor().long() + (n.to(torch.uint8) + 200).int() ** 2 % 7,
]


@pytest.mark.parametrize("seed", range(12 if IS_SAMPLE else 300))
def test_random_functions(seed):
    table = torch.randn(4, 13, dtype=torch.float64, requires_grad=True)

    def integers_of(chance, *integers):
        integers = list(integers)
        for _ in range(5):
            integers.append(chance.choice(ON_INTEGERS)(*chance.sample(integers, 2)))
        return integers

    def score_mod(score, b, h, i, j):
        chance = random.Random(seed)
        integers = integers_of(chance, b, h, i, j, i - j)
        floats = [score, *(table[h, n % 26 - 13] for n in chance.sample(integers, 2))]
        for _ in range(5):
            floats.append(chance.choice(ON_FLOATS)(*chance.sample(floats, 2)))
        return sum(floats[3:], score)

    def mask_mod(b, h, i, j):
        return (integers_of(random.Random(-seed), b, h, i, j)[-1] % 3 != 0) & (j // 40 <= i % 9 - 1)

    assert_follows(score_mod, mask_mod, [table], random.Random(seed).choice([7, 32, (128, 20)]))


def logits_of(function, *columns):
    """With one key, a query's lse is its only logit, if that is finite."""

    def score_mod(score, b, h, i, j):
        return function(*(column[i] for column in columns)).double().clamp(-1e300, 1e300)

    query = torch.zeros(1, 1, len(columns[0]), 1, dtype=torch.float64)
    key = query[:, :, :1]
    return attnops.flex_attention(query, key, key, score_mod, return_lse=True)[1].flatten()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "name",
    [
        "exp",
        "exp2",
        "log",
        "log2",
        "log1p",
        "sqrt",
        "rsqrt",
        "tanh",
        "sigmoid",
        "sin",
        "cos",
        "floor",
        "half",
        "bfloat16",
    ],
)
def test_a_function_is_right_everywhere(name, dtype):
    info = torch.finfo(dtype)
    sizes = [0, 1, 2, 8, 88.5, 127.5, 709.5, 65519, 65520, info.tiny / 4, info.max, math.inf]
    x = torch.cat([torch.tensor(sizes, dtype=dtype), torch.logspace(-9, 6, 3001, dtype=dtype)])
    x = torch.cat([x, -x, torch.tensor([math.nan])])
    function = operator.methodcaller(name)
    expected = function(x).double().clamp(-1e300, 1e300)
    # An exponential's relative error grows with its argument.
    rtol = info.eps * (4 + x.abs().clamp(max=700).nan_to_num() * (name in ("exp", "sigmoid")))
    atol = 4 * info.eps if name in ("sin", "cos") else 4 * info.tiny
    actual = logits_of(function, x)
    assert actual.isnan().equal(expected.isnan())
    assert not x[(actual - expected).abs() > rtol * expected.abs() + atol].tolist()


DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float32]


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "lt",
        "eq",
        "and_",
        "xor",
        "lshift",
        "rshift",
    ],
)
def test_types_and_rounding_are_pytorch_s(name):
    function = getattr(operator, name)
    first = torch.tensor([-(2**31), -129, -7, -1, 1, 2, 7, 100, 255, 2**31 - 1, 2**40 + 1])
    second = torch.tensor([-3, -1, 1, 2, 3, 9, 33] if name != "pow" else [0, 1, 2, 3])
    first, second = torch.cartesian_prod(first, second).unbind(1)
    compared = 0
    for x in (first.to(dtype) for dtype in DTYPES):
        for y in (*(second.to(dtype) for dtype in DTYPES), 3, 2.5):
            try:
                expected = function(x, y)
            except (RuntimeError, TypeError):
                continue
            if name in ("floordiv", "mod") and expected.dtype == torch.int32:
                x = x.clamp(min=-(2**31) + 1) if x.dtype == torch.int32 else x
                expected = function(x, y)
            if isinstance(y, torch.Tensor):
                actual = logits_of(function, x, y)
            else:
                actual = logits_of(lambda x, y=y: function(x, y), x)
            rtol = 3e-7 if expected.is_floating_point() else 0
            assert_close(actual, expected.double(), rtol=rtol, atol=0, equal_nan=True)
            compared += 1
    assert compared >= 25


@pytest.mark.parametrize(
    "name", ["add", "sub", "truediv", "floordiv", "mod", "pow", "le", "or_", "lshift", "rshift"]
)
def test_a_tensor_or_a_number_may_stand_on_the_left(name):
    function, x = getattr(operator, name), torch.arange(1, 6)
    for left in (7, torch.tensor(7)):
        actual = logits_of(lambda x, left=left: function(left, x), x)
        assert_close(actual, function(left, x).double(), rtol=3e-7, atol=0)


def test_where_as_a_method():
    x, seven = torch.arange(6), torch.tensor(7)
    for function in (lambda x: x.where(x > 2, seven), lambda x: seven.where(x > 2, x)):
        assert_close(logits_of(function, x), function(x).double())


def test_gradients_at_ties_are_pytorch_s():
    first = torch.tensor([0.0, 1, 2, 3], dtype=torch.float64, requires_grad=True)
    second = torch.tensor([0.0, 2, 2, 1], dtype=torch.float64, requires_grad=True)

    def score_mod(score, b, h, i, j):
        x, y = first[j % 4], second[j % 4]
        kinks = x.abs() + x.relu() + torch.maximum(x, y) + x.clamp(max=y) + x**y
        # PyTorch 2.14 changed what a clamp gives a tie.
        return score + (kinks + x.clamp(1, 2) if torch.__version__ >= "2.14" else x.abs())

    assert_follows(score_mod, None, [first, second])


def test_every_way_to_name_a_captured_tensor():
    table = torch.randn(2, 4, 9, dtype=torch.float64, requires_grad=True)
    gain, shift = torch.tensor(0.5, dtype=torch.float64, requires_grad=True), torch.tensor(2)
    narrow = torch.randn(290).half()

    def score_mod(score, b, h, i, j):
        # On dense indices, table[b][h] would mean something else.
        entry = table[b, h, j % 9] if isinstance(b, torch.Tensor) else table[b][h][j % 9]
        score = gain * score + entry - table[-1, h, -(i % 9)] * (2 * table)[0][h, shift]
        return score + narrow[j].to(score.dtype) + torch.full_like(score, 0.1) + gain**j

    both = attnops.and_masks(causal, attnops.noop_mask)
    assert_follows(score_mod, attnops.or_masks(both, lambda b, h, i, j: j > 280), [table, gain])


def test_a_hidden_pair_may_have_no_finite_slope():
    gain = torch.tensor(0.5, requires_grad=True)
    inputs = make_inputs(dtype=torch.float32)
    mask = attnops.create_block_mask(causal, None, None, 75, 290, "cpu")

    def attend(distance):
        def score_mod(score, b, h, i, j):
            return gain * score * torch.sqrt(distance(i - j))

        out = attnops.flex_attention(*inputs, score_mod, mask, enable_gqa=True)
        first = torch.autograd.grad(out.square().sum(), [*inputs, gain], create_graph=True)
        return first, torch.autograd.grad(first[0].square().sum(), [*inputs, gain])

    assert_close(attend(lambda distance: distance), attend(abs), rtol=1e-4, atol=1e-4)


def test_a_function_is_read_at_every_call():
    inputs, factor = make_inputs(key_heads=4), [1.0]
    for factor[0] in (1.0, 3.0):
        out = attnops.flex_attention(*inputs, lambda score, *_: score * factor[0])
        assert_close(out, attnops.attention(*inputs, scale=factor[0] / 4))


def test_dropout_and_autocast_are_those_of_attention():
    inputs = make_inputs(dtype=torch.float32, key_heads=4)
    mask = attnops.create_block_mask(causal, None, None, 75, 290, "cpu")
    torch.manual_seed(1)
    expected = with_gradients([attnops.attention(*inputs, None, 0.3, True)], inputs)
    torch.manual_seed(1)
    out = attnops.flex_attention(*inputs, block_mask=mask, dropout_p=0.3)
    assert_close(with_gradients([out], inputs), expected)
    with torch.autocast("cpu"):
        out = attnops.flex_attention(*inputs, block_mask=mask)
        assert_close(out, attnops.attention(*inputs, is_causal=True))


def test_max_scores_and_sizes_of_zero():
    inputs = make_inputs(key_heads=4)
    mask = attnops.create_block_mask(lambda b, h, i, j: i > j, None, None, 75, 290, "cpu")
    request = attnops.AuxRequest(max_scores=True)
    _, aux = attnops.flex_attention(*inputs, block_mask=mask, return_aux=request)
    scores = (inputs[0] @ inputs[1].mT / 4).where(torch.ones(75, 290).tril(-1).bool(), -math.inf)
    assert_close(aux.max_scores, scores.amax(-1))
    assert aux.lse is None
    table = torch.ones(4, requires_grad=True)
    for batch, queries, keys in [(0, 3, 3), (1, 0, 3), (1, 3, 0)]:
        inputs = make_inputs(batch, 4, queries, keys, key_heads=4)
        mask = attnops.create_block_mask(causal, None, None, queries, keys, "cpu")
        out = attnops.flex_attention(*inputs, lambda score, b, h, i, j: score * table[h], mask)
        assert not any(x.any() for x in with_gradients([out], [*inputs, table]))


def test_flops_are_those_of_attention():
    inputs, counts = make_inputs(key_heads=4), []
    for attend in (attnops.attention, attnops.flex_attention):
        with FlopCounterMode(display=False) as counter:
            attend(*inputs).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_an_update_in_place_keeps_the_dtype_and_reaches_every_name():
    def score_mod(score, b, h, i, j):
        narrow = (i - j).to(torch.int8)
        narrow += j * 40
        alias = score.double()
        alias *= 2
        first = second = score * 1
        first -= narrow / 64
        with torch.no_grad():
            is_raised = (score > 0).to(bool) & (j % 2 == 0)
        return second + is_raised

    def mask_mod(b, h, i, j):
        visible = torch.ones((), dtype=torch.bool) if not torch.is_tensor(i) else i >= 0
        visible &= i >= j
        return visible

    assert_follows(score_mod, mask_mod)


def test_a_pair_that_the_function_hides_spoils_no_second_derivative():
    def score_mod(score, b, h, i, j):
        return torch.where(i >= j, score * torch.log1p((i - j).double()), -math.inf)

    inputs = [torch.randn(1, 1, 4, 2, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    torch.autograd.gradgradcheck(lambda *x: attnops.flex_attention(*x, score_mod), inputs)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.floor())
    backward = staticmethod(lambda context, gradient: gradient)


TABLE = torch.ones(4, 3)


@pytest.mark.parametrize(
    ("score_mod", "fault"),
    [
        (lambda s, b, h, i, j: s if i > j else 0, "not branch on its arguments.*`if`"),
        (lambda s, b, h, i, j: max(i, j), "not branch on its arguments"),
        (lambda s, b, h, i, j: math.exp(s), "not turn its arguments into Python numbers"),
        (lambda s, b, h, i, j: [1, 2][h], "not turn its arguments into Python numbers"),
        (lambda s, b, h, i, j: torch.erf(s), "use only the operations .*, got erf"),
        (lambda s, b, h, i, j: s.cumsum(0), "use only the operations .*, got cumsum"),
        (lambda s, b, h, i, j: torch.stack([s, s]), "use only the operations .*, got stack"),
        (lambda s, b, h, i, j: s.max(), "use only the operations .*, got max as a reduction"),
        (
            lambda s, b, h, i, j: s + TABLE[h],
            r"index every axis .* 1 indices for the shape \[4, 3\]",
        ),
        (lambda s, b, h, i, j: TABLE[h, i, j], "give 2 indices to a tensor of as many axes, got 3"),
        (lambda s, b, h, i, j: TABLE[:, h], "use only its arguments, .*, got slice"),
        (lambda s, b, h, i, j: TABLE[h, s], "index a tensor with signed integers, got float64"),
        (lambda s, b, h, i, j: TABLE[h, j], "index .* the size 3 of its axis 1, got 3 at the pair"),
        (lambda s, b, h, i, j: i % j, "not divide an integer by 0"),
        (lambda s, b, h, i, j: s & 1, "use and on integers, got float64"),
        (lambda s, b, h, i, j: i**-1, "not raise an integer to a negative power, got -1"),
        (lambda s, b, h, i, j: None, "use only its arguments, .*, got NoneType"),
        (lambda s, b, h, i, j: sum(range(10**9), s), "have at most 512 instructions"),
        (lambda s, b, h, i, j: StraightThrough.apply(s), "leave its gradients .*, got floor under"),
        (lambda s, b, h, i, j: operator.iadd(i, s), "keep the kind of int64 in place, got float64"),
        (3, "be a function, got int"),
    ],
)
def test_what_a_function_may_not_do_is_named(score_mod, fault):
    with pytest.raises(RuntimeError, match=f"attnops::flex_attention: score_mod must {fault}"):
        attnops.flex_attention(*make_inputs(key_heads=4), score_mod)


def test_other_bad_arguments_are_named():
    inputs = make_inputs(key_heads=4)
    with pytest.raises(RuntimeError, match="mask_mod must return a bool, got int64"):
        attnops.create_block_mask(lambda b, h, i, j: i - j, 1, 1, 9, 9, "cpu")
    with pytest.raises(RuntimeError, match=r"create_block_mask: mask_mod must index .* got 3 at"):
        attnops.create_block_mask(lambda b, h, i, j: TABLE[h, j] > 0, 1, 1, 9, 9, "cpu")
    with pytest.raises(RuntimeError, match="block_mask must be a BlockMask, got Tensor"):
        attnops.flex_attention(*inputs, block_mask=TABLE)
    with pytest.raises(RuntimeError, match=r"query must have 4 axes .*, got \[4, 75, 16\]"):
        attnops.flex_attention(inputs[0][0], *inputs[1:])
    with pytest.raises(RuntimeError, match='reads programs of version 1, got "attnops 2 float32"'):
        torch.ops.attnops.flex_attention(*inputs, "attnops 2 float32;score;return 0", [], "", [])


@pytest.mark.parametrize("name", ["flex_attention", "create_block_mask"])
def test_the_arguments_start_with_pytorch_s(name):
    ours, theirs = (
        [
            (p.name, p.default, p.kind)
            for p in inspect.signature(getattr(x, name)).parameters.values()
        ]
        for x in (attnops, native)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("block_size", [128, (16, 50), 1])
def test_block_lists_are_pytorch_s(block_size):
    documents = torch.randint(4, (2, 600)).sort().values

    def mask_mod(b, h, i, j):
        return (documents[b, i] == documents[b, j]) & (j <= i + 100 * h)

    choices = [{}]
    if "compute_dq_write_order" in inspect.signature(native.create_block_mask).parameters:
        choices += [{"separate_full_blocks": False}, {"compute_dq_write_order": True}]
    for options in choices:
        arguments = mask_mod, 2, 3, 300, 600, "cpu", block_size
        ours, theirs = (x.create_block_mask(*arguments, **options) for x in (attnops, native))
        assert type(ours) is native.BlockMask
        assert_close(ours.as_tuple()[:-1], theirs.as_tuple()[:-1])


def chosen_blocks():
    """Each row lists two blocks of its own choice, in no order, and applies a mask in them."""
    columns = torch.rand(2, 4, 3, 3).argsort().int()
    counts = torch.full((2, 4, 3), 2, dtype=torch.int32)
    return native.BlockMask.from_kv_blocks(counts, columns, mask_mod=lambda b, h, i, j: j % 3 > 0)


def window():
    return native.create_block_mask(lambda b, h, i, j: (i - j).abs() < 150, 2, 4, 384, 384, "cpu")


@pytest.mark.parametrize("make_mask", [chosen_blocks, in_full(window)])
def test_the_output_is_that_of_compiled_flex_attention(make_mask):
    inputs = [x.detach() for x in make_inputs(queries=384, keys=384, dtype=torch.float32)]
    table = torch.randn(4, 768)

    def score_mod(score, b, h, i, j):
        return 5 * torch.tanh(score / 5) + table[h, i - j]

    arguments = *inputs, score_mod, make_mask(), 0.3, True
    expected = torch.compile(native.flex_attention, dynamic=False)(*arguments)
    assert_close(attnops.flex_attention(*arguments), expected)


@pytest.mark.parametrize("backend", ["aot_eager", in_full("inductor")])
def test_it_compiles_whole(backend):
    table = torch.randn(4, 400, dtype=torch.float64, requires_grad=True)
    compiled = torch.compile(attnops.flex_attention, fullgraph=True, backend=backend)
    for cap in (2.5, 4.0):

        def score_mod(score, b, h, i, j, cap=cap):
            biased = table[h, i - j] + table[1][j] * torch.where(i > j, 0.5, score).to(score.dtype)
            return cap * torch.tanh(biased / cap) + table[0, 0] * (i - j).clamp(min=-int(cap))

        assert_follows(score_mod, attnops.and_masks(causal), [table], attend=compiled)


def test_a_number_that_the_compiler_has_made_dynamic_is_still_a_number():
    compiled = torch.compile(attnops.flex_attention, fullgraph=True, backend="aot_eager")
    x, ids = torch.randn(1, 1, 8, 4), torch.arange(8, dtype=torch.int32)
    for factor in (1103515245, 1103515247):

        def score_mod(score, b, h, i, j, factor=factor):
            return score + ids[j] * factor % 7

        assert_close(compiled(x, x, x, score_mod), dense_attention(x, x, x, score_mod)[0])
    with pytest.raises(Exception, match="score_mod must not branch"):
        compiled(x, x, x, lambda score, b, h, i, j: score if i > j else -score)


def test_a_mask_is_made_and_used_in_one_graph():
    def attend(x):
        mask = attnops.create_block_mask(causal, None, None, 9, 9, x.device)
        out, aux = attnops.flex_attention(x, x, x, None, mask, return_aux=request)
        return out, *aux

    x, request = torch.randn(1, 2, 9, 4), attnops.AuxRequest(lse=True, max_scores=True)
    assert_close(torch.compile(attend, fullgraph=True, backend="aot_eager")(x), attend(x))


class Model(torch.nn.Module):
    """Its functions and its mask follow the length."""

    def __init__(self):
        super().__init__()
        self.slopes = torch.nn.Parameter(torch.rand(2))

    def forward(self, x):
        length = x.size(2)
        mask = attnops.create_block_mask(
            lambda b, h, i, j: j <= i + length // 2, None, None, length, length, x.device, 4
        )
        return attnops.flex_attention(
            x, x, x, lambda score, b, h, i, j: score - self.slopes[h] * (i - j).abs(), mask
        )


def traced(model, x):
    return torch.jit.trace(model, x)


def exported(model, x, strict=False):
    shapes = [{2: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(model, (x,), dynamic_shapes=shapes, strict=strict)
    return program.run_decompositions().module()


def strictly_exported(model, x):
    return exported(model, x, strict=True)


def compiled(model, x):
    return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")


@pytest.mark.parametrize(
    "capture",
    [pytest.param(traced, marks=needs_python_torchscript), exported, strictly_exported, compiled],
)
def test_a_captured_model_takes_other_lengths(capture):
    model = Model()
    captured = capture(model, torch.randn(1, 2, 10, 4))
    # A trace records integer arguments as constants, and so the lengths of a mask.
    for length in (10,) if capture is traced else (10, 23):
        x = torch.randn(1, 2, length, 4, requires_grad=True)
        assert_close(*(with_gradients([f(x)], [x, *f.parameters()]) for f in (captured, model)))


@needs_python_torchscript
def test_a_trace_never_gives_one_sample_s_blocks_to_another():
    def attend(x, documents):
        mask = attnops.create_block_mask(
            lambda b, h, i, j: documents[b, i] == documents[b, j], x.size(0), None, 8, 8, "cpu", 4
        )
        return attnops.flex_attention(x, x, x, None, mask)

    x, documents = torch.randn(2, 1, 8, 4), torch.arange(8) // torch.tensor([[4], [8]])
    on_one = torch.jit.trace(attend, (x[:1], documents[:1]))
    assert_close(on_one(x[1:], documents[1:]), attend(x, documents)[1:])
    with pytest.raises(RuntimeError, match="invalid for input of size"):
        on_one(x, documents)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_block_mask_stays_on_the_cpu_beside_another_accelerator(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert attnops.create_block_mask(causal, None, None, 75, 290).kv_indices.is_cpu
