#pragma once

#include "cuda/basics.h"

namespace attnops::cuda {

struct RowPlace {
  int64_t batch, head, row;
};

template <class Given>
struct RowJob {
  Given given;
  int64_t batches, heads, rows;
};

template <class Pass>
struct WarpPerRow {
  static constexpr int kThreads = 128;
  static constexpr bool kNeedsAmpere = false;

  template <class Given>
  ATTNOPS_DEVICE static void run(const RowJob<Given>& job, int64_t block) {
    int64_t rest = block * (kThreads / kWarpSize) + warp_index();
    const int64_t row = take_digit(rest, job.rows);
    const int64_t head = take_digit(rest, job.heads);
    if (rest < job.batches) {
      Pass::run(job.given, RowPlace{rest, head, row});
    }
  }
};

/// Queues Pass<accumulation type>::run(job.given, place) on one warp for each row.
template <template <class> class Pass, class Given>
void launch_rows(const Device& device, core::DType dtype, const RowJob<Given>& job) {
  const int64_t blocks =
      core::ceil_div(job.batches * job.heads * job.rows, WarpPerRow<void>::kThreads / kWarpSize);
  if (dtype == core::DType::Float64) {
    launch<WarpPerRow<Pass<double>>>(device, blocks, 0, job);
  } else {
    launch<WarpPerRow<Pass<float>>>(device, blocks, 0, job);
  }
}

/// Calls visit(column) for this lane's share of the columns.
template <class Visit>
ATTNOPS_DEVICE void for_own_columns(int64_t width, const Visit& visit) {
  for (int64_t column = lane_index(); column < width; column += kWarpSize) {
    visit(column);
  }
}

/// Every lane gets the same bits.
template <class T>
ATTNOPS_DEVICE T dot_across_warp(const core::Slice& a, const core::Slice& b, int64_t width) {
  T sum = 0;
  for_own_columns(width, [&](int64_t column) {
    sum = std::fma(load_column<T>(a, column), load_column<T>(b, column), sum);
  });
  return sum_across<kWarpSize>(sum);
}

}  // namespace attnops::cuda
