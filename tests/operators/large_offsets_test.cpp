// Elements that lie more than 2^32 apart. The address space between them is never touched.
#include <ATen/ops/from_blob.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "operators/back_end.h"
#include "support/accuracy.h"

namespace attnops::test {
namespace {

/// A copy whose last index along `axis` is over 2^32 elements from its first; undefined if the
/// system refuses that much address space.
at::Tensor spread_along(const at::Tensor& tensor, int64_t axis) {
  Sizes strides = tensor.contiguous().strides().vec();
  strides[axis] = (int64_t{1} << 32) / (tensor.size(axis) - 1) + tensor.numel();
  const size_t bytes =
      (strides[axis] * (tensor.size(axis) - 1) + tensor.numel()) * tensor.element_size();
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    return {};
  }
  const auto release = [bytes](void* start) { munmap(start, bytes); };
  return at::from_blob(memory, tensor.sizes(), strides, release, tensor.options()).copy_(tensor);
}

using LargeOffsets = testing::TestWithParam<int64_t>;

TEST_P(LargeOffsets, GiveTheSameAsContiguousCopies) {
  if (tests_cuda_kernels()) {
    GTEST_SKIP() << "A device cannot see this memory. Offsets.* spreads out its own";
  }
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    for (const int64_t queries : {3, 13}) {
      const Call call = make_call({.dtype = dtype,
                                   .query_axes = {3, 3},
                                   .queries = queries,
                                   .mask = {MaskType::floating, {3, 3, queries, 6}}});
      bool is_mapped = true;
      const Call spread = map_tensors(call, [&](const at::Tensor& tensor) {
        at::Tensor copy = spread_along(tensor, GetParam());
        is_mapped = is_mapped && copy.defined();
        return copy;
      });
      if (!is_mapped) {
        GTEST_SKIP() << "This system does not reserve 16 GiB of address space";
      }
      EXPECT_TRUE(Expected(call).is_met_by(evaluate(spread))) << dtype << ", L = " << queries;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Axis, LargeOffsets, testing::Range<int64_t>(0, 4));

}  // namespace
}  // namespace attnops::test
