#include "attnops/nn/multihead_attention.h"

#include <limits>

#include "reference.h"
#include "variants.h"

namespace attnops::nn::test {
namespace {

class MultiheadAttentionTest : public Seeded {
 protected:
  static MultiheadAttentionOptions plain() { return {kWidth, kHeads}; }

  static void expect_formula(const MultiheadAttentionOptions& options, const at::Tensor& query,
                             const at::Tensor& key, const at::Tensor& value,
                             const AttentionMasks& masks, const at::Tensor& added = {}) {
    MultiheadAttention module = randomised(MultiheadAttention(options));
    const auto formula = [&](int64_t sample) {
      return reference::multihead_attention(
          reference::Weights(*module), options, unpadded(query, masks.query_lengths(), sample),
          unpadded(key, masks.key_lengths(), sample), unpadded(value, masks.key_lengths(), sample),
          masks.is_causal(), added.defined() ? added[sample] : added);
    };
    expect_follows_formula(*module, {query, key, value}, module(query, key, value, masks),
                           masks.query_lengths(),
                           [&](int64_t sample) { return formula(sample).output; });

    const Attended by_head = module->forward_with_weights(query, key, value, masks, false);
    const at::Tensor expected = formula(2).weights;
    EXPECT_TRUE(close(by_head.output, module(query, key, value, masks)));
    EXPECT_TRUE(close(
        by_head.weights[2].slice(1, 0, expected.size(1)).slice(2, 0, expected.size(2)), expected));
    EXPECT_TRUE(close(module->forward_with_weights(query, key, value, masks).weights,
                      by_head.weights.mean(1)));
  }

  static AttentionMasks cross_masks() {
    return AttentionMasks()
        .query_lengths(ragged_masks().target_lengths())
        .key_lengths(ragged_masks().source_lengths());
  }
};

TEST_F(MultiheadAttentionTest, SelfAndCrossAttentionFollowTheFormula) {
  const at::Tensor lengths = ragged_masks().source_lengths();
  const at::Tensor x = random_features(kSourceLength);
  for (const auto& [name, options] : attention_variants(plain())) {
    SCOPED_TRACE(name);
    expect_formula(options, x, x, x, {});
    expect_formula(options, x, x, x,
                   AttentionMasks().query_lengths(lengths).key_lengths(lengths).is_causal(true));
    expect_formula(options, random_features(kTargetLength), x, x, cross_masks());
  }
}

TEST_F(MultiheadAttentionTest, ValuesThatAreNotTheKeysFollowTheFormula) {
  const at::Tensor query = random_features(kTargetLength);
  const at::Tensor key = random_features(kSourceLength);
  const at::Tensor value = random_features(kSourceLength);
  expect_formula(plain(), query, key, value, cross_masks());
  expect_formula(plain(), key, key, value, {});
  expect_formula(plain().kdim(4).vdim(9).num_kv_heads(1), query, random_features(kSourceLength, 4),
                 random_features(kSourceLength, 9), cross_masks());
}

TEST_F(MultiheadAttentionTest, MasksAreTrueWhereVisibleAndApplyTogether) {
  const at::Tensor query = random_features(kTargetLength);
  const at::Tensor memory = random_features(kSourceLength);
  const at::Tensor keys = at::rand({kBatch, kSourceLength}) < 0.7;
  const at::Tensor pairs = at::rand({kTargetLength, kSourceLength}) < 0.7;
  const at::Tensor bias = at::randn({kBatch, kHeads, kTargetLength, kSourceLength}, at::kDouble);
  const at::Tensor of_keys = keys.to(at::kDouble).log().view({kBatch, 1, 1, kSourceLength});
  const at::Tensor of_pairs = pairs.to(at::kDouble).log().expand_as(bias);
  const auto expect_adds = [&](const AttentionMasks& masks, const at::Tensor& added) {
    expect_formula(plain(), query, memory, memory, masks, added);
  };
  expect_adds(AttentionMasks().key_mask(keys), of_keys);
  expect_adds(AttentionMasks().attn_mask(pairs), of_pairs);
  expect_adds(AttentionMasks().key_mask(keys).attn_mask(pairs), of_keys + of_pairs);
  expect_adds(AttentionMasks().key_mask(keys).attn_mask(bias).is_causal(true), of_keys + bias);
}

TEST_F(MultiheadAttentionTest, PackedInputEqualsPadded) {
  const at::Tensor query = random_features(kTargetLength);
  const at::Tensor memory = random_features(kSourceLength);
  const auto pack = [](const at::Tensor& x, const at::Tensor& lengths) {
    return at::cat({unpadded(x, lengths, 0), unpadded(x, lengths, 1), unpadded(x, lengths, 2)});
  };
  const AttentionMasks masks = cross_masks();
  const at::Tensor keys = pack(memory, masks.key_lengths());
  for (const auto& [name, options] : attention_variants(plain())) {
    MultiheadAttention module = randomised(MultiheadAttention(options));
    for (const bool is_causal : {false, true}) {
      const at::Tensor packed =
          module->forward_packed(pack(query, masks.query_lengths()), keys, keys,
                                 {at::tensor({0, 2, 7, 10}), kTargetLength},
                                 {at::tensor({0, 7, 8, 12}), kSourceLength}, is_causal);
      const at::Tensor padded = module(query, memory, memory, cross_masks().is_causal(is_causal));
      EXPECT_TRUE(close(packed, pack(padded, masks.query_lengths()))) << name;
    }
  }
}

TEST_F(MultiheadAttentionTest, BucketsAreThoseOfT5) {
  const RelativePositionOptions positions(RelativePositions::kBuckets);
  // With 32 buckets and a reach of 128, the far ones start at these distances.
  int64_t expected = 8;
  for (const int64_t start : {8, 12, 16, 23, 32, 46, 64, 91}) {
    EXPECT_EQ(reference::bucket(1 - start, positions), expected - 1);
    EXPECT_EQ(reference::bucket(-start, positions), expected);
    EXPECT_EQ(reference::bucket(start, positions), 16 + expected++);
  }
  const at::Tensor x = random_features(140);
  expect_formula(plain().positions(positions), x, x, x, {});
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
      reference::multihead_attention(reference::Weights(*module), plain(), x[0], x[0], x[0]).output;
  EXPECT_FALSE(close(module(x, x, x)[0], expected, 1e-2));
  module->eval();
  EXPECT_TRUE(close(module(x, x, x)[0], expected));
}

TEST_F(MultiheadAttentionTest, FunctionsCombineWithEveryOtherOption) {
  using flex::Value;
  const at::Tensor x = at::randn({2, 21, kWidth}, at::kDouble);
  const at::Tensor slopes = at::rand({kHeads}, at::kDouble).requires_grad_();
  const at::Tensor distance = at::arange(21).unsqueeze(1) - at::arange(21);
  const at::Tensor pairs = at::randn({2, 1, 21, 21}, at::kDouble);
  const at::Tensor as_bias = (pairs + slopes.view({-1, 1, 1}) * distance.to(at::kDouble).sin())
                                 .masked_fill(distance.remainder(3) == 1, -INFINITY);
  const auto mask_mod = [](auto&&, auto&&, const Value& i, const Value& j) {
    return (i - j) % 3 != 1;
  };
  for (const RelativePositions kind : {RelativePositions::kClipped, RelativePositions::kBuckets,
                                       RelativePositions::kAlibi, RelativePositions::kRotary}) {
    MultiheadAttention module = randomised(MultiheadAttention(
        plain().head_dim(6).num_kv_heads(1).window_left(9).window_right(4).positions(
            RelativePositionOptions(kind))));
    module->to(at::kDouble);
    auto masks = AttentionMasks()
                     .is_causal(kind == RelativePositions::kAlibi)
                     .query_lengths(at::tensor({21, 18}))
                     .key_lengths(at::tensor({15, 21}));
    const at::Tensor expected = module(x, x, x, masks.attn_mask(as_bias));
    masks.attn_mask(pairs)
        .block_mask(create_block_mask(mask_mod, 1, 1, 21, 21, at::kCPU, {8, 8}))
        .score_mod([&](const Value& score, auto&&, const Value& h, const Value& i, const Value& j) {
          return score + flex::element(slopes, {h}) * sin((i - j).to(at::kDouble));
        });
    const at::Tensor actual = module(x, x, x, masks);
    EXPECT_TRUE(close(actual, expected));
    std::vector<at::Tensor> learned = module->parameters();
    learned.push_back(slopes);
    const auto gradients = [&](const at::Tensor& output) {
      return torch::autograd::grad({output.square().sum()}, learned, {}, /*retain_graph=*/true);
    };
    const auto ours = gradients(actual);
    const auto theirs = gradients(expected);
    for (size_t n = 0; n < learned.size(); ++n) {
      EXPECT_TRUE(close(ours[n], theirs[n])) << n;
    }
    EXPECT_THROW(module->forward_with_weights(x, x, x, masks), c10::Error);
    module->options.score("cosine");
    EXPECT_THROW(module(x, x, x, masks), c10::Error);
  }
}

TEST(MultiheadAttentionWithFunctions, HidesPaddingWhateverItHolds) {
  using flex::Value;
  MultiheadAttention module(MultiheadAttentionOptions(8, 2));
  const at::Tensor x = at::randn({2, 20, 8});
  const at::Tensor real = x.slice(0, 1).slice(1, 0, 9);
  const auto scored = AttentionMasks().score_mod([](const Value& score, auto&&, auto&&, auto&&,
                                                    const Value& j) { return score + log(9 - j); });
  const at::Tensor expected = module(real, real, real, scored)[0];
  const auto real_rows = [&](const AttentionMasks& masks) {
    return module(x, x, x, masks)[1].slice(0, 0, 9);
  };
  EXPECT_TRUE(real_rows(AttentionMasks(scored)
                            .key_mask(at::arange(20).lt(9).expand({2, 20}))
                            .attn_mask(at::zeros({20, 20})))
                  .allclose(expected, 1e-5, 1e-5));
  x.slice(1, 9).fill_(NAN);
  const at::Tensor lengths = at::full({2}, 9, at::kLong);
  EXPECT_TRUE(real_rows(AttentionMasks(scored).key_lengths(lengths).query_lengths(lengths))
                  .allclose(expected, 1e-5, 1e-5));
}

}  // namespace
}  // namespace attnops::nn::test
