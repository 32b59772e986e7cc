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

TEST_F(LayerTest, EachDerivativeThroughDropoutHasTheForwardPassesMask) {
  EncoderLayer layer =
      randomised(EncoderLayer(small_layer().dropout(0.3).activation(Activation::kGelu)));
  const at::Tensor weights = random_features(kSourceLength).detach();
  const at::Tensor direction = at::randn_like(weights);
  const auto value = [&](const at::Tensor& x) {
    at::manual_seed(1);
    return (layer(x) * weights).sum();
  };
  const auto gradient = [&](const at::Tensor& x) {
    return torch::autograd::grad({value(x)}, {x}, {}, true, /*create_graph=*/true)[0];
  };
  // Its rows are not contiguous.
  const at::Tensor x = random_features(kWidth, kSourceLength).transpose(1, 2);
  const auto slope_of = [&](const auto& function) {
    constexpr double kStep = 1e-5;
    return (function(x + kStep * direction) - function(x - kStep * direction)) / (2 * kStep);
  };
  const at::Tensor slope = (gradient(x) * direction).sum();
  EXPECT_TRUE(close(slope, slope_of(value), 1e-6));
  EXPECT_TRUE(close(torch::autograd::grad({slope}, {x})[0], slope_of(gradient), 1e-6));

  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const at::Tensor dual = value(at::_make_dual(x, direction, level));
  EXPECT_TRUE(close(std::get<1>(at::_unpack_dual(dual, level)), slope));
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_F(LayerTest, DropoutUnderAutocastKeepsItsMaskAndAFloat32Stream) {
  EncoderLayer layer = randomised(
      EncoderLayer(small_layer().dropout(0.3).norm_first(true).activation(Activation::kGelu)));
  const at::Tensor x = random_features(kSourceLength);
  const auto output_and_gradient = [&](at::ScalarType dtype) {
    layer->to(dtype);
    at::manual_seed(1);
    const at::Tensor output = layer(x.to(dtype));
    EXPECT_EQ(output.scalar_type(), dtype);
    return at::stack({output.to(at::kDouble), torch::autograd::grad({output.sum()}, {x})[0]});
  };
  const at::Tensor expected = output_and_gradient(at::kDouble);
  const Autocast autocast;
  EXPECT_TRUE(close(output_and_gradient(at::kFloat), expected, 0.05));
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

TEST_F(LayerTest, ADecoderThatDropsTrailingPaddingEqualsItsLayersOnThePaddedBatch) {
  struct Marks {
    at::Tensor lengths, mask, is_real;
  };
  const auto kinds_of_padding = [](int64_t length, const at::Tensor& lengths) {
    const at::Tensor positions = at::arange(length).expand({kBatch, -1});
    const at::Tensor is_in_length = positions < lengths.unsqueeze(1);
    const at::Tensor gaps = positions != 1;
    return std::vector<Marks>{{{}, {}, positions >= 0},
                              {{}, gaps, gaps},
                              {lengths, {}, is_in_length},
                              {{}, is_in_length, is_in_length},
                              {lengths, gaps, is_in_length & gaps},
                              {0 * lengths, {}, positions < 0}};
  };
  for (const auto& [name, options] : layer_variants()) {
    Decoder stack = randomised(Decoder(StackOptions(options, 2)));
    // A window counts from the start of each sample's own target and memory.
    stack->layers[1]->as<DecoderLayer>()->multihead_attn->options.window_right(1);
    for (const Marks& to : kinds_of_padding(kTargetLength, at::tensor({5, 0, 3}, at::kInt))) {
      for (const Marks& from : kinds_of_padding(kSourceLength, at::tensor({0, 7, 4}))) {
        SCOPED_TRACE(c10::str(name, ", target ", to.is_real, ", source ", from.is_real));
        const auto masks = SequenceMasks()
                               .target_lengths(to.lengths)
                               .target_mask(to.mask)
                               .source_lengths(from.lengths)
                               .source_mask(from.mask);
        std::vector<at::Tensor> inputs = stack->parameters();
        const at::Tensor target = inputs.emplace_back(random_features(kTargetLength));
        const at::Tensor memory = inputs.emplace_back(random_features(kSourceLength));
        at::Tensor padded = target;
        for (const auto& layer : *stack->layers) {
          padded = layer->as<DecoderLayer>()->forward(padded, memory, masks);
        }
        const at::Tensor output = stack(target, memory, masks);
        EXPECT_EQ(output[2][4].any().item<bool>(), to.is_real[2][4].item<bool>())
            << "the padding was computed";
        const at::Tensor actual = output * to.is_real.unsqueeze(2);
        const at::Tensor expected = stack->norm(padded) * to.is_real.unsqueeze(2);
        EXPECT_TRUE(close(actual, expected));
        const auto actual_grads = torch::autograd::grad({actual.sin().sum()}, inputs);
        const auto expected_grads = torch::autograd::grad({expected.sin().sum()}, inputs);
        for (size_t index = 0; index < inputs.size(); ++index) {
          EXPECT_TRUE(close(actual_grads[index], expected_grads[index])) << "gradient " << index;
        }
      }
    }
  }
}

}  // namespace
}  // namespace attnops::nn::test
