"""Hugging Face models on sequences that share a row, against each sequence alone in eager."""

import copy
from inspect import signature

import pytest
import torch
from kernel_calls import KernelCalls
from skips import in_full
from tiny_models import tiny_config, tiny_model
from torch.testing import assert_close
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    DataCollatorWithFlattening,
    DynamicCache,
    StaticCache,
)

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
    # An empty cache counts as none.
    assert_close(ours(**inputs | {"use_cache": True})[0], eager(**inputs)[0], **CLOSE)


def compiled(model, graphs=None):
    """`graphs` gains the operators of each graph, less the dead ones."""

    def backend(graph, _):
        graph.graph.eliminate_dead_code()
        if graphs is not None:
            graphs.append([str(node.target) for node in graph.graph.nodes])
        return graph

    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend=backend)


def collated(**options):
    sequences = [torch.randint(3, 50, (1, length)) for length in (7, 2, 5)]
    batch = DataCollatorWithFlattening(**options)([{"input_ids": x[0]} for x in sequences])
    return sequences, {name: x for name, x in batch.items() if name != "labels"}


@pytest.mark.parametrize("with_lengths", [False, True])
@pytest.mark.parametrize("kind", [in_full("llama"), "mistral", in_full("gemma2"), "gpt2"])
def test_a_collator_s_sequences_stay_apart_with_no_further_argument(kind, with_lengths):
    (ours, eager), (sequences, batch) = both(kind), collated(return_flash_attn_kwargs=with_lengths)
    alone = torch.cat([eager(tokens)[0] for tokens in sequences], 1)
    assert_close(packed_call(ours, **batch)[0], alone, **CLOSE)
    graphs = []
    assert_close(compiled(ours, graphs)(**batch)[0], alone, **CLOSE)
    assert_only_packed(graphs)


def assert_only_packed(graphs):
    if torch.__version__ < "2.14":
        pytest.skip("an older compiler cannot read transformers' rules, so the mask stays dense")
    calls = {name for graph in graphs for name in graph if name.startswith("attnops.")}
    assert calls == {"attnops.attention_packed"}


@pytest.mark.parametrize("breaks_the_graph", [False, True])
def test_a_compiled_model_may_write_to_its_mask(breaks_the_graph):
    def show_the_prefix(layer, args, kwargs):
        kwargs["attention_mask"][..., :4, :4] = True

    ours, tokens = both("llama")[0], torch.randint(3, 50, (1, 9))
    unedited = ours(tokens)[0]
    hook = torch.compiler.disable(show_the_prefix) if breaks_the_graph else show_the_prefix
    ours.layers[0].register_forward_pre_hook(hook, with_kwargs=True)
    expected = ours(tokens)[0]
    assert not torch.allclose(expected, unedited, atol=0.01)
    torch.compiler.reset()
    assert_close(torch.compile(ours, backend="eager")(tokens)[0], expected, **CLOSE)


@torch.inference_mode()
def test_a_compiled_model_is_packed_under_inference_mode_too():
    (ours, _), (_, batch), graphs = both("llama"), collated(), []
    assert_close(compiled(ours, graphs)(**batch)[0], ours(**batch)[0], **CLOSE)
    assert_only_packed(graphs)


def cache_of(model):
    cache = DynamicCache(config=model.config)
    name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
    return cache, name


@pytest.mark.parametrize(
    "split_by", ["positions", "lengths", "compiled positions", "compiled lengths"]
)
@torch.no_grad()
def test_a_cache_that_a_split_row_filled_cannot_go_on(split_by):
    (ours, eager), (_, batch) = both("llama"), collated(return_flash_attn_kwargs=True)
    run = compiled(ours) if "compiled" in split_by else ours
    names = ["cu_seq_lens_q", "cu_seq_lens_k"] if "lengths" in split_by else ["position_ids"]
    tokens, (cache, argument) = batch["input_ids"], cache_of(ours)
    run(tokens, **{name: batch[name] for name in names}, **{argument: cache})
    for go_on in (ours, run):
        with pytest.raises(
            (ValueError, RuntimeError), match="one sequence in each row, got one that"
        ):
            go_on(tokens[:, :1], **{argument: copy.deepcopy(cache)})

    cache.reset()
    run(tokens[:, :9], **{argument: cache})
    assert_close(run(tokens[:, 9:], **{argument: cache})[0], eager(tokens)[0][:, 9:], **CLOSE)


def test_a_split_row_cannot_fill_a_static_cache():
    (ours, eager), (_, batch) = both("llama"), collated()
    given = {cache_of(ours)[1]: StaticCache(config=ours.config, max_cache_len=20)}
    with pytest.raises(ValueError, match="cannot fill a static cache"):
        ours(**batch, **given)
    assert_close(ours(batch["input_ids"], **given)[0], eager(batch["input_ids"])[0], **CLOSE)


def test_other_back_ends_stay_as_they_are():
    (_, eager), (sequences, batch) = both("llama"), collated()
    assert not torch.allclose(eager(**batch)[0][:, 7:9], eager(sequences[1])[0], atol=0.01)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_lengths_that_end_early_are_an_error_when_compiled_too(backend):
    torch.compiler.reset()
    ours = tiny_model(tiny_config("llama", num_hidden_layers=1), "attnops")
    run, tokens = torch.compile(ours, fullgraph=True, backend=backend), torch.randint(50, (1, 12))

    def split_at(model, *starts):
        with torch.no_grad():
            return model(
                tokens, cu_seq_lens_q=torch.tensor(starts), cu_seq_lens_k=torch.tensor(starts)
            )[0]

    assert_close(split_at(run, 0, 5, 12), split_at(ours, 0, 5, 12), **CLOSE)
    for starts in [(0, 5, 10), (0, 13, 12), (0, 5, 14)]:
        with pytest.raises(RuntimeError, match=r"cu_seq_lens_. must rise to the tokens"):
            split_at(run, *starts)


@pytest.mark.parametrize("kind", [in_full("bert"), "roberta", "modernbert", in_full("mistral")])
def test_a_flat_batch_is_packed_in_a_compiled_model_too(kind):
    ours, graphs = both(kind)[0], []
    run = compiled(ours, graphs)
    for side in ("right", "left"):
        flat = attnops.flatten_batch(ours, padded_batch(side))
        expected = with_gradients(ours, ours(**flat.inputs)[0])
        assert_close(with_gradients(ours, run(**flat.inputs)[0]), expected, **CLOSE)
    assert_only_packed(graphs)


def test_a_token_that_changes_the_whole_row_is_refused_in_the_batches_that_hold_it():
    config = tiny_config("esm", vocab_size=99, token_dropout=True, mask_token_id=98, pad_token_id=1)
    ours, eager, batch = tiny_model(config, "attnops"), tiny_model(config, "eager"), padded_batch()
    flat = attnops.flatten_batch(ours, batch)
    alone = torch.cat([eager(tokens)[0] for tokens in sequences_of(batch)], 1)
    assert_close(ours(**flat.inputs)[0], alone, **CLOSE)
    batch["input_ids"][0, 1:4] = 98
    with pytest.raises(ValueError, match=r"must not hold the mask_token_id, 98, .* got 3 of them"):
        attnops.flatten_batch(ours, batch)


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
    # A mask of ones is no padding.
    ones = {"input_ids": batch["input_ids"][:1], "attention_mask": torch.ones(1, 7)}
    split = {"cu_seq_lens_q": torch.tensor([0, 3, 7]), "cu_seq_lens_k": torch.tensor([0, 3, 7])}
    assert_close(run(**ones, **split)[0][:, :3], eager(ones["input_ids"][:, :3])[0], **CLOSE)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_lengths_split_a_row_that_also_has_padding(is_compiled):
    (ours, eager), tokens = both("llama"), torch.randint(3, 50, (1, 9))
    run = compiled(ours) if is_compiled else ours
    batch = {"input_ids": tokens, "attention_mask": (torch.arange(9) < 7).long().unsqueeze(0)}

    def split_at(*starts):
        lengths = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], torch.tensor(starts))
        return run(**batch, **lengths, use_cache=False)[0]

    assert_close(split_at(0, 3, 7, 9)[:, 3:7], eager(tokens[:, 3:7])[0], **CLOSE)
    with pytest.raises((ValueError, RuntimeError), match="cu_seq_lens_q must rise to the"):
        split_at(0, 3, 7)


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
