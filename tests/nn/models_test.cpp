// The full pass of both kinds of encoder-decoder.

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

using ModelTest = Seeded;

TEST_F(ModelTest, FollowsTheFormulaWithDropoutOffInEvalMode) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target().to(at::kInt);
    for (const SequenceMasks& masks : {SequenceMasks(), ragged_masks()}) {
      const auto formula = [&](int64_t sample) {
        return reference::run(model, unpadded(source, masks.source_lengths(), sample),
                              unpadded(target, masks.target_lengths(), sample))
            .output;
      };
      expect_follows_formula(*model, {}, model(source, target, masks), masks.target_lengths(),
                             formula);
    }
    model->train();
    EXPECT_FALSE(close(model(source, target), model(source, target)));
  });
}

TEST_F(ModelTest, MorePaddingOfAnyValueChangesNothing) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const at::Tensor long_source = at::constant_pad_nd(source, {0, 70}, -1);
    const at::Tensor long_target = at::constant_pad_nd(target, {0, 9}, 999);
    for (const SequenceMasks& masks :
         {SequenceMasks()
              .source_lengths(at::full({kBatch}, kSourceLength, at::kLong))
              .target_lengths(at::full({kBatch}, kTargetLength, at::kLong)),
          SequenceMasks().source_mask(long_source != -1).target_mask(long_target != 999)}) {
      EXPECT_TRUE(close(model(long_source, long_target, masks).narrow(1, 0, kTargetLength),
                        model(source, target)));
    }
  });
}

TEST_F(ModelTest, PaddingInFrontAndInBetweenChangesNothing) {
  for_each_model([](auto model) {
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const auto spread = [](const at::Tensor& tokens) {
      const at::Tensor is_real = at::rand({kBatch, 20}).argsort(int64_t{1}) < tokens.size(1);
      return at::full({kBatch, 20}, -1, at::kLong).masked_scatter(is_real, tokens);
    };
    const at::Tensor long_source = spread(source);
    const at::Tensor long_target = spread(target);
    const at::Tensor logits =
        model(long_source, long_target,
              SequenceMasks().source_mask(long_source >= 0).target_mask(long_target >= 0));
    const at::Tensor expected = model(source, target);
    EXPECT_TRUE(close(logits.index({long_target >= 0}), expected.flatten(0, 1)));
  });
}

TEST_F(ModelTest, ATargetTokenAffectsOnlyItsOwnAndLaterLogits) {
  EncoderDecoder model = randomised(EncoderDecoder(small_model()));
  const at::Tensor source = random_source();
  const at::Tensor target = random_target();
  const at::Tensor changed = target.clone();
  changed.select(1, 2).add_(1).remainder_(kTargetVocabulary);
  const at::Tensor before = model(source, target);
  const at::Tensor after = model->decode(changed, model->encode(source));
  for (int64_t position = 0; position < kTargetLength; ++position) {
    const bool is_same = close(after.select(1, position), before.select(1, position));
    EXPECT_EQ(is_same, position < 2) << "position " << position;
  }
}

TEST_F(ModelTest, AFullyPaddedSampleGivesFiniteLogitsAndGradients) {
  for_each_model([](auto model) {
    const auto masks =
        SequenceMasks().source_lengths(at::tensor({0, 0, 4})).target_lengths(at::tensor({0, 5, 0}));
    const at::Tensor logits = model(random_source(), random_target(), masks);
    logits.square().sum().backward();
    EXPECT_TRUE(logits.isfinite().all().item<bool>());
    for (const auto& parameter : model->named_parameters()) {
      const at::Tensor gradient = parameter->grad();
      EXPECT_TRUE(gradient.isfinite().all().item<bool>()) << parameter.key();
    }
  });
}

TEST_F(ModelTest, TheOutputLayerSkipsPaddingWhereThereIsMuch) {
  const at::Tensor target = random_target();
  const at::Tensor lengths = ragged_masks().target_lengths();
  const at::Tensor is_real = at::arange(kTargetLength) < lengths.unsqueeze(1);
  EncoderDecoder translator = randomised(EncoderDecoder(small_model()));
  LanguageModel writer =
      randomised(LanguageModel(LanguageModelOptions(kTargetVocabulary, small_layer())));
  for (const at::Tensor& logits :
       {translator(random_source(), target, ragged_masks()), writer(target, lengths)}) {
    // A position that had been computed would have the layer's bias.
    EXPECT_TRUE(logits.any(2).equal(is_real));
  }
}

TEST_F(ModelTest, TakesEmptyBatchesAndSequences) {
  for_each_model([](auto model) {
    const auto logits_shape = [&](int64_t batch, int64_t source_length, int64_t target_length) {
      const at::Tensor logits = model(at::zeros({batch, source_length}, at::kLong),
                                      at::zeros({batch, target_length}, at::kLong));
      return logits.sizes().vec();
    };
    EXPECT_EQ(logits_shape(0, 4, 3), (std::vector<int64_t>{0, 3, kTargetVocabulary}));
    EXPECT_EQ(logits_shape(2, 0, 3), (std::vector<int64_t>{2, 3, kTargetVocabulary}));
    EXPECT_EQ(logits_shape(2, 4, 0), (std::vector<int64_t>{2, 0, kTargetVocabulary}));
  });
}

TEST_F(ModelTest, BFloat16StaysNearFloat32ByAutocastOrByConversion) {
  for_each_model([](auto model) {
    model->to(at::kFloat);
    const at::Tensor source = random_source();
    const at::Tensor target = random_target();
    const at::Tensor expected = model(source, target, ragged_masks());
    const auto expect_near = [&] {
      const at::Tensor logits = model(source, target, ragged_masks());
      EXPECT_EQ(logits.scalar_type(), at::kBFloat16);
      EXPECT_TRUE(close(logits.to(at::kFloat), expected, 0.1));
    };
    {
      const Autocast autocast;
      expect_near();
    }
    model->to(at::kBFloat16);
    expect_near();
  });
}

}  // namespace
}  // namespace attnops::nn::test
