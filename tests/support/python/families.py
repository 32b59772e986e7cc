"""A tiny random checkpoint of each family that attnops::models loads, and a way to run one."""

import json

import torch
import transformers
from checkpoints import randomised, train_tokenizer
from programs import fail, succeed
from tokenizers import processors

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
START, PADDING, END = 400, 401, 402
TOKENS = {"vocab_size": 410, "bos_token_id": START, "pad_token_id": PADDING, "eos_token_id": END}
SIZES = {
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
LLAMA = TOKENS | SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 200}
BERT = TOKENS | SIZES | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
STACKS = {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 2, "ffn_dim": 40}.items()
}
BART = TOKENS | STACKS | {"d_model": 24, "dropout": 0.0, "decoder_start_token_id": END}
BART |= {"max_position_embeddings": 300, "forced_eos_token_id": END}
T5 = TOKENS | {"d_model": 24, "d_kv": 8, "d_ff": 40, "num_layers": 3, "num_decoder_layers": 2}
T5 |= {"num_heads": 2, "dropout_rate": 0.0, "decoder_start_token_id": PADDING}
SCALING = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "low_freq_factor": 1.0}
SCALING |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}

SEQ2SEQ, CAUSAL = "AutoModelForSeq2SeqLM", "AutoModelForCausalLM"
# By a name of ours: the class that loads it, its model_type, and its settings.
FAMILIES = {
    "t5": (SEQ2SEQ, "t5", T5),
    "gated_t5": (SEQ2SEQ, "t5", T5 | {"feed_forward_proj": "gated-gelu"}),
    "bart": (SEQ2SEQ, "bart", BART),
    "scaled_bart": (SEQ2SEQ, "bart", BART | {"scale_embedding": True}),
    "whisper": ("AutoModelForSpeechSeq2Seq", "whisper", None),
    "bert": ("AutoModelForMaskedLM", "bert", BERT),
    "roberta": ("AutoModel", "roberta", BERT | {"max_position_embeddings": 600}),
    "gpt2": (CAUSAL, "gpt2", TOKENS | SIZES | NO_DROPOUT | {"intermediate_size": None}),
    "llama3": (CAUSAL, "llama", LLAMA | {"head_dim": 16, "rope_parameters": SCALING}),
    "mistral": (CAUSAL, "mistral", LLAMA | {"sliding_window": 4}),
    "qwen2": (
        CAUSAL,
        "qwen2",
        LLAMA | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    ),
    "qwen3": (CAUSAL, "qwen3", LLAMA | {"head_dim": 8, "tie_word_embeddings": True}),
}

WHISPER_SPECIAL = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe"]
WHISPER_SPECIAL += ["nospeech", "notimestamps"]


def save_whisper(folder, timestamps=0):
    """Its windows are 2 seconds long."""
    end, start, english, german, translate, transcribe, _, no_times = range(400, 408)
    train_tokenizer(folder, [f"<|{name}|>" for name in WHISPER_SPECIAL])
    torch.manual_seed(0)
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], end)
    tokens["decoder_start_token_id"] = start
    config = transformers.WhisperConfig(
        **STACKS,
        **tokens,
        vocab_size=no_times + 1 + timestamps,
        d_model=24,
        num_mel_bins=20,
        max_source_positions=100,
        max_target_positions=20,
    )
    model = randomised(transformers.WhisperForConditionalGeneration(config))
    # Or its last token would decide its next one, whatever it hears.
    with torch.no_grad():
        for layer in model.model.decoder.layers:
            layer.encoder_attn.out_proj.weight *= 3
        model.model.decoder.embed_positions.weight *= 8
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        max_length=20,
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"transcribe": transcribe, "translate": translate},
        no_timestamps_token_id=no_times,
        suppress_tokens=[*range(0, 400, 3), *range(start, no_times + 1)],
        begin_suppress_tokens=[*range(1, 400, 3), end],
    )
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=2).save_pretrained(folder)
    return folder


def save_family(folder, name, special_tokens=()):
    auto, model_type, settings = FAMILIES[name]
    folder.mkdir(parents=True, exist_ok=True)
    if name == "whisper":
        return save_whisper(folder)
    torch.manual_seed(0)
    settings = {key: value for key, value in settings.items() if value is not None}
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = randomised(getattr(transformers, auto).from_config(config))
    if name == "bart":
        model.final_logits_bias.normal_()
    model.save_pretrained(folder)
    tokenizer = train_tokenizer(folder, [*SPECIAL, *special_tokens])
    if auto != CAUSAL:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", None, [("<s>", START), ("</s>", END)]
        )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>"
    ).save_pretrained(folder)
    return folder


def load_stock(folder, name):
    """It must find every weight, and no other."""
    model, found = getattr(transformers, FAMILIES[name][0]).from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(found.values()), found
    return model


def tokenizer_of(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)


def job_of(folder, steps, options):
    return json.dumps({"folder": str(folder), "steps": steps} | options, default=str)


def run_steps(folder, *steps, **options):
    """Gives a result for each step of tests/models/run_model.cpp, or its error."""

    def as_tensor(result):
        is_tensor = "values" in result
        return torch.tensor(result["values"]).view(result["shape"]) if is_tensor else result

    output = succeed("attnops_run_model", stdin=job_of(folder, steps, options))
    return json.loads(output, object_hook=as_tensor)


def fault_in_loading(folder):
    return fail("attnops_run_model", stdin=job_of(folder, [], {}))


SOURCE = [START, 17, 250, PADDING, 399, 3, 3, 90, END]
TARGET = [(37 * n + 5) % 400 for n in range(19)]
TARGET[4] = PADDING  # RoBERTa does not count it.
SOUNDS = [
    (0.3 * torch.sin(torch.arange(length) ** 1.2 * pitch)).tolist()
    for length, pitch in [(9000, 0.02), (32000, 0.005)]
]
LOGITS = {"do": "logits", "source": SOURCE, "tokens": TARGET, "inputs": SOUNDS[:1]}


def features_of(folder, sounds):
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    return extractor(sounds, sampling_rate=16000, return_tensors="pt").input_features


@torch.no_grad()
def stock_logits(model, folder):
    """For the step LOGITS. An encoder gives its features."""
    tokens = torch.tensor([TARGET])
    if model.config.model_type == "whisper":
        return model(features_of(folder, SOUNDS[:1]), decoder_input_ids=tokens).logits
    if model.config.is_encoder_decoder:
        source = torch.tensor([SOURCE])
        return model(source, torch.ones_like(source), decoder_input_ids=tokens).logits
    is_encoder = model.config.model_type in ("bert", "roberta")
    return (model.base_model if is_encoder else model)(
        tokens, attention_mask=torch.ones_like(tokens)
    )[0]


def assert_close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected.float(), atol=tolerance, rtol=tolerance)
