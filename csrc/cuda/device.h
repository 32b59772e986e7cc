#pragma once

#include <cstddef>
#include <cstdint>

#include "core/block_lists.h"
#include "core/graph.h"
#include "core/merge_problem.h"
#include "core/problem.h"

// The CUDA back end as the operators see it. No call waits for the device or reads its memory.
namespace attnops::cuda {

/// Wide heads are computed in slices, each of which repeats the scores.
constexpr int64_t kMaxHeadSize = 2048;
/// Bins are numbered in 32 bits.
constexpr int64_t kMaxRelativeRadius = int64_t{1} << 29;
/// Of one sample's grid. Its tiles, with their padding, are numbered in 32 bits.
constexpr int64_t kMaxPixels = int64_t{1} << 27;

/// The values that a plan may hold at once. They take local memory in every thread.
constexpr int32_t kMaxPlanSlots = 128;

struct Limits {
  int capability = 0;  // of the code that runs: 80 is sm_80
  int multiprocessors = 0;
  int shared_bytes = 0;  // for one block
  int64_t grid_blocks = 0;
  /// What private copies of the bias gradients may take. One copy is always made.
  int64_t copy_bytes = int64_t{64} << 20;
};

/// A device and a stream, for the length of one operator call.
class Device {
 public:
  virtual ~Device() = default;

  /// Memory that serves the work queued until this object is destroyed. It is 16-byte aligned.
  virtual std::byte* allocate(int64_t bytes) = 0;

  Limits limits;
  void* stream = nullptr;
};

/// Integers that only the device can read, and the rule that they must obey.
struct IndexRule {
  core::Lengths values;
  int64_t count = 0;
  int64_t most = 0;  // and the least is 0
  /// For cumulative lengths, which also start at 0 and never fall. Negative for others.
  int64_t most_rise = -1;
  char message[192] = {};
};

struct Kernels {
  /// Fails a device-side assertion where a rule is broken, so that no later kernel runs. The others
  /// count on that, and check no index.
  void (*assert_rules)(Device&, const IndexRule& first, const IndexRule& second);
  void (*forward)(Device&, const core::Problem&, const core::Results&);
  void (*backward)(Device&, const core::Problem&, const core::Results&, const core::Gradients&);
  void (*merge)(Device&, const core::MergeProblem&, const core::Attended& result);
  void (*merge_backward)(Device&, const core::MergeProblem&, const core::Attended& result_gradient,
                         const core::Attended* part_gradients);
  void (*graph_forward)(Device&, const core::GraphProblem&, const core::EdgeGroups& by_query);
  void (*graph_backward)(Device&, const core::GraphProblem&, const core::GraphGradients&,
                         const core::EdgeGroups& by_query, const core::EdgeGroups& by_key);
  /// These two fail a device-side assertion at a bad list or a fault, as `forward` does at a fault.
  void (*enter_lists)(Device&, const core::BlockLists&);
  void (*survey_blocks)(Device&, const core::BlockSurvey&);
};

extern const Kernels kKernels;

/// The architecture that the current device's kernels were compiled for.
int compiled_capability();

}  // namespace attnops::cuda
