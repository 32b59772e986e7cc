#pragma once

#include <string>
#include <tuple>

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "variants.h"

namespace attnops::nn::test {

/// Calls check(module, make_inputs) on each module with each kind of position, randomised and in
/// eval mode. make_inputs(batch, length) gives a tuple of the arguments that have no default. A
/// second sequence has a length of its own, from 1 to 3.
template <typename Check>
void for_each_module(const Check& check) {
  constexpr int64_t kFeatures = 12;
  const auto features = [](int64_t batch, int64_t length) {
    return at::randn({batch, length, kFeatures}, at::kDouble);
  };
  const auto one = [&](int64_t batch, int64_t length) {
    return std::tuple(features(batch, length));
  };
  const auto two = [&](int64_t batch, int64_t length) {
    return std::tuple(features(batch, length), features(batch, 1 + length % 3));
  };
  const auto three = [&](int64_t batch, int64_t length) {
    return std::tuple_cat(one(batch, 1 + length % 3), one(batch, length), one(batch, length));
  };
  const auto tokens = [](int64_t batch, int64_t length) {
    return std::tuple(at::randint(kSourceVocabulary, {batch, length}, at::kLong),
                      at::randint(kTargetVocabulary, {batch, 1 + length % 3}, at::kLong));
  };
  const auto run = [&](auto module, const auto& make_inputs) {
    SCOPED_TRACE(c10::str(module).substr(0, 600));
    module->eval();
    check(randomised(module), make_inputs);
  };
  const auto model_of = [](const LayerOptions& layer) {
    return small_model(layer).num_encoder_layers(1).num_decoder_layers(1);
  };

  const LayerOptions plain = LayerOptions(kFeatures, 2).dim_feedforward(kFeatures);
  run(Norm(plain), one);
  for (const AbsolutePositions kind :
       {AbsolutePositions::kNone, AbsolutePositions::kSinusoidal, AbsolutePositions::kLearned}) {
    run(PositionEmbedding(kind, kFeatures), one);
    run(EncoderDecoder(model_of(plain).positions(kind)), tokens);
  }
  using enum RelativePositions;
  for (const RelativePositions kind : {kNone, kRotary, kClipped, kBuckets, kAlibi}) {
    const LayerOptions layer = LayerOptions(plain).positions(kind);
    run(MultiheadAttention(MultiheadAttentionOptions(kFeatures, 2).positions(kind)), three);
    run(EncoderLayer(layer), one);
    run(DecoderLayer(layer), two);
    run(Encoder(StackOptions(layer, 1)), one);
    run(Decoder(StackOptions(layer, 1)), two);
    run(EncoderDecoder(model_of(layer)), tokens);
    run(LanguageModel(LanguageModelOptions(kSourceVocabulary, layer).num_layers(1)),
        [&](int64_t batch, int64_t length) {
          return std::tuple(std::get<0>(tokens(batch, length)));
        });
  }
  run(RecurrentEncoderDecoder(small_recurrent_model().embed_dim(kFeatures)), tokens);
}

}  // namespace attnops::nn::test
