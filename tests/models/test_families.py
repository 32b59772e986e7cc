"""Each family beside transformers: its logits, its outputs, training, saving and export."""

import os
import shutil

import pytest
import safetensors.torch
import torch
from checkpoints import SENTENCES, edit_json, edit_weights
from families import (
    CAUSAL,
    END,
    FAMILIES,
    LOGITS,
    SEQ2SEQ,
    SOUNDS,
    SOURCE,
    TARGET,
    assert_close,
    fault_in_loading,
    features_of,
    load_stock,
    run_steps,
    save_family,
    stock_logits,
    tokenizer_of,
)
from skips import HAS_EXPORT, HAS_PYTHON_TORCHSCRIPT

TEXTS = SENTENCES.splitlines()[:6]
ANSWERS = [" Yes.", " The house is red", " no", " a", " It is.", " 2024"]
ENCODERS = ["bert", "roberta"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")
    return lambda name: root / name if (root / name).exists() else save_family(root / name, name)


@pytest.fixture
def folder(originals, name, tmp_path):
    return shutil.copytree(originals(name), tmp_path / "model")


def inputs_for(name):
    is_speech = name == "whisper"
    return {
        "inputs": SOUNDS if is_speech else TEXTS,
        "outputs": ANSWERS[: 2 if is_speech else None],
    }


def mean_vectors(model, folder, texts):
    batch = tokenizer_of(folder)(texts, padding=True, return_tensors="pt")
    mask = batch.attention_mask[..., None]
    return (model.base_model(**batch)[0] * mask).sum(1) / mask.sum(1)


def stock_outputs(model, folder, name):
    if name in ENCODERS:
        return mean_vectors(model, folder, TEXTS).detach()
    tokenizer = tokenizer_of(folder)
    if name == "whisper":
        found = [model.generate(features_of(folder, [x]), language="de")[0] for x in SOUNDS]
        return [tokenizer.decode(tokens, skip_special_tokens=True) for tokens in found]
    texts = []
    for text in TEXTS:
        prompt = torch.tensor([tokenizer.encode(text)])
        tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt))[0].tolist()
        texts.append(
            tokenizer.decode(
                tokens[prompt.size(1) if FAMILIES[name][0] == CAUSAL else 1 :],
                skip_special_tokens=True,
            )
        )
    return texts


def stock_loss(model, folder, name):
    if name in ENCODERS:
        return mean_vectors(model, folder, TEXTS)[:, 0].sum()
    tokenizer = tokenizer_of(folder)

    def padded(rows, value):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, value)

    if name == "whisper":
        labels = [
            [403, 405, 407, *tokenizer.encode(text, add_special_tokens=False), 400]
            for text in ANSWERS[:2]
        ]
        return model(features_of(folder, SOUNDS), labels=padded(labels, -100)).loss
    inputs = [tokenizer.encode(text) for text in TEXTS]
    labels = [tokenizer.encode(text) for text in ANSWERS]
    if FAMILIES[name][0] == CAUSAL:
        pairs = list(zip(inputs, labels, strict=True))
        inputs = [[*prompt, *answer, END] for prompt, answer in pairs]
        labels = [[-100] * len(prompt) + [*answer, END] for prompt, answer in pairs]
    mask = padded(inputs, -1) >= 0
    return model(padded(inputs, 0), attention_mask=mask, labels=padded(labels, -100)).loss


def archive_logits(path, folder, name):
    torch.ops.load_library(os.environ["ATTNOPS_LIBRARY"])
    archive, tokens = torch.jit.load(path), torch.tensor([TARGET])
    if name == "whisper":
        return archive(features_of(folder, SOUNDS[:1]).transpose(1, 2), tokens)
    return (
        archive(torch.tensor([SOURCE]), tokens) if FAMILIES[name][0] == SEQ2SEQ else archive(tokens)
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_runs_trains_and_is_saved_as_in_transformers(folder, name, tmp_path):
    """Two steps show what is tied or frozen."""
    training = {"do": "train", "steps": 2, "rate": 0.02} | inputs_for(name)
    logits, outputs, losses, trained, saved = run_steps(
        folder,
        LOGITS,
        {"do": "outputs"} | inputs_for(name),
        training,
        LOGITS,
        {"do": "save", "path": tmp_path / "saved"},
        language="de",
        for_inference=list(FAMILIES).index(name) % 2 == 0,
    )
    model = load_stock(folder, name)
    assert_close(logits, stock_logits(model, folder))
    if name in ENCODERS:
        assert_close(outputs, stock_outputs(model, folder, name))
    else:
        assert outputs == stock_outputs(model, folder, name)
        assert len(set(outputs)) > 1

    if name == "whisper":  # from_pretrained thaws them.
        model.model.encoder.embed_positions.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for loss in losses:
        optimizer.zero_grad()
        expected = stock_loss(model, folder, name)
        assert loss == pytest.approx(expected.item(), rel=1e-4, abs=1e-4)
        expected.backward()
        optimizer.step()
    assert (trained - logits).abs().max() > 0.05
    assert_close(trained, stock_logits(model, folder), 1e-3)

    assert saved is None
    again = load_stock(tmp_path / "saved", name)
    assert_close(stock_logits(again, tmp_path / "saved"), trained)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=2e-4, rtol=0)
    assert {x.name for x in (tmp_path / "saved").iterdir()} == {x.name for x in folder.iterdir()}


@pytest.mark.parametrize(
    "name", ["gated_t5", "bart", "whisper", "roberta", "gpt2", "llama3", "qwen3"]
)
def test_adapters_are_merged_for_saving_and_export(folder, name, tmp_path):
    can_export = HAS_EXPORT and HAS_PYTHON_TORCHSCRIPT
    results = run_steps(
        folder,
        {"do": "add_lora"},
        LOGITS,
        {"do": "train", "steps": 3, "rate": 0.05} | inputs_for(name),
        {"do": "save", "path": tmp_path / "saved"},
        {"do": "export", "path": tmp_path / "archive.pt"},
        LOGITS,
        {"do": "outputs"} | inputs_for(name),
        language="de",
    )
    fresh, trained, outputs = results[1], *results[-2:]
    stock, saved = load_stock(folder, name), load_stock(tmp_path / "saved", name)
    assert_close(fresh, stock_logits(stock, folder))
    assert (trained - fresh).abs().max() > 0.05
    assert_close(trained, stock_logits(saved, folder))
    assert name in ENCODERS or outputs == stock_outputs(saved, folder, name)
    for key, weight in stock.state_dict().items():
        change = saved.state_dict()[key] - weight
        # GPT-2 has one matrix for queries, keys and values.
        rank = (
            torch.linalg.matrix_rank(change, atol=1e-5) if change.dim() == 2 else 9 * change.any()
        )
        assert rank <= (6 if "c_attn" in key else 2), key
    if not can_export:
        pytest.skip("all but the export passed: this build or this PyTorch has no TorchScript")
    assert_close(archive_logits(tmp_path / "archive.pt", folder, name).detach(), trained)


def rename_weights(folder, rename):
    file = folder / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({rename(k): v for k, v in weights.items()}, file, {"format": "pt"})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("t5", "shared.weight", "decoder.embed_tokens.weight"),
        ("t5", "shared.weight", "lm_head.weight"),
        ("bart", "model.shared.weight", "model.decoder.embed_tokens.weight"),
        ("scaled_bart", "model.", ""),
        ("whisper", "model.decoder.embed_tokens.weight", "proj_out.weight"),
        ("gpt2", "transformer.", ""),
        ("qwen3", "model.embed_tokens.weight", "lm_head.weight"),
        ("bert", "LayerNorm.weight", "LayerNorm.gamma"),
        ("bert", "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"),
    ],
)
def test_weights_may_have_their_other_names(folder, name, old, new, tmp_path):
    expected = stock_logits(load_stock(folder, name), folder)
    rename_weights(folder, lambda key: key.replace(old, new))
    logits, _ = run_steps(folder, LOGITS, {"do": "save", "path": tmp_path / "saved"})
    assert_close(logits, expected)
    assert_close(stock_logits(load_stock(tmp_path / "saved", name), folder), expected)


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2"])
def test_an_output_matrix_that_differs_from_the_embeddings_stays_apart(folder, name, tmp_path):
    edit_weights(folder, **{"lm_head.weight": torch.randn(410, 24)})
    logits, _ = run_steps(folder, LOGITS, {"do": "save", "path": tmp_path / "saved"})
    assert_close(logits, stock_logits(load_stock(folder, name), folder))
    assert_close(logits, stock_logits(load_stock(tmp_path / "saved", name), folder))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("t5", {"tie_word_embeddings": False}),
        ("mistral", {"model_type": "ministral", "head_dim": 6}),
        ("qwen2", {"attention_bias": True, "xla_device": True}),
        ("bert", {"is_causal": False}),
    ],
)
def test_a_folder_that_transformers_loads_is_loaded(folder, name, config):
    edit_json(folder / "config.json", **config)
    (folder / "generation_config.json").write_text('{"length_penalty": -1.0}')
    assert_close(run_steps(folder, LOGITS)[0], stock_logits(load_stock(folder, name), folder))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("scaled_bart", {"force_bos_token_to_be_generated": True, "bos_token_id": 77}),
        ("whisper", {"forced_decoder_ids": [[1, 403], [2, 405], [3, 407]], "max_length": 16}),
    ],
)
def test_an_old_folder_has_its_search_in_config_json(folder, name, config):
    (folder / "generation_config.json").unlink()
    edit_json(folder / "config.json", begin_suppress_tokens=None, **config)
    model, tokenizer = load_stock(folder, name), tokenizer_of(folder)
    source = (
        features_of(folder, SOUNDS[:1])
        if name == "whisper"
        else tokenizer(TEXTS[:1], return_tensors="pt").input_ids
    )
    expected = tokenizer.batch_decode(model.generate(source), skip_special_tokens=True)
    assert run_steps(folder, {"do": "outputs"} | inputs_for(name))[0][:1] == expected


@pytest.mark.parametrize("name", ["bart"])
def test_training_starts_with_the_token_of_config_json(folder, name):
    edit_json(folder / "generation_config.json", decoder_start_token_id=5)
    ((loss,),) = run_steps(folder, {"do": "train", "steps": 1, "rate": 0} | inputs_for(name))
    assert loss == pytest.approx(stock_loss(load_stock(folder, name), folder, name).item(), 1e-4)


@pytest.mark.parametrize("name", ["llama3"])
def test_llama_3_s_scaling_as_transformers_4_wrote_it(folder, name):
    model = load_stock(folder, name)
    scaling = dict(model.config.rope_parameters)
    base = scaling.pop("rope_theta")
    edit_json(folder / "config.json", rope_parameters=None, rope_theta=base, rope_scaling=scaling)
    expected = stock_logits(model, folder)
    assert_close(run_steps(folder, LOGITS)[0], expected)
    edit_json(folder / "config.json", rope_scaling=None)
    assert (run_steps(folder, LOGITS)[0] - expected).abs().max() > 0.1


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bart", {"normalize_before": True}, "normalize_before must be false"),
        ("bart", {"decoder_ffn_dim": 41}, "decoder_ffn_dim must be 40"),
        ("bart", {"dropout": 2}, "dropout must be a number from 0 to 1"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type must be"),
        ("bert", {"is_causal": True}, "is_causal must be false"),
        ("bart", {"is_causal": True}, "is_causal must be absent"),
        ("qwen2", {"is_causal": False}, "is_causal must be true"),
        ("bert", {"is_decoder": True}, "is_decoder must be false"),
        ("bert", {"num_attention_heads": 5}, "num_attention_heads must divide hidden_size (24)"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_scaling.type must be"),
    ],
)
def test_what_cannot_be_honoured_is_named(folder, change, message):
    edit_json(folder / "config.json", **change)
    assert message in fault_in_loading(folder)


@pytest.mark.parametrize("name", ["bert"])
@pytest.mark.parametrize(("way", "normalizes"), [("mean", True), ("cls", False), ("max", True)])
def test_a_sentence_model_gives_the_vectors_of_its_library(folder, way, normalizes, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    steps = [modules.Transformer(str(folder), max_seq_length=16), modules.Pooling(24, way)]
    SentenceTransformer(modules=steps + [modules.Normalize()] * normalizes).save(
        str(tmp_path / "a")
    )
    texts = ["", "a", *SENTENCES.splitlines() * 6]
    vectors, _ = run_steps(
        tmp_path / "a", {"do": "outputs", "inputs": texts}, {"do": "save", "path": tmp_path / "b"}
    )
    for copy in ("a", "b"):
        stock = SentenceTransformer(str(tmp_path / copy), device="cpu")
        assert_close(vectors, stock.encode(texts, convert_to_tensor=True))

    edit_json(tmp_path / "b/tokenizer_config.json", truncation_side="left")
    (refusal,) = run_steps(tmp_path / "b", {"do": "outputs", "inputs": ["a"]})
    assert "truncation_side must be" in refusal["error"]

    dense = [{"path": "", "type": "x.Transformer"}, {"path": "1_Dense", "type": "x.Dense"}]
    (tmp_path / "a/modules.json").write_text(str(dense).replace("'", '"'))
    logits, refusal = run_steps(tmp_path / "a", LOGITS, {"do": "outputs", "inputs": ["a"]})
    assert logits.shape == (1, len(TARGET), 24)
    assert "type must be a Transformer, then a Pooling" in refusal["error"]


@pytest.mark.parametrize("name", ["bert", "bart", "qwen3"])
def test_a_text_that_does_not_fit_is_refused(folder):
    (refusal,) = run_steps(folder, {"do": "outputs", "inputs": ["a", "a b " * 400]})
    assert "tokens" in refusal["error"]
    assert " must " in refusal["error"]


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [("bart", "decoder_layerdrop", 0.1), ("whisper", "apply_spec_augment", True)],
)
def test_another_way_to_train_is_refused(folder, name, setting, value):
    edit_json(folder / "config.json", **{setting: value})
    training = {"do": "train", "steps": 1, "rate": 0} | inputs_for(name)
    (refusal,) = run_steps(folder, training, language="de")
    assert f"config.json: {setting} must be" in refusal["error"]
    edit_json(folder / "config.json", **{setting: type(value)()})
    ((loss,),) = run_steps(folder, training, language="de")
    assert loss > 0


@pytest.mark.parametrize("name", ["bart"])
def test_the_checkpoint_s_dropout_applies_in_training(folder):
    training = {"do": "train", "steps": 2, "rate": 0} | inputs_for("bart")
    for setting in ("dropout", "attention_dropout", "activation_dropout", None):
        rates = {"dropout": 0, "attention_dropout": 0, "activation_dropout": 0}
        edit_json(folder / "config.json", **rates | ({setting: 0.5} if setting else {}))
        ((first, second),) = run_steps(folder, training)
        assert (first != second) == bool(setting), setting
