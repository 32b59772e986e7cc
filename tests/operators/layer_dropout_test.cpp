// The kernel of the layers' dropout and residual sum, against the scalar generator in float64.
#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>
#include <gtest/gtest.h>

#include <vector>

#include "core/dropout.h"
#include "cpu/paths.h"
#include "ops/common/views.h"

namespace attnops::test {
namespace {

/// Whether each element is kept. Every 1,024 of them are the keys of one query.
at::Tensor kept_elements(int64_t count, uint64_t seed, int32_t threshold) {
  std::vector<double> kept;
  for (uint64_t index = 0; std::ssize(kept) < count; ++index) {
    const uint32_t run = core::kept_keys(seed, {index / 1024, 0, 0}, index % 1024 / 32, threshold);
    kept.push_back((run >> (index % 32)) & 1);
  }
  return at::tensor(kept, at::kDouble);
}

TEST(LayerDropout, FollowsTheFormulaInEachDtypeAndAtOddSizes) {
  struct Dtypes {
    at::ScalarType input, out;
    double eps;
  };
  constexpr uint64_t kLayerSeed = 0x123456789ABCDEF;
  constexpr int32_t kThreshold = 20000;
  constexpr double kGain = 1.3;
  for (const int64_t count : {1, 7, 33, 1024, 1041, 70001}) {
    const at::Tensor factors = kGain * kept_elements(count, kLayerSeed, kThreshold);
    for (const auto& [from, to, eps] :
         {Dtypes{at::kDouble, at::kDouble, 0x1p-52}, Dtypes{at::kFloat, at::kFloat, 0x1p-22},
          Dtypes{at::kBFloat16, at::kFloat, 0x1p-22}, Dtypes{at::kHalf, at::kFloat, 0x1p-22},
          Dtypes{at::kFloat, at::kBFloat16, 0x1p-7}, Dtypes{at::kBFloat16, at::kBFloat16, 0x1p-7},
          Dtypes{at::kFloat, at::kHalf, 0x1p-10}, Dtypes{at::kHalf, at::kHalf, 0x1p-10}}) {
      for (const bool adds : {false, true}) {
        // Positive, so that no sum cancels and the error is relative.
        const at::Tensor input = (at::rand({count}) + 0.5).to(from);
        const at::Tensor residual =
            adds ? (at::rand({count}) + 0.5).to(to) : at::zeros({count}, to);
        const at::Tensor out = at::full({count + 1}, -1, to);
        cpu::current_path().kernels->drop_out(
            {count, kLayerSeed, kThreshold, kGain, input.const_data_ptr(), ops::core_dtype(from),
             adds ? residual.const_data_ptr() : nullptr, out.data_ptr(), ops::core_dtype(to)});
        const at::Tensor expected = residual.to(at::kDouble) + factors * input.to(at::kDouble);
        EXPECT_TRUE(out.narrow(0, 0, count).to(at::kDouble).allclose(expected, eps, /*atol=*/0))
            << count << " of " << from << " to " << to << (adds ? ", with a residual" : "");
        EXPECT_EQ(out[count].item<double>(), -1);
      }
    }
  }
}

}  // namespace
}  // namespace attnops::test
