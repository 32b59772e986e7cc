#pragma once

#include <map>
#include <string>
#include <string_view>

#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/recurrent_encoder_decoder.h"

namespace attnops::nn::detail {

/// Each option's value as text, by name, with those of nested options among them. An option that
/// has no effect beside the others is left out.
using Settings = std::map<std::string_view, std::string>;

Settings settings_of(const MultiheadAttentionOptions& options);
Settings settings_of(const LayerOptions& options);
Settings settings_of(const StackOptions& options);
Settings settings_of(const PositionEmbeddingOptions& options);
Settings settings_of(const EncoderDecoderOptions& options);
Settings settings_of(const LanguageModelOptions& options);
Settings settings_of(const RecurrentEncoderDecoderOptions& options);

}  // namespace attnops::nn::detail
