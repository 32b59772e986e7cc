#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "fixtures.h"
#include "reference.h"

namespace attnops::nn::test {
namespace {

class LayerTest : public Seeded, public testing::WithParamInterface<bool> {
 protected:
  static LayerOptions layer_options() { return small_layer().norm_first(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(BothOrders, LayerTest, testing::Bool(), [](const auto& norm_first) {
  return norm_first.param ? "PreNorm" : "PostNorm";
});

TEST_P(LayerTest, EncoderLayerFollowsTheFormula) {
  EncoderLayer layer = randomised(EncoderLayer(layer_options()));
  const at::Tensor source = random_features(kSourceLength);
  for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
    const auto formula = [&](int64_t sample) {
      return reference::encoder_layer(reference::Weights(*layer), layer->options,
                                      unpadded(source, masks.source_lengths(), sample));
    };
    expect_follows_formula(*layer, {source}, layer(source, masks), masks.source_lengths(), formula);
  }
}

TEST_P(LayerTest, DecoderLayerFollowsTheFormula) {
  DecoderLayer layer = randomised(DecoderLayer(layer_options()));
  const at::Tensor target = random_features(kTargetLength);
  const at::Tensor memory = random_features(kSourceLength);
  for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
    const auto formula = [&](int64_t sample) {
      return reference::decoder_layer(reference::Weights(*layer), layer->options,
                                      unpadded(target, masks.target_lengths(), sample),
                                      unpadded(memory, masks.source_lengths(), sample));
    };
    expect_follows_formula(*layer, {target, memory}, layer(target, memory, masks),
                           masks.target_lengths(), formula);
  }
}

TEST_P(LayerTest, DroppingEverythingLeavesOnlyTheResidualPath) {
  EncoderLayer layer = randomised(EncoderLayer(layer_options().dropout(1.0)));
  const at::Tensor source = random_features(kSourceLength);
  at::Tensor expected = source;
  if (!layer->options.norm_first()) {
    for (const char* name : {"norm1", "norm2"}) {
      const reference::Weights norm = reference::Weights(*layer).child(name);
      expected = at::layer_norm(expected, {kWidth}, norm["weight"], norm["bias"]);
    }
  }
  EXPECT_TRUE(close(layer(source), expected));
}

}  // namespace
}  // namespace attnops::nn::test
