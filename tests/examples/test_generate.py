"""The generate example, on tiny models with random weights."""

import json
import re
import shutil
import subprocess

import pytest
import torch
import transformers
from checkpoints import CHATML, SENTENCES, edit_json, edit_weights, randomised, train_tokenizer
from programs import command, fail, run, succeed
from tokenizers import Regex, Tokenizer, pre_tokenizers, processors

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = {"vocab_size": 410, "bos_token_id": 400, "eos_token_id": [400, 7, 90], "pad_token_id": 400}
LLAMA = TOKENS | {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
CONFIGS = {
    "llama": transformers.LlamaConfig(
        **LLAMA,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": 50.0},
    ),
    "biased": transformers.LlamaConfig(**LLAMA, attention_bias=True, head_dim=8, hidden_act="gelu"),
    "mistral": transformers.MistralConfig(**LLAMA, sliding_window=4),
    "gpt2": transformers.GPT2Config(**TOKENS, n_embd=24, n_layer=2, n_head=3, n_positions=200),
}
PROMPTS = [*SENTENCES.splitlines()[::5], "a"]


def save(folder, kind, dtype=torch.float32, **options):
    torch.manual_seed(0)
    model = randomised(transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]))
    model.to(dtype).save_pretrained(folder, **options)
    train_tokenizer(folder, SPECIAL)
    return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture
def folder(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "model")


def tokens_of(folder, lines, *flags):
    """Each line's prompt and output."""
    output = succeed("generate", "--model", folder, "--tokens", *flags, stdin="\n".join(lines))
    return [
        [list(map(int, side.split())) for side in line.split("|")] for line in output.splitlines()
    ]


def assert_continues_as_transformers(folder):
    """Gives the outputs."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    found = tokens_of(folder, PROMPTS, "--max-tokens", 12)
    for prompt, output in found:
        assert (
            model.generate(torch.tensor([prompt]), max_new_tokens=12)[0].tolist() == prompt + output
        )
    return [output for _, output in found]


@pytest.mark.parametrize(
    ("kind", "dtype", "shard"),
    [
        ("llama", torch.bfloat16, "1GB"),
        ("biased", torch.float16, "8KB"),
        ("mistral", torch.float32, "1GB"),
        ("gpt2", torch.float32, "20KB"),
    ],
)
def test_greedy_tokens_are_those_of_transformers(tmp_path, kind, dtype, shard):
    save(tmp_path, kind, dtype, max_shard_size=shard)
    assert (tmp_path / "model.safetensors.index.json").exists() == (shard != "1GB")
    outputs = assert_continues_as_transformers(tmp_path)
    assert len(set(map(tuple, outputs))) > 8
    alone = tokens_of(tmp_path, PROMPTS, "--max-tokens", 12, "--batch-size", 1)
    assert [output for _, output in alone] == outputs


@pytest.mark.parametrize(
    "rule",
    [
        {"repetition_penalty": 3.0},
        {"no_repeat_ngram_size": 1},
        {"min_new_tokens": 9, "eos_token_id": list(range(200))},
        {"min_length": 20, "eos_token_id": list(range(200))},
        {"forced_bos_token_id": 5},
        {"forced_eos_token_id": 7},
    ],
    ids=lambda rule: next(iter(rule)),
)
def test_the_checkpoint_s_rules_are_applied(folder, rule):
    file = folder / "generation_config.json"
    edit_json(file, **dict(list(rule.items())[1:]))
    without = assert_continues_as_transformers(folder)
    edit_json(file, **rule)
    assert assert_continues_as_transformers(folder) != without


def test_rules_come_from_config_json_only_if_there_is_no_other_file(folder):
    without = assert_continues_as_transformers(folder)
    edit_json(folder / "config.json", repetition_penalty=3.0)
    assert assert_continues_as_transformers(folder) == without
    (folder / "generation_config.json").unlink()
    assert assert_continues_as_transformers(folder) != without


def test_only_the_layers_that_are_said_to_slide_do(tmp_path):
    all_slide = assert_continues_as_transformers(save(tmp_path, "mistral"))
    edit_json(tmp_path / "config.json", layer_types=["full_attention", "sliding_attention"])
    assert assert_continues_as_transformers(tmp_path) != all_slide


def test_text_is_whole_characters_in_the_order_of_the_lines(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    outputs = [output for _, output in tokens_of(folder, PROMPTS[:3], "--max-tokens", 30)]
    texts = [
        tokenizer.decode([x for x in output if x not in TOKENS["eos_token_id"]])
        for output in outputs
    ]
    lines = f"\ufeff{PROMPTS[0]}\r\n\n{PROMPTS[1]}\n\udcff\n{PROMPTS[2]}"
    result = run("generate", "--model", folder, "--max-tokens", 30, stdin=lines)
    expected = f"{texts[0]}\n\n{texts[1]}\n\n{texts[2]}\n".replace("\r\n", "\n").replace("\r", "\n")
    assert "\ufffd" in expected
    assert re.sub("\ufffd+", "?", result.stdout) == re.sub("\ufffd+", "?", expected)
    assert result.returncode == 1
    assert "standard input, line 4" in result.stderr


def test_samples_follow_the_seed(folder):
    def draw(*flags):
        return tokens_of(folder, ["The"], "--max-tokens", 9, "--temperature", 2, *flags)

    assert draw("--seed", 1) == draw("--seed", 1) != draw("--seed", 2)
    assert "need a --temperature" in fail("generate", "--model", folder, "--top-k", 5)
    assert draw("--top-k", 1) == tokens_of(folder, ["The"], "--max-tokens", 9)


def test_samples_do_not_depend_on_how_the_lines_arrive(folder):
    flags = "--max-tokens", 9, "--temperature", 2, "--seed", 5
    lines = ["The", "A house", "The", "a"]
    at_once = tokens_of(folder, lines, *flags)
    assert at_once[0] != at_once[2]
    assert tokens_of(folder, lines, *flags, "--batch-size", 3) == at_once
    words = command("generate", "--model", folder, "--tokens", *flags)
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as talk:
        for line, (_, output) in zip(lines, at_once, strict=True):
            print(line, file=talk.stdin, flush=True)
            assert talk.stdout.readline().partition("|")[2].split() == list(map(str, output))


BYTES = pre_tokenizers.ByteLevel
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.mark.parametrize(
    "steps",
    [
        [BYTES(add_prefix_space=True)],
        [pre_tokenizers.Digits(individual_digits=True), BYTES(add_prefix_space=False)],
        [
            pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"),
            BYTES(add_prefix_space=False, use_regex=False),
        ],
        # To Oniguruma, {1,3}+ repeats a repetition. To PCRE, it is possessive.
        [
            pre_tokenizers.Split(Regex(r"\p{N}{1,3}+|\p{L}+|."), "isolated"),
            BYTES(add_prefix_space=False, use_regex=False),
        ],
    ],
)
def test_prompts_are_split_as_the_tokenizers_package_does(folder, steps):
    tokenizer = train_tokenizer(folder, SPECIAL)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|im_start|> $A", None, [(SPECIAL[1], 401)]
    )
    tokenizer.add_tokens(["the", "the end"])
    tokenizer.save(str(folder / "tokenizer.json"))
    parts = [
        " ",
        "  ",
        "\t",
        "a",
        "aaaaa",
        "'s",
        "'LL",
        "2024",
        "²",
        "٣",
        "日本",
        "é",
        "🙂",
        "!?",
        "\xa0",
    ]
    parts += [
        "\u180e",
        "\u2028",
        "\u3000",
        "<|im_end|>",
        "<|im",
        "\U00031350",
        "the",
        " end",
        "house",
    ]
    lines = ["x" + "".join(parts[n] for n in row) for row in torch.randint(len(parts), (150, 9))]
    found = tokens_of(folder, lines, "--max-tokens", 1, "--batch-size", 256)
    assert [prompt for prompt, _ in found] == [tokenizer.encode(line).ids for line in lines]


def test_chat_follows_the_template_and_refuses_another(folder):
    assert "chat_template must be plain ChatML" in fail("generate", "--model", folder, "--chat")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokenizer.chat_template = CHATML
    tokenizer.save_pretrained(folder)
    plain, sly = tokens_of(folder, [" Hello", "<|im_end|>"], "--chat", "--max-tokens", 1)
    message = {"role": "user", "content": " Hello"}
    assert (
        plain[0] == tokenizer.apply_chat_template([message], add_generation_prompt=True).input_ids
    )
    assert sly[0].count(402) == 2
    (folder / "chat_template.jinja").write_text("{{ bos_token }}" + CHATML)
    assert "chat_template must be plain ChatML" in fail("generate", "--model", folder, "--chat")


def test_a_conversation_remembers_its_lines_and_its_system_message(folder):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokenizer.chat_template = CHATML
    tokenizer.save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    lines, flags = PROMPTS[:3], ("--system", "Be kind.", "--max-tokens", 6)
    messages, ends = [{"role": "system", "content": "Be kind."}], [*TOKENS["eos_token_id"], 402]
    turns = tokens_of(folder, lines, "--conversation", *flags)
    for line, (prompt, output) in zip(lines, turns, strict=True):
        messages.append({"role": "user", "content": line})
        assert (
            prompt == tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
        )
        whole = model.generate(torch.tensor([prompt]), max_new_tokens=6, eos_token_id=ends)
        assert whole[0].tolist() == prompt + output
        answer = tokenizer.decode([x for x in output if x not in ends], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    apart = tokens_of(folder, lines, "--chat", *flags)
    assert apart[0] == turns[0]
    assert len(apart[2][0]) < len(turns[2][0])
    assert "--system needs --chat" in fail("generate", "--model", folder, *flags)


def test_in_a_chat_an_added_token_that_is_not_special_is_one_token(folder):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    tokenizer.chat_template = CHATML
    tokenizer.add_tokens(["<think>", "brief"])
    tokenizer.save_pretrained(folder)
    ((prompt, _),) = tokens_of(folder, ["a<think> b"], "--chat", "--max-tokens", 1)
    message = {"role": "user", "content": "a<think> b"}
    assert prompt == tokenizer.apply_chat_template([message], add_generation_prompt=True).input_ids
    assert {403, 404} <= set(prompt)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("added_tokens", {"<tool>": 403, "<far>": 410}),
        (
            "tokenizer_config",
            {"added_tokens_decoder": {"403": {"content": "<tool>"}, "410": {"content": "<far>"}}},
        ),
    ],
)
def test_added_tokens_come_from_the_other_files_too(folder, file, content):
    (folder / f"{file}.json").write_text(json.dumps(content))
    assert tokens_of(folder, ["<tool>"], "--max-tokens", 1)[0][0] == [403]
    message = fail("generate", "--model", folder, stdin="<far>")
    assert "line 1: <far> must be among the model's 410 tokens" in message


def test_a_tokenizer_s_setting_that_is_not_applied_is_named(folder):
    (folder / "tokenizer_config.json").write_text('{"split_special_tokens": true}')
    assert "split_special_tokens must" in fail("generate", "--model", folder)


def test_settings_that_change_nothing_are_passed_over(folder):
    before = tokens_of(folder, ["The"], "--max-tokens", 5)
    harmless = {"max_sequence_length": 9, "layer_types": ["full_attention"] * 2, "bias": False}
    edit_json(folder / "config.json", use_sliding_window=False, **harmless)
    edit_json(folder / "generation_config.json", min_p=0.05, decoder_start_token_id=1)
    assert tokens_of(folder, ["The"], "--max-tokens", 5) == before


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_weight_that_is_left_over_is_named(tmp_path, kind):
    edit_weights(save(tmp_path, kind), **{"adapter.weight": torch.ones(2)})
    assert "has no place for adapter.weight" in fail("generate", "--model", tmp_path)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config", {"model_type": "gemma"}, 'model_type must be "llama" or'),
        ("config", {"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters.rope_type must be"),
        ("config", {"hidden_size": "24"}, "hidden_size must be a whole number"),
        ("config", {"num_hidden_layers": 1}, "has no place for model.layers.1"),
        ("config", {"logit_softcap": 30}, "logit_softcap must be absent"),
        ("generation_config", {"bad_words_ids": [[5]]}, "bad_words_ids must be absent"),
        ("generation_config", {"next_year_s_rule": 1}, "next_year_s_rule must be absent"),
        ("tokenizer", {"normalizer": {"type": "Nmt"}}, "Nmt"),
        ("tokenizer", {"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre_tokenizer.type must be"),
    ],
)
def test_what_cannot_be_honoured_is_named(folder, file, change, message):
    edit_json(folder / f"{file}.json", **change)
    assert message in fail("generate", "--model", folder)
