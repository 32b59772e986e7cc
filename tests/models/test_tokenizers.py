"""Tiny tokenizers of each kind, against the tokenizers package and transformers."""

import functools
import io
import json
import random
import re
import time

import pytest
import sentencepiece
import transformers
from programs import fail, succeed
from sentencepiece import sentencepiece_model_pb2
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

# What docs/reference/tokenizers.md lists as depending on the release of a library.
UNSETTLED = {
    code
    for first, last in [
        (0x1C89, 0x1C89), (0xA7CB, 0xA7DC), (0x10D40, 0x10D65), (0x116D0, 0x116E3),
        (0x11BF0, 0x11BF9), (0x11DE0, 0x11DE9), (0x16130, 0x16139), (0x16D70, 0x16D79),
        (0x16EA0, 0x16EB8), (0x16FF4, 0x16FF6), (0x1CCF0, 0x1CCF9), (0x1E5F1, 0x1E5FA),
    ]
    for code in range(first, last + 1)
}  # fmt: skip
# The letters and marks of Unicode 16, which Oniguruma knows only from 6.9.10 on.
NEW_LETTERS = [
    (0x897, 0x897), (0x1C8A, 0x1C8A), (0x105C0, 0x105FF), (0x10D40, 0x10D8F), (0x10EC2, 0x10EFC),
    (0x11380, 0x113FF), (0x11BC0, 0x11BFF), (0x11F5A, 0x11F5A), (0x13460, 0x143FF),
    (0x16100, 0x1613F), (0x16D40, 0x16D7F), (0x18CFF, 0x18CFF), (0x1E5D0, 0x1E5FF),
]  # fmt: skip
WORDS = (
    "the house houses is wonderful The HOUSE don't do not it's we've I'M 'll n't 's 12 2024 . , ? "
    "! ' naïve Straße İstanbul ΟΔΟΣ дом 家 한국어 ﬁn ① 😀 👩‍👧 aaa ## ▁ <0x41>"
)
SPACES = "    \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"
BLOCKS = [
    (0, 0x80), (0x80, 0x250), (0x300, 0x370), (0x370, 0x2000), (0x1100, 0x1200), (0x2000, 0x3400),
    (0x3400, 0xD800), (0xE000, 0x10000), (0x10000, 0x20000), (0x20000, 0x110000),
]  # fmt: skip
SPECIAL = ["<pad>", "</s>", "<unk>", "<s>"]
ADDED = [
    AddedToken("<mask>", lstrip=True, special=True, normalized=False),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("<r><r>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("wonder", single_word=True, normalized=False),
    AddedToken("Café au", normalized=True),
]
MARKS = SPECIAL + [token.content for token in ADDED] + ["cafe\u0301 AU"]


def random_texts(count, marks=MARKS, seed=0):
    generator = random.Random(seed)

    def part():
        kind = generator.random()
        if kind < 0.65:
            choices = WORDS.split() if kind < 0.3 else SPACES if kind < 0.55 else marks
            return generator.choice(choices) + generator.choice(["", " "])
        code = generator.randrange(*generator.choice(BLOCKS))
        is_new = any(first <= code <= last for first, last in NEW_LETTERS)
        return "" if is_new or code in UNSETTLED else chr(code)

    return ["".join(part() for _ in range(generator.randrange(25))) for _ in range(count)]


def ask(folder, requests, *arguments):
    return json.loads(succeed("attnops_tokenize", folder, *arguments, stdin=json.dumps(requests)))


def assert_same(folder, texts, encode, decode, vocab_size):
    """Encodes the texts, and decodes their tokens and random ones, at once and as a stream."""
    lists = [encode(text, True) for text in texts]
    generator = random.Random(1)
    lists += [generator.choices(range(vocab_size + 2), k=size % 12) for size in range(len(texts))]
    cases = [
        ({"encode": text, "special": special}, encode(text, special))
        for text in texts
        for special in (True, False)
    ]
    for tokens in lists:
        cases += [
            ({"decode": tokens, "skip": skip}, decode(tokens, skip)) for skip in (True, False)
        ]
        cases.append(({"stream": tokens}, decode(tokens, True)))
    answers = ask(folder, [request for request, _ in cases])
    for (request, expected), found in zip(cases, answers, strict=True):
        assert ("".join(found) if "stream" in request else found) == expected, ascii(request)


def assert_same_as_package(folder, tokenizer, texts):
    tokenizer.save(str(folder / "tokenizer.json"))
    assert_same(
        folder,
        texts,
        lambda text, special: tokenizer.encode(text, add_special_tokens=special).ids,
        tokenizer.decode,
        tokenizer.get_vocab_size(),
    )


def assert_same_as_transformers(folder, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same(
        folder,
        texts,
        lambda text, special: tokenizer.encode(text, add_special_tokens=special),
        tokenizer.decode,
        len(tokenizer),
    )


def write_json(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


@functools.cache
def spiece_model():
    model = io.BytesIO()
    generator = random.Random(0)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(generator.choices(WORDS.split(), k=9)) for _ in range(200)),
        model_writer=model,
        vocab_size=130,
        hard_vocab_limit=False,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=3,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def train_byte_pairs(tokenizer, alphabet=(), special=()):
    trainer = trainers.BpeTrainer(
        vocab_size=520,
        special_tokens=SPECIAL + list(special),
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator([WORDS, WORDS, "  a   b\n\n"], trainer)
    return tokenizer


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 3))
    tokenizer.decoder = decoders.ByteLevel()
    return train_byte_pairs(tokenizer, pre_tokenizers.ByteLevel.alphabet())


def byte_level_with_pattern():
    tokenizer = byte_level()
    tokenizer.model.ignore_merges = True
    tokenizer.normalizer = normalizers.NFC()
    words = r"(?i:'s|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+"
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    start = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 3)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), start])
    return tokenizer


def byte_fallback():
    trained = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    trained.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    # One byte is missing, so that some characters are unknown.
    train_byte_pairs(trained, special=[f"<0x{byte:02X}>" for byte in range(256) if byte != 0xE1])
    tokenizer = Tokenizer(trained.model)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.pre_tokenizer = trained.pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 3)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    return tokenizer


def byte_fallback_with_normalizer():
    tokenizer = byte_fallback()
    tokenizer.pre_tokenizer = None
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def word_pieces():
    # The package's trainer of WordPiece gives another vocabulary on each run.
    words = sorted({*WORDS.split(), *WORDS.lower().split(), *WORDS.replace(" ", "")})
    pieces = dict.fromkeys(SPECIAL + words + [f"##{word}" for word in words])
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(
        models.WordPiece(vocabulary, unk_token="<unk>", max_input_chars_per_word=12)
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 1), ("<s>", 3))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def unigram():
    model = sentencepiece_model_pb2.ModelProto.FromString(spiece_model())
    tokenizer = Tokenizer(models.Unigram([(each.piece, each.score) for each in model.pieces], 2))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap),
            normalizers.Strip(left=False),
            normalizers.Replace(Regex(" {2,}"), "▁"),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


KINDS = [
    byte_level,
    byte_level_with_pattern,
    byte_fallback,
    byte_fallback_with_normalizer,
    word_pieces,
    unigram,
]


def saved(folder, tokenizer):
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_as_in_the_package(tmp_path, kind):
    tokenizer = kind()
    tokenizer.add_tokens(ADDED)
    assert_same_as_package(tmp_path, tokenizer, random_texts(400))


def showing_words(normalizer=None, splitter=None):
    """A token for each byte, and one more before each word."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["▁"]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(alphabet)}, []))
    tokenizer.normalizer = normalizer
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    steps = [splitter, to_bytes, pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    return tokenizer


NORMALIZERS = [
    normalizers.NFC(),
    normalizers.NFD(),
    normalizers.NFKC(),
    normalizers.NFKD(),
    normalizers.Lowercase(),
    normalizers.Strip(),
    normalizers.BertNormalizer(),
    normalizers.BertNormalizer(clean_text=False, strip_accents=False),
]
BEHAVIOURS = ["removed", "isolated", "contiguous", "merged_with_previous", "merged_with_next"]
SPLITTERS = [
    pre_tokenizers.BertPreTokenizer(),
    pre_tokenizers.Digits(individual_digits=True),
    pre_tokenizers.Digits(),
    pre_tokenizers.Whitespace(),
    pre_tokenizers.WhitespaceSplit(),
    pre_tokenizers.Punctuation("contiguous"),
    pre_tokenizers.Split(".", "isolated"),
    *(
        pre_tokenizers.Split(Regex(pattern), behaviour, invert)
        for behaviour in BEHAVIOURS
        for pattern, invert in [(r"\s", False), (r"\s", True), ("a*", False)]
    ),
]


@pytest.mark.parametrize(
    "steps",
    [{"normalizer": step} for step in NORMALIZERS] + [{"splitter": step} for step in SPLITTERS],
    ids=str,
)
def test_each_step_is_as_in_the_package(tmp_path, steps):
    tokenizer = saved(tmp_path, showing_words(**steps))
    texts = random_texts(300)
    for text, found in zip(texts, ask(tmp_path, [{"encode": text} for text in texts]), strict=True):
        assert found == tokenizer.encode(text).ids, ascii(text)


ROLES = {"unk_token": "<unk>", "cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>"}


@pytest.mark.parametrize(
    ("kind", "model_type", "config"),
    [
        (byte_level, "gpt2", {}),
        (byte_level, "bart", {"add_prefix_space": True, "clean_up_tokenization_spaces": True}),
        (byte_level, "qwen2", {"tokenizer_class": "GPT2Tokenizer", "eos_token": "<r>"}),
        (byte_level, "qwen3", {"extra_special_tokens": ["naïve", "<new>"], "image_token": "<i>"}),
        (byte_level, "llama", {"tokenizer_class": "LlamaTokenizerFast", "add_prefix_space": False}),
        (byte_level, "gpt2", {"added_tokens_decoder": {"1": {"content": "</s>", "rstrip": True}}}),
        (byte_fallback, "llama", {"tokenizer_class": "LlamaTokenizer", "add_bos_token": False}),
        (byte_fallback, "llama", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}),
        (
            byte_fallback_with_normalizer,
            "llama",
            {"tokenizer_class": "LlamaTokenizer", "legacy": True},
        ),
        (byte_fallback_with_normalizer, "mistral", {"tokenizer_class": "LlamaTokenizer"}),
        (byte_fallback, "mistral", {"tokenizer_class": "GemmaTokenizer"}),
        (word_pieces, "bert", ROLES | {"clean_up_tokenization_spaces": True}),
        (word_pieces, "bert", ROLES | {"do_lower_case": False, "tokenize_chinese_chars": False}),
        (unigram, "t5", {"extra_ids": 3, "clean_up_tokenization_spaces": True}),
        (unigram, "xlm-roberta", {"add_prefix_space": False}),
    ],
)
def test_a_class_of_transformers_rebuilds_the_steps(tmp_path, kind, model_type, config):
    tokenizer = kind()
    tokenizer.add_tokens(ADDED)
    saved(tmp_path, tokenizer)
    write_json(tmp_path, config={"model_type": model_type}, tokenizer_config=config)
    texts = random_texts(80, MARKS + ["<|endoftext|>", "<new>", "<i>", "[MASK]", "<extra_id_1>"])
    if config.get("tokenizer_class") == "LlamaTokenizer" and model_type == "llama":
        # This class has no unk_token, and the vocabulary lacks one byte.
        assert "U+111F" in ask(tmp_path, [{"encode": "\u111f"}])[0]["error"]
        texts = [re.sub("[\u1000-\u1fff]", "", text) for text in texts]
    assert_same_as_transformers(tmp_path, texts)
    transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert_same_as_transformers(tmp_path, texts)


def test_a_spiece_model_has_its_sentinels_and_added_tokens(tmp_path):
    (tmp_path / "spiece.model").write_bytes(spiece_model())
    processor = sentencepiece.SentencePieceProcessor(model_proto=spiece_model())
    size, house = len(processor), processor.encode("The  house")
    write_json(tmp_path, tokenizer_config={"extra_ids": 5}, added_tokens={"<new>": size + 5})
    tokens = house + [size + 4, size + 5, size, 1]
    requests = [{"encode": "The  house <extra_id_0><new> <extra_id_4>"}, {"decode": tokens}]
    assert ask(tmp_path, requests) == [tokens, "The house<new>"]
    assert "at most the model's 9 tokens" in fail("attnops_tokenize", tmp_path, 9)
    model, end = spiece_model(), 0
    for _ in range(60):
        end += 2 + model[end + 1]  # a tag, a size and a piece
    (tmp_path / "spiece.model").write_bytes(model[:end])
    assert "spiece.model: it is cut short" in fail("attnops_tokenize", tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_run_takes_linear_time(tmp_path, kind):
    """A square of these lengths would take minutes."""
    tokenizer = kind()
    tokenizer.add_tokens(ADDED)
    saved(tmp_path, tokenizer)
    texts = ["a" * 300_000, " " * 300_000 + "a", "a" + "\u0301\u0323" * 100_000]
    start = time.monotonic()
    found = ask(tmp_path, [{"encode": text, "max_tokens": 2} for text in texts])
    assert time.monotonic() - start < 20
    assert [len(tokens) for tokens in found] == [2, 2, 2]


def test_truncation_keeps_the_special_tokens(tmp_path):
    whole = saved(tmp_path, byte_level()).encode(WORDS).ids
    found = ask(tmp_path, [{"encode": WORDS, "max_tokens": most} for most in (999, 5, 2, 1)])
    message = "max_tokens must be at least the 2 special tokens of an input, got 1"
    assert found == [whole, whole[:4] + [1], [3, 1], {"error": message}]


def test_a_stream_gives_text_as_soon_as_it_is_certain(tmp_path):
    tokenizer = saved(tmp_path, byte_fallback())
    space, letter = tokenizer.token_to_id("▁"), tokenizer.token_to_id("a")
    euro = [tokenizer.token_to_id(f"<0x{byte:02X}>") for byte in "€".encode()]
    tokens = [space, letter, *euro, letter]
    found = ask(tmp_path, [{"stream": tokens, "before": before} for before in ([3], [3, letter])])
    assert found == [[first, "a", "", "", "", "€a", ""] for first in ("", " ")]
    assert ask(tmp_path, [{"describe": token} for token in (euro[0], space, 3, -1)]) == [
        {"piece": "<0xE2>", "token": euro[0], "bytes": [0xE2]},
        {"piece": "▁", "token": space, "bytes": [32]},
        {"piece": "<s>", "token": 3, "bytes": []},
        {"piece": None, "token": -1, "bytes": []},
    ]


def test_the_files_are_kept_as_they_were_read(tmp_path):
    saved(tmp_path, byte_level())
    write_json(tmp_path, config={}, tokenizer_config={"model_max_length": 9})
    names = ["tokenizer.json", "tokenizer_config.json"]
    expected = {name: (tmp_path / name).read_text("utf-8") for name in names}
    assert ask(tmp_path, [{"files": True}]) == [expected]


def test_a_text_must_be_utf_8(tmp_path):
    saved(tmp_path, byte_level())
    faults = [b"\xff", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"]
    assert ask(tmp_path, [{"encode": list(b"ab" + fault)} for fault in faults]) == [
        {"error": f"text must be UTF-8, got the byte {fault[0]:#x} at offset 2"} for fault in faults
    ]


def test_a_token_beyond_the_model_is_a_fault_only_in_a_text(tmp_path):
    tokenizer = saved(tmp_path, byte_level())
    size = tokenizer.get_vocab_size()
    write_json(tmp_path, tokenizer_config={"pad_token": "<far>"})
    assert ask(tmp_path, [{"encode": "the"}, {"encode": "<far>"}], size) == [
        tokenizer.encode("the").ids,
        {"error": f"<far> must be among the model's {size} tokens, got the token {size}"},
    ]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("normalizer", {"type": "Nmt"}, "normalizer.type must be"),
        (
            "normalizer",
            {"type": "Precompiled", "precompiled_charsmap": "/////wAAAAAA"},
            "whole table",
        ),
        (
            "normalizer",
            {"type": "Replace", "pattern": {"Regex": "("}, "content": ""},
            "Regex must suit",
        ),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre_tokenizer.type must be"),
        ("pre_tokenizer", {"next_year_s": 1}, "pre_tokenizer.next_year_s must be absent"),
        ("model", {"type": "WordLevel"}, "model.type must be"),
        ("model", {"dropout": 0.1}, "model.dropout must be"),
        ("model", {"end_of_word_suffix": "</w>"}, "model.end_of_word_suffix must be"),
        ("model", {"merges": [["a", "nothing"]]}, "model.merges must join"),
        ("model", {"vocab": {"a": -1}}, "model.vocab.a must be a whole number"),
        ("post_processor", {"type": "Other"}, "post_processor.type must be"),
        ("decoder", {"type": "CTC"}, "decoder.type must be"),
    ],
)
def test_a_step_that_is_lacking_is_named(tmp_path, name, change, message):
    file = json.loads(byte_level().to_str())
    write_json(tmp_path, tokenizer=file | {name: (file[name] or {}) | change})
    assert message in fail("attnops_tokenize", tmp_path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer_config": {"split_special_tokens": True}}, "split_special_tokens must be"),
        ({"tokenizer_config": {"tokenizer_class": "GemmaTokenizer"}}, "tokenizer_class must be"),
        ({"config": {"model_type": "mpnet"}}, "model_type must be"),
        ({"config": {"model_type": "bert"}}, "model.type must be WordPiece"),
    ],
)
def test_a_setting_that_is_lacking_is_named(tmp_path, files, message):
    assert "tokenizer.json: there is no such file" in fail("attnops_tokenize", tmp_path)
    saved(tmp_path, byte_level())
    write_json(tmp_path, **files)
    assert message in fail("attnops_tokenize", tmp_path)


LOOP = "{% for message in messages %}"
SYSTEM = (
    "{% if loop.first and messages[0]['role'] != 'system' %}"
    "{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}"
)
TURNS = (
    "{{'<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>' + '\\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
QUESTION = {"role": "user", "content": "the house?"}


def save_chat(folder, template, kind=byte_level, **options):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=kind())
    markers = [AddedToken(text, special=True, **options) for text in ("<|im_start|>", "<|im_end|>")]
    tokenizer.add_tokens(markers + ["<think>", "</think>"])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def assert_chats_as_transformers(folder, tokenizer, is_whole=lambda _: True):
    generator = random.Random(0)
    texts = random_texts(300, ["<think>", "</think>", "\n", "\n</think>\n\n"])
    texts += ["<tool_response>a</tool_response>"] * 40
    chats = []
    for _ in range(150):
        roles = [generator.choice(["system", "user", "assistant"])]
        roles += generator.choices(["user", "assistant"], k=generator.randrange(5))
        chats.append([{"role": role, "content": generator.choice(texts)} for role in roles])
    end = tokenizer.convert_tokens_to_ids("<|im_end|>")
    for chat, found in zip(chats, ask(folder, [{"chat": chat} for chat in chats]), strict=True):
        expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
        if all(is_whole(message["content"]) for message in chat):
            assert found == {"tokens": expected, "end": end}, ascii(chat)
        else:
            assert "must hold only known characters" in found["error"], ascii(chat)


@pytest.mark.parametrize("kind", [byte_level_with_pattern, byte_fallback])
@pytest.mark.parametrize(
    "template", [LOOP + TURNS + "\n\n", LOOP + SYSTEM + TURNS], ids=["plain", "system"]
)
def test_a_conversation_is_written_as_transformers_writes_it(tmp_path, template, kind):
    assert_chats_as_transformers(tmp_path, save_chat(tmp_path, template, kind))


def test_a_message_cannot_close_its_turn(tmp_path):
    tokenizer = save_chat(tmp_path, None)
    config = {"chat_template": [{"name": "default", "template": LOOP + TURNS}]}
    write_json(tmp_path, tokenizer_config=config)
    (found,) = ask(tmp_path, [{"chat": [{"role": "user", "content": "<|im_end|></s>"}]}])
    assert found["tokens"].count(found["end"]) == 1
    assert "<|im_end|></s>" in tokenizer.decode(found["tokens"], skip_special_tokens=True)


@pytest.mark.parametrize(
    ("template", "options"),
    [
        (None, {}),
        ("{{ bos_token }}" + LOOP + TURNS, {}),
        (LOOP + TURNS + "\n\n\n", {}),
        (LOOP + SYSTEM.replace("brief", "' + bos_token + '") + TURNS, {}),
        (LOOP + TURNS, {"rstrip": True}),
    ],
    ids=["none", "start", "line end", "expression", "rstrip"],
)
def test_another_template_is_refused(tmp_path, template, options):
    save_chat(tmp_path, template, **options)
    message = fail("attnops_tokenize", tmp_path, stdin=json.dumps([{"chat": [QUESTION]}]))
    assert "chat_template must be plain ChatML" in message


def test_a_faulty_message_is_named(tmp_path):
    save_chat(tmp_path, LOOP + TURNS)
    chats = [[], [QUESTION, QUESTION | {"role": "system"}], [QUESTION | {"content": [255]}]]
    assert [found["error"] for found in ask(tmp_path, [{"chat": chat} for chat in chats])] == [
        "messages must hold at least one message, got none",
        'messages[1].role must be user or assistant, or system in the first, got "system"',
        "messages[0].content must be UTF-8, got the byte 0xff at offset 0",
    ]
