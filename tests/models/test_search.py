"""A checkpoint's own search settings give the outputs that they give in transformers."""

import pytest
import torch
from checkpoints import SENTENCES, edit_json
from families import CAUSAL, END, FAMILIES, load_stock, run_steps, save_family, tokenizer_of

TEXTS = SENTENCES.splitlines()[:10]
# So many that outputs end at all lengths.
ENDS = [END, *range(0, 400, 12)]


def outputs_of(folder, name):
    """Ours, once they are known to be those of transformers."""
    model = load_stock(folder, name)
    tokenizer = tokenizer_of(folder)
    ends = torch.tensor(model.generation_config.eos_token_id).view(-1).tolist()
    expected = []
    for text in TEXTS:
        prompt = torch.tensor([tokenizer.encode(text)])
        for row in model.generate(prompt, attention_mask=torch.ones_like(prompt)).tolist():
            tokens = row[prompt.size(1) if FAMILIES[name][0] == CAUSAL else 1 :]
            length = next((n for n, token in enumerate(tokens) if token in ends), None)
            expected.append(tokenizer.decode(tokens[:length], skip_special_tokens=True))
    (outputs,) = run_steps(folder, {"do": "outputs", "inputs": TEXTS})
    assert outputs == expected
    return outputs


@pytest.mark.parametrize("name", ["scaled_bart", "qwen2"])
def test_each_way_to_stop_a_beam(name, tmp_path):
    file = save_family(tmp_path, name) / "generation_config.json"
    ends = [END, *range(0, 400, 5)]
    edit_json(file, num_beams=3, length_penalty=1.0, max_new_tokens=14, eos_token_id=ends)
    found = []
    for way in (True, False, "never"):
        edit_json(file, early_stopping=way)
        found.append(tuple(outputs_of(tmp_path, name)))
    assert len(set(found)) == 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (
            "bart",
            {"num_beams": 4, "early_stopping": True, "length_penalty": 2.0, "max_length": 16}
            | {"min_length": 6, "no_repeat_ngram_size": 3, "forced_bos_token_id": 400},
        ),
        ("t5", {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 0.0}),
        ("mistral", {"max_length": 90, "repetition_penalty": 1.5}),
        ("gpt2", {"num_beams": 2, "max_length": 80, "num_return_sequences": 2}),
        ("gpt2", {"eos_token_id": [5, 50256], "pad_token_id": 50256, "bos_token_id": 50256}),
        ("qwen3", {"do_sample": True, "top_k": 1, "temperature": 3.0}),
    ],
)
def test_other_settings(name, settings, tmp_path):
    edit_json(
        save_family(tmp_path, name) / "generation_config.json", **{"eos_token_id": ENDS} | settings
    )
    assert len(set(outputs_of(tmp_path, name))) > 3


def test_sampling_is_applied_or_refused(tmp_path):
    file = save_family(tmp_path, "qwen3") / "generation_config.json"
    step = {"do": "outputs", "inputs": TEXTS[:1]}
    edit_json(file, do_sample=True, temperature=2.0)
    first, second = run_steps(tmp_path, step, step)
    assert first != second
    edit_json(file, min_p=0.1)
    assert "min_p must be 0, got 0.1" in run_steps(tmp_path, step)[0]["error"]
