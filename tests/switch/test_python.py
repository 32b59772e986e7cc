"""The switch, against the same PyTorch code with the switch off."""

import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from programs import command
from skips import script
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import attnops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "ignore:.*nested tensor")

REPLACED = [
    "aten::scaled_dot_product_attention",
    "aten::_scaled_dot_product_flash_attention_for_cpu",
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward",
    "aten::_native_multi_head_attention",
]


@pytest.fixture(autouse=True)
def _no_counts():
    attnops.activation_counts(reset=True)


def counts():
    return attnops.activation_counts(reset=True)


def heads(*shape, inside=False):
    shape = shape or (2, 4, 6, 8)
    x = torch.randn(shape)
    return (x.transpose(1, 2).contiguous().transpose(1, 2) if inside else x).requires_grad_()


def with_gradient(function, x):
    out = function(x)
    return out, *torch.autograd.grad(out.sin().sum(), x)


def self_attention(x, **options):
    return sdpa(x, x, x, **options)


def profiled(run):
    with torch.profiler.profile() as profile:
        run()
    return {event.name for event in profile.events() if event.name.startswith("attnops::")}


def test_it_nests_and_leaves_the_dispatcher_as_it_was(recwarn):
    def is_on():
        self_attention(heads())
        return counts().taken == 1

    before = [torch._C._dispatch_dump_table(name) for name in REPLACED]
    attnops.deactivate()
    assert not is_on()
    attnops.activate()
    attnops.activate()
    attnops.deactivate()
    assert is_on()
    with attnops.activated():
        attnops.deactivate()
        attnops.deactivate()
        assert is_on()
    assert not is_on()
    with pytest.raises(KeyError), attnops.activated():
        raise KeyError
    assert [torch._C._dispatch_dump_table(name) for name in REPLACED] == before
    assert not recwarn.list


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("shape", [(2, 4, 6, 8), (4, 6, 8), (2, 2, 2, 6, 8)])
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"dropout_p": 1.0}])
def test_results_and_their_layout_are_native_s(shape, inside, options):
    x = heads(*shape, inside=inside)
    expected = with_gradient(lambda x: self_attention(x, **options), x)
    with attnops.activated():
        out = self_attention(x, **options)
    assert counts() == (1, {})
    assert out.stride() == expected[0].stride()
    assert_close(with_gradient(lambda _: out, x), expected)


@pytest.mark.parametrize("is_fused", [False, True])
def test_what_native_does_not_save_may_change_before_backward(is_fused):
    def changing(x):
        with torch.inference_mode():
            mask = torch.ones(6, 6, dtype=torch.bool).tril()
        out = sdpa(x, x, x if is_fused else x[..., :3], mask)
        with torch.inference_mode():
            mask.fill_(True)
        return out if is_fused else out.mul_(2)

    x = heads()
    assert_close(attnops.activated()(with_gradient)(changing, x), with_gradient(changing, x))
    assert counts() == (1, {})


@attnops.activated()
def test_the_profiler_shows_both_passes():
    names = profiled(lambda: with_gradient(self_attention, heads()))
    assert names >= {"attnops::attention", "attnops::_attention_backward"}


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_modes(mode):
    x, mask = heads(), torch.randn(6, 6)
    with mode():
        expected = self_attention(x, attn_mask=mask)
        with attnops.activated():
            assert_close(self_attention(x, attn_mask=mask), expected, rtol=0.02, atol=0.02)
    assert counts() == (1, {})


@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
@attnops.activated()
def test_a_pinned_call_stays_native_in_both_passes(backend):
    pinned = sdpa_kernel(backend)(self_attention)
    assert profiled(lambda: with_gradient(pinned, heads())) == set()
    assert counts() == (0, {"pinned": 1})


@pytest.mark.parametrize(
    "call",
    [
        lambda x: sdpa(x, x.double(), x),
        lambda x: sdpa(x, x.bfloat16(), x.bfloat16()),
        lambda x: sdpa(x, x[..., :3], x),
        lambda x: sdpa(x, x[:, :3], x[:, :3]),
        lambda x: sdpa(x, x, x, torch.ones(6, 6, dtype=torch.long)),
        lambda x: sdpa(x[0], x[0], x[0], torch.ones(6, 6), is_causal=True),
        lambda x: sdpa(x[0], x[0], x, torch.ones(2, 4, 6, 6)),
        lambda x: sdpa(x, x, x, dropout_p=1.5),
    ],
)
def test_errors_are_native_s(call):
    with pytest.raises(RuntimeError) as native:
        call(heads())
    with attnops.activated(), pytest.raises(RuntimeError) as ours:
        call(heads())
    assert str(ours.value) == str(native.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: sdpa(x, x[:, :, :0], x[:, :, :0]),
        lambda x: sdpa(*3 * [x.expand(*[2] * 9, 4, 6, 8)]),
    ],
)
def test_what_attnops_does_not_cover_goes_to_native(call):
    x = heads()
    expected = call(x)
    with attnops.activated():
        assert_close(call(x), expected)
    assert counts() == (0, {"unsupported": 1})


@pytest.mark.parametrize("dropout_p", [0.0, 0.5])
@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("on_in", ["forward", "backward"])
def test_it_may_move_between_a_checkpoint_s_two_runs(dropout_p, use_reentrant, on_in):
    """The output is linear in the values, so their gradient must give it back."""
    x, value = heads(), heads()

    def forward():
        return checkpoint(sdpa, x, x, value, None, dropout_p, use_reentrant=use_reentrant).sum()

    on = attnops.activated()
    total = on(forward)() if on_in == "forward" else forward()
    on(total.backward)() if on_in == "backward" else total.backward()
    assert_close((value.grad * value).sum(), total, rtol=1e-4, atol=1e-4)
    taken, passed = counts()
    assert taken == (dropout_p == 0)
    assert passed.keys() <= {"checkpointed"}


@pytest.mark.parametrize("inside", [False, True])
def test_a_compiled_function_follows_the_switch_as_it_runs(inside):
    torch.compiler.reset()
    mask = torch.arange(6).view(6, 1) > torch.arange(6)  # The first query sees no key.

    def function(x):
        return sdpa(x * 2, x[:, :2], x[:, 2:], mask, enable_gqa=True)

    compiled, x = torch.compile(function, fullgraph=True), heads(inside=inside)
    expected = with_gradient(function, x)
    with attnops.activated():
        assert_close(with_gradient(compiled, x), expected)
        assert counts() == (1, {})
        assert "attnops::_attention_backward" in profiled(lambda: with_gradient(compiled, x))
        out = compiled(x)
    assert_close(with_gradient(lambda _: out, x), expected)
    assert profiled(lambda: with_gradient(compiled, x)) == set()


@attnops.activated()
def test_compiling_in_inference_mode_and_with_dropout():
    torch.compiler.reset()
    compiled, x = torch.compile(self_attention, fullgraph=True, backend="aot_eager"), heads()
    with torch.inference_mode():
        compiled(x.detach())
    assert counts() == (1, {})
    compiled(x, dropout_p=0.5)
    taken, passed = counts()
    assert (taken, list(passed)) == (0, ["traced"])


@attnops.activated()
def test_what_is_saved_holds_nothing_of_attnops():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True), torch.randn(2, 5, 16)
    program = torch.export.export(layer, (x,))
    for each in (program, program.run_decompositions()):
        assert "attnops" not in str(each.graph)
        assert_close(each.module()(x), layer(x))
    saved, scripted = io.BytesIO(), script(layer)
    torch.jit.save(scripted, saved)
    traced = torch.jit.trace(self_attention, heads())
    assert "attnops" not in str(scripted.inlined_graph) + str(traced.graph)
    counts()
    torch.jit.load(io.BytesIO(saved.getvalue()))(x)
    traced(heads())
    assert counts() == (2, {})


PADDING = torch.arange(5) >= torch.tensor([[5], [2], [3]])
FUTURE = torch.ones(5, 5, dtype=torch.bool).triu(1)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"src_key_padding_mask": PADDING},
        {"src_key_padding_mask": PADDING.flip(1)},
        {"mask": FUTURE},
        {"mask": FUTURE, "src_key_padding_mask": PADDING},
    ],
)
@torch.no_grad()
def test_an_encoder_s_fast_path(norm_first, masks):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first)
    encoder, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(3, 5, 16)
    expected = encoder(x, **masks)
    with attnops.activated():
        assert_close(encoder(x, **masks), expected)
    assert counts() == (2, {})


@pytest.mark.parametrize("average", [False, True])
@torch.no_grad()
def test_the_attention_module_s_fast_path_with_weights(average):
    module, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(3, 5, 16)
    nn.init.normal_(module.in_proj_bias)
    call = {"key_padding_mask": PADDING, "average_attn_weights": average}
    direct = (x, x + 1, x * 2, 16, 2, *module.parameters(), FUTURE, True, average, 0)
    expected = module(x, x, x, **call), torch._native_multi_head_attention(*direct)
    with attnops.activated():
        actual = module(x, x, x, **call), torch._native_multi_head_attention(*direct)
    assert_close(tree_leaves(actual), tree_leaves(expected))
    assert counts() == (2, {})


def test_threads_attend_while_others_move_the_switch():
    x, is_done, faults = heads(), threading.Event(), []
    expected = with_gradient(self_attention, x)

    def repeat(step):
        try:
            while not is_done.is_set():
                step()
        except Exception as error:
            faults.append(error)

    def check():
        assert_close(with_gradient(self_attention, x), expected)

    steps = [check, check, attnops.activated()(lambda: None)]
    threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
    for thread in threads:
        thread.start()
    for _ in range(200):
        attnops.activated()(check)()
    is_done.set()
    for thread in threads:
        thread.join()
    assert faults == []
    assert counts().taken >= 200
    check()
    assert counts() == (0, {})


@pytest.mark.parametrize(("seed", "mover"), [(0, "python"), (1, "cpp")])
def test_in_any_order_it_gives_the_results_of_a_process_without_attnops(seed, mover, tmp_path):
    def results(*with_mover):
        program = Path(__file__).with_name("switch_orders.py")
        subprocess.run(
            [sys.executable, program, str(seed), tmp_path / "out", *with_mover], check=True
        )
        return torch.load(tmp_path / "out")

    for (step, got), (_, expected) in zip(results(mover), results(), strict=True):
        assert_close(got, expected, rtol=1e-4, atol=1e-4, msg=lambda text, at=step: f"{at}: {text}")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_forks_while_a_thread_moves_the_switch_can_move_it_too():
    is_done = threading.Event()

    def keep_moving():
        while not is_done.is_set():
            with attnops.activated():
                pass

    mover = threading.Thread(target=keep_moving)
    mover.start()
    children = []
    for _ in range(40):
        if (child := os.fork()) == 0:
            signal.alarm(30)  # ends a child that hangs
            with attnops.activated():
                pass
            os._exit(0)
        children.append(child)
    is_done.set()
    mover.join()
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 40


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(2, 4, 6, 8, device="meta"),
        lambda: torch.nested.nested_tensor([torch.randn(4, 3, 8), torch.randn(4, 5, 8)]),
    ],
)
def test_other_devices_and_layouts_never_come_to_it(make):
    with attnops.activated():
        assert self_attention(make()).size(-1) == 8
    assert counts() == (0, {})


@pytest.mark.parametrize(
    ("value", "report"),
    [
        ("1", "attnops took 1 attention calls, and passed on {}"),
        ("0", "attnops took 0 attention calls"),
        ("yes", 'ATTNOPS_ACTIVATE must be 0, 1 or cuda, got "yes". The switch stays off.'),
    ],
)
def test_a_cpp_program_that_has_never_heard_of_attnops(value, report, tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=True).eval()
    attnops.activated()(script)(layer).save(tmp_path / "layer.pt")
    words = command("plain_libtorch", tmp_path / "layer.pt", "--runs", 1, "--shape", 2, 5, 16)
    if not Path(words[0]).exists():
        pytest.skip("needs ATTNOPS_BUILD_BENCHMARKS")
    library = os.environ["ATTNOPS_LIBRARY"]
    switch = {"LD_PRELOAD": library, "ATTNOPS_ACTIVATE": value, "ATTNOPS_REPORT": "1"}
    plain, preloaded = (
        subprocess.run(words, env=os.environ | more, capture_output=True, text=True, check=True)
        for more in ({}, switch)
    )
    assert report in preloaded.stderr
    norms = [float(result.stdout.split()[1]) for result in (plain, preloaded)]
    assert norms[1] == pytest.approx(norms[0], rel=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_calls_are_taken_only_on_request():
    x = heads().cuda()
    with attnops.activated():
        expected = self_attention(x)
        with attnops.activated(cuda=True):
            assert_close(self_attention(x), expected, rtol=1e-3, atol=1e-3)
    assert counts() == (1, {"cuda": 1})
