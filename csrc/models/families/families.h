#pragma once

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/token_encoder.h"
#include "models/checkpoints/checkpoint.h"

// A family reads its settings, names its weights, and gives its network, which has no values yet.
namespace attnops::models::detail {

nn::EncoderDecoder read_t5(Checkpoint& file);
nn::EncoderDecoder read_bart(Checkpoint& file);
nn::EncoderDecoder read_whisper(Checkpoint& file);
/// RoBERTa too.
nn::TokenEncoder read_bert(Checkpoint& file);
nn::LanguageModel read_gpt2(Checkpoint& file);
/// Mistral, Qwen2 and Qwen3 too, which have the same names.
nn::LanguageModel read_llama(Checkpoint& file);

/// Whisper has BART's layers, with these settings and these names.
nn::LayerOptions bart_layer_options(const Settings& config, double dropout);
void read_bart_layers(Checkpoint& file, const nn::EncoderDecoderOptions& options,
                      bool has_key_bias);

/// Refuses a model_type that is none of that kind's, or of any kind's. Gives its kind.
ModelKind require_family(const Settings& config, std::optional<ModelKind> kind);

}  // namespace attnops::models::detail
