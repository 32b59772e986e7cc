// If all values are equal, no weight matters. Many equal rows then add up any rounding error alike.
#include <gtest/gtest.h>

#include "support/accuracy.h"

namespace attnops::test {
namespace {

TEST(EqualValues, GiveTheParametersNoGradient) {
  for (const at::ScalarType dtype : {at::kDouble, at::kFloat}) {
    for (const int64_t keys : {100, 700}) {  // one tile, and several
      const Results results = evaluate(make_call(
          {.dtype = dtype,
           .query_axes = {1, 2},
           .queries = 2000,
           .keys = keys,
           .mask = {.type = MaskType::floating, .sizes = {1, keys}, .hidden = Hidden::scattered},
           .score = "additive",
           .relative_bias = Sizes{2, 3},
           .layouts = {.query = Layout::constant,
                       .value = Layout::constant,
                       .cotangents = Layout::constant}}));
      for (const char* name : {"grad attn_mask", "grad score_weight", "grad relative_bias"}) {
        // The true result is 0, and one row's terms are of size 1.
        EXPECT_LE(results.at(name).abs().max().item<double>(), relative_floor(dtype))
            << name << " in " << dtype << " with " << keys << " keys";
      }
    }
  }
}

}  // namespace
}  // namespace attnops::test
