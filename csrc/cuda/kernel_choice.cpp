// Which kernels a call takes.
#include <algorithm>

#include "cuda/kernels/graph_kernels.h"
#include "cuda/kernels/plan_kernels.h"
#include "cuda/kernels/row_kernels.h"
#include "cuda/plan.h"

namespace attnops::cuda {
namespace {

using core::DType;

/// The 16-bit engines keep their sums in the tensor cores, which cut each addition towards zero. So
/// a sum comes out low by about 6e-9 for each term, and a longer one would break the accuracy rule.
bool has_too_long_sums(const core::Problem& problem) {
  const int64_t most_terms = int64_t{1} << (problem.dtype() == DType::Float16 ? 19 : 22);
  const int64_t window = problem.window.left + problem.window.right + 1;
  return std::min(problem.keys, window) > most_terms ||
         std::min(problem.queries, window) * problem.group > most_terms;
}

KernelSet kernels_for(const Limits& limits, const core::Problem& problem) {
  const DType dtype = problem.dtype();
  const int64_t head_size = std::max(problem.depth, problem.value_depth);
  // Their engines copy all inputs to shared memory as they are.
  const bool suits_tensor_cores = limits.capability >= 80 &&
                                  problem.score != core::Score::Additive &&
                                  problem.key.first.dtype == dtype;
  const bool is_16_bit = dtype == DType::BFloat16 || dtype == DType::Float16;
  if (problem.programs) {
    return program_kernels(dtype);
  }
  if (problem.on_grid()) {
    if (suits_tensor_cores && is_16_bit && head_size <= kMaxTensorCoreGridHeadSize) {
      return tensor_core_grid_kernels();
    }
    return dtype == DType::Float64 ? general_double_grid_kernels() : general_float_grid_kernels();
  }
  if (suits_tensor_cores && is_16_bit && head_size <= kMaxTensorCoreHeadSize &&
      !has_too_long_sums(problem)) {
    return tensor_core_kernels(head_size);
  }
  if (suits_tensor_cores && dtype == DType::Float32 && head_size <= max_tf32_head_size(limits)) {
    return tf32_kernels(head_size);
  }
  return dtype == DType::Float64 ? general_double_kernels() : general_float_kernels();
}

void forward(Device& device, const core::Problem& problem, const core::Results& results) {
  run_forward(device, kernels_for(device.limits, problem), problem, results);
}

void backward(Device& device, const core::Problem& problem, const core::Results& results,
              const core::Gradients& gradients) {
  run_backward(device, kernels_for(device.limits, problem), problem, results, gradients);
}

}  // namespace

const Kernels kKernels = {assert_rules,  forward,        backward,    merge,        merge_backward,
                          graph_forward, graph_backward, enter_lists, survey_blocks};

}  // namespace attnops::cuda
