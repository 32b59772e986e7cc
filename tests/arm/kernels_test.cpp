// Seeded random calls on each of Arm's paths, straight to the kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <random>

#include "core/dropout.h"
#include "cpu/aten_runtime.h"
#include "cpu/paths.h"
#include "plain_attention.h"

namespace attnops::cpu {

bool onednn_allows_amx() {
  return false;
}

std::string aten_cpu_capability() {
  return "DEFAULT";
}

int64_t available_threads() {
  return 4;
}

// The work is divided for four threads, and one takes it all.
void run_on_threads(int64_t, const std::function<void()>& work) {
  work();
}

}  // namespace attnops::cpu

namespace attnops::test {
namespace {

using core::DType;

/// A matrix as the kernels see it.
class Stored {
 public:
  Stored(DType dtype, int64_t rows, int64_t columns, bool transposed = false)
      : rows_(rows), columns_(columns), bytes_((rows * columns) << core::size_shift(dtype)) {
    view.first = {bytes_.data(), dtype, transposed ? 1 : columns, transposed ? rows : 1};
  }

  /// Leaves `numbers` as they are stored.
  Stored& write(Numbers& numbers) {
    for (int64_t n = 0; n < rows_ * columns_; ++n) {
      const core::Slice at = element(n);
      if (at.dtype == DType::BFloat16) {
        *at.as<uint16_t>() = std::bit_cast<uint32_t>(static_cast<float>(numbers[n])) >> 16;
      } else if (at.dtype == DType::Float16) {
        *at.as<__fp16>() = numbers[n];
      } else if (at.dtype == DType::Float32) {
        *at.as<float>() = static_cast<float>(numbers[n]);
      } else {
        *at.as<double>() = numbers[n];
      }
      numbers[n] = read(n);
    }
    return *this;
  }

  double read(int64_t n) const {
    const core::Slice at = element(n);
    switch (at.dtype) {
      case DType::BFloat16:
        return std::bit_cast<float>(uint32_t{*at.as<uint16_t>()} << 16);
      case DType::Float16:
        return *at.as<__fp16>();
      case DType::Float32:
        return *at.as<float>();
      default:
        return *at.as<double>();
    }
  }

  core::View view;

 private:
  core::Slice element(int64_t n) const { return view.first.from(n / columns_, n % columns_); }

  int64_t rows_, columns_;
  std::vector<std::byte> bytes_;
};

/// As a share of the largest true value. The wide types sum hundreds of roundings of their own
/// size.
void expect_close(const char* name, const Stored& actual, const Numbers& expected) {
  constexpr double kBounds[] = {64 * 0x1p-52, 32 * 0x1p-23, 2 * 0x1p-7, 2 * 0x1p-10};
  double largest = 0;
  for (const double value : expected) {
    largest = std::max(largest, std::abs(value));
  }
  const double bound = kBounds[static_cast<int>(actual.view.first.dtype)] * largest;
  for (int64_t n = 0; n < std::ssize(expected); ++n) {
    ASSERT_NEAR(actual.read(n), expected[n], bound) << name << ", element " << n;
  }
}

void check_random_call(int64_t seed, DType dtype) {
  std::mt19937_64 engine(seed);
  const auto pick = [&](std::initializer_list<int64_t> values) {
    return values.begin()[engine() % values.size()];
  };
  const auto one_in = [&](uint64_t count) { return engine() % count == 0; };
  const auto normal = [&](int64_t count) {
    Numbers numbers(count);
    std::ranges::generate(numbers, [&] { return std::normal_distribution()(engine); });
    return numbers;
  };
  const int64_t rows = pick({1, 2, 3, 7, 9, 33, 100});
  const int64_t keys = pick({13, 32, 61, 290});
  const int64_t depth = pick({3, 8, 19, 64});
  const int64_t width = pick({5, 16, 40});
  PlainCall call{rows,
                 keys,
                 depth,
                 width,
                 normal(rows * depth),
                 normal(keys * depth),
                 normal(keys * width),
                 normal(rows * width),
                 normal(rows * keys),
                 Numbers(rows * keys, 1),
                 one_in(6) ? normal(depth) : Numbers()};
  const DType sums = dtype == DType::Float64 ? dtype : DType::Float32;
  Stored query(dtype, rows, depth), key(dtype, keys, depth, one_in(3)), value(dtype, keys, width);
  Stored given(dtype, rows, width), mask(dtype, rows, keys, one_in(3)), weight(sums, 1, depth);

  core::Problem problem;
  problem.batches = problem.heads = 1;
  problem.queries = rows;
  problem.keys = keys;
  problem.depth = depth;
  problem.value_depth = width;
  problem.query = query.write(call.query).view;
  problem.key = key.write(call.key).view;
  problem.value = value.write(call.value).view;
  problem.scale = call.scale = 1 / std::sqrt(depth);
  problem.softcap = call.softcap = one_in(4) ? 2 : 0;
  if (!call.score_weight.empty()) {
    problem.score = core::Score::Additive;
    problem.score_weight = {weight.write(call.score_weight).view.first.data, 0};
  }
  if (one_in(2)) {
    std::ranges::replace_if(call.mask, [](double bias) { return bias < -1; }, -INFINITY);
    problem.mask = mask.write(call.mask).view;
  } else {
    std::ranges::fill(call.mask, 0);
  }
  problem.window.right = one_in(3) ? 10 : core::kUnbounded;
  problem.dropout_p = one_in(4) ? 0.25 : 0;
  problem.seed = &seed;
  for (int64_t n = 0; n < rows * keys; ++n) {
    const int64_t i = n / keys;
    const int64_t j = n % keys;
    call.mask[n] = j - i > problem.window.right ? -INFINITY : call.mask[n];
    const uint32_t kept = core::kept_keys(seed, {static_cast<uint64_t>(i), 0, 0}, j / 32,
                                          core::dropout_threshold(problem.dropout_p));
    call.kept[n] = (kept >> j % 32 & 1) / (1 - problem.dropout_p);
  }

  Stored out(dtype, rows, width), softmax(sums, rows, 2);
  Stored by_query(dtype, rows, depth), by_key(dtype, keys, depth), by_value(dtype, keys, width);
  const core::Results results{out.view, {}, softmax.view};
  core::Gradients gradients;
  gradients.out = given.write(call.out_gradient).view;
  gradients.query = by_query.view;
  gradients.key = by_key.view;
  gradients.value = by_value.view;
  cpu::current_path().kernels->forward(problem, results);
  cpu::current_path().kernels->backward(problem, results, gradients);

  const PlainResults expected = plain_attention(call);
  expect_close("out", out, expected.out);
  expect_close("query's gradient", by_query, expected.query_gradient);
  expect_close("key's gradient", by_key, expected.key_gradient);
  expect_close("value's gradient", by_value, expected.value_gradient);
}

TEST(ArmInt8, StaysWithinItsError) {
  if (!cpu::multiplies_bytes(16)) {
    GTEST_SKIP() << "This CPU has no dot product of bytes";
  }
  constexpr int64_t kRows = 70, kKeys = 300, kDepth = 40;
  std::mt19937_64 engine(0);
  const auto normal = [&](int64_t rows) {
    Numbers numbers(rows * kDepth);
    std::ranges::generate(numbers, [&] { return std::normal_distribution()(engine); });
    return numbers;
  };
  PlainCall call{kRows,
                 kKeys,
                 kDepth,
                 kDepth,
                 normal(kRows),
                 normal(kKeys),
                 normal(kKeys),
                 normal(kRows),
                 Numbers(kRows * kKeys, 0),
                 Numbers(kRows * kKeys, 1),
                 {}};
  Stored query(DType::Float32, kRows, kDepth), out(DType::Float32, kRows, kDepth);
  Stored key(DType::Float32, kKeys, kDepth), value(DType::Float32, kKeys, kDepth);
  core::Problem problem;
  problem.batches = problem.heads = 1;
  problem.queries = kRows;
  problem.keys = kKeys;
  problem.depth = problem.value_depth = kDepth;
  problem.query = query.write(call.query).view;
  problem.key = key.write(call.key).view;
  problem.value = value.write(call.value).view;
  problem.scale = call.scale = 1 / std::sqrt(kDepth);
  problem.allows_int8 = true;
  cpu::current_path().kernels->forward(problem, {out.view, {}, {}});

  const Numbers expected = plain_attention(call).out;
  double errors = 0;
  double squares = 0;
  for (int64_t n = 0; n < std::ssize(expected); ++n) {
    errors += std::pow(out.read(n) - expected[n], 2);
    squares += std::pow(expected[n], 2);
  }
  EXPECT_LE(std::sqrt(errors / squares), 0.03);
  EXPECT_GE(std::sqrt(errors / squares), 0.003) << "so it took the exact path";
}

TEST(ArmPaths, TheWidestIsTheDefault) {
  const char* widest = std::getenv("WIDEST_PATH");
  ASSERT_NE(widest, nullptr);
  EXPECT_EQ(cpu::current_path().name, widest);
}

using ArmKernels = testing::TestWithParam<const char*>;

TEST_P(ArmKernels, MatchThePlainFormula) {
  ASSERT_TRUE(cpu::use_path(GetParam()));
  for (const DType dtype : {DType::Float64, DType::Float32, DType::BFloat16, DType::Float16}) {
    for (int64_t seed = 0; seed < 60; ++seed) {
      SCOPED_TRACE(testing::Message() << "dtype " << static_cast<int>(dtype) << ", seed " << seed);
      check_random_call(seed, dtype);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, ArmKernels, testing::Values("portable", "neon", "neon_bf16"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace attnops::test
