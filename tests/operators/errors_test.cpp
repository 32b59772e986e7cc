// Bad input raises an error that names the operator, the argument and the value received.
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "attnops/attention.h"
#include "operators/back_end.h"
#include "support/evaluate.h"

namespace attnops::test {
namespace {

using Patterns = std::vector<std::string>;

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();
constexpr const char* kDouble = "Double|float64";
constexpr const char* kHalf = "Half|float16";
constexpr const char* kFloat = "Float|float32";
constexpr const char* kLong = "Long|int64";

testing::AssertionResult raises(const std::function<void()>& action, const std::string& op,
                                Patterns patterns) {
  try {
    action();
  } catch (const c10::Error& error) {
    const std::string message = error.what_without_backtrace();
    patterns.push_back("attnops::" + op + "[^_]");
    for (const std::string& pattern : patterns) {
      if (!testing::Matcher<std::string>(testing::ContainsRegex(pattern)).Matches(message)) {
        return testing::AssertionFailure() << "no /" << pattern << "/ in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << op << " raised no error";
}

/// Spoils a valid call of each operator, with B=2, H=4, L=5, S=7 and D=8 (packed: 2+3 queries and
/// 3+4 keys), and expects each error to match all the patterns.
testing::AssertionResult rejected_by(const std::vector<Operator>& ops, const Patterns& patterns,
                                     const std::function<void(Call&)>& spoil) {
  for (const Operator op : ops) {
    Case valid{.op = op, .query_axes = {2, 4}, .queries = 5, .keys = 7};
    if (op == Operator::packed) {
      valid.query_axes = {4};
      valid.query_lengths = Sizes{2, 3};
      valid.key_lengths = Sizes{3, 4};
    }
    Call call = make_call(valid);
    spoil(call);
    const std::string name = op == Operator::attention      ? "attention"
                             : op == Operator::mean_weights ? "attention_weights"
                                                            : c10::str("attention_", name_of(op));
    if (auto verdict = raises([&] { run_operator(call); }, name, patterns); !verdict) {
      return verdict;
    }
  }
  return testing::AssertionSuccess();
}

const std::vector kAll{Operator::attention, Operator::with_lse, Operator::weights,
                       Operator::packed};
const std::vector kPadded{Operator::attention, Operator::with_lse, Operator::weights};
const std::vector kWithValues{Operator::attention, Operator::with_lse, Operator::packed};
const std::vector kPacked{Operator::packed};

testing::AssertionResult rejects_options(const std::vector<Operator>& ops, const Patterns& patterns,
                                         const AttentionOptions& options) {
  return rejected_by(ops, patterns, [&](Call& call) { call.options = options; });
}

at::Tensor integers(const Sizes& values) {
  return at::tensor(values, at::kLong);
}

/// Applies `change` to the key, and to the value where there is one.
void change_keys_and_values(Call& call,
                            const std::function<at::Tensor(const at::Tensor&)>& change) {
  call.key = change(call.key);
  if (call.value.defined()) {
    call.value = change(call.value);
  }
}

using Options = AttentionOptions;

TEST(Errors, DropoutOutsideZeroToOne) {
  EXPECT_TRUE(rejects_options(kWithValues, {"dropout_p", "1\\.5"}, Options().dropout_p(1.5)));
  EXPECT_TRUE(rejects_options(kWithValues, {"dropout_p", "-0\\.25"}, Options().dropout_p(-0.25)));
  EXPECT_TRUE(rejects_options(kWithValues, {"dropout_p", "nan"}, Options().dropout_p(kNotANumber)));
}

TEST(Errors, ScaleThatIsNotFinite) {
  EXPECT_TRUE(rejects_options(kAll, {"scale", "inf"}, Options().scale(kInfinity)));
  EXPECT_TRUE(rejects_options(kAll, {"scale", "nan"}, Options().scale(kNotANumber)));
}

TEST(Errors, SoftcapThatIsNotPositiveAndFinite) {
  EXPECT_TRUE(rejects_options(kAll, {"softcap", "0"}, Options().softcap(0.0)));
  EXPECT_TRUE(rejects_options(kAll, {"softcap", "-2\\.5"}, Options().softcap(-2.5)));
  EXPECT_TRUE(rejects_options(kAll, {"softcap", "inf"}, Options().softcap(kInfinity)));
  EXPECT_TRUE(rejects_options(kAll, {"softcap", "nan"}, Options().softcap(kNotANumber)));
}

TEST(Errors, NegativeWindow) {
  EXPECT_TRUE(rejects_options(kAll, {"window_left", "-1"}, Options().window_left(-1)));
  EXPECT_TRUE(rejects_options(kAll, {"window_right", "-3"}, Options().window_right(-3)));
}

TEST(Errors, UnknownScore) {
  EXPECT_TRUE(rejects_options(kAll, {"score", "euclid", "cosine"}, Options().score("euclid")));
}

TEST(Errors, BadScoreWeight) {
  const auto additive = [](const at::Tensor& weight) {
    return Options().score("additive").score_weight(weight);
  };
  EXPECT_TRUE(rejects_options(kAll, {"score_weight", "additive"}, additive({})));
  EXPECT_TRUE(
      rejects_options(kAll, {"score_weight", "dot"}, Options().score_weight(at::ones({8}))));
  EXPECT_TRUE(rejects_options(kAll, {"score_weight", "9"}, additive(at::ones({9}))));
  EXPECT_TRUE(rejects_options(kAll, {"score_weight", "3, 8"}, additive(at::ones({3, 8}))));
  EXPECT_TRUE(rejects_options(kAll, {"score_weight", kHalf}, additive(at::ones({8}, at::kHalf))));
}

TEST(Errors, BadRelativeBias) {
  const auto bias = [](const at::Tensor& table) { return Options().relative_bias(table); };
  EXPECT_TRUE(rejects_options(kAll, {"relative_bias", "4, 6"}, bias(at::ones({4, 6}))));
  EXPECT_TRUE(rejects_options(kAll, {"relative_bias", "4, 0"}, bias(at::ones({4, 0}))));
  EXPECT_TRUE(rejects_options(kAll, {"relative_bias", "3, 5"}, bias(at::ones({3, 5}))));
  EXPECT_TRUE(rejects_options(kAll, {"relative_bias", "9"}, bias(at::ones({9}))));
  EXPECT_TRUE(
      rejects_options(kAll, {"relative_bias", kDouble}, bias(at::ones({4, 5}, at::kDouble))));
}

TEST(Errors, BadAlibiSlopes) {
  const auto alibi = [](const at::Tensor& slopes) { return Options().alibi_slopes(slopes); };
  EXPECT_TRUE(rejects_options(kAll, {"alibi_slopes", "3"}, alibi(at::ones({3}))));
  EXPECT_TRUE(rejects_options(kAll, {"alibi_slopes", kLong}, alibi(at::ones({4}, at::kLong))));
  EXPECT_TRUE(
      rejects_options(kAll, {"alibi_slopes", "grad"}, alibi(at::ones({4}).requires_grad_())));
}

TEST(Errors, BadMask) {
  const auto mask = [](const at::Tensor& tensor) { return Options().attn_mask(tensor); };
  EXPECT_TRUE(rejects_options(kPadded, {"attn_mask", kLong}, mask(at::ones({5, 7}, at::kLong))));
  EXPECT_TRUE(
      rejects_options(kPadded, {"attn_mask", "Byte|uint8"}, mask(at::ones({5, 7}, at::kByte))));
  EXPECT_TRUE(rejects_options(kPadded, {"attn_mask", kHalf}, mask(at::ones({5, 7}, at::kHalf))));
  EXPECT_TRUE(rejects_options(kPadded, {"attn_mask", "7, 5"}, mask(at::ones({7, 5}))));
  EXPECT_TRUE(rejects_options(kPadded, {"attn_mask", "2, 5, 7"}, mask(at::ones({2, 5, 7}))));
}

TEST(Errors, MaskThatWouldEnlargeTheBatch) {
  EXPECT_TRUE(rejects_options(kPadded, {"attn_mask", "3, 2, 4, 5, 7"},
                              Options().attn_mask(at::ones({3, 2, 4, 5, 7}))));
  EXPECT_TRUE(rejected_by(kPadded, {"attn_mask", "3, 1, 5, 7"}, [](Call& call) {
    call = map_tensors(call, [](const at::Tensor& tensor) { return tensor.slice(0, 0, 1); });
    call.options.attn_mask(at::ones({3, 1, 5, 7}));
  }));
}

constexpr const char* kAsserts = "On CUDA these fail an assertion, which kernels_test.cpp checks";

Options of_keys(const at::Tensor& lengths) {
  return Options().key_lengths(lengths);
}

Options of_queries(const at::Tensor& lengths) {
  return Options().query_lengths(lengths);
}

TEST(Errors, LengthsOfABadShapeOrDtype) {
  EXPECT_TRUE(rejects_options(kPadded, {"key_lengths", "3"}, of_keys(integers({1, 1, 1}))));
  EXPECT_TRUE(rejects_options(kPadded, {"key_lengths", kFloat}, of_keys(at::ones({2}))));
  EXPECT_TRUE(
      rejects_options(kPadded, {"query_lengths", "2, 1"}, of_queries(at::ones({2, 1}, at::kLong))));
}

TEST(Errors, LengthsOutOfRange) {
  if (tests_cuda_kernels()) {
    GTEST_SKIP() << kAsserts;
  }
  EXPECT_TRUE(rejects_options(kPadded, {"key_lengths", "8"}, of_keys(integers({7, 8}))));
  EXPECT_TRUE(rejects_options(kPadded, {"key_lengths", "-1"}, of_keys(integers({-1, 3}))));
  EXPECT_TRUE(
      rejects_options(kPadded, {"key_lengths", "4294967297"}, of_keys(integers({1, 4294967297}))));
  EXPECT_TRUE(
      rejects_options(kPadded, {"query_lengths", "6"}, of_queries(integers({6, 5}).to(at::kInt))));
  EXPECT_TRUE(rejects_options(kPadded, {"query_lengths", "-2"}, of_queries(integers({5, -2}))));
}

TEST(Errors, LengthAndPerHeadOptionsWithoutFourAxes) {
  const auto rejects_at_rank_3 = [](const char* argument, const Options& options) {
    return rejected_by(kPadded, {argument, "4"}, [&](Call& call) {
      call = map_tensors(call, [](const at::Tensor& tensor) { return tensor[0]; });
      call.options = options;
    });
  };
  EXPECT_TRUE(rejects_at_rank_3("key_lengths", Options().key_lengths(integers({1}))));
  EXPECT_TRUE(rejects_at_rank_3("query_lengths", Options().query_lengths(integers({1}))));
  EXPECT_TRUE(rejects_at_rank_3("relative_bias", Options().relative_bias(at::ones({4, 3}))));
  EXPECT_TRUE(rejects_at_rank_3("alibi_slopes", Options().alibi_slopes(at::ones({4}))));
}

TEST(Errors, MixedOrUnsupportedDtypes) {
  EXPECT_TRUE(
      rejected_by(kAll, {"key", kDouble}, [](Call& call) { call.key = call.key.to(at::kDouble); }));
  EXPECT_TRUE(rejected_by(kWithValues, {"value", kHalf},
                          [](Call& call) { call.value = call.value.to(at::kHalf); }));
  EXPECT_TRUE(rejected_by(kAll, {"query", kLong}, [](Call& call) {
    call = map_tensors(call, [](const at::Tensor& tensor) { return tensor.to(at::kLong); });
  }));
  EXPECT_TRUE(rejected_by(kWithValues, {"value must have key's dtype", kHalf, kFloat},
                          [](Call& call) { call.key = call.key.to(at::kHalf); }));
  EXPECT_TRUE(rejected_by(kAll, {"key must have query's dtype", kHalf, kFloat},
                          [](Call& call) { call.query = call.query.to(at::kHalf); }));
}

TEST(Errors, Precision) {
  EXPECT_TRUE(rejects_options(kAll, {"precision", "int4"}, Options().precision("int4")));
  EXPECT_TRUE(rejects_options({Operator::weights}, {"precision is not an option", "int8"},
                              Options().precision("int8")));
  EXPECT_TRUE(rejected_by(kWithValues, {"precision", "gradient", "int8"}, [](Call& call) {
    call.options.precision("int8");
    call.value.requires_grad_();
  }));
}

TEST(Errors, MixedDevices) {
  const auto on_meta = [](at::IntArrayRef sizes) { return at::ones(sizes, at::kMeta); };
  EXPECT_TRUE(
      rejected_by(kAll, {"key", "meta"}, [](Call& call) { call.key = call.key.to(at::kMeta); }));
  EXPECT_TRUE(rejected_by(kWithValues, {"value", "meta"},
                          [](Call& call) { call.value = call.value.to(at::kMeta); }));
  EXPECT_TRUE(rejected_by(kPacked, {"cu_seqlens_k", "meta"},
                          [](Call& call) { call.cu_seqlens_k = call.cu_seqlens_k.to(at::kMeta); }));
  EXPECT_TRUE(
      rejects_options(kPadded, {"attn_mask", "meta"}, Options().attn_mask(on_meta({5, 7}))));
  EXPECT_TRUE(
      rejects_options(kAll, {"relative_bias", "meta"}, Options().relative_bias(on_meta({4, 3}))));
  EXPECT_TRUE(rejects_options(kPadded, {"key_lengths", "meta"},
                              Options().key_lengths(on_meta({2}).to(at::kLong))));
}

TEST(Errors, KeyAndValueOfDifferentLengths) {
  EXPECT_TRUE(rejected_by(kWithValues, {"key", "value", "7", "3"}, [](Call& call) {
    call.value = call.value.slice(call.op == Operator::packed ? 0 : 2, 0, 3);
  }));
}

TEST(Errors, QueryAndKeyOfDifferentWidths) {
  EXPECT_TRUE(rejected_by(kAll, {"query", "key", "8", "6"},
                          [](Call& call) { call.key = call.key.slice(-1, 0, 6); }));
}

TEST(Errors, HeadCountsThatDoNotFit) {
  const auto rejects_heads = [](int64_t heads, bool enable_gqa) {
    return rejected_by(kAll, {"key", std::to_string(heads), "4"}, [&](Call& call) {
      change_keys_and_values(call,
                             [&](const at::Tensor& tensor) { return tensor.slice(1, 0, heads); });
      call.options.enable_gqa(enable_gqa);
    });
  };
  EXPECT_TRUE(rejects_heads(0, true));
  EXPECT_TRUE(rejects_heads(0, false));
  EXPECT_TRUE(rejects_heads(3, true));
  EXPECT_TRUE(rejects_heads(2, false));
  EXPECT_TRUE(rejected_by(kWithValues, {"value", "0"}, [](Call& call) {
    call.value = call.value.slice(1, 0, 0);
    call.options.enable_gqa(true);
  }));
}

TEST(Errors, BatchesThatDoNotBroadcast) {
  EXPECT_TRUE(rejected_by(kPadded, {"key", "3, 4"}, [](Call& call) {
    change_keys_and_values(call, [](const at::Tensor&) { return at::ones({3, 4, 7, 8}); });
  }));
}

TEST(Errors, TooFewAxes) {
  const auto drop_batch_and_heads = [](Call& call) {
    call = map_tensors(call, [](const at::Tensor& tensor) { return tensor[0][0]; });
  };
  EXPECT_TRUE(rejected_by(kAll, {"query", "8"}, [](Call& call) { call.query = at::ones({8}); }));
  EXPECT_TRUE(rejected_by({Operator::mean_weights}, {"average_heads"}, drop_batch_and_heads));
  EXPECT_TRUE(rejected_by(kPadded, {"enable_gqa"}, [&](Call& call) {
    drop_batch_and_heads(call);
    call.options.enable_gqa(true);
  }));
}

TEST(Errors, MoreThanEightBatchAxes) {
  EXPECT_TRUE(rejected_by(kPadded, {"batch", "8"}, [](Call& call) {
    call.query = at::ones({2, 2, 2, 2, 2, 2, 2, 2, 2, 4, 5, 8});
  }));
}

testing::AssertionResult rejects_starts(const Patterns& patterns, const at::Tensor& query_starts,
                                        const at::Tensor& key_starts) {
  return rejected_by(kPacked, patterns, [&](Call& call) {
    call.cu_seqlens_q = query_starts;
    call.cu_seqlens_k = key_starts;
    call.max_seqlen_q = call.max_seqlen_k = 100;
  });
}

TEST(Errors, CumulativeLengthsOfABadShapeOrDtype) {
  const at::Tensor valid = integers({0, 2, 5});
  EXPECT_TRUE(rejects_starts({"cu_seqlens_k", "2"}, valid, integers({0, 7})));
  EXPECT_TRUE(rejects_starts({"cu_seqlens_k", kFloat}, valid, valid.to(at::kFloat)));
  EXPECT_TRUE(rejects_starts({"cu_seqlens_q", "0"}, integers({}), integers({})));
  EXPECT_TRUE(
      rejected_by(kPacked, {"max_seqlen_k", "-1"}, [](Call& call) { call.max_seqlen_k = -1; }));
}

TEST(Errors, CumulativeLengthsOutOfRange) {
  if (tests_cuda_kernels()) {
    GTEST_SKIP() << kAsserts;
  }
  const at::Tensor valid = integers({0, 2, 5});
  EXPECT_TRUE(rejects_starts({"cu_seqlens_q", "1"}, integers({1, 2, 5}), valid));
  EXPECT_TRUE(rejects_starts({"cu_seqlens_q", "3"}, integers({0, 4, 3}), valid));
  EXPECT_TRUE(rejects_starts({"cu_seqlens_q", "6"}, integers({0, 2, 6}), valid));
  EXPECT_TRUE(rejects_starts({"cu_seqlens_k", "-1"}, valid, integers({0, -1, 5})));
  EXPECT_TRUE(rejects_starts({"cu_seqlens_k", "9"}, valid, integers({0, 3, 9})));
  EXPECT_TRUE(
      rejected_by(kPacked, {"max_seqlen_q", "2", "3"}, [](Call& call) { call.max_seqlen_q = 2; }));
  EXPECT_TRUE(
      rejected_by(kPacked, {"max_seqlen_k", "3", "4"}, [](Call& call) { call.max_seqlen_k = 3; }));
}

TEST(Errors, OptionsThatTheOperatorDoesNotHave) {
  EXPECT_TRUE(rejects_options({Operator::weights}, {"dropout_p"}, Options().dropout_p(0.5)));
  EXPECT_TRUE(rejects_options(kPacked, {"attn_mask"}, Options().attn_mask(at::ones({1, 1}))));
  EXPECT_TRUE(rejects_options(kPacked, {"query_offset"}, Options().query_offset(1)));
  EXPECT_TRUE(
      rejects_options(kPacked, {"query_lengths"}, Options().query_lengths(integers({1, 1}))));
  EXPECT_TRUE(rejects_options(kPacked, {"key_lengths"}, Options().key_lengths(integers({1, 1}))));
}

TEST(Errors, PartsThatCannotBeMerged) {
  const auto rejects = [](const Patterns& patterns, at::TensorList outputs, at::TensorList lses) {
    return raises([&] { merge_attention(outputs, lses); }, "merge_attention", patterns);
  };
  const at::Tensor output = at::zeros({2, 5, 8});
  const at::Tensor lse = at::zeros({2, 5});
  EXPECT_TRUE(rejects({"outputs", "lses", "2", "1"}, {output, output}, {lse}));
  EXPECT_TRUE(rejects({"outputs", "2, 5, 3"}, {output, at::zeros({2, 5, 3})}, {lse, lse}));
  EXPECT_TRUE(rejects({"outputs", kHalf}, {output, output.to(at::kHalf)}, {lse, lse}));
  EXPECT_TRUE(rejects({"lses", "2, 4"}, {output, output}, {lse, at::zeros({2, 4})}));
  EXPECT_TRUE(rejects({"lses", kLong}, {output}, {lse.to(at::kLong)}));
  EXPECT_TRUE(rejects({"outputs"}, {}, {}));
}

}  // namespace
}  // namespace attnops::test
