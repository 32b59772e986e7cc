// flex_attention: its functions, its block lists, and what it makes of bad ones.
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <random>

#include "operators/back_end.h"
#include "operators/flags.h"
#include "support/accuracy.h"
#include "support/flex_case.h"

namespace attnops::test {
namespace {

using flex::Value;

class RandomFunctions : public testing::TestWithParam<uint64_t> {};

TEST_P(RandomFunctions, FollowTheirDenseForms) {
  EXPECT_TRUE(follows_its_functions(random_flex_case(GetParam())));
}

INSTANTIATE_TEST_SUITE_P(Random, RandomFunctions,
                         testing::Range(seed_range.first,
                                        seed_range.first + (seed_range.count + 9) / 10));

/// A window and a few global tokens, which leave gaps between the listed blocks.
const FlexFunction kSparse([](const auto& x) {
  return (abs(x.i - x.j) < 40 + x.h * 30) | (x.j < 3) | (x.i % 500 == 499);
});

TEST(Flex, ThreadsShareSparseRowsAndSmallTables) {
  const int64_t length = tests_cuda_kernels() ? 200 : 1300;
  for (const auto& [queries, threads] : {std::pair<int64_t, int>{length, 5}, {length, 1}, {3, 4}}) {
    EXPECT_TRUE(follows_its_functions({.key_heads = 1,
                                       .queries = queries,
                                       .keys = length,
                                       .depth = 64,
                                       .block_size = {128, 64},
                                       .tables = {at::randn({2, 2 * length})},
                                       .score_mod = FlexFunction([](const auto& x) {
                                         return x.score + x.at(0, {x.h, x.i - x.j});
                                       }),
                                       .mask_mod = kSparse,
                                       .threads = threads}));
  }
}

/// On the CPU these are too large to copy, so tasks that share a part of them must take turns.
TEST(Flex, ThreadsShareLargeGradients) {
  const int64_t length = tests_cuda_kernels() ? 70 : 530;
  const auto check = [&](at::IntArrayRef sizes, const auto& bias) {
    EXPECT_TRUE(follows_its_functions({.batch = 2,
                                       .heads = 4,
                                       .queries = length,
                                       .keys = length,
                                       .tables = {at::randn(sizes), at::randn({4})},
                                       .score_mod = FlexFunction([&](const auto& x) {
                                         return x.score * x.at(1, {x.h}) + bias(x);
                                       }),
                                       .threads = 3}))
        << sizes;
  };
  check({length, length}, [](const auto& x) { return x.at(0, {x.i, x.j}); });
  check({4, length, 200}, [](const auto& x) { return x.at(0, {x.h, x.i, x.j % 200}); });
  check({length, length}, [](const auto& x) { return x.at(0, {x.i, x.j}) * x.at(0, {x.j, x.i}); });
}

class FlexCalls : public testing::Test {
 protected:
  static at::Tensor placed(const at::Tensor& tensor) { return tensor.to(tested_device); }

  /// Two rows of blocks of 32, which list the blocks {0} and {2, 0}.
  static BlockMask lists(const std::vector<int64_t>& counts = {1, 2},
                         const std::vector<int64_t>& columns = {0, 77, 2, 0}) {
    return {.kv_num_blocks = placed(at::tensor(counts)),
            .kv_indices = placed(at::tensor(columns).view({2, 2})),
            .block_size = {32, 64},
            .seq_lengths = {40, 150}};
  }

  at::Tensor attend(const FlexOptions& options) const {
    return flex_attention(query_, key_, key_, options).cpu();
  }

  /// A failed assertion would end all work on a real GPU.
  void expect_fault(const FlexOptions& options, const std::string& on_cpu) const {
    if (!tested_device.is_cuda()) {
      expect_error(options, tests_cuda_kernels() ? "attnops" : on_cpu);
    }
  }

  void expect_error(const FlexOptions& options, const std::string& part) const {
    try {
      attend(options);
      ADD_FAILURE() << "no error with: " << part;
    } catch (const std::exception& error) {
      EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
    }
  }

  at::Tensor query_ = placed(at::randn({1, 1, 40, 4}));
  at::Tensor key_ = placed(at::randn({1, 1, 150, 4}));
};

TEST_F(FlexCalls, AnUnlistedBlockIsNeverRead) {
  const at::Tensor expected = attend(FlexOptions().block_mask(lists()));
  key_.slice(2, 64, 128).fill_(NAN);
  EXPECT_TRUE(attend(FlexOptions().block_mask(lists())).equal(expected));
  const at::Tensor first = key_.slice(2, 0, 64);
  EXPECT_TRUE(is_close(expected.slice(2, 0, 32),
                       flex_attention(query_, first, first).cpu().slice(2, 0, 32), at::kFloat));
}

TEST_F(FlexCalls, TheMaskIsAppliedInPartialBlocksAlone) {
  BlockMask hiding = lists({0, 1});
  hiding.full_kv_num_blocks = placed(at::tensor({1, 1}));
  hiding.full_kv_indices = placed(at::zeros({2, 1}, at::kInt));
  hiding.mask_mod = [](auto&&, auto&&, auto&&, auto&&) { return false; };
  EXPECT_TRUE(is_close(attend(FlexOptions().block_mask(hiding)),
                       attend(FlexOptions().block_mask(lists({1, 1}, {0, 0, 0, 0}))), at::kFloat));
}

TEST_F(FlexCalls, BadListsAreRefused) {
  const auto with = [](const BlockMask& mask) { return FlexOptions().block_mask(mask); };
  expect_fault(with(lists({1, 3})), "kv_num_blocks must be between 0 and 2, got 3");
  expect_fault(with(lists({-1, 2})), "kv_num_blocks must be between 0 and 2, got -1");
  expect_fault(with(lists({2, 2})), "kv_indices must be at least 0 and under 3, got 77");
  expect_fault(with(lists({1, 2}, {-1, 0, 0, 1})), "at least 0 and under 3, got -1");
  expect_fault(with(lists({1, 2}, {0, 0, 1, 1})), "at most once, as partial or as full, got 1");
  BlockMask mask = lists();
  mask.full_kv_num_blocks = mask.kv_num_blocks;
  expect_error(with(mask), "must have both full_kv_num_blocks and full_kv_indices");
  mask.full_kv_indices = mask.kv_indices;
  expect_fault(with(mask), "at most once, as partial or as full, got 0");
  expect_error(with(lists({1, 1, 1})),
               "kv_num_blocks must have shape [1 or 1, 1 or 1, 2], got [3]");
  mask = lists();
  mask.kv_indices = mask.kv_indices.flatten();
  expect_error(with(mask), "kv_indices must have the shape of kv_num_blocks, [2], and one more");
  mask = lists();
  mask.block_size[1] = 0;
  expect_error(with(mask), "block size must be two numbers from 1");
  mask = lists();
  mask.seq_lengths[1] = 192;
  expect_error(with(mask), "for the 40 queries and 150 keys of this call, got one for 40 and 192");
}

TEST_F(FlexCalls, AFaultCountsOnlyAtAVisiblePair) {
  const at::Tensor table = placed(at::randn({10}));
  const flex::ScoreMod near = [&](auto&& score, auto&&, auto&&, auto&& i, auto&& j) {
    return score + flex::element(table, {i - j}) + floor_divide(7, i - j + 1);
  };
  const auto window = [&](int64_t low, int64_t high) {
    const auto mask = [=](auto&&, auto&&, auto&& i, auto&& j) {
      return i - j >= low && i - j <= high;
    };
    return FlexOptions().score_mod(near).block_mask(
        create_block_mask(mask, 1, 1, 40, 150, tested_device));
  };
  EXPECT_TRUE(attend(window(0, 9)).isfinite().all().item<bool>());
  expect_fault(window(0, 10),
               "score_mod must index captured tensor 0 within the size 10 of its axis 0, got 10 at "
               "the pair (b, h, i, j) = (0, 0, 10, 0)");
  expect_fault(window(-1, 9), "score_mod must not divide an integer by 0");

  BlockMask mask = lists();
  mask.mask_mod = [&](auto&&, auto&&, auto&&, auto&& j) {
    return j < 10 && flex::element(table, {j}) < 9;
  };
  EXPECT_TRUE(attend(FlexOptions().block_mask(mask)).isfinite().all().item<bool>());
  mask.mask_mod = [&](auto&&, auto&&, auto&&, auto&& j) { return flex::element(table, {j}) > 9; };
  expect_fault(FlexOptions().block_mask(mask), "mask_mod must index captured tensor 0");
}

TEST_F(FlexCalls, AFunctionThatIsTooLargeIsRefusedAtOnce) {
  const auto with_terms = [](int64_t terms) {
    return FlexOptions().score_mod([=](Value score, auto&&, auto&&, auto&&, auto&&) {
      for (int64_t n = 0; n < terms; ++n) {
        score = score + n;
      }
      return score;
    });
  };
  expect_error(with_terms(300), "score_mod must have at most 512 instructions, got 602");
  expect_error(with_terms(INT64_MAX), "at most 512 instructions");
}

/// Every damaged text is refused, or runs within its tensors, which the sanitizers watch.
TEST_F(FlexCalls, NoProgramDoesHarm) {
  if (tested_device.is_cuda()) {
    GTEST_SKIP() << "a failed assertion would end all work on the GPU";
  }
  const std::string valid =
      "attnops 1 float32;score;head;query;key;sub 2 3;int 7;remainder 4 5;load 1 6;abs 7;"
      "shift_right 8 1;floor_divide 9 5;bool 0;mul 10 11;load 0 12 6;float 0.5;lt 0 14;"
      "where 15 13 14;cast 16 float16;add 0 17;return 18";
  // clang-format off
  const std::vector<std::string> words = {
      "0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "12", "-1", "-7", "2147483647",
      "-2147483648", "9223372036854775807", "-9223372036854775808", "1e999", "nan", "", ";", "\xff",
      "add", "sub", "mul", "pow", "xor", "or", "and", "shift_left", "shift_right", "floor_divide",
      "remainder", "minimum", "maximum", "neg", "not", "load", "int8", "int64", "key", "return"};
  // clang-format on
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("attnops::flex_attention", "");
  const at::Tensor query = query_.slice(2, 0, 5);
  const at::Tensor key = key_.slice(2, 0, 19);
  const at::Tensor table = at::randn({2, 7}).requires_grad_();
  const at::Tensor integers =
      at::tensor(std::vector<int64_t>{INT64_MIN, -1, 0, 1, 5, 99, INT64_MAX});
  std::mt19937_64 random(seed_range.first);
  int accepted = 0;
  const int tries = tests_cuda_kernels() ? 150 : 4000;
  for (int n = 0; n < tries; ++n) {
    std::string text = valid;
    for (uint64_t changes = n == 0 ? 0 : 1 + random() % 2; changes > 0; --changes) {
      const size_t start = text.find_last_of(" ;", random() % text.size()) + 1;
      text.replace(start, text.find_first_of(" ;", start) - start, words[random() % words.size()]);
    }
    text.resize(n % 16 == 15 ? 1 + random() % text.size() : text.size());
    torch::jit::Stack stack{
        query, key, key, text, std::vector{table, integers}, "", std::vector<at::Tensor>()};
    op.schema().checkAndNormalizeInputs(stack);
    try {
      op.callBoxed(stack);
      stack[0].toTensor().sum().backward();
      ++accepted;
    } catch (const std::exception& error) {
      ASSERT_TRUE(n > 0 && std::string(error.what()).starts_with("attnops")) << error.what();
    }
  }
  EXPECT_GT(accepted, tries / 20);
  EXPECT_LT(accepted, tries / 2);
}

}  // namespace
}  // namespace attnops::test
