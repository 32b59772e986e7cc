#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using LayerTest = Seeded;

TEST_F(LayerTest, EncoderLayerFollowsTheFormula) {
  for (const auto& [name, options] : layer_variants()) {
    SCOPED_TRACE(name);
    EncoderLayer layer = randomised(EncoderLayer(options));
    const at::Tensor source = random_features(kSourceLength);
    const at::Tensor lengths = ragged_masks().source_lengths();
    expect_follows_formula(
        *layer, {source}, layer(source, ragged_masks()), lengths, [&](int64_t sample) {
          return reference::encoder_layer(reference::Weights(*layer), layer->options,
                                          unpadded(source, lengths, sample));
        });
  }
}

TEST_F(LayerTest, DecoderLayerFollowsTheFormula) {
  for (const auto& [name, options] : layer_variants()) {
    SCOPED_TRACE(name);
    DecoderLayer layer = randomised(DecoderLayer(options));
    const at::Tensor target = random_features(kTargetLength);
    const at::Tensor memory = random_features(kSourceLength);
    const SequenceMasks masks = ragged_masks();
    const auto formula = [&](int64_t sample) {
      return reference::decoder_layer(reference::Weights(*layer), layer->options,
                                      unpadded(target, masks.target_lengths(), sample),
                                      unpadded(memory, masks.source_lengths(), sample))
          .output;
    };
    expect_follows_formula(*layer, {target, memory}, layer(target, memory, masks),
                           masks.target_lengths(), formula);
  }
}

TEST_F(LayerTest, DroppingEverythingLeavesOnlyTheResidualPath) {
  const at::Tensor source = random_features(kSourceLength);
  EXPECT_TRUE(
      close(randomised(EncoderLayer(small_layer().dropout(1.0).norm_first(true)))(source), source));

  EncoderLayer post_norm = randomised(EncoderLayer(small_layer().dropout(1.0)));
  at::Tensor expected = source;
  for (const char* name : {"norm1", "norm2"}) {
    const reference::Weights norm = reference::Weights(*post_norm).child(name);
    expected = at::layer_norm(expected, {kWidth}, norm["weight"], norm["bias"]);
  }
  EXPECT_TRUE(close(post_norm(source), expected));
}

TEST_F(LayerTest, AStackWithoutAFinalNormEndsWithItsLastLayer) {
  Encoder stack = randomised(Encoder(StackOptions(small_layer(), 1).final_norm(false)));
  const at::Tensor source = random_features(kSourceLength);
  EXPECT_TRUE(
      close(stack(source)[0], reference::encoder_layer(reference::Weights(*stack).child("layers.0"),
                                                       small_layer(), source[0])));
}

}  // namespace
}  // namespace attnops::nn::test
