"""Small Hugging Face models with random weights, beside their own eager attention."""

import inspect
import re
import types
from pathlib import Path

import pytest
import torch
import transformers
from kernel_calls import KernelCalls
from tiny_models import tiny_config, tiny_model
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import attnops
from attnops._transformers import attention as adapter
from attnops._transformers.arguments import HARMLESS, REFUSED

attnops.register_transformers()

LENGTH, WINDOW = 12, 4
SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = SMALL | TOKENS | {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 48}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
DECODERS = {
    "gpt2": SMALL | TOKENS,
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": WINDOW},
    "gemma2": DECODER | {"sliding_window": WINDOW, "attn_logit_softcapping": 0.5},
    "gpt_oss": DECODER | EXPERTS | {"sliding_window": WINDOW},  # sinks
    "llama4_text": DECODER
    | EXPERTS
    | {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 48},
    "bloom": SMALL,  # attends by itself, with our mask
}
MODELS = DECODERS | {
    "bert": SMALL | {"intermediate_size": 48},
    "modernbert": SMALL
    | TOKENS
    | {"local_attention": WINDOW, "cls_token_id": 1, "sep_token_id": 2},
    "t5": SMALL | {"num_decoder_layers": 2, "d_kv": 8, "d_ff": 48},
}
PADDINGS = {
    "none": torch.ones(2, LENGTH, dtype=torch.long),
    "right": (torch.arange(LENGTH) < torch.tensor([[LENGTH], [7]])).long(),
    "left": (torch.arange(LENGTH) >= torch.tensor([[0], [5]])).long(),
}


def make_model(kind, implementation="attnops", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.2, **MODELS[kind] | changes
    )
    factory = transformers.AutoModelForCausalLM if kind in DECODERS else transformers.AutoModel
    return factory.from_config(config, attn_implementation=implementation).eval()


def inputs_of(kind, padding):
    tokens = torch.randint(3, 50, (2, LENGTH), generator=torch.Generator().manual_seed(1))
    inputs = {"input_ids": tokens, "attention_mask": PADDINGS[padding]}
    return inputs | ({"decoder_input_ids": tokens} if kind == "t5" else {})


def kernel_calls(model, **inputs):
    with KernelCalls() as spy:
        model(**inputs)
    assert spy.calls
    return spy.calls


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("kind", MODELS)
def test_outputs_and_gradients_are_eager_s(kind, padding):
    results = []
    for implementation in ("attnops", "eager"):
        model = make_model(kind, implementation)
        output = model(**inputs_of(kind, padding))[0][PADDINGS[padding].bool()]
        output.sin().mean().backward()
        results.append((output, {name: p.grad for name, p in model.named_parameters()}))
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize("kind", ["gpt2", "mistral", "gpt_oss"])
def test_cached_steps_give_eager_s_logits(kind, cache):
    search = {"min_new_tokens": 6, "max_new_tokens": 6, "cache_implementation": cache}
    logits = [
        make_model(kind, implementation)
        .generate(
            **inputs_of(kind, "left"), **search, return_dict_in_generate=True, output_logits=True
        )
        .logits
        for implementation in ("attnops", "eager")
    ]
    assert_close(*logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "window"), [("gpt2", None), ("llama", None), ("mistral", WINDOW - 1)]
)
def test_an_unpadded_causal_model_passes_no_mask(kind, window, monkeypatch):
    monkeypatch.delattr(transformers.masking_utils, "sdpa_mask")  # and builds none
    for call in kernel_calls(make_model(kind), **inputs_of(kind, "none")):
        assert call["attn_mask"] is None
        assert (call["is_causal"], call["window_left"]) == (True, window)


def test_padding_arrives_as_lengths_or_as_one_row():
    for call in kernel_calls(make_model("modernbert"), **inputs_of("modernbert", "right")):
        assert call["attn_mask"] is None
        assert call["key_lengths"].tolist() == [LENGTH, 7]
    assert (call["window_left"], call["window_right"]) == (WINDOW // 2, WINDOW // 2)
    for call in kernel_calls(make_model("llama"), **inputs_of("llama", "left")):
        assert call["is_causal"]
        assert call["attn_mask"].shape == (2, 1, 1, LENGTH)


def test_packed_sequences_do_not_see_each_other():
    model, tokens = make_model("llama"), torch.randint(50, (1, 9))
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4]])
    packed = model(tokens, position_ids=positions, use_cache=False).logits
    assert_close(packed[:, 4:], model(tokens[:, 4:]).logits)


def test_dropout_is_fused_in_training():
    model, inputs = make_model("llama", attention_dropout=0.25), inputs_of("llama", "none")
    assert kernel_calls(model, **inputs)[0]["dropout_p"] == 0
    assert kernel_calls(model.train(), **inputs)[0]["dropout_p"] == 0.25


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(reentrant):
    gradients = []
    for checkpoints in (False, True):
        model = make_model("mistral", attention_dropout=0.25).train()
        if checkpoints:
            model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(**inputs_of("mistral", "right")).logits[:, :7].sin().mean().backward()
        gradients.append([p.grad for p in model.parameters()])
    assert_close(*gradients)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gpt_oss"])
def test_weights_come_on_request(kind):
    weights = [
        make_model(kind, implementation)(
            **inputs_of(kind, "right"), output_attentions=True
        ).attentions
        for implementation in ("attnops", "eager")
    ]
    # In a window of padding alone, eager spreads its weight over hidden keys.
    assert_close(
        *([layer[:, :, :7] for layer in layers] for layers in weights), rtol=1e-4, atol=1e-5
    )
    assert len(weights[0]) == 2


def test_collected_weights_have_gradients_under_checkpointing():
    gradients = []
    for implementation in ("attnops", "eager"):
        model = make_model("gpt2", implementation, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)
        model.train().gradient_checkpointing_enable({"use_reentrant": False})
        output = model(**inputs_of("gpt2", "none"), output_attentions=True, use_cache=False)
        (output.logits.sin().mean() + output.attentions[1].square().mean()).backward()
        gradients.append([p.grad for p in model.parameters()])
    assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_it_compiles_whole():
    model, inputs = make_model("llama"), inputs_of("llama", "right")
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(compiled(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama", "gpt_oss"])
def test_the_weights_get_eager_s_gradient(kind):
    gradients = []
    for implementation in ("attnops", "eager"):
        model = make_model(kind, implementation)
        output = model(**inputs_of(kind, "none"), output_attentions=True)
        for weights in output.attentions:
            weights.retain_grad()
        output[0].sin().sum().backward()
        gradients.append([x.grad for x in (*output.attentions, *model.parameters())])
    assert_close(*gradients, rtol=1e-4, atol=1e-3)


def attend(*masks, **arguments):
    q, k, v = torch.randn(3, 1, 2, 6, 4, generator=torch.Generator().manual_seed(0))
    function = transformers.AttentionInterface()["attnops"]
    return function(torch.nn.Module(), q, k, v, *masks or [None], **arguments)[0]


def test_a_window_without_a_mask_is_applied():
    distance = torch.arange(6) - torch.arange(6)[:, None]
    assert_close(attend(sliding_window=2), attend(distance.abs() < 2))
    assert_close(attend(sliding_window=(-1, 1)), attend(distance <= 1))
    assert_close(
        attend(sliding_window=2, is_causal=True), attend((distance <= 0) & (distance > -2))
    )


def test_chosen_keys_are_applied():
    indices = torch.tensor([[[0, -1], [0, 1], [2, 0], [3, 3], [1, 4], [5, 2]]])
    chosen = (indices[0, :, :, None] == torch.arange(6)).any(1)
    assert_close(attend(indices=indices), attend(chosen))
    with pytest.raises(ValueError, match=r"indices must be integers of shape \[1, 6, k\]"):
        attend(indices=indices[0])


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_cumulative_lengths_split_a_batch(kind):
    model, tokens, starts = make_model(kind), torch.randint(3, 50, (1, 9)), torch.tensor([0, 4, 9])
    positions = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4]])
    lengths = {
        "cu_seq_lens_q": starts,
        "cu_seq_lens_k": starts,
        "max_length_q": 5,
        "max_length_k": 5,
    }
    alone = torch.cat([model(part)[0] for part in tokens.split([4, 5], 1)], 1)
    assert_close(model(tokens, position_ids=positions, **lengths)[0], alone, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match=r"must have one shape, got \[3\] and None"):
        model(tokens, cu_seq_lens_q=starts)


def test_block_indices_are_refused_by_name():
    sparse = {
        "layer_types": ["indexed_attention"] * 2,
        "index_block_size": 2,
        "index_topk_blocks": 2,
    }
    model = tiny_model(tiny_config("minimax_m3_vl_text", **sparse), "attnops")
    with pytest.raises(ValueError, match="cannot apply the argument block_indices"):
        model(torch.randint(50, (2, LENGTH)))


@pytest.mark.parametrize("compiles", [False, True])
def test_an_unknown_argument_gets_one_warning(compiles, recwarn):
    model, inputs, name = make_model("llama"), inputs_of("llama", "none"), f"mine_{compiles}"
    run = torch.compile(model, fullgraph=True, backend="eager") if compiles else model
    for _ in range(2):
        output = run(**inputs, labels=inputs["input_ids"], absent=None, **{name: 1})
    assert_close(output.logits, model(**inputs).logits)
    (message,) = (str(x.message) for x in recwarn if "attnops" in str(x.message))
    assert f"does not know the argument {name}" in message


def test_every_argument_that_a_model_passes_is_accounted_for():
    """After an upgrade of transformers, this names the arguments that are new."""
    known = {*inspect.signature(adapter.attend).parameters, *HARMLESS, *REFUSED}
    passed = set(transformers.utils.TransformersKwargs.__annotations__)
    for source in Path(transformers.__file__).parent.glob("models/*/modeling_*.py"):
        for call in re.findall(
            r"attention_interface\(\n(.*?)\n +\)", source.read_text(), re.DOTALL
        ):
            passed |= set(re.findall(r"^ +(\w+)=", call, re.MULTILINE))
    assert {"s_aux", "block_indices"} <= passed
    assert passed <= known


def test_a_model_that_never_calls_us_gets_one_warning(recwarn):
    attnops.register_transformers()
    for kind, implementation in [("bloom", "eager"), ("llama", "attnops"), ("bloom", "attnops")]:
        make_model(kind, implementation)
    (message,) = (str(x.message) for x in recwarn if "attnops" in str(x.message))
    assert message.startswith("BloomForCausalLM does not call")


@pytest.mark.parametrize("version", ["4.57.1", "5.3.0"])
def test_an_old_transformers_is_refused(version, monkeypatch):
    monkeypatch.setattr("transformers.__version__", version)
    with pytest.raises(ImportError, match=rf"needs transformers 5\.4 or later, got {version}"):
        attnops.register_transformers()


def test_renamed_names_break_no_model(monkeypatch):
    model, inputs = make_model("mistral"), inputs_of("mistral", "left")
    expected = model(**inputs).logits
    monkeypatch.setattr(transformers.utils, "output_capturing", object())
    masks = types.SimpleNamespace(sdpa_mask=transformers.masking_utils.sdpa_mask)
    monkeypatch.setattr("attnops._transformers.mask.masking_utils", masks)
    assert_close(model(**inputs).logits, expected)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "mistral", "t5"])
@pytest.mark.parametrize("padding", [None, "left"])
@pytest.mark.parametrize("tensors", ["meta", "fake"])
def test_it_runs_without_values_wherever_sdpa_does(kind, padding, tensors):
    inputs = inputs_of(kind, "left")
    inputs = {name: x for name, x in inputs.items() if padding or name != "attention_mask"}

    def shape_from(model):
        if tensors == "meta":
            return model.to("meta")(**{name: x.to("meta") for name, x in inputs.items()})[0].shape
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            return model(**{name: mode.from_tensor(x) for name, x in inputs.items()})[0].shape

    try:
        expected = shape_from(make_model(kind, "sdpa"))
    except RuntimeError as error:
        pytest.skip(f"sdpa does not run either: {error}")
    assert shape_from(make_model(kind)) == expected
