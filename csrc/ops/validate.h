#pragma once

#include "core/problem.h"
#include "ops/call.h"

namespace attnops::ops {

class CudaCall;

/// The sizes of a call after broadcasting. They may be symbolic.
struct Shapes {
  c10::SymDimVector batch;  // empty for packed inputs; on a grid, its axes too
  bool has_head_axis = false;
  bool packed = false;
  bool on_grid = false;
  c10::SymInt heads, key_heads, value_heads;
  c10::SymInt groups;         // runs of query heads that share their key and value heads
  c10::SymInt queries, keys;  // for packed inputs, the tokens; on a grid, 1
  c10::SymInt depth, value_depth;

  /// (batch..., heads, rows, columns), or (rows, heads, columns) if packed. A grid has no rows.
  c10::SymDimVector sizes(const c10::SymInt& head_count, const c10::SymInt& rows,
                          const c10::SymInt& columns) const;
};

/// Checks all that can be checked without reading a tensor.
Shapes validate(const Call& call);

/// For the routes that have no schema to keep another operator's options out.
void refuse_options_of_others(const Call& call, Takers taker);

/// Above autograd, since the tensors below it no longer require gradients.
void refuse_gradients_of_fixed(const Call& call);

/// Checks the values of lengths and cumulative lengths, on the CPU.
void validate_lengths(const Call& call, const core::Problem& problem);

/// Checks the CUDA kernels' limits, and has the device check the lengths, which takes no wait.
void validate_for_cuda(const Call& call, const core::Problem& problem, CudaCall& gpu);

/// Checks merge_attention's arguments.
void validate_merge(at::TensorList outputs, at::TensorList lses);

/// For a validated call.
core::Score score_of(const Call& call);
double scale_of(const Call& call, int64_t depth);
core::Window window_of(const Call& call);

inline at::ScalarType accumulation_type(at::ScalarType dtype) {
  return dtype == at::kDouble ? at::kDouble : at::kFloat;
}

}  // namespace attnops::ops
