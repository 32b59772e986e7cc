"""Tiny random models of many architectures, optimized, beside the same models left as they are.

Every returned value is compared, at padded positions too. The sample and --full are those of
tests/hugging_face/test_architectures.py.
"""

import copy
import functools
import inspect
import textwrap
import types
import warnings
from operator import attrgetter
from unittest import mock

import pytest
import torch
import transformers
from observing import assert_same, gradients_of, has_dropped_padding, operators
from skips import IS_SAMPLE
from tiny_models import KINDS, LENGTH, VOCABULARY, tiny_config, tiny_inputs, tiny_model
from torch.utils._pytree import tree_leaves
from transformers.loss.loss_utils import LOSS_MAPPING
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.auto import modeling_auto

import attnops
from attnops._transformers.unpadding import KNOWN_FAMILIES

HEADS = {
    "SequenceClassification": modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    "MultipleChoice": modeling_auto.MODEL_FOR_MULTIPLE_CHOICE_MAPPING_NAMES,
    "NextSentencePrediction": modeling_auto.MODEL_FOR_NEXT_SENTENCE_PREDICTION_MAPPING_NAMES,
    "TokenClassification": modeling_auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES,
    "QuestionAnswering": modeling_auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
    "MaskedLM": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "CausalLM": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}
POOLING_HEADS = list(HEADS)[:3]
RENAMED = {"data2vec": "data2vec-text", "gemma3": "gemma3_text"} | {
    name: name.replace("_", "-") for name in KNOWN_FAMILIES if "roberta_" in name or "xlm_" in name
}
KNOWN = sorted(RENAMED.get(family, family) for family in KNOWN_FAMILIES)
# These hold a layer that mixes positions, or are not known to hold none.
OTHERS = ["convbert", "deberta-v2", "esm", "fnet", "mobilebert", "opt"]
WITH_EVERY_HEAD = ["bert", "llama", "mpnet"] if IS_SAMPLE else KNOWN + OTHERS
WITH_HEADS = [
    (kind, head)
    for kind in KNOWN + OTHERS
    for head, kinds in HEADS.items()
    if kind in kinds and (kind in WITH_EVERY_HEAD or head == POOLING_HEADS[0])
]


def optimized(stock, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "attnops.optimize found nothing")
        return attnops.optimize(copy.deepcopy(stock), **options)


def masks_of(length):
    on_right = torch.arange(length) < torch.tensor([[length], [length * 7 // 12]])
    return {"right": on_right, "left": on_right.flip(1)}


def floats_of(outputs):
    """A cache counts with its keys and values."""
    layers = [x for part in outputs.values() for x in getattr(part, "layers", ())]
    cached = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
    leaves = tree_leaves([dict(outputs), cached])
    return [x for x in leaves if torch.is_tensor(x) and x.is_floating_point()]


def results_of(model, inputs):
    """Of inference, and then of a call with a gradient."""
    torch.manual_seed(2)
    with torch.no_grad():
        inferred = model(**inputs)
    torch.manual_seed(2)
    outputs = floats_of(model(**inputs))
    loss = (outputs[0] * torch.arange(outputs[0].numel()).cos().view_as(outputs[0])).sum()
    return list(inferred), floats_of(inferred), outputs, gradients_of(model, loss)


@pytest.mark.parametrize("kind", KINDS)
def test_a_bare_model_gives_the_stock_results(kind):
    stock = tiny_model(tiny_config(kind), None)
    ours = optimized(stock)
    inputs, length = tiny_inputs(stock)
    masks = list(masks_of(length).values())[: 2 if length == LENGTH else 1] if length else []
    for mask in [{"attention_mask": x.long()} for x in masks] or [{}]:
        assert_same(results_of(ours, inputs | mask), results_of(stock, inputs | mask), 5e-4)


def with_head(kind, head, **changes):
    config = tiny_config(kind, **{"vocab_size": VOCABULARY} if kind == "esm" else {} | changes)
    config.use_cache = False
    if config.pad_token_id is None:
        config.pad_token_id = 1
    return tiny_model(config, None, getattr(transformers, f"AutoModelFor{head}"))


def batch_for(model, head, is_real):
    tokens = torch.randint(5, VOCABULARY, is_real.shape, generator=torch.Generator().manual_seed(1))
    tokens = tokens.masked_fill(~is_real, model.config.pad_token_id)
    batch = {"input_ids": tokens, "attention_mask": is_real.long()}
    if head == "QuestionAnswering":
        return batch | dict.fromkeys(["start_positions", "end_positions"], torch.tensor([6, 6]))
    if head == "MultipleChoice":
        return {name: x[None] for name, x in batch.items()} | {"labels": torch.tensor([1])}
    if head in POOLING_HEADS:
        return batch | {"labels": torch.tensor([1, 0])}
    return batch | {"labels": (tokens % 2).masked_fill(~is_real, -100)}


@pytest.mark.parametrize(("kind", "head"), WITH_HEADS)
def test_a_head_gives_the_stock_results_and_drops_padding_only_if_it_pools(kind, head):
    stock = with_head(kind, head)
    ours = optimized(stock)
    for side, is_real in masks_of(LENGTH).items():
        batch = batch_for(stock, head, is_real)
        assert_same(results_of(ours, batch), results_of(stock, batch))
        with operators() as calls, torch.no_grad():
            ours(**batch)
        is_safe = kind in KNOWN and head in POOLING_HEADS
        drops = is_safe and (side == "right" or hasattr(stock, "score"))
        assert has_dropped_padding(calls) == drops, attnops.optimization_report(ours)


@pytest.mark.parametrize("kind", ["albert", "llama", "modernbert"] if IS_SAMPLE else KINDS)
def test_on_request_real_positions_are_the_stock_ones_and_padded_ones_are_0(kind):
    stock = tiny_model(tiny_config(kind), None)
    inputs, _ = tiny_inputs(stock)
    if list(inputs) != ["input_ids"] or "last_hidden_state" not in stock(**inputs):
        pytest.skip(f"{kind} is not a model from tokens to tokens")
    stock.config.use_cache = False
    ours = optimized(stock, drop_padding=True)
    can_drop = any(line.startswith("padding") for line in attnops.optimization_report(ours).taken)
    assert can_drop or kind not in KNOWN
    for is_real in masks_of(LENGTH).values():
        batch = inputs | {"attention_mask": is_real.long()}
        with torch.no_grad():
            got, wanted = ours(**batch), stock(**batch)
        if can_drop:
            wanted.last_hidden_state = wanted.last_hidden_state * is_real[..., None]
        assert_same(floats_of(got), floats_of(wanted), 5e-4)


@pytest.mark.parametrize(
    ("kind", "head", "side", "drops"),
    [
        ("bert", "TokenClassification", "right", True),
        ("bert", "QuestionAnswering", "right", False),
        ("bert", "SequenceClassification", "left", False),
        ("llama", "CausalLM", "right", True),
        ("llama", "CausalLM", "left", False),  # The last padded position predicts a real token.
    ],
)
def test_on_request_a_loss_that_reads_padding_still_gets_it(kind, head, side, drops):
    stock = with_head(kind, head)
    ours, is_real = optimized(stock, drop_padding=True), masks_of(LENGTH)[side]
    batch = batch_for(stock, head, is_real)
    with operators() as calls:
        got = ours(**batch)
    wanted = stock(**batch)
    assert has_dropped_padding(calls) == drops
    assert_same(
        [got.loss, gradients_of(ours, got.loss)], [wanted.loss, gradients_of(stock, wanted.loss)]
    )
    shown = 1 if head in POOLING_HEADS else is_real.view(2, LENGTH, *[1] * (got[1].dim() - 2))
    assert_same(got[1], wanted[1] * shown)


class Smoothing(torch.nn.Module):
    def forward(self, x):
        return x + x.roll(1, 1)


def hook_the_head(model, _):
    model.classifier.register_forward_pre_hook(lambda _, given: given[0].flip(1))


def hook_a_gradient(model, _):
    model.base_model.encoder.layer[0].output.register_full_backward_hook(lambda *_: None)


def mix_positions(model, _):
    model.base_model.encoder.layer[0].output.dropout = Smoothing()


def wrap_a_layer(model, _):
    model.base_model.encoder.layer[0].output.dropout.forward = Smoothing().forward


def label_each_token(model, batch):
    torch.manual_seed(0)
    model.classifier = torch.nn.Linear(32, 2)
    del batch["labels"]


def ask_for_hidden_states(_, batch):
    batch["output_hidden_states"] = True


def configure_hidden_states(model, _):
    model.config.output_hidden_states = True


def leave_a_gap(_, batch):
    batch["attention_mask"][0, 4] = 0


def leave_a_row_empty(_, batch):
    batch["attention_mask"][1] = 0


def chunk_the_layers(model, _):
    model.config.chunk_size_feed_forward = 4
    model.base_model.encoder.layer[0].chunk_size_feed_forward = 4


def chunk_one_layer(model, _):
    model.base_model.encoder.layer[0].chunk_size_feed_forward = 4


def replace_the_positions(model, _):
    embeddings = model.base_model.embeddings
    table = embeddings.position_embeddings.weight
    embeddings.position_embeddings = torch.nn.Embedding.from_pretrained(table, freeze=False)


def choose_eager(model, _):
    model.set_attn_implementation("eager")


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        hook_the_head,
        hook_a_gradient,
        mix_positions,
        wrap_a_layer,
        label_each_token,
        ask_for_hidden_states,
        configure_hidden_states,
        leave_a_gap,
        leave_a_row_empty,
        chunk_the_layers,
        chunk_one_layer,
        replace_the_positions,
        choose_eager,
    ],
)
def test_padding_stays_wherever_something_could_see_it(change, is_later):
    stock = with_head("roberta", "SequenceClassification")
    ours = optimized(stock) if is_later else copy.deepcopy(stock)
    for model in (ours, stock):
        batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
        change(model, batch)
    if not is_later:
        attnops.optimize(ours)
    with operators() as calls:
        results = results_of(ours, batch)
    assert not has_dropped_padding(calls)
    assert_same(results, results_of(stock, batch))


def test_padding_stays_where_a_buffer_gives_other_positions_than_the_trial_saw():
    stock = with_head("bert", "SequenceClassification")
    stock.bert.embeddings.position_ids = stock.bert.embeddings.position_ids % 8
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    assert_same(results_of(optimized(stock), batch), results_of(stock, batch))


@pytest.mark.parametrize(
    ("kind", "implementation", "part", "setting"),
    [
        ("bert", "sdpa", "config", "is_causal"),
        ("bert", "sdpa", "bert.encoder.layer.0.attention.self", "is_causal"),
        ("gemma3_text", "sdpa", "config", "use_bidirectional_attention"),
        ("gemma3_text", "attnops", "config", "use_bidirectional_attention"),
    ],
)
def test_a_row_without_padding_follows_a_change_of_causality(kind, implementation, part, setting):
    attnops.register_transformers()
    stock = with_head(kind, "SequenceClassification")
    stock.set_attn_implementation(implementation)
    ours = optimized(stock)
    for model in (ours, stock):
        setattr(attrgetter(part)(model), setting, True)
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    with operators() as calls:
        results = results_of(ours, batch)
    assert has_dropped_padding(calls)
    assert_same(results, results_of(stock, batch))


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_padding_stays_once_one_layer_is_stock_again(kind):
    stock = with_head(kind, "SequenceClassification")
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    ours = copy.deepcopy(optimized(stock))
    for drops in (True, False):
        with operators() as calls:
            assert_same(results_of(ours, batch), results_of(stock, batch))
        assert has_dropped_padding(calls) == drops
        attnops.revert(ours.base_model.encoder.layer[1])


@pytest.mark.parametrize("kind", ["bert", "gpt2", "mpnet", "t5"])
def test_a_narrow_precision_is_close_with_and_without_padding(kind):
    stock = tiny_model(tiny_config(kind), None)
    is_real = masks_of(80)["right"]
    batch = {"input_ids": torch.randint(5, VOCABULARY, (2, 80)), "attention_mask": is_real.long()}
    batch |= {"decoder_input_ids": batch["input_ids"]} if kind == "t5" else {"use_cache": False}
    for drop_padding in (False, True):
        ours = optimized(stock, precision="bfloat16", drop_padding=drop_padding)
        with torch.no_grad():
            got, wanted = (model(**batch)[0][is_real] for model in (ours, stock))
        assert got.dtype == torch.float32
        assert 1e-4 < (got - wanted).norm() / wanted.norm() < 0.1


def test_the_base_of_a_classifier_keeps_its_padding_for_other_callers():
    stock = with_head("bert", "SequenceClassification")
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    del batch["labels"]
    assert_same(results_of(optimized(stock).bert, batch), results_of(stock.bert, batch))


def test_padding_is_dropped_again_after_a_request_for_hidden_states_unless_it_is_to_be_kept():
    stock = with_head("bert", "SequenceClassification")
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    for drop_padding in (None, False):
        ours = optimized(stock, drop_padding=drop_padding)
        ours(**batch, output_hidden_states=True)
        with operators() as calls:
            assert_same(ours(**batch, return_dict=False), stock(**batch, return_dict=False))
        assert has_dropped_padding(calls) == (drop_padding is None)


@pytest.mark.parametrize("case", ["a cache", "padding that is another token", "dynamic rotary"])
def test_a_decoder_s_classifier_keeps_padding_that_it_returns_or_reads(case):
    rotary = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    changes = {"rope_parameters": rotary, "max_position_embeddings": 8}
    stock = with_head("llama", "SequenceClassification", **changes if "rotary" in case else {})
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"][[1, 1]])
    batch["use_cache"] = case == "a cache"
    if "token" in case:
        batch["input_ids"][1, -1] = 7
    assert_same(results_of(optimized(stock), batch), results_of(stock, batch))


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_rows_are_split_only_where_the_stock_model_splits_them(kind):
    stock = with_head(kind, "SequenceClassification")
    ours = optimized(stock)
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    batch["position_ids"] = (torch.arange(LENGTH) % 5).expand(2, -1)
    assert_same(results_of(ours, batch), results_of(stock, batch))
    del batch["attention_mask"]
    starts = torch.tensor([0, 5, 12, 24])
    for extra in ({"use_cache": True}, {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}):
        assert_same(results_of(ours, batch | extra), results_of(stock, batch | extra))


def test_mpnet_s_distances_beyond_its_last_bucket_and_its_weights():
    stock = tiny_model(tiny_config("mpnet"), None)
    ours = optimized(stock)
    is_real = torch.arange(300) < torch.tensor([[300], [170], [0]])
    batch = {"input_ids": torch.randint(5, VOCABULARY, (3, 300)), "attention_mask": is_real.long()}
    with operators() as calls:
        assert_same(results_of(ours, batch), results_of(stock, batch))
    assert "attnops::attention" in calls
    batch["output_attentions"] = True
    assert_same(results_of(ours, batch), results_of(stock, batch))


def test_a_model_that_already_names_attnops_drops_its_padding_too():
    attnops.register_transformers()
    stock = with_head("llama", "SequenceClassification")
    ours = copy.deepcopy(stock)
    ours.set_attn_implementation("attnops")
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["left"])
    attnops.optimize(ours)
    with operators() as calls:
        assert_same(results_of(ours, batch), results_of(stock, batch))
    assert has_dropped_padding(calls)


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("MPNetSelfAttention", "forward"),
        ("MPNetEncoder", "compute_position_bias"),
        ("MPNetClassificationHead", "forward"),
        ("MPNetForSequenceClassification", "forward"),
    ],
)
def test_a_patched_class_keeps_its_code_and_its_padding(name, method, is_later, monkeypatch):
    stock = with_head("mpnet", "SequenceClassification")
    ours = optimized(stock)
    kind, seen = getattr(transformers.models.mpnet.modeling_mpnet, name), []
    original = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *x, **y: seen.append(name) or original(*x, **y))
    if not is_later:
        attnops.optimize(ours)
    seen.clear()
    with operators() as calls:
        ours(**batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"]))
    assert seen
    assert not has_dropped_padding(calls)


def mixing_on_long_rows(function):
    """The trial's rows are too short to show it."""

    @functools.wraps(function)
    def mixing(*args, **kwargs):
        x = function(*args, **kwargs)
        return x + x.mean(1, keepdim=True) if x.dim() == 3 and x.size(1) >= LENGTH else x

    return mixing


def rewritten(method):
    """As tools do that edit a method's source, and run it in the globals of its module."""
    source = textwrap.dedent(inspect.getsource(method))
    mixed = f"return layer_output + layer_output.mean(1, True) * (layer_output.size(1) >= {LENGTH})"
    made = {}
    exec(source.replace("return layer_output", mixed), method.__globals__, made)
    return made[method.__name__]


BERT = transformers.models.bert.modeling_bert
CHUNK = BERT.BertLayer.feed_forward_chunk
MIXING_CHUNK = mixing_on_long_rows(CHUNK)
PATCHES = {
    "method": (BERT.BertLayer, "feed_forward_chunk", MIXING_CHUNK),
    "decorated": (BERT.BertLayer, "feed_forward_chunk", torch.enable_grad()(MIXING_CHUNK)),
    "partial": (BERT.BertLayer, "feed_forward_chunk", functools.partialmethod(MIXING_CHUNK)),
    "source": (BERT.BertLayer, "feed_forward_chunk", rewritten(CHUNK)),
    "code": (CHUNK, "__code__", rewritten(CHUNK).__code__),
    "inherited": (BERT.BertOutput, "__call__", mixing_on_long_rows(torch.nn.Module.__call__)),
    "function": (
        BERT,
        "apply_chunking_to_forward",
        mixing_on_long_rows(BERT.apply_chunking_to_forward),
    ),
    "mock": (
        BERT,
        "apply_chunking_to_forward",
        mock.Mock(side_effect=mixing_on_long_rows(BERT.apply_chunking_to_forward)),
    ),
    "pytorch": (
        torch.nn.functional,
        "layer_norm",
        mixing_on_long_rows(torch.nn.functional.layer_norm),
    ),
}


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize("where", [*PATCHES, "instance"])
def test_a_patch_that_the_trial_cannot_show_keeps_the_padding(where, is_later):
    stock = with_head("bert", "SequenceClassification")
    ours = optimized(stock)
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    unpatched = ours(**batch).logits
    with pytest.MonkeyPatch.context() as patch:
        if where == "instance":
            for layer in (stock.bert.encoder.layer[0], ours.bert.encoder.layer[0]):
                method = types.MethodType(MIXING_CHUNK, layer)
                patch.setitem(vars(layer), "feed_forward_chunk", method)
        else:
            patch.setattr(*PATCHES[where])
        if not is_later:
            report = attnops.optimization_report(attnops.optimize(ours))
            assert "it has a patch of" in str(report.left)
        assert not torch.allclose(stock(**batch).logits, unpatched)
        assert_same(results_of(ours, batch), results_of(stock, batch))
    with operators() as calls:
        ours(**batch)
    assert has_dropped_padding(calls) == is_later


def doubling_queries(attend, place=0):
    return lambda *x, **y: attend(*x[:place], 2 * x[place], *x[place + 1 :], **y)


def mixing_heads(function):
    def mixing(x):
        return function(x) + (x.size(2) >= LENGTH) * x.mean(2, keepdim=True)

    return mixing


def windowed(make_mask):
    near = (torch.arange(LENGTH) - torch.arange(LENGTH)[:, None]).abs() < 6

    def make(**given):
        mask = make_mask(**given)
        return mask & near if mask is not None and mask.size(-1) == LENGTH else mask

    return make


FUNCTIONAL = vars(torch.nn.functional)
LLAMA = vars(transformers.models.llama.modeling_llama)
ENTRIES = {
    "attention": (
        ALL_ATTENTION_FUNCTIONS._global_mapping,
        "sdpa",
        lambda f: doubling_queries(f, 1),
    ),
    "sdpa": (FUNCTIONAL, "scaled_dot_product_attention", doubling_queries),
    "linear": (FUNCTIONAL, "linear", lambda f: lambda *x: 1.5 * f(*x)),
    "mask": (ALL_MASK_ATTENTION_FUNCTIONS._global_mapping, "sdpa", windowed),
    "rotary": (LLAMA, "rotate_half", mixing_heads),
    "loss": (LOSS_MAPPING, "ForSequenceClassification", lambda _: lambda **x: x["logits"].mean()),
    "torch": (vars(torch), "rsqrt", mixing_on_long_rows),
}


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize("where", ENTRIES)
def test_a_patch_of_a_registry_or_of_pytorch_is_followed(where, is_later, monkeypatch):
    stock = with_head("llama", "SequenceClassification")
    ours = optimized(stock)
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    unpatched = stock(**batch).loss
    place, name, change = ENTRIES[where]
    monkeypatch.setitem(place, name, change(place[name]))
    if not is_later:
        attnops.optimize(ours)
    assert not torch.allclose(stock(**batch).loss, unpatched)
    assert_same(results_of(ours, batch), results_of(stock, batch))


def test_padding_stays_once_a_module_holds_another_of_pytorch_s_functions():
    stock = with_head("bert", "SequenceClassification")
    ours = optimized(stock)
    for model in (stock, ours):
        block = model.bert.encoder.layer[0].intermediate
        del block.intermediate_act_fn
        block.intermediate_act_fn = functools.partial(torch.softmax, dim=1)
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    assert_same(results_of(ours, batch), results_of(stock, batch))


def test_a_patch_of_a_method_that_a_call_never_runs_changes_nothing(monkeypatch):
    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", lambda *_: None)
    stock = with_head("bert", "SequenceClassification")
    ours = optimized(stock)
    with operators() as calls:
        ours(**batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"]))
    assert has_dropped_padding(calls)


@pytest.mark.parametrize("is_later", [False, True])
def test_on_request_only_a_patch_that_was_tried_drops_padding(is_later, monkeypatch):
    stock = with_head("bert", "SequenceClassification")
    ours, kind = optimized(stock, drop_padding=True), type(stock.bert.encoder.layer[0])
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda *x, **y: -forward(*x, **y))
    if not is_later:
        attnops.optimize(ours, drop_padding=True)
    with operators() as calls:
        ours(**batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"]))
    assert has_dropped_padding(calls) != is_later


def test_padding_stays_once_the_pooler_hands_on_every_position():
    stock = with_head("bert", "SequenceClassification")
    ours = optimized(stock)
    ours.bert.pooler = stock.bert.pooler = torch.nn.Identity()
    batch = batch_for(stock, "SequenceClassification", masks_of(LENGTH)["right"])
    del batch["labels"]
    assert_same(results_of(ours, batch), results_of(stock, batch))


@pytest.mark.parametrize("drops", [False, True])
def test_on_request_a_head_of_another_kind_keeps_the_padding_that_has_labels(drops):
    stock = transformers.BertForPreTraining(tiny_config("bert")).eval()
    ours = optimized(stock, drop_padding=True)
    batch = batch_for(stock, "MaskedLM", masks_of(LENGTH)["right"])
    batch["next_sentence_label"] = torch.tensor([0, 1])
    if not drops:
        batch["labels"] = batch["input_ids"]
    with operators() as calls:
        loss = ours(**batch).loss
    assert has_dropped_padding(calls) == drops
    assert_same(loss, stock(**batch).loss, 1e-5)


def test_on_request_a_mixture_of_experts_still_gives_its_router_s_logits():
    stock = with_head("mixtral", "CausalLM")
    batch = batch_for(stock, "CausalLM", masks_of(LENGTH)["right"]) | {"output_router_logits": True}
    got, wanted = optimized(stock, drop_padding=True)(**batch), stock(**batch)
    assert_same([got.loss, got.router_logits], [wanted.loss, wanted.router_logits])
