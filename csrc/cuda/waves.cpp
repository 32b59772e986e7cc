#include "cuda/waves.h"

#include <algorithm>

#include "core/range.h"
#include "cuda/kernels/row_kernels.h"

namespace attnops::cuda {
namespace {

/// More copies would take longer to sum than their blocks save.
constexpr int64_t kMostCopies = 1024;

/// A mask's broadcast axes are shared. With tables alone, all but the heads are. With
/// captured tensors, all are that some such tensor has no axis for.
Wave wave_of(const core::Problem& problem, const core::Gradients& gradients, int64_t row_tiles) {
  const core::View& mask = gradients.mask;
  const bool has_tables = gradients.relative_bias != nullptr || gradients.score_weight != nullptr;
  Wave wave;
  const core::CapturedGradients& captured = gradients.captured;
  const auto add_axis = [&](int64_t size, int64_t mask_stride, bool is_owned) {
    const bool is_shared = (captured && !is_owned) ||
                           (mask ? mask_stride == 0 : has_tables && wave.axes != Wave::kHeadAxis);
    (is_shared ? wave.sharers : wave.owners) *= size;
    wave.is_shared[wave.axes] = is_shared;
    wave.sizes[wave.axes++] = size;
  };
  add_axis(row_tiles, mask.first.row_stride, captured.owners.query);
  add_axis(problem.heads, mask.head_stride, captured.owners.head);
  if (problem.packed()) {
    add_axis(problem.batches, 0, captured.owners.batch);
  }
  for (int axis = problem.batch_shape.axes - 1; axis >= 0; --axis) {
    add_axis(problem.batch_shape.sizes[axis], mask.batch_strides[axis], captured.owners.batch);
  }
  return wave;
}

}  // namespace

void run_in_waves(Device& device, const TiledKernel& kernel, Arguments arguments) {
  const core::Problem& problem = arguments.problem;
  const core::Gradients& gradients = arguments.gradients;
  Wave& wave = arguments.wave =
      wave_of(problem, gradients, core::ceil_div(problem.queries, kernel.rows));
  const int64_t sharers = wave.sharers;

  // The elements that each sharer in a wave needs.
  const int64_t table_rows = wave.owners * (wave.is_shared[Wave::kHeadAxis] ? problem.heads : 1);
  const int64_t of_mask = gradients.mask ? gradients.mask_elements : 0;
  const int64_t of_relative_bias =
      gradients.relative_bias != nullptr ? table_rows * (2 * problem.relative_radius + 1) : 0;
  const int64_t of_score_weight =
      gradients.score_weight != nullptr ? table_rows * problem.depth : 0;
  const bool is_double = problem.dtype() == core::DType::Float64;
  const int64_t element_bytes = is_double ? sizeof(double) : sizeof(float);
  const core::CapturedGradients& captured = gradients.captured;
  const int64_t captured_bytes = captured.elements * int64_t{sizeof(double)};
  const int64_t copy_bytes =
      (of_mask + of_relative_bias + of_score_weight) * element_bytes + captured_bytes;
  const int64_t copies = core::clamp(device.limits.copy_bytes / std::max<int64_t>(1, copy_bytes), 1,
                                     std::min(sharers, kMostCopies));

  const auto zeroed_copies = [&](int64_t elements) -> void* {
    const int64_t bytes = copies * elements * element_bytes;
    std::byte* memory = bytes > 0 ? device.allocate(bytes) : nullptr;
    clear(device, memory, bytes);
    return memory;
  };
  wave.mask_copies = copies > 1 ? zeroed_copies(of_mask) : gradients.mask.first.data;
  wave.relative_bias_copies = zeroed_copies(of_relative_bias);
  wave.score_weight_copies = zeroed_copies(of_score_weight);
  wave.captured_copies = copies > 1
                             ? static_cast<double*>(zeroed_copies(captured_bytes / element_bytes))
                             : captured.sums;

  for (wave.first_sharer = 0; wave.first_sharer < sharers; wave.first_sharer += copies) {
    wave.sharers = std::min(copies, sharers - wave.first_sharer);
    kernel.launch(device, wave.owners * wave.sharers * arguments.slices, arguments);
  }

  // Where the heads share a table, each head's row is one more copy of it.
  const auto sum = [&](const void* memory, int64_t per_copy, void* total, int64_t elements,
                       bool total_is_double) {
    if (per_copy > 0) {
      sum_copies(device, {memory, copies * per_copy / elements, elements, total, is_double,
                          total_is_double});
    }
  };
  sum(wave.mask_copies, copies > 1 ? of_mask : 0, gradients.mask.first.data, of_mask, is_double);
  sum(wave.relative_bias_copies, of_relative_bias, gradients.relative_bias,
      gradients.relative_bias_elements, true);
  sum(wave.score_weight_copies, of_score_weight, gradients.score_weight,
      gradients.score_weight_elements, true);
  if (captured && copies > 1) {
    sum_copies(device,
               {wave.captured_copies, copies, captured.elements, captured.sums, true, true});
  }
}

}  // namespace attnops::cuda
