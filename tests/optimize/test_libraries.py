"""attnops.optimize under the libraries that people use it with, on tiny models."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import diffusers
import peft
import pytest
import timm
import torch
import transformers
from observing import (
    assert_same,
    gradients_of,
    has_dropped_padding,
    operators,
    packed_bytes,
)
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Normalize, Transformer
from sentence_transformers.sentence_transformer.modules import CNN, Pooling
from skips import geometric, in_full
from tiny_models import tiny_config, tiny_model
from transformers import AutoModelForCausalLM
from transformers import AutoModelForSequenceClassification as Classifier

import attnops

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXTS = ["a b c d e f g h a b", "c", "h g f e", "b b"]
TOKENIZER = transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)})
BATCH = TOKENIZER(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=False).data
BATCH["labels"] = torch.tensor([0, 1, 1, 0])
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def saved(folder, kind="bert", auto_class=Classifier, **changes):
    """Whatever loads it gets weights that are mapped from their file."""
    config = tiny_config(kind, pad_token_id=1, **changes)
    tiny_model(config, None, auto_class).save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    return str(folder)


def classifiers(folder, kind="bert", **changes):
    load = Classifier.from_pretrained
    return attnops.optimize(load(saved(folder, kind, **changes))), load(folder)


infer = torch.no_grad()(lambda model: model(**BATCH).logits)


@pytest.mark.parametrize(
    ("kind", "side"), [("bert", "right"), ("mpnet", "right"), ("qwen3", "left")]
)
def test_encode_drops_padding_under_every_pooling(kind, side, tmp_path):
    modes = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
    options = {"padding_side": side, "model_input_names": ["input_ids", "attention_mask"]}
    first = Transformer(
        saved(tmp_path / "base", kind, transformers.AutoModel), processor_kwargs=options
    )
    stock = SentenceTransformer(modules=[first, Pooling(32, modes), Normalize()], device="cpu")
    ours = attnops.optimize(copy.deepcopy(stock))
    with operators() as calls:
        embeddings = ours.encode(TEXTS, convert_to_tensor=True)
    assert has_dropped_padding(calls)
    assert_same(embeddings, stock.encode(TEXTS, convert_to_tensor=True))

    got, wanted = (model(model.preprocess(TEXTS)) for model in (ours, stock))
    assert_same(
        got["token_embeddings"], wanted["token_embeddings"] * wanted["attention_mask"][..., None]
    )
    assert_same(
        *(gradients_of(m, x["sentence_embedding"].sum()) for m, x in [(ours, got), (stock, wanted)])
    )

    ours.save(str(tmp_path / "again"), create_model_card=False)
    assert not any(b"attnops" in x.read_bytes() for x in (tmp_path / "again").rglob("*.*"))
    assert_same(
        SentenceTransformer(str(tmp_path / "again")).encode(TEXTS, convert_to_tensor=True),
        embeddings,
    )


def test_encode_keeps_the_padding_that_a_convolution_reads(tmp_path):
    first = Transformer(saved(tmp_path, auto_class=transformers.AutoModel))
    stock = SentenceTransformer(modules=[first, CNN(32, 8, [3]), Pooling(8)], device="cpu")
    ours = attnops.optimize(copy.deepcopy(stock))
    assert_same(*(model.encode(TEXTS, convert_to_tensor=True) for model in (ours, stock)))
    assert "padding: 1 BertModel, because it returns padded" in str(
        attnops.optimization_report(ours)
    )


def test_predict_and_a_pipeline_drop_padding(tmp_path):
    ours, stock = classifiers(tmp_path)
    pairs = [("a b", text) for text in TEXTS]
    reranker = attnops.optimize(CrossEncoder(str(tmp_path), device="cpu"))

    def scores(model):
        classify = transformers.pipeline("text-classification", model, tokenizer=TOKENIZER)
        return [x["score"] for x in classify(TEXTS, batch_size=4)]

    with operators() as calls:
        assert reranker.predict(pairs) == pytest.approx(
            CrossEncoder(str(tmp_path)).predict(pairs), abs=1e-4
        )
        assert scores(ours) == pytest.approx(scores(stock), abs=1e-4)
    assert calls.count("attnops::attention_packed") == 4


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_trainer_gives_the_stock_weights(kind, tmp_path):
    ours, stock = classifiers(tmp_path / "model", kind, **NO_DROPOUT)
    examples = [
        {"input_ids": TOKENIZER(text).input_ids, "labels": n % 2, "unused": "text"}
        for n, text in enumerate(TEXTS)
    ]
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=3,
        optim="sgd",
        learning_rate=0.1,
        eval_strategy="steps",
        eval_steps=1,
        save_steps=2,
        gradient_checkpointing=kind == "bert",
        use_cpu=True,
    )
    with operators() as calls:
        transformers.Trainer(ours, arguments, None, examples, examples, TOKENIZER).train()
    assert has_dropped_padding(calls)
    assert "attnops::attention" not in calls
    transformers.Trainer(stock, arguments, None, examples, examples, TOKENIZER).train()
    assert_same(ours.state_dict(), stock.state_dict())


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_with_dropout_changes_no_gradient(is_reentrant, tmp_path):
    model, gradients = classifiers(tmp_path)[0].train(), []
    for _ in range(2):
        torch.manual_seed(1)
        model.zero_grad()
        with operators() as calls:
            model(**BATCH).loss.backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
        model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    assert calls.count("attnops::attention_packed") == 4
    assert_same(*gradients)


@pytest.mark.parametrize("kind", ["bert", in_full("mpnet"), in_full("llama")])
def test_a_compiled_classifier_attends_on_attnops(kind, tmp_path):
    ours, stock = classifiers(tmp_path, kind)
    infer(ours)  # The first call with labels writes to the configuration.
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_same(infer(compiled), infer(stock))
    with operators() as calls:
        infer(compiled)
    assert calls.count("attnops::_attention") == 2


def test_padded_positions_are_0_on_request_in_a_compiled_model_too():
    stock = tiny_model(tiny_config("bert"), None)
    ours = attnops.optimize(copy.deepcopy(stock), drop_padding=True)
    tokens, mask = BATCH["input_ids"], BATCH["attention_mask"]
    compiled = torch.compile(ours, backend="eager", fullgraph=True)
    assert_same(compiled(tokens, mask)[0], stock(tokens, mask)[0] * mask[..., None])


def test_mapped_weights_are_packed_and_stay_so_after_saving(tmp_path):
    ours, stock = classifiers(tmp_path / "model")
    assert not stock.bert.pooler.dense.weight.untyped_storage().resizable(), "it must be mapped"
    for _ in range(2):
        assert_same(infer(ours), infer(stock))
        assert packed_bytes(ours.bert.pooler.dense) > 0
        ours.save_pretrained(tmp_path / "again")
    stock.save_pretrained(tmp_path / "stock")
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "stock" / name).read_bytes()


def test_a_pickle_opens_in_a_new_process(tmp_path):
    ours, _ = classifiers(tmp_path)
    (tmp_path / "pickle").write_bytes(pickle.dumps((ours, BATCH, infer(ours))))
    code = (
        "import pickle, sys, torch; model, batch, logits = pickle.load(open(sys.argv[1], 'rb'))\n"
        "torch.testing.assert_close(model(**batch).logits, logits)"
    )
    assert subprocess.call([sys.executable, "-c", code, tmp_path / "pickle"]) == 0


def test_a_model_that_shares_the_configuration_is_untouched_and_revert_is_complete():
    config = tiny_config("bert")
    ours, other = (transformers.BertForSequenceClassification(config).eval() for _ in range(2))
    before = infer(ours)
    attnops.optimize(ours)
    with operators() as calls:
        infer(other)
    assert not any(name.startswith("attnops") for name in calls)
    assert ours.config is config
    assert b"attnops" not in pickle.dumps(attnops.revert(ours))
    assert infer(ours).equal(before)


@pytest.mark.parametrize("is_later", [False, True])
def test_lora_is_followed_as_it_trains_and_merges(is_later, tmp_path):
    def adapted(model):
        torch.manual_seed(0)
        config = peft.LoraConfig(
            task_type="SEQ_CLS", target_modules=["query", "dense"], init_lora_weights=False
        )
        return peft.get_peft_model(model, config).eval()

    ours, stock = classifiers(tmp_path)
    infer(ours)
    ours = adapted(ours) if is_later else attnops.optimize(adapted(attnops.revert(ours)))
    stock = adapted(stock)
    with operators() as calls:
        assert_same(infer(ours), infer(stock))
    assert has_dropped_padding(calls)
    assert_same(*(gradients_of(model, model(**BATCH).loss) for model in (ours, stock)))
    assert attnops.optimization_report(ours).taken
    assert_same(infer(ours.merge_and_unload()), infer(stock))


def test_threads_share_one_model_whoever_drops_padding(tmp_path):
    ours, stock = classifiers(tmp_path)
    start = threading.Barrier(4)

    @torch.inference_mode()
    def work(model, index):
        batch = {name: BATCH[name].roll(index, 0) for name in ("input_ids", "attention_mask")}
        start.wait()
        return [(model.bert if index % 2 else model)(**batch)[0] for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert_same(*(list(pool.map(work, [model] * 4, range(4))) for model in (ours, stock)))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_generate_gives_the_stock_tokens_and_follows_writes(kind, tmp_path):
    folder = saved(tmp_path, kind, AutoModelForCausalLM)
    ours, stock = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    attnops.optimize(ours, drop_padding=True)
    prompts = {name: BATCH[name].flip(1) for name in ("input_ids", "attention_mask")}
    writes = [lambda x: x.data.mul_(-1), lambda x: setattr(x, "data", x.data.flip(0)), id]
    for write in writes:
        with operators() as calls:
            tokens = ours.generate(**prompts, max_new_tokens=3, do_sample=False)
        assert tokens.equal(stock.generate(**prompts, max_new_tokens=3, do_sample=False))
        assert not {"aten::addmm", "aten::mm"} & set(calls)
        for parameter in (*ours.parameters(), *stock.parameters()):
            write(parameter)


def assert_runs_on_attnops(stock, run, attentions):
    ours = attnops.optimize(copy.deepcopy(stock.eval()))
    with operators() as calls, torch.no_grad():
        assert_same(run(ours), run(stock))
    assert sum(calls.count(f"attnops::{x}attention") for x in ("", "graph_")) == attentions
    assert calls.count("attnops::linear") > 0
    assert_same(*(gradients_of(model, run(model).square().sum()) for model in (ours, stock)))
    return ours


def test_timm_s_vit_and_swin():
    images = torch.randn(2, 3, 32, 32)
    vit = timm.models.VisionTransformer(32, 8, embed_dim=32, depth=2, num_heads=4)
    ours = assert_runs_on_attnops(vit, lambda model: model(images), 2)
    assert "activations: 2 Mlp" in str(attnops.optimization_report(ours))

    swin = timm.models.SwinTransformer(32, embed_dim=32, depths=[2], num_heads=[4], window_size=4)
    assert_runs_on_attnops(swin, lambda model: model(images), 2)


SWIN_CHANGES = {
    "hook": lambda x: x.attn_drop.register_forward_hook(lambda *y: -y[2]),
    "gradient hook": lambda x: x.attn_drop.register_full_backward_hook(lambda *y: (-y[1][0],)),
    "softmax": lambda x: setattr(x, "softmax", torch.nn.Sigmoid()),
    "no dropout": lambda x: setattr(x.train(), "attn_drop", torch.nn.Identity()),
    "dropout alone": lambda x: x.attn_drop.train(),
    "scale": lambda x: setattr(x, "scale", 2.0),
}


@pytest.mark.parametrize("change", SWIN_CHANGES)
def test_swin_follows_a_change_that_its_fused_path_would_skip(change):
    stock = timm.models.swin_transformer.WindowAttention(32, 4, window_size=4, attn_drop=1.0).eval()
    ours, x, results = attnops.optimize(copy.deepcopy(stock)), torch.randn(2, 16, 32), []
    for model in (ours, stock):
        SWIN_CHANGES[change](model)
        out = model(x)
        results.append([out, gradients_of(model, out.square().sum())])
    assert_same(*results)


def test_diffusers_unet_and_dit():
    images, text, step = torch.randn(1, 4, 8, 8), torch.randn(1, 5, 32), torch.tensor([3])
    unet = diffusers.UNet2DConditionModel(
        down_block_types=["DownBlock2D"],
        up_block_types=["UpBlock2D"],
        block_out_channels=[32],
        layers_per_block=1,
        cross_attention_dim=32,
    )
    assert_runs_on_attnops(unet, lambda model: model(images, step, text).sample, 2)
    dit = diffusers.DiTTransformer2DModel(4, 8, num_layers=1, sample_size=8)
    assert_runs_on_attnops(dit, lambda model: model(images, step, step).sample, 1)


def test_pytorch_geometric():
    nodes, edges = torch.randn(9, 32), torch.randint(9, (2, 30))
    gat = geometric().nn.GAT(32, 32, 2, heads=4, v2=True)
    ours = assert_runs_on_attnops(gat, lambda model: model(nodes, edges), 2)
    assert_same(copy.deepcopy(ours)(nodes, edges), gat(nodes, edges))
    assert b"attnops" not in pickle.dumps(attnops.revert(ours))


@pytest.mark.skipif(
    not os.environ.get("ATTNOPS_PRETRAINED"), reason="ATTNOPS_PRETRAINED=1 allows the downloads"
)
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_real_embeddings_at_each_precision(name):
    from pretrained_cases import SENTENCES

    model = SentenceTransformer(f"sentence-transformers/{name}", device="cpu")
    texts = [" ".join(SENTENCES[: n * n + 1]) for n in range(5)]
    expected = model.encode(texts, convert_to_tensor=True)
    for precision, most in [("float32", 1e-5), ("bfloat16", 2e-2), ("int8", 4e-2)]:
        embeddings = attnops.optimize(model, precision).encode(texts, convert_to_tensor=True)
        assert (embeddings - expected).norm(dim=1).max() < most
        assert attnops.optimization_report(model).left == ()
