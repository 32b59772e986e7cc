// Compilers trust the meta kernels for the shapes, strides and dtypes that the real ones give.
#include <ATen/ops/empty_strided.h>
#include <gtest/gtest.h>

#include "support/case_table.h"
#include "support/evaluate.h"

namespace attnops::test {
namespace {

at::Tensor on_meta(const at::Tensor& tensor) {
  return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kMeta));
}

using Meta = testing::TestWithParam<Case>;

TEST_P(Meta, PredictsOutputsAndGradients) {
  const Call call = make_call(GetParam());
  const Results predicted = evaluate(map_tensors(call, on_meta));
  for (const auto& [name, real] : evaluate(call)) {
    SCOPED_TRACE(name);
    const at::Tensor& meta = predicted.at(name);
    EXPECT_TRUE(meta.is_meta());
    EXPECT_EQ(meta.scalar_type(), real.scalar_type());
    EXPECT_EQ(meta.sizes().vec(), real.sizes().vec());
    EXPECT_EQ(meta.strides().vec(), real.strides().vec());
  }
}

INSTANTIATE_TEST_SUITE_P(Small, Meta, testing::ValuesIn(all_small_cases()), CaseName());

}  // namespace
}  // namespace attnops::test
