"""Small Hugging Face models with random weights, beside their own eager attention."""

import pytest
import torch
import transformers
from kernel_calls import KernelCalls
from torch.testing import assert_close

import attnops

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
