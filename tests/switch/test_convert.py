"""attnops.convert, on torch.nn.Transformer."""

import copy
import functools
import io
import pickle

import pytest
import torch
from skips import script
from torch import nn
from torch.testing import assert_close

import attnops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "ignore:.*nested tensor")


def transformer(dtype=torch.float32):
    return nn.Transformer(16, 2, 2, 1, 32, dropout=0.0, batch_first=True, dtype=dtype)


def call_of(dtype=torch.float32):
    is_padding = torch.arange(7) >= torch.tensor([[7], [4]])
    return {
        "src": torch.randn(2, 7, 16, dtype=dtype),
        "tgt": torch.randn(2, 5, 16, dtype=dtype),
        "tgt_mask": nn.Transformer.generate_square_subsequent_mask(5, dtype=dtype),
        "src_key_padding_mask": is_padding,
        "memory_key_padding_mask": is_padding,
    }


def kernel_calls(model, **call):
    """Counted by the profiler: a hook or a dispatch mode would itself turn the fast path off."""
    with torch.no_grad(), torch.profiler.profile() as profile:
        model.eval()(**call)
    return sum(
        event.name in ("attnops::attention", "attnops::attention_packed")
        for event in profile.events()
    )


def reloaded(model):
    saved = io.BytesIO()
    torch.save(model, saved)
    saved.seek(0)
    return torch.load(saved, weights_only=False)


def test_it_trains_as_before_with_the_old_optimizer():
    stock = transformer(torch.float64)
    models = [stock, copy.deepcopy(stock)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
    assert attnops.convert(models[1]) is models[1]
    call = call_of(torch.float64)
    for model, optimizer in zip(models, optimizers, strict=True):
        model(**call).sin().sum().backward()
        optimizer.step()
    assert_close(*(model.state_dict() for model in models))


@pytest.mark.parametrize("then", [lambda model: model, copy.deepcopy, reloaded, script])
def test_the_evaluation_fast_path_does_not_bypass_it(then):
    model, call = transformer().eval(), call_of()
    expected = model(**call)
    assert kernel_calls(model, **call) == 0
    model = then(attnops.convert(model))
    assert kernel_calls(model, **call) == 4
    with torch.no_grad():
        assert_close(model(**call), expected)


def test_a_module_that_is_put_in_by_hand_is_not_bypassed_either():
    encoder = transformer().encoder
    for layer in encoder.layers:
        layer.self_attn = attnops.nn.MultiheadAttention(16, 2, batch_first=True)
    call = {name: x for name, x in call_of().items() if name.startswith("src")}
    assert kernel_calls(encoder, src=call["src"]) == 2
    with pytest.raises(TypeError, match=r"call attnops\.convert"):
        kernel_calls(encoder, **call)
    assert kernel_calls(attnops.convert(encoder), **call) == 2


def test_it_compiles_whole_and_runs_under_autocast():
    layer = attnops.convert(nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True))
    x = torch.randn(2, 7, 16)
    assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
    with torch.autocast("cpu", torch.bfloat16):
        low = layer(x, src_mask=torch.zeros(7, 7))
    assert_close(low.float(), layer(x), atol=0.05, rtol=0)


def test_what_it_cannot_convert_is_reported():
    class Custom(nn.MultiheadAttention):
        pass

    model = nn.ModuleDict({"custom": Custom(8, 2), "plain": nn.MultiheadAttention(8, 2)})
    with pytest.warns(UserWarning, match="left 'custom' alone"):
        attnops.convert(model)
    assert [type(module) for module in model.values()] == [Custom, attnops.nn.MultiheadAttention]
    with pytest.warns(UserWarning, match="found no .* in Linear"):
        attnops.convert(nn.Linear(2, 2))


def test_a_scripted_model_is_refused():
    scripted = script(nn.MultiheadAttention(8, 2))
    with pytest.raises(TypeError, match="not yet scripted"):
        attnops.convert(scripted)


def test_a_wrapped_forward_keeps_working():
    wrapped, x = nn.MultiheadAttention(8, 2), torch.randn(5, 8)
    wrapped.forward = functools.partial(wrapped.forward, average_attn_weights=False)
    expected = wrapped(x, x, x)
    with pytest.warns(UserWarning, match="left '0' alone: its forward has been wrapped"):
        attnops.convert(nn.ModuleList([wrapped, nn.MultiheadAttention(8, 2)]))
    assert_close(wrapped(x, x, x), expected)


def encoder_and_call(lengths=(7, 0, 4), **options):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16)).eval()
    nn.init.normal_(encoder.norm.bias)
    is_padding = torch.arange(7) >= torch.tensor(lengths).unsqueeze(1)
    return encoder, {"src": torch.randn(3, 7, 16), "src_key_padding_mask": is_padding}


def rows_of_linear_layers(model, **call):
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        model(**call)
    return {event.input_shapes[1][0] for event in profile.events() if event.name == "aten::addmm"}


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("then", [lambda model: model, reloaded])
@torch.no_grad()
def test_an_evaluating_encoder_drops_its_padding_as_the_fast_path_does(activation, then):
    encoder, call = encoder_and_call(activation=activation)
    expected = encoder(**call)
    encoder = then(attnops.convert(encoder))
    assert_close(encoder(**call), expected)
    assert rows_of_linear_layers(encoder, **call) == {11}


@pytest.mark.parametrize("reason", ["gaps", "bias", "hook", "subclass", "norm_first"])
def test_it_keeps_the_padding_where_something_could_tell(reason):
    class Mixing(nn.Linear):
        def forward(self, x):
            return super().forward(x.cumsum(1))

    encoder, call = encoder_and_call((7, 2, 4), norm_first=reason == "norm_first")
    padding = call["src_key_padding_mask"]
    changed = {"gaps": padding.flip(1), "bias": padding * -0.5}
    call["src_key_padding_mask"] = changed.get(reason, padding)
    if reason == "hook":
        encoder.layers[1].register_forward_hook(lambda module, inputs, out: out.cumsum(1))
    if reason == "subclass":
        encoder.layers[1].linear2.__class__ = Mixing
    expected = encoder(**call)  # With gradients, there is no fast path.
    with torch.no_grad():
        assert_close(attnops.convert(encoder)(**call), expected)


def test_a_converted_encoder_can_be_traced_by_fx():
    class Holder(nn.Module):
        def forward(self, src, src_key_padding_mask):
            return self.encoder(src, src_key_padding_mask=src_key_padding_mask)

    holder = Holder()
    holder.encoder, call = encoder_and_call()
    attnops.convert(holder)
    assert_close(torch.fx.symbolic_trace(holder)(**call), holder(**call))


def test_revert_leaves_the_stock_model():
    def described(model):
        flags = "_qkv_same_embed_dim", "use_nested_tensor"
        return [(type(x), *(getattr(x, flag, None) for flag in flags)) for x in model.modules()]

    wrapped = transformer().encoder
    wrapped.forward = wrapped.forward
    model = nn.ModuleList([transformer(), nn.MultiheadAttention(8, 2, kdim=4), wrapped])
    stock, parameters = described(model), list(model.parameters())
    assert described(attnops.convert(model)) != stock
    assert attnops.revert(model) is model
    assert described(model) == stock
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert b"attnops" not in pickle.dumps(model)


def test_the_paths_that_pickles_hold_are_frozen():
    encoder = attnops.convert(transformer()).encoder
    assert pickle.loads(b"cattnops._encoder\nTransformerEncoder\n.") is type(encoder)
