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

TEST_F(LayerTest, DropoutZeroesItsShareOfABlocksOutputAndScalesTheRest) {
  // The attention block adds nothing, and the feed-forward block gives 1 everywhere.
  EncoderLayer layer(small_layer().dropout(0.25).norm_first(true));
  for (const auto& parameter : layer->named_parameters()) {
    parameter->detach().fill_(parameter.key() == "linear2.bias" ? 1 : 0);
  }
  const at::Tensor output = layer(at::zeros({999, 7, kWidth})).flatten();
  const at::Tensor is_kept = output.ne(0).to(at::kDouble);
  EXPECT_TRUE(close(output, is_kept / 0.75, 1e-6));
  // Within 5 standard deviations, as is the share of kept neighbours if they are independent.
  EXPECT_NEAR(is_kept.mean().item<double>(), 0.75, 0.007);
  EXPECT_NEAR((is_kept * is_kept.roll(1)).mean().item<double>(), 0.75 * 0.75, 0.011);
}

TEST_F(LayerTest, AStackWithoutAFinalNormEndsWithItsLastLayer) {
  Encoder stack = randomised(Encoder(StackOptions(small_layer(), 1).final_norm(false)));
  const at::Tensor source = random_features(kSourceLength);
  EXPECT_TRUE(
      close(stack(source)[0], reference::encoder_layer(reference::Weights(*stack).child("layers.0"),
                                                       small_layer(), source[0])));
}

TEST_F(LayerTest, AStackThatDropsTrailingPaddingEqualsItsLayersOnThePaddedBatch) {
  const at::Tensor lengths = at::tensor({7, 0, 5}, at::kInt);
  const at::Tensor is_in_length = at::arange(kSourceLength) < lengths.unsqueeze(1);
  const at::Tensor gaps = at::tensor({0, 1, 0, 1, 1, 1, 0}).to(at::kBool).expand({kBatch, -1});
  const std::vector<std::pair<SequenceMasks, at::Tensor>> cases = {
      {SequenceMasks().source_lengths(lengths), is_in_length},
      {SequenceMasks().source_mask(is_in_length), is_in_length},
      {SequenceMasks().source_lengths(lengths).source_mask(gaps), is_in_length & gaps}};
  for (const auto& [name, options] : layer_variants()) {
    SCOPED_TRACE(name);
    Encoder stack = randomised(Encoder(StackOptions(options, 2).final_norm(true)));
    for (const auto& [masks, is_real] : cases) {
      const at::Tensor source = random_features(kSourceLength);
      at::Tensor padded = source;
      for (const auto& layer : *stack->layers) {
        padded = layer->as<EncoderLayer>()->forward(padded, masks);
      }
      const at::Tensor output = stack(source, masks);
      EXPECT_FALSE(output[2].slice(0, 5).any().item<bool>()) << "the padding was computed";
      const at::Tensor actual = output.index({is_real});
      const at::Tensor expected = stack->norm(padded).index({is_real});
      EXPECT_TRUE(close(actual, expected));
      EXPECT_TRUE(close(torch::autograd::grad({actual.sin().sum()}, {source})[0],
                        torch::autograd::grad({expected.sin().sum()}, {source})[0]));
    }
  }
}

}  // namespace
}  // namespace attnops::nn::test
