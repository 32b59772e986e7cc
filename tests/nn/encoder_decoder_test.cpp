#include "attnops/nn/encoder_decoder.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/optim/adam.h>

#include "fixtures.h"
#include "reference.h"

namespace attnops::nn::test {
namespace {

using EncoderDecoderTest = Seeded;

TEST_F(EncoderDecoderTest, FollowsTheFormulaWithDropoutOffInEvalMode) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model(small_layer().dropout(0.3))));
  model->eval();
  const at::Tensor source = random_source();
  const at::Tensor target = random_target().to(at::kInt);
  for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
    const auto formula = [&](int64_t sample) {
      return reference::encoder_decoder(reference::Weights(*model), model->options,
                                        unpadded(source, masks.source_lengths(), sample),
                                        unpadded(target, masks.target_lengths(), sample));
    };
    expect_follows_formula(*model, {}, model(source, target, masks), masks.target_lengths(),
                           formula);
  }
}

TEST_F(EncoderDecoderTest, MorePaddingOfAnyValueChangesNothing) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const auto masks = SequenceMasks()
                         .source_lengths(at::full({kBatch}, kSourceLength, at::kLong))
                         .target_lengths(at::full({kBatch}, kTargetLength, at::kLong));
  const at::Tensor padded = model(at::constant_pad_nd(source, {0, 70}, -1),
                                  at::constant_pad_nd(target, {0, 9}, 999), masks);
  EXPECT_TRUE(close(padded.narrow(1, 0, kTargetLength), model(source, target)));
}

TEST_F(EncoderDecoderTest, ATargetTokenAffectsOnlyItsOwnAndLaterLogits) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const at::Tensor changed = target.clone();
  changed.select(1, 2).add_(1).remainder_(kTargetVocabulary);
  const at::Tensor before = model(source, target);
  const at::Tensor after = model(source, changed);
  for (int64_t position = 0; position < kTargetLength; ++position) {
    const bool is_same = close(after.select(1, position), before.select(1, position));
    EXPECT_EQ(is_same, position < 2) << "position " << position;
  }
}

TEST_F(EncoderDecoderTest, AFullyPaddedSampleGivesFiniteLogitsAndGradients) {
  EncoderDecoder model(small_model());
  const auto masks =
      SequenceMasks().source_lengths(at::tensor({0, 0, 4})).target_lengths(at::tensor({0, 5, 0}));
  const at::Tensor logits = model(random_source(), random_target(), masks);
  logits.square().sum().backward();
  EXPECT_TRUE(logits.isfinite().all().item<bool>());
  for (const auto& parameter : model->named_parameters()) {
    EXPECT_TRUE(parameter->grad().isfinite().all().item<bool>()) << parameter.key();
  }
}

TEST_F(EncoderDecoderTest, TakesEmptyBatchesAndSequences) {
  EncoderDecoder model(small_model());
  const auto logits_shape = [&](int64_t batch, int64_t source_length, int64_t target_length) {
    const at::Tensor logits = model(at::zeros({batch, source_length}, at::kLong),
                                    at::zeros({batch, target_length}, at::kLong));
    return logits.sizes().vec();
  };
  EXPECT_EQ(logits_shape(0, 4, 3), (std::vector<int64_t>{0, 3, kTargetVocabulary}));
  EXPECT_EQ(logits_shape(2, 0, 3), (std::vector<int64_t>{2, 3, kTargetVocabulary}));
  EXPECT_EQ(logits_shape(2, 4, 0), (std::vector<int64_t>{2, 0, kTargetVocabulary}));
}

TEST_F(EncoderDecoderTest, BFloat16StaysNearFloat32ByAutocastOrByConversion) {
  EncoderDecoder model(small_model());
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const at::Tensor expected = model(source, target, ragged_masks());
  const auto expect_near = [&](const at::Tensor& logits) {
    EXPECT_EQ(logits.scalar_type(), at::kBFloat16);
    EXPECT_TRUE(close(logits.to(at::kFloat), expected, 0.1));
  };
  {
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const auto restore = c10::make_scope_exit([] {
      at::autocast::set_autocast_enabled(at::kCPU, false);
      at::autocast::clear_cache();
    });
    expect_near(model(source, target, ragged_masks()));
  }
  model->to(at::kBFloat16);
  expect_near(model(source, target, ragged_masks()));
}

TEST_F(EncoderDecoderTest, LearnsToReverseUnseenSequences) {
  constexpr int64_t kSymbols = 8;
  constexpr int64_t kStartToken = kSymbols;
  constexpr int64_t kLength = 6;
  constexpr int kSteps = 200;
  const auto layer = LayerOptions(32, 2).dim_feedforward(64).dropout(0.0).norm_first(true);
  EncoderDecoder model(EncoderDecoderOptions(kSymbols, kSymbols + 1, layer)
                           .num_encoder_layers(1)
                           .num_decoder_layers(1));
  torch::optim::Adam optimizer(model->parameters());
  for (int step = 0; step < kSteps; ++step) {
    optimizer.param_groups()[0].options().set_lr(1e-2 * (kSteps - step) / kSteps);
    const at::Tensor source = at::randint(kSymbols, {32, kLength}, at::kLong);
    const at::Tensor labels = source.flip(1);
    const at::Tensor shifted = at::constant_pad_nd(labels, {1, -1}, kStartToken);
    optimizer.zero_grad();
    at::cross_entropy_loss(model(source, shifted).flatten(0, 1), labels.flatten()).backward();
    optimizer.step();
  }

  const at::Tensor source = at::randint(kSymbols, {100, kLength}, at::kLong);
  const at::Tensor memory = model->encode(source);
  at::Tensor decoded = at::full({100, 1}, kStartToken, at::kLong);
  for (int64_t position = 0; position < kLength; ++position) {
    decoded = at::cat({decoded, model->decode(decoded, memory).slice(1, -1).argmax(2)}, 1);
  }
  EXPECT_GE((decoded.slice(1, 1) == source.flip(1)).all(1).sum().item<int64_t>(), 95);
}

}  // namespace
}  // namespace attnops::nn::test
