#pragma once

#include "cuda/arguments.h"

// The passes around the tiled kernels. Each reads its tensors once or twice.
namespace attnops::cuda {

/// Writes the result from split_sums and split_states.
void join_splits(const Device& device, const Arguments& arguments);

/// Fills `terms` from the saved softmax states. A baseline is out . d out, which equals the
/// weighted mean of the weights' gradients, minus lse's gradient.
void prepare_terms(const Device& device, const Arguments& arguments);

/// The queries or keys of a cosine score, and a tensor with as many rows and `heads` heads.
struct UnitRows {
  core::Problem problem;
  bool are_keys = false;
  core::View result;
  int64_t heads = 0;
};

/// result = x / max(norm(x), kMinCosineNorm)
void normalize(const Device& device, const UnitRows& rows);
/// Turns `result` from the gradient of those unit vectors into that of x.
void unnormalize_gradient(const Device& device, const UnitRows& rows);

/// total[e] = the sum over c of copies[c * elements + e], in order.
struct Copies {
  const void* copies = nullptr;
  int64_t count = 0;
  int64_t elements = 0;
  void* total = nullptr;
  bool copies_are_double = false;
  bool total_is_double = false;
};

void sum_copies(const Device& device, const Copies& copies);

void assert_rules(Device& device, const IndexRule& first, const IndexRule& second);

void clear(const Device& device, void* memory, int64_t bytes);

void merge(Device& device, const core::MergeProblem& problem, const core::Attended& result);
void merge_backward(Device& device, const core::MergeProblem& problem,
                    const core::Attended& result_gradient, const core::Attended* part_gradients);

}  // namespace attnops::cuda
