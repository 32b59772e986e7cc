// merge_attention: a softmax over the parts' lses gives each part's share of a row.
#include <cstring>

#include "core/softmax_state.h"
#include "cuda/kernels/row_kernels.h"
#include "cuda/kernels/warp_per_row.h"

namespace attnops::cuda {
namespace {

/// Carries views to the device as a kernel's arguments, which a CUDA graph keeps. It would not
/// keep the source of a copy from the host.
struct WriteViews {
  static constexpr int kThreads = kWarpSize;
  static constexpr bool kNeedsAmpere = false;
  static constexpr int kCapacity = 8;

  core::Attended views[kCapacity];
  int64_t count;
  core::Attended* target;

  ATTNOPS_DEVICE static void run(const WriteViews& job, int64_t) {
    if (thread_index() < job.count) {
      store_global(job.target + thread_index(), job.views[thread_index()]);
    }
  }
};

const core::Attended* to_device(Device& device, const core::Attended* views, int64_t count) {
  auto* table = reinterpret_cast<core::Attended*>(device.allocate(count * sizeof(core::Attended)));
  for (int64_t first = 0; first < count; first += WriteViews::kCapacity) {
    WriteViews job{{}, lesser<int64_t>(WriteViews::kCapacity, count - first), table + first};
    std::memcpy(job.views, views + first, job.count * sizeof *views);
    launch<WriteViews>(device, 1, 0, job);
  }
  return table;
}

struct MergeJob {
  core::MergeProblem problem;
  core::Attended result;  // or its gradient
  const core::Attended* part_gradients;
};

template <class T>
class MergeRow {
 public:
  ATTNOPS_DEVICE MergeRow(const core::MergeProblem& problem, const RowPlace& place)
      : problem_(problem), place_(place) {
    for (int64_t n = 0; n < problem.part_count; ++n) {
      state.max = std::fmax(state.max, lse_of(n));
    }
    for (int64_t n = 0; n < problem.part_count; ++n) {
      state.sum += std::exp(lse_of(n) - state.shift());
    }
  }

  ATTNOPS_DEVICE core::Slice of(const core::View& view) const {
    return view.slice(problem_.batch_shape, place_.batch, place_.head).from(place_.row);
  }

  ATTNOPS_DEVICE T share(int64_t n) const {
    return std::exp(lse_of(n) - state.shift()) * state.inverse_sum();
  }

  core::SoftmaxState<T> state;

 private:
  ATTNOPS_DEVICE T lse_of(int64_t n) const {
    return load_global<T>(of(problem_.parts[n].lse).data);
  }

  const core::MergeProblem& problem_;
  RowPlace place_;
};

/// A part with no share is skipped, whatever it holds.
template <class T>
struct Merge {
  ATTNOPS_DEVICE static void run(const MergeJob& job, const RowPlace& place) {
    const core::MergeProblem& problem = job.problem;
    const MergeRow<T> row(problem, place);
    for_own_columns(problem.value_depth, [&](int64_t column) {
      T sum = 0;
      for (int64_t n = 0; n < problem.part_count; ++n) {
        if (const T share = row.share(n); share != 0) {
          sum = std::fma(share, load_column<T>(row.of(problem.parts[n].out), column), sum);
        }
      }
      store_column(row.of(job.result.out), column, sum);
    });
    if (lane_index() == 0) {
      store_global(row.of(job.result.lse).data, row.state.lse());
    }
  }
};

template <class T>
struct MergeBackward {
  ATTNOPS_DEVICE static void run(const MergeJob& job, const RowPlace& place) {
    const core::MergeProblem& problem = job.problem;
    const MergeRow<T> row(problem, place);
    const core::Slice gradient = row.of(job.result.out);
    const auto share_gradient = [&](int64_t n) {
      return dot_across_warp<T>(gradient, row.of(problem.parts[n].out), problem.value_depth);
    };
    T mean = 0;
    for (int64_t n = 0; n < problem.part_count; ++n) {
      if (const T share = row.share(n); share != 0) {
        mean = std::fma(share, share_gradient(n), mean);
      }
    }
    const T lse_gradient = load_global<T>(row.of(job.result.lse).data);
    for (int64_t n = 0; n < problem.part_count; ++n) {
      const T share = row.share(n);
      const core::Slice out = row.of(job.part_gradients[n].out);
      for_own_columns(problem.value_depth, [&](int64_t column) {
        store_column(out, column, share == 0 ? 0 : share * load_column<T>(gradient, column));
      });
      const T result = share == 0 ? 0 : share * (share_gradient(n) - mean + lse_gradient);
      if (lane_index() == 0) {
        store_global(row.of(job.part_gradients[n].lse).data, result);
      }
    }
  }
};

template <template <class> class Pass>
void launch_merge(Device& device, MergeJob job) {
  core::MergeProblem& problem = job.problem;
  problem.parts = to_device(device, problem.parts, problem.part_count);
  launch_rows<Pass>(device, job.result.lse.first.dtype,
                    RowJob<MergeJob>{job, problem.batches, problem.heads, problem.queries});
}

}  // namespace

void merge(Device& device, const core::MergeProblem& problem, const core::Attended& result) {
  launch_merge<Merge>(device, {problem, result, nullptr});
}

void merge_backward(Device& device, const core::MergeProblem& problem,
                    const core::Attended& result_gradient, const core::Attended* part_gradients) {
  launch_merge<MergeBackward>(
      device, {problem, result_gradient, to_device(device, part_gradients, problem.part_count)});
}

}  // namespace attnops::cuda
