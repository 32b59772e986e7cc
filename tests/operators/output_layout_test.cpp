// The result is laid out like the query, so that merging heads needs no copy.
#include <gtest/gtest.h>

#include "support/evaluate.h"

namespace attnops::test {
namespace {

TEST(OutputLayout, IsContiguousForAContiguousQuery) {
  const Call call =
      make_call({.query_axes = {2, 3},
                 .layouts = {.key = Layout::heads_inside, .value = Layout::transposed}});
  EXPECT_TRUE(run_operator(call).output.is_contiguous());
}

TEST(OutputLayout, KeepsHeadsInsidePositions) {
  for (const Operator op : {Operator::attention, Operator::with_lse}) {
    for (const Sizes& axes : {Sizes{3}, Sizes{2, 3}, Sizes{2, 2, 3}}) {
      const Call call = make_call({.op = op,
                                   .query_axes = axes,
                                   .value_dim = 5,
                                   .layouts = {.query = Layout::heads_inside}});
      EXPECT_TRUE(run_operator(call).output.transpose(-3, -2).is_contiguous())
          << name_of(op) << at::IntArrayRef(axes);
    }
  }
}

TEST(OutputLayout, FollowsAQueryCutFromAJointProjection) {
  Call call = make_call({.query_axes = {2, 3}});
  // (B, L, query key value, H, D) -> (B, H, L, D)
  call.query = call.query.new_ones({2, 4, 3, 3, 8}).select(2, 0).transpose(1, 2);
  EXPECT_TRUE(run_operator(call).output.transpose(1, 2).is_contiguous());
}

TEST(OutputLayout, FollowsASequenceFirstQuery) {
  Call call = make_call({.query_axes = {2, 3}});
  // (L, B, H, D) -> (B, H, L, D)
  call.query = call.query.new_ones({4, 2, 3, 8}).permute({1, 2, 0, 3});
  EXPECT_TRUE(run_operator(call).output.permute({2, 0, 1, 3}).is_contiguous());
}

TEST(OutputLayout, IsContiguousForPackedTokens) {
  const Call call = make_call({.op = Operator::packed, .query_axes = {3}});
  EXPECT_TRUE(run_operator(call).output.is_contiguous());
}

TEST(OutputLayout, NeverOverlapsItself) {
  for (const Layout layout : {Layout::expanded, Layout::constant, Layout::strided}) {
    const Call call = make_call({.query_axes = {2, 3}, .layouts = {.query = layout}});
    EXPECT_TRUE(run_operator(call).output.is_non_overlapping_and_dense()) << name_of(layout);
  }
}

}  // namespace
}  // namespace attnops::test
