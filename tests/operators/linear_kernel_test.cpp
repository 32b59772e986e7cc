// The packed product of the current CPU path, at each precision. It needs no LibTorch, so the tests
// for Arm compile it too.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "cpu/paths.h"

namespace attnops::test {
namespace {

using cpu::Precision;

struct LinearLayer {
  int64_t rows, outputs, inputs;
  std::vector<float> x, weight, bias;

  LinearLayer(int64_t row_count, int64_t output_count, int64_t input_count)
      : rows(row_count), outputs(output_count), inputs(input_count) {
    std::mt19937 engine(rows + outputs + inputs);
    std::normal_distribution<float> normal;
    for (const auto& [values, count] :
         {std::pair(&x, rows * inputs), {&weight, outputs * inputs}, {&bias, outputs}}) {
      values->resize(count);
      std::ranges::generate(*values, [&] { return normal(engine); });
    }
  }

  /// Makes every number one that each precision holds exactly, with scales that vary by group.
  void round_to_integers() {
    const auto integer = [](float value) {
      return std::clamp(std::round(40 * value), -127.F, 127.F);
    };
    std::ranges::transform(x, x.begin(), integer);
    for (int64_t n = 0; n < std::ssize(weight); ++n) {
      const int64_t input = n % inputs;
      const auto exponent = static_cast<int>((n / inputs + input / cpu::kInputsPerScale) % 5);
      weight[n] =
          std::ldexp(input % cpu::kInputsPerScale == 0 ? -127 : integer(weight[n]), -exponent);
    }
  }

  cpu::PackedMatrix packed(Precision precision) const {
    return cpu::current_path().kernels->pack_matrix(weight.data(), outputs, inputs, precision);
  }

  /// Of the first `count` rows, and the outputs from `first` on.
  std::vector<float> apply(const cpu::PackedMatrix& matrix, int64_t count, int64_t first) const {
    std::vector<float> out(count * (outputs - first), NAN);
    cpu::LinearProblem problem;
    problem.input = {reinterpret_cast<std::byte*>(const_cast<float*>(x.data())),
                     core::DType::Float32, inputs, 1};
    problem.rows = count;
    problem.inputs = inputs;
    problem.columns = {first, outputs};
    problem.map = {&matrix, {}, bias.data() + first};
    problem.out = out.data();
    cpu::current_path().kernels->linear(problem);
    return out;
  }

  struct Errors {
    double largest = 0, typical = 0;
  };

  /// Against float64, over the typical size of a result.
  Errors errors(Precision precision, int64_t first = 0) const {
    const std::vector<float> actual = apply(packed(precision), rows, first);
    Errors found;
    double squares = 0;
    for (int64_t n = 0; n < std::ssize(actual); ++n) {
      const int64_t row = n / (outputs - first);
      const int64_t output = first + n % (outputs - first);
      double exact = bias[output];
      for (int64_t input = 0; input < inputs; ++input) {
        exact += double{x[row * inputs + input]} * weight[output * inputs + input];
      }
      const double error = std::isnan(actual[n]) ? INFINITY : std::fabs(actual[n] - exact);
      found = {std::max(found.largest, error), found.typical + error * error};
      squares += exact * exact;
    }
    return {found.largest / std::sqrt(squares / static_cast<double>(actual.size())),
            std::sqrt(found.typical / squares)};
  }
};

TEST(LinearKernel, IsExactInBFloat16AndInt8ForNumbersThatTheyHold) {
  for (const Precision precision : {Precision::Float32, Precision::BFloat16, Precision::Int8}) {
    for (const int64_t inputs : {1, 63, 64, 129, 256, 321}) {
      for (const int64_t rows : {1, 5, 7, 16, 19, 197}) {
        LinearLayer layer(rows, rows > 100 ? 9 : 71, inputs);
        layer.round_to_integers();
        EXPECT_LT(layer.errors(precision, /*first=*/rows % 4).largest, 1e-5)
            << "precision " << static_cast<int>(precision) << ", " << rows << " x " << inputs;
      }
    }
  }
}

// Rounding to nearest errs by 0.0017 of a number in bfloat16, and so by 0.0024 with two operands.
// In 8 bits the step is 1 / 127 of the largest of 64 normal numbers, which gives 0.006.
TEST(LinearKernel, RoundsToNearestInBFloat16AndInt8) {
  const LinearLayer layer(20, 130, 300);
  EXPECT_LT(layer.errors(Precision::Float32).typical, 1e-6);
  EXPECT_NEAR(layer.errors(Precision::BFloat16).typical, 0.002, 0.0006);
  EXPECT_NEAR(layer.errors(Precision::Int8).typical, 0.0062, 0.0008);
}

TEST(LinearKernel, GivesARowTheSameBitsInAnyBatch) {
  if (cpu::current_path().name == "amx") {
    GTEST_SKIP() << "AMX takes only batches of 16 rows or more, and sums in another order";
  }
  const LinearLayer layer(40, 70, 333);
  for (const Precision precision : {Precision::Float32, Precision::BFloat16, Precision::Int8}) {
    const cpu::PackedMatrix matrix = layer.packed(precision);
    std::vector<float> all = layer.apply(matrix, layer.rows, 0);
    all.resize(2 * layer.outputs);
    EXPECT_EQ(layer.apply(matrix, 2, 0), all) << "precision " << static_cast<int>(precision);
  }
}

TEST(LinearKernel, RefusesInt8ForAWeightThatIsNotFinite) {
  for (const float stray : {NAN, INFINITY, -INFINITY, 0.F, 1e-42F, 3e38F}) {
    for (const int64_t place : {0, 64, 69, 70 * 67 - 1}) {
      LinearLayer layer(1, 67, 70);
      layer.weight[place] = stray;
      EXPECT_EQ(layer.packed(Precision::Int8).is_valid, std::isfinite(stray)) << stray;
    }
  }
}

TEST(LinearKernel, KeepsZeroWeightsAndNanInputsInBFloat16AndInt8) {
  LinearLayer layer(2, 5, 70);
  std::ranges::fill(layer.weight, 0);
  layer.x.back() = NAN;
  for (const Precision precision : {Precision::BFloat16, Precision::Int8}) {
    const std::vector<float> out = layer.apply(layer.packed(precision), 2, 0);
    EXPECT_EQ(std::vector(out.begin(), out.begin() + 5), layer.bias);
    EXPECT_TRUE(std::all_of(out.begin() + 5, out.end(), [](float y) { return std::isnan(y); }));
  }
}

}  // namespace
}  // namespace attnops::test
