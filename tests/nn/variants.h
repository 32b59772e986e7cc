#pragma once

#include <string>
#include <utility>
#include <vector>

#include "attnops/nn/language_model.h"
#include "attnops/nn/recurrent_encoder_decoder.h"
#include "fixtures.h"

// Sets of options that between them give each option each kind of value.
namespace attnops::nn::test {

template <typename Options>
using Variants = std::vector<std::pair<std::string, Options>>;

/// The options that MultiheadAttentionOptions and LayerOptions share, set on copies of `plain`.
template <typename Options>
Variants<Options> attention_variants(const Options& plain) {
  using enum RelativePositions;
  const auto with = [&] { return Options(plain); };
  return {
      {"plain", plain},
      {"cosine, no bias", with().score("cosine").bias(false)},
      {"additive, grouped", with().score("additive").num_kv_heads(1).scale(0.7)},
      {"rotary, grouped", with().num_heads(4).num_kv_heads(2).head_dim(6).positions(
                              RelativePositionOptions(kRotary).rotary_base(30))},
      {"clipped", with().positions(RelativePositionOptions(kClipped).max_distance(2))},
      {"buckets", with().scale(1.0).positions(
                      RelativePositionOptions(kBuckets).num_buckets(8).max_distance(6))},
      {"alibi, window", with().positions(kAlibi).window_left(2).window_right(1)},
  };
}

inline Variants<LayerOptions> layer_variants() {
  Variants<LayerOptions> variants = attention_variants(small_layer());
  variants[1].second.norm_first(true).activation(Activation::kGelu);
  variants[2].second.norm(Normalization::kRmsNorm).norm_eps(0.01);
  variants[3].second.norm_first(true).norm(Normalization::kRmsNorm).activation(Activation::kSilu);
  variants[3].second.gated(true);
  variants[5].second.activation(Activation::kGeluTanh).gated(true).bias(false);
  return variants;
}

inline Variants<EncoderDecoderOptions> transformer_variants() {
  Variants<EncoderDecoderOptions> variants;
  for (const auto& [name, layer] : layer_variants()) {
    variants.emplace_back(name, small_model(layer));
  }
  variants[1].second.positions(AbsolutePositions::kLearned).max_length(80).tie_output(true);
  variants[2].second.positions(AbsolutePositions::kNone).scale_embeddings(false);
  variants[4].second.positions(AbsolutePositions::kSinusoidal);
  variants[5].second.source_vocab_size(kTargetVocabulary).share_embeddings(true).tie_output(true);
  variants[5].second.scale_embeddings(false);
  return variants;
}

inline RecurrentEncoderDecoderOptions small_recurrent_model() {
  return RecurrentEncoderDecoderOptions(kSourceVocabulary, kTargetVocabulary, 12).embed_dim(7);
}

inline Variants<RecurrentEncoderDecoderOptions> recurrent_variants() {
  return {{"GRU, additive", small_recurrent_model()},
          {"GRU, dot", small_recurrent_model().score("dot").num_heads(3).embed_dim(std::nullopt)},
          {"GRU, cosine", small_recurrent_model().score("cosine")},
          {"GRU, fixed context", small_recurrent_model().score(std::nullopt)}};
}

/// Calls check(model) on a randomised model of each variant of each kind, in eval mode.
template <typename Check>
void for_each_model(const Check& check) {
  const auto run = [&](const std::string& name, auto model) {
    SCOPED_TRACE(name);
    model->eval();
    check(randomised(model));
  };
  for (auto& [name, options] : transformer_variants()) {
    options.layer().dropout(0.2);
    run(name, EncoderDecoder(options));
  }
  for (auto& [name, options] : recurrent_variants()) {
    run(name, RecurrentEncoderDecoder(options.dropout(0.2)));
  }
}

template <typename Check>
void for_each_language_model(const Check& check) {
  for (const auto& [name, other] : transformer_variants()) {
    SCOPED_TRACE(name);
    LanguageModel model(
        LanguageModelOptions(kTargetVocabulary, LayerOptions(other.layer()).dropout(0.2))
            .num_layers(2)
            .positions(other.positions())
            .max_length(other.max_length())
            .tie_output(other.tie_output())
            .scale_embeddings(other.scale_embeddings()));
    model->eval();
    check(randomised(model));
  }
}

inline bool attends(const EncoderDecoder& /*model*/) {
  return true;
}

inline bool attends(const RecurrentEncoderDecoder& model) {
  return model->options.score().has_value();
}

}  // namespace attnops::nn::test
