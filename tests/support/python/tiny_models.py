"""Tiny Hugging Face models of any architecture, with random weights, and inputs for them."""

import copy
import inspect
from pathlib import Path

import torch
import transformers
from skips import IS_SAMPLE

LINES = Path(__file__).with_name("architectures.txt").read_text().splitlines()
LISTED = [word for line in LINES if not line.startswith("#") for word in line.split()]
KINDS = [word.rstrip("*") for word in LISTED if word.endswith("*") or not IS_SAMPLE]
VOCABULARY, WIDTH, HEADS, LENGTH, WINDOW = 99, 32, 4, 12, 4
MOST_PARAMETERS = 5_000_000

# Each value replaces the setting of any of its names, where a configuration has one.
SMALL = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input encoder_vocab_size decoder_vocab_size "
    "src_vocab_size tgt_vocab_size entity_vocab_size",
    WIDTH: "hidden_size d_model n_embd dim embed_dim embedding_size word_embed_proj_dim emb_dim "
    "projection_dim output_hidden_size input_embedding_size output_embedding_size embedding_dim "
    "pooler_hidden_size lru_width mamba_d_ssm attention_hidden_size image_size",
    48: "intermediate_size d_ff d_inner n_inner ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim "
    "moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp ffn_hidden_size "
    "shared_intermediate_size dense_intermediate_size expert_ffn_hidden_size dff",
    2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth "
    "num_decoder_layers num_encoder_layers encoder_num_hidden_layers decoder_num_hidden_layers "
    "num_experts_per_tok moe_k moe_topk index_n_heads num_conv_pos_embedding_groups",
    HEADS: "num_attention_heads num_heads n_head n_heads encoder_attention_heads attention_heads "
    "decoder_attention_heads num_key_value_heads encoder_num_attention_heads num_experts "
    "decoder_num_attention_heads encoder_num_key_value_heads decoder_num_key_value_heads "
    "num_local_experts n_routed_experts moe_num_experts sliding_window attention_chunk_size "
    "local_attention sliding_window_size index_topk rotary_dim linear_num_key_heads "
    "linear_num_value_heads",
    WIDTH // HEADS: "head_dim d_kv d_head qk_rope_head_dim qk_nope_head_dim v_head_dim kv_channels "
    "global_head_dim patch_size linear_key_head_dim linear_value_head_dim attention_head_dim "
    "hidden_size_per_layer_input",
    16: "kv_lora_rank q_lora_rank index_head_dim num_conv_pos_embeddings num_mel_bins",
    1: "n_group topk_group first_k_dense_replace",
    0: "num_kv_shared_layers",
    24: "max_source_positions",
}
SMALL_BY_NAME = {name: value for value, names in SMALL.items() for name in names.split()}


def small_settings(config):
    """Keyword arguments that make such a configuration small."""
    settings = {}
    for name, value in config.to_dict().items():
        part = getattr(config, name, None) if name in config.sub_configs else None
        if isinstance(part, transformers.PreTrainedConfig):
            settings[name] = small_settings(part) | {"model_type": part.model_type}
        elif name in SMALL_BY_NAME and type(value) is int:
            settings[name] = SMALL_BY_NAME[name]
        elif name.endswith("_token_id") and type(value) is int and value >= VOCABULARY:
            settings[name] = 0 if name == "pad_token_id" else 2
        elif name == "conv_dim":
            settings[name] = [16] * len(value)
        elif name == "layer_types" and value and len(kinds := sorted(set(value))) == 2:
            settings[name] = kinds
    if type(getattr(config, "sliding_window", None)) is int:
        settings["sliding_window"] = WINDOW
    return settings


def tiny_config(kind, **changes):
    settings = small_settings(transformers.AutoConfig.for_model(kind))
    return transformers.AutoConfig.for_model(kind, **settings | changes)


def tiny_model(config, implementation, auto_class=transformers.AutoModel):
    """In evaluation. Its weights are large enough for attention to be far from uniform."""

    def build():
        return auto_class.from_config(
            copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32
        )

    if implementation != "attnops":
        with torch.device("meta"):
            if (count := build().num_parameters()) > MOST_PARAMETERS:
                raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = build().eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.is_floating_point():
                is_matrix = parameter.dim() == 2 and "embed" not in name
                parameter += torch.randn_like(parameter) * (0.15 if is_matrix else 0.03)
    return model


def modality(model):
    names = inspect.signature(model.forward).parameters
    main = model.main_input_name if model.main_input_name in names else "input_ids"
    return {"input_ids": "text", "pixel_values": "vision"}.get(main, "speech"), main


def tiny_inputs(model):
    """A batch of 2, and the length that an attention_mask for it would have, if any."""
    config, names = model.config, inspect.signature(model.forward).parameters
    random = torch.Generator().manual_seed(1)
    tokens = torch.randint(3, VOCABULARY, (2, LENGTH), generator=random)
    inputs, main = {}, modality(model)[1]
    if main == "input_ids":
        inputs[main], length = tokens, LENGTH
    elif main == "input_values":
        inputs[main], length = torch.randn(2, 4000, generator=random), 4000
    elif main == "input_features":
        default = getattr(config, "input_feat_per_channel", 160)
        features = torch.randn(2, 48, getattr(config, "num_mel_bins", default), generator=random)
        inputs[main], length = features.mT if config.model_type == "whisper" else features, 48
    if main == "pixel_values" or ("pixel_values" in names and hasattr(model, "get_text_features")):
        vision = getattr(config, "vision_config", config)
        side = vision.image_size if type(getattr(vision, "image_size", None)) is int else 32
        shape = 2, getattr(vision, "num_channels", 3), side, side
        inputs["pixel_values"] = torch.randn(shape, generator=random)
        length = LENGTH if main == "input_ids" else None
    if "decoder_input_ids" in names:
        inputs["decoder_input_ids"] = tokens.flip(1)[:, :9]
    return inputs, length if "attention_mask" in names else None
