"""Hugging Face models on sequences that share a row, against each sequence alone in eager."""

import pytest
import torch
from kernel_calls import KernelCalls
from tiny_models import tiny_config, tiny_model
from torch.testing import assert_close
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

import attnops

attnops.register_transformers()

CLOSE = {"rtol": 1e-3, "atol": 2e-4}
LENGTHS = [7, 2, 0, 5]


def both(kind):
    config = tiny_config(kind)
    return tiny_model(config, "attnops"), tiny_model(config, "eager")


def with_gradients(model, hidden):
    loss = (hidden.flatten() * torch.arange(hidden.numel()).sin()).sum()
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    return hidden, flat / flat.abs().max()


def packed_call(model, **inputs):
    with KernelCalls() as spy:
        outputs = model(**inputs)
    assert {(call["op"], call["attn_mask"]) for call in spy.calls} == {("attention_packed", None)}
    return outputs


def padded_batch(side="right"):
    is_real = torch.arange(7) < torch.tensor(LENGTHS).unsqueeze(1)
    is_real = is_real if side == "right" else is_real.flip(1)
    return {"input_ids": torch.randint(3, 50, (4, 7)) * is_real, "attention_mask": is_real.long()}


def sequences_of(batch):
    rows = zip(batch["input_ids"], batch["attention_mask"].bool(), strict=True)
    return [tokens[is_real].unsqueeze(0) for tokens, is_real in rows if is_real.any()]


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt2"])
def test_positions_split_a_batch_where_eager_s_mask_does(kind):
    """Any step but +1 is a border, and so is a row's end."""
    ours, eager = both(kind)
    positions = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 0, 1], [2, 3, 7, 8, 9, 10, 11, 12, 12]])
    inputs = {"input_ids": torch.randint(50, (2, 9)), "position_ids": positions, "use_cache": False}
    actual = with_gradients(ours, packed_call(ours, **inputs)[0])
    assert_close(actual, with_gradients(eager, eager(**inputs)[0]), **CLOSE)
    weights = [model(**inputs, output_attentions=True).attentions for model in (ours, eager)]
    assert_close(*weights, **CLOSE)
    # With a cache, transformers does not split.
    assert_close(*(model(**inputs | {"use_cache": True})[0] for model in (ours, eager)), **CLOSE)


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_cumulative_lengths_split_where_positions_do_not(kind):
    (ours, eager), tokens = both(kind), torch.randint(50, (1, 9))
    positions, starts = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7, 8]]), torch.tensor([0, 4, 4, 9])
    split = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts.clone(), "position_ids": positions}
    parts = zip(tokens.split([4, 5], 1), positions.split([4, 5], 1), strict=True)
    alone = torch.cat([eager(part, position_ids=places)[0] for part, places in parts], 1)
    assert_close(packed_call(ours, input_ids=tokens, **split)[0], alone, **CLOSE)
    for wrong in (torch.tensor([0, 5, 4, 9]), torch.tensor([0, 4, 25])):
        with pytest.raises(ValueError, match=r"must rise to the 9 tokens.*got \[0, "):
            ours(tokens, cu_seq_lens_q=wrong, cu_seq_lens_k=wrong)


def test_a_padded_batch_s_sequences_are_its_rows_when_compiled_too():
    (ours, eager), batch = both("bert"), padded_batch()
    starts, is_real = torch.tensor([0, *LENGTHS]).cumsum(0), batch["attention_mask"].bool()
    for run in (ours, torch.compile(ours, backend="eager")):
        out = run(**batch, cu_seq_lens_q=starts, cu_seq_lens_k=starts)[0]
        assert_close(out[is_real], eager(**batch)[0][is_real], **CLOSE)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "modernbert", "mistral", "gpt2"])
def test_a_flat_batch_gives_each_sequence_s_own_result(kind, side):
    (ours, eager), batch = both(kind), padded_batch(side)
    flat, is_real = attnops.flatten_batch(ours, batch), batch["attention_mask"].bool()
    assert flat.inputs["input_ids"].shape == (1, sum(LENGTHS))
    outputs = flat.restore(packed_call(ours, **flat.inputs, output_hidden_states=True))
    assert outputs.hidden_states[0].shape == outputs.last_hidden_state.shape == (4, 7, 32)
    assert not outputs.last_hidden_state[~is_real].any()
    assert getattr(outputs, "pooler_output", None) is None
    alone = torch.cat([eager(tokens)[0][0] for tokens in sequences_of(batch)])
    actual = with_gradients(ours, outputs.last_hidden_state[is_real])
    assert_close(actual, with_gradients(eager, alone), **CLOSE)


def test_no_sequence_learns_the_next_one_s_first_token():
    model = AutoModelForCausalLM.from_config(tiny_config("llama"), attn_implementation="attnops")
    batch = padded_batch()
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    flat = attnops.flatten_batch(model.train(), batch)
    assert all(module.training for module in model.modules())
    assert_close(flat.restore(model(**flat.inputs)).loss, model(**batch).loss)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("convbert", "is a Conv1d"),
        ("recurrent_gemma", "is a Conv1d"),
        ("t5", "an encoder-decoder"),
        ("llama4_text", "layers of type chunked_attention"),
        ("mpnet", "depends on the others in its row"),
        ("mobilebert", "depends on the others in its row"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_a_model_that_mixes_positions_elsewhere_is_refused(kind, cause):
    model = tiny_model(tiny_config(kind), "attnops")
    with pytest.raises(ValueError, match=f"model must mix positions only through attnops.*{cause}"):
        attnops.flatten_batch(model, padded_batch())


@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_a_small_leak_is_found_in_bfloat16():
    def flatten(kind):
        config = tiny_config(kind)
        model = AutoModel.from_config(config, attn_implementation="attnops", dtype=torch.bfloat16)
        return attnops.flatten_batch(model, padded_batch())

    for kind in ("bert", "llama", "mixtral"):
        flatten(kind)
    with pytest.raises(ValueError, match="depends on the others in its row"):
        flatten("mpnet")


def test_what_cannot_be_flattened_or_restored_is_named():
    (ours, eager), batch = both("bert"), padded_batch()
    with pytest.raises(ValueError, match="got BertModel with 'eager'"):
        attnops.flatten_batch(eager, batch)
    with pytest.raises(ValueError, match=r"labels must have a value for each token.*got \[4\]"):
        attnops.flatten_batch(ours, batch | {"labels": torch.ones(4)})
    with pytest.raises(ValueError, match=r"input_ids must be a tensor.*got list"):
        attnops.flatten_batch(ours, {"input_ids": [[1, 2]]})
    with pytest.raises(ValueError, match=r"must have a row for each token.*got \[1, 3\]"):
        attnops.flatten_batch(ours, batch).restore(torch.ones(1, 3))
    for labels in (2, 5):
        classifier = AutoModelForSequenceClassification.from_config(
            tiny_config("bert", num_labels=labels), attn_implementation="attnops"
        )
        with pytest.raises(ValueError, match="whose head pools each sequence"):
            attnops.flatten_batch(classifier, batch)
