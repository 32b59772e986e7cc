#include "attnops/nn/multihead_attention.h"

#include <limits>

#include "fixtures.h"
#include "reference.h"

namespace attnops::nn::test {
namespace {

class MultiheadAttentionTest : public Seeded {
 protected:
  static void expect_formula(const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, const AttentionMasks& masks) {
    MultiheadAttention module = randomised(MultiheadAttention(kWidth, kHeads));
    const auto formula = [&](int64_t sample) {
      return reference::multihead_attention(
          reference::Weights(*module), kHeads, unpadded(query, masks.query_lengths(), sample),
          unpadded(key, masks.key_lengths(), sample), unpadded(value, masks.key_lengths(), sample),
          masks.is_causal());
    };
    expect_follows_formula(*module, {query, key, value}, module(query, key, value, masks),
                           masks.query_lengths(), formula);
  }

  static AttentionMasks cross_masks() {
    return AttentionMasks()
        .query_lengths(ragged_masks().target_lengths())
        .key_lengths(ragged_masks().source_lengths());
  }
};

TEST_F(MultiheadAttentionTest, SelfAttentionFollowsTheFormula) {
  const at::Tensor x = random_features(kSourceLength);
  expect_formula(x, x, x, {});
}

TEST_F(MultiheadAttentionTest, PaddedCausalSelfAttentionFollowsTheFormula) {
  const at::Tensor x = random_features(kSourceLength);
  const at::Tensor lengths = ragged_masks().source_lengths();
  expect_formula(x, x, x,
                 AttentionMasks().query_lengths(lengths).key_lengths(lengths).is_causal(true));
}

TEST_F(MultiheadAttentionTest, CrossAttentionFollowsTheFormula) {
  const at::Tensor memory = random_features(kSourceLength);
  expect_formula(random_features(kTargetLength), memory, memory, cross_masks());
}

TEST_F(MultiheadAttentionTest, ValuesThatAreNotTheKeysFollowTheFormula) {
  const at::Tensor key = random_features(kSourceLength);
  const at::Tensor value = random_features(kSourceLength);
  expect_formula(random_features(kTargetLength), key, value, cross_masks());
  expect_formula(key, key, value, {});
}

TEST_F(MultiheadAttentionTest, NanInPaddedKeysDoesNotReachTheOutput) {
  MultiheadAttention module = randomised(MultiheadAttention(kWidth, kHeads));
  const at::Tensor query = random_features(kTargetLength);
  const at::Tensor clean = random_features(kSourceLength).detach();
  const at::Tensor dirty = clean.clone();
  dirty[1].slice(0, 1).fill_(std::numeric_limits<double>::quiet_NaN());
  EXPECT_TRUE(close(module(query, dirty, dirty, cross_masks()),
                    module(query, clean, clean, cross_masks())));
}

TEST_F(MultiheadAttentionTest, ASampleWithNoKeysGivesTheOutputBias) {
  MultiheadAttention module = randomised(MultiheadAttention(kWidth, kHeads));
  const at::Tensor x = random_features(kTargetLength);
  const at::Tensor output = module(x, x, x, AttentionMasks().key_lengths(at::tensor({5, 0, 2})));
  EXPECT_TRUE(close(output[1], module->named_parameters()["out_proj.bias"].expand_as(output[1])));
}

TEST_F(MultiheadAttentionTest, DropoutAppliesInTrainingOnly) {
  MultiheadAttention module =
      randomised(MultiheadAttention(MultiheadAttentionOptions(kWidth, kHeads).dropout(0.5)));
  const at::Tensor x = random_features(kTargetLength);
  const at::Tensor expected =
      reference::multihead_attention(reference::Weights(*module), kHeads, x[0], x[0], x[0], false);
  EXPECT_FALSE(close(module(x, x, x)[0], expected, 1e-2));
  module->eval();
  EXPECT_TRUE(close(module(x, x, x)[0], expected));
}

}  // namespace
}  // namespace attnops::nn::test
