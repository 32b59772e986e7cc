#include "nn/settings.h"

#include <fmt/format.h>

#include "nn/layers/layer_blocks.h"
#include "nn/printing.h"

namespace attnops::nn::detail {
namespace {

template <typename Value>
std::string setting_text(const Value& value) {
  if constexpr (requires { value.has_value(); }) {
    return value ? setting_text(*value) : "unset";
  } else if constexpr (std::is_enum_v<Value>) {
    return name_of(value);
  } else {
    return fmt::to_string(value);
  }
}

Settings joined(Settings first, Settings second) {
  first.merge(second);
  return first;
}

}  // namespace

#define ATTNOPS_SETTING(name) {#name, setting_text(options.name())}

Settings settings_of(const MultiheadAttentionOptions& options) {
  const RelativePositionOptions& positions = options.positions();
  Settings settings{ATTNOPS_SETTING(embed_dim),
                    ATTNOPS_SETTING(num_heads),
                    ATTNOPS_SETTING(num_kv_heads),
                    ATTNOPS_SETTING(head_dim),
                    ATTNOPS_SETTING(kdim),
                    ATTNOPS_SETTING(vdim),
                    ATTNOPS_SETTING(bias),
                    ATTNOPS_SETTING(dropout),
                    ATTNOPS_SETTING(score),
                    ATTNOPS_SETTING(scale),
                    ATTNOPS_SETTING(window_left),
                    ATTNOPS_SETTING(window_right),
                    {"positions.kind", setting_text(positions.kind())}};
  if (positions.kind() == RelativePositions::kRotary) {
    settings["positions.rotary_base"] = setting_text(positions.rotary_base());
  }
  if (positions.kind() == RelativePositions::kBuckets) {
    settings["positions.num_buckets"] = setting_text(positions.num_buckets());
    settings["positions.bidirectional"] = setting_text(positions.bidirectional());
  }
  if (positions.kind() == RelativePositions::kBuckets ||
      positions.kind() == RelativePositions::kClipped) {
    settings["positions.max_distance"] = setting_text(positions.max_distance());
  }
  return settings;
}

Settings settings_of(const LayerOptions& options) {
  return joined(
      settings_of(self_attention_options(options)),
      {ATTNOPS_SETTING(dim_feedforward), ATTNOPS_SETTING(norm_first), ATTNOPS_SETTING(norm),
       ATTNOPS_SETTING(norm_eps), ATTNOPS_SETTING(activation), ATTNOPS_SETTING(gated)});
}

Settings settings_of(const StackOptions& options) {
  return joined(settings_of(options.layer()),
                {ATTNOPS_SETTING(num_layers), ATTNOPS_SETTING(final_norm)});
}

Settings settings_of(const PositionEmbeddingOptions& options) {
  return {ATTNOPS_SETTING(kind), ATTNOPS_SETTING(embed_dim), ATTNOPS_SETTING(max_length)};
}

Settings settings_of(const EncoderDecoderOptions& options) {
  return joined(settings_of(options.layer()),
                {ATTNOPS_SETTING(source_vocab_size), ATTNOPS_SETTING(target_vocab_size),
                 ATTNOPS_SETTING(num_encoder_layers), ATTNOPS_SETTING(num_decoder_layers),
                 ATTNOPS_SETTING(positions), ATTNOPS_SETTING(max_length),
                 ATTNOPS_SETTING(share_embeddings), ATTNOPS_SETTING(tie_output),
                 ATTNOPS_SETTING(scale_embeddings), ATTNOPS_SETTING(scale_tied_logits),
                 ATTNOPS_SETTING(source_dim), ATTNOPS_SETTING(max_source_length)});
}

Settings settings_of(const LanguageModelOptions& options) {
  return joined(settings_of(options.layer()),
                {ATTNOPS_SETTING(vocab_size), ATTNOPS_SETTING(num_layers),
                 ATTNOPS_SETTING(positions), ATTNOPS_SETTING(max_length),
                 ATTNOPS_SETTING(tie_output), ATTNOPS_SETTING(scale_embeddings)});
}

Settings settings_of(const RecurrentEncoderDecoderOptions& options) {
  return {ATTNOPS_SETTING(source_vocab_size),
          ATTNOPS_SETTING(target_vocab_size),
          ATTNOPS_SETTING(hidden_size),
          ATTNOPS_SETTING(embed_dim),
          ATTNOPS_SETTING(score),
          ATTNOPS_SETTING(num_heads),
          ATTNOPS_SETTING(dropout)};
}

#undef ATTNOPS_SETTING

}  // namespace attnops::nn::detail
