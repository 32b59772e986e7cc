// Keys and values in 16 bits, under a float32 query.
#include <gtest/gtest.h>

#include "support/accuracy.h"
#include "support/random_case.h"

namespace attnops::test {
namespace {

using NarrowKeys = testing::TestWithParam<int>;

TEST_P(NarrowKeys, GiveTheResultsOfTheirFloat32Copies) {
  const at::ScalarType dtype = GetParam() % 2 == 0 ? at::kBFloat16 : at::kHalf;
  const Case c = with_dtype(random_case(7'000'000 + GetParam()), dtype);
  SCOPED_TRACE(c);
  const ThreadCount thread_count(c.threads[0]);
  const Call narrow = make_call(c);
  const Call copies = map_tensors(narrow, [](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? tensor.to(at::kFloat) : tensor;
  });
  Call mixed = copies;
  mixed.key = narrow.key;
  mixed.value = narrow.value;

  Results results = evaluate(mixed);
  const Results of_copies = evaluate(copies);
  for (const char* name : {"grad key", "grad value"}) {
    if (results.contains(name)) {
      EXPECT_EQ(results.at(name).scalar_type(), dtype);
      EXPECT_TRUE(is_close(results.at(name), of_copies.at(name).to(dtype), dtype)) << name;
      results.at(name) = of_copies.at(name);
    }
  }
  EXPECT_TRUE(Expected(copies).is_met_by(results));
}

INSTANTIATE_TEST_SUITE_P(Random, NarrowKeys, testing::Range(0, 100));

}  // namespace
}  // namespace attnops::test
