// Inputs that have broken attention kernels, each against the value that it must give. Odd shapes
// and layouts are in the case table, and inputs that must be refused are in errors_test.cpp.
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <tuple>
#include <vector>

#include "support/accuracy.h"

namespace attnops::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Runs in each dtype, with few queries and with many: they take different paths.
class BreakingInput : public testing::TestWithParam<std::tuple<at::ScalarType, int64_t>> {
 protected:
  static at::ScalarType dtype() { return std::get<0>(GetParam()); }
  static int64_t queries() { return std::get<1>(GetParam()); }

  static Call call_for(Case c) {
    c.dtype = dtype();
    c.queries = queries();
    return make_call(c);
  }
};

at::Tensor mean_of_values(const Call& call) {
  return call.value.to(at::kDouble).mean(-2, true).expand({-1, -1, call.query.size(2), -1});
}

/// Each way to leave query 1 without a key.
std::vector<Call> calls_with_a_blind_query(const Call& plain) {
  const int64_t queries = plain.query.size(2);
  const int64_t keys = plain.key.size(2);
  const at::Tensor is_blind = at::arange(queries).eq(1).unsqueeze(1).expand({queries, keys});
  const auto length = [](int64_t value) { return at::full({1}, value, at::kLong); };
  std::vector<Call> calls(9, plain);
  calls[0].options.attn_mask(is_blind.logical_not());
  calls[1].options.attn_mask(
      plain.query.new_zeros({queries, keys}).masked_fill(is_blind, -kInfinity));
  calls[2].options.is_causal(true).query_offset(-2);
  calls[3].options.window_left(0).query_offset(keys - 1);
  calls[4].options.window_right(1).query_offset(-3);
  calls[5].options.key_lengths(length(0));
  calls[6].options.query_lengths(length(1));
  calls[7].options.is_causal(true).align_end(true).key_lengths(length(2));
  calls[8].options.is_causal(true).attn_mask(at::arange(keys).ge(2));
  return calls;
}

TEST_P(BreakingInput, AQueryThatSeesNoKeyGivesZeros) {
  for (const char* score : {"dot", "cosine", "additive"}) {
    int way = 0;
    for (const Call& call :
         calls_with_a_blind_query(call_for({.op = Operator::with_lse, .score = score}))) {
      SCOPED_TRACE(testing::Message() << score << ", way " << way++);
      const Results results = evaluate(call);
      EXPECT_TRUE(is_zero(results.at("output").select(2, 1)));
      EXPECT_TRUE(results.at("lse").select(2, 1).eq(-kInfinity).all().item<bool>());
      EXPECT_TRUE(is_zero(results.at("grad query").select(2, 1)));
      EXPECT_TRUE(Expected(call).is_met_by(results));
    }
  }
}

TEST_P(BreakingInput, AQueryThatSeesNoKeyHasZeroWeights) {
  for (const Operator op : {Operator::weights, Operator::mean_weights}) {
    int way = 0;
    for (const Call& call : calls_with_a_blind_query(call_for({.op = op}))) {
      SCOPED_TRACE(testing::Message() << name_of(op) << ", way " << way++);
      const Results results = evaluate(call);
      EXPECT_TRUE(is_zero(results.at("output").select(-2, 1)));
      EXPECT_TRUE(is_zero(results.at("grad query").select(2, 1)));
      EXPECT_TRUE(is_finite(results));
    }
  }
}

TEST_P(BreakingInput, AHugeFiniteMaskIsAnOrdinaryNumber) {
  const bool is_double = dtype() == at::kDouble;
  const std::vector<double> swamping =
      is_double ? std::vector{std::numeric_limits<double>::lowest(), -1e20}
                : std::vector<double>{std::numeric_limits<float>::lowest(), -1e9};
  for (const double value : swamping) {
    for (const int64_t rows : {int64_t{1}, queries()}) {
      SCOPED_TRACE(testing::Message() << value << " in " << rows << " rows");
      Call call = make_call({.dtype = dtype(), .queries = rows, .keys = 8});
      call.options.attn_mask(at::full({rows, 8}, value, is_double ? at::kDouble : at::kFloat));
      call.grad_output.fill_(1);
      const Results results = evaluate(call);
      EXPECT_TRUE(is_close(results.at("output"), mean_of_values(call), dtype()));
      EXPECT_TRUE(is_close(results.at("grad value").sum(2), at::full({1, 2, 8}, rows), dtype()));
      EXPECT_TRUE(is_finite(results));
    }
  }
}

TEST_P(BreakingInput, TheLowestFiniteMaskHidesKeysBesideOrdinaryOnes) {
  Call call = call_for({.keys = 600, .mask = {MaskType::floating, {600}, Hidden::leading_keys}});
  const Results with_infinity = evaluate(call);
  call.options.attn_mask(call.options.attn_mask().nan_to_num());
  EXPECT_TRUE(is_close(evaluate(call), with_infinity, dtype()));
}

TEST_P(BreakingInput, MaskedLeadingKeysLeaveAttentionOverTheRest) {
  Call masked = call_for({.keys = 600});
  Call rest = masked;
  rest.key = masked.key.slice(2, 520);
  rest.value = masked.value.slice(2, 520);
  const Expected expected(rest);
  const at::Tensor is_hidden = at::arange(600).lt(520);
  for (const at::Tensor& mask :
       {is_hidden.logical_not(), at::zeros({600}, dtype()).masked_fill(is_hidden, -kInfinity)}) {
    masked.options.attn_mask(mask.expand({queries(), 600}));
    Results results = evaluate(masked);
    for (const char* name : {"grad key", "grad value"}) {
      EXPECT_TRUE(is_zero(results.at(name).slice(2, 0, 520))) << name;
      results[name] = results.at(name).slice(2, 520);
    }
    EXPECT_TRUE(expected.is_met_by(results));
  }
}

TEST_P(BreakingInput, HugeScoresGiveOneHotWeightsAndFiniteGradients) {
  for (const int64_t dim : {24, 128}) {
    SCOPED_TRACE(dim);
    Call call = call_for({.keys = 20, .dim = dim, .magnitude = 1e4});
    const at::Tensor best =
        call.query.to(at::kDouble).matmul(call.key.to(at::kDouble).mT()).argmax(-1, true);
    const at::Tensor one_hot = best.eq(at::arange(20)).to(at::kDouble);
    const Results results = evaluate(call);
    EXPECT_TRUE(
        is_close(results.at("output"), one_hot.matmul(call.value.to(at::kDouble)), dtype()));
    EXPECT_TRUE(is_close(results.at("grad value"),
                         one_hot.mT().matmul(call.grad_output.to(at::kDouble)), dtype()));
    EXPECT_TRUE(is_finite(results));

    const Results weights =
        evaluate(call_for({.op = Operator::weights, .keys = 20, .dim = dim, .magnitude = 1e4}));
    EXPECT_TRUE(is_close(weights.at("output"), one_hot, dtype()));
    EXPECT_TRUE(is_finite(weights));
  }
}

TEST_P(BreakingInput, ScoresBeyondTheRangeOfFloat16StayFinite) {
  Call call = call_for({.op = Operator::with_lse, .dim = 64});
  call.query.fill_(200);
  call.key.fill_(200);
  const Results results = evaluate(call);
  EXPECT_TRUE(is_finite(results));
  EXPECT_TRUE(is_close(results.at("output"), mean_of_values(call), dtype()));
}

TEST_P(BreakingInput, NanAndInfinityBeyondTheLengthsAreHarmless) {
  for (const Operator op : {Operator::with_lse, Operator::weights, Operator::packed}) {
    for (const char* score : {"dot", "cosine", "additive"}) {
      SCOPED_TRACE(testing::Message() << name_of(op) << ' ' << score);
      const Call poisoned = call_for({.op = op,
                                      .query_axes = op == Operator::packed ? Sizes{2} : Sizes{3, 2},
                                      .keys = 20,
                                      .score = score,
                                      .relative_bias = Sizes{2, 5},
                                      .query_lengths = Sizes{queries() - 1, 0, 2},
                                      .key_lengths = Sizes{17, 4, 0},
                                      .spare_tokens = 3});
      ASSERT_TRUE(poisoned.query.isnan().any().item<bool>());
      ASSERT_TRUE(poisoned.key.isinf().any().item<bool>());
      const Call clean = map_tensors(
          poisoned, [](const at::Tensor& tensor) { return tensor.nan_to_num(0, 0, 0); });
      const Results results = evaluate(poisoned);
      EXPECT_TRUE(is_finite({{"output", results.at("output")}}));
      EXPECT_TRUE(has_same_bits(results, evaluate(clean)));
    }
  }
}

TEST_P(BreakingInput, OneNanInAQuerySpoilsThatRowAlone) {
  const std::vector<Case> variants{{.name = "dot"},
                                   {.name = "causal", .is_causal = true},
                                   {.name = "cosine", .score = "cosine"},
                                   {.name = "additive", .score = "additive"},
                                   {.name = "softcap", .softcap = 2.0},
                                   {.name = "lse", .op = Operator::with_lse},
                                   {.name = "weights", .op = Operator::weights}};
  for (Case c : variants) {
    for (const int64_t keys : {6, 64, 600}) {
      SCOPED_TRACE(testing::Message() << c.name << " with " << keys << " keys");
      c.keys = keys;
      const Call call = call_for(c);
      const Results clean = evaluate(call);
      call.query[0][1][2][5].fill_(kNan);
      const Results spoiled = evaluate(call);
      for (const char* name : {"output", "lse", "grad query"}) {
        if (clean.contains(name)) {
          clean.at(name)[0][1][2].fill_(kNan);
          EXPECT_TRUE(is_close(spoiled.at(name), clean.at(name), dtype())) << name;
        }
      }
    }
  }
}

TEST_P(BreakingInput, ZeroScaleWithCausalityAveragesThePast) {
  const Call call = call_for({.keys = queries(), .is_causal = true, .scale = 0.0});
  const at::Tensor running_mean =
      call.value.to(at::kDouble).cumsum(2).div(at::arange(1, queries() + 1).unsqueeze(1));
  const Results results = evaluate(call);
  EXPECT_TRUE(is_close(results.at("output"), running_mean, dtype()));
  EXPECT_TRUE(is_zero(results.at("grad query")));
  EXPECT_TRUE(is_zero(results.at("grad key")));
}

TEST_P(BreakingInput, NegativeScaleWithCausalityScalesBeforeItMasks) {
  Call call = call_for({.is_causal = true, .scale = -0.5});
  const at::Tensor output = run_operator(call).output;
  call.query = call.query.neg();
  call.options.scale(0.5);
  EXPECT_TRUE(is_finite({{"output", output}}));
  EXPECT_TRUE(is_close(output, run_operator(call).output, dtype()));
}

TEST_P(BreakingInput, NoFeaturesGiveTheMeanOfTheValues) {
  const Call call = call_for({.dim = 0, .value_dim = 8});
  EXPECT_TRUE(is_close(run_operator(call).output, mean_of_values(call), dtype()));
}

TEST_P(BreakingInput, NoHeadsGiveEmptyResults) {
  for (const bool enable_gqa : {false, true}) {
    for (const Operator op : {Operator::with_lse, Operator::weights}) {
      EXPECT_TRUE(
          is_accurate(call_for({.op = op, .query_axes = {2, 0}, .enable_gqa = enable_gqa})));
    }
  }
}

TEST_P(BreakingInput, DropoutOfOneGivesZeros) {
  for (const auto& [name, tensor] : evaluate(call_for({.dropout_p = 1}))) {
    EXPECT_TRUE(is_zero(tensor)) << name;
  }
}

TEST_P(BreakingInput, GroupedHeadsFollowRepeatInterleaveOrder) {
  const Call grouped = call_for({.query_axes = {1, 6},
                                 .key_axes = Sizes{1, 2},
                                 .value_axes = Sizes{1, 3},
                                 .enable_gqa = true});
  const at::Tensor output = run_operator(grouped).output;
  for (int64_t head = 0; head < 6; ++head) {
    Call single;
    single.query = grouped.query[0][head];
    single.key = grouped.key[0][head / 3];
    single.value = grouped.value[0][head / 2];
    EXPECT_TRUE(is_close(output[0][head], run_operator(single).output, dtype())) << head;
  }
}

TEST_P(BreakingInput, ZeroVectorsHaveACosineOfZero) {
  Call call = call_for({.score = "cosine"});
  call.query.select(2, 1).zero_();
  call.key.select(2, 3).zero_();
  const at::Tensor output = run_operator(call).output;
  EXPECT_TRUE(is_finite({{"output", output}}));
  EXPECT_TRUE(is_close(output.select(2, 1), mean_of_values(call).select(2, 1), dtype()));
  // The gradients of those vectors are near 1e12, which float16 cannot hold.
  if (dtype() != at::kHalf) {
    EXPECT_TRUE(is_accurate(call));
  }
}

TEST_P(BreakingInput, HugeAdditiveInputsThatCancelStayAccurate) {
  for (const double shift : {9.0, 50.0, 1000.0}) {
    Call call = call_for({.keys = 40, .score = "additive"});
    call.query.add_(shift);
    call.key.sub_(shift);
    EXPECT_TRUE(is_accurate(call)) << shift;
  }
}

INSTANTIATE_TEST_SUITE_P(, BreakingInput,
                         testing::Combine(testing::ValuesIn(kAllDtypes),
                                          testing::Values<int64_t>(4, 20)),
                         [](const auto& tested) {
                           return c10::str(std::get<0>(tested.param), "_",
                                           std::get<1>(tested.param), "_queries");
                         });

TEST(Causality, AlignsTheFirstQueryOrTheLast) {
  const auto keys_seen = [](bool align_end) {
    const Call call = make_call({.op = Operator::weights,
                                 .queries = 2,
                                 .keys = 5,
                                 .is_causal = true,
                                 .align_end = align_end});
    const at::Tensor counts = run_operator(call).output[0][0].ne(0).sum(1);
    return Sizes{counts[0].item<int64_t>(), counts[1].item<int64_t>()};
  };
  EXPECT_EQ(keys_seen(false), (Sizes{1, 2}));
  EXPECT_EQ(keys_seen(true), (Sizes{4, 5}));
}

}  // namespace
}  // namespace attnops::test
