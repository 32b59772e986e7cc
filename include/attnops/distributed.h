#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "attnops/export.h"
#include "attnops/options.h"

// Needs a LibTorch with distributed support. docs/reference/distributed.md gives the full rules.
namespace attnops::distributed {

/// Where the ranks' slices lie in the whole sequence.
enum class Layout : uint8_t {
  /// One after another, in rank order. Under a window, ranks talk only to those within reach.
  kContiguous,
  /// The first n / 2 rows of each slice of n come in rank order, and then the rest in reverse rank
  /// order. It gives every rank the same work under a causal mask.
  kZigzag,
};

/// The positions that `rank` holds when `length` tokens are shared evenly, as int64 on the CPU.
ATTNOPS_API at::Tensor slice_positions(int64_t length, int64_t rank, int64_t ranks,
                                       Layout layout = Layout::kContiguous);

/// This rank's slice of attention over the ranks' joined slices, which may differ in length.
/// query (B, Hq, L, D), key (B, Hk, S, D), value (B, Hv, S, Dv) -> (B, Hq, L, Dv).
///
/// Every rank must call it, and its backward pass, with the same options. It takes no attn_mask and
/// no lengths. The gradients of score_weight and relative_bias cover this rank's queries alone.
ATTNOPS_API at::Tensor ring_attention(const at::Tensor& query, const at::Tensor& key,
                                      const at::Tensor& value,
                                      const c10::intrusive_ptr<c10d::ProcessGroup>& group,
                                      const AttentionOptions& options = {},
                                      Layout layout = Layout::kContiguous);

}  // namespace attnops::distributed
