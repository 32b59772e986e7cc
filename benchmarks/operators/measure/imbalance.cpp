#include "operators/measure/imbalance.h"

#include <stdexcept>

#include "cpu/aten_runtime.h"
#include "cpu/schedule.h"

namespace attnops::bench {
namespace {

/// All that a schedule reads. It points into `problem`.
core::Problem scheduled_part(const Problem& problem) {
  const Shape& shape = problem.shape;
  core::Problem part;
  part.batch_shape.sizes[part.batch_shape.axes++] = part.batches = shape.batch;
  part.heads = shape.heads;
  part.queries = shape.queries;
  part.keys = shape.keys;
  part.depth = part.value_depth = shape.head_size;
  part.group = shape.heads / problem.key_head_count();
  part.window.left = problem.window.value_or(core::kUnbounded);
  part.window.right = problem.causal ? 0 : part.window.left;
  part.window.align_end = problem.align_end;
  if (!problem.lengths.empty()) {
    part.query_lengths = part.key_lengths = {problem.lengths.data(), 1, true};
  }
  return part;
}

core::Gradients learned_gradients(const Problem& problem) {
  const Shape& shape = problem.shape;
  core::Gradients gradients;
  if (problem.mask == Mask::Learned) {
    static std::byte never_read;
    gradients.mask.first = {&never_read, core::DType::Float32, shape.keys, 1};
    gradients.mask.head_stride = shape.queries * shape.keys;
    gradients.mask_elements = shape.heads * gradients.mask.head_stride;
  }
  if (problem.score == Score::Additive) {
    gradients.score_weight_elements = shape.heads * shape.head_size;
  }
  if (problem.relative_reach) {
    gradients.relative_bias_elements = shape.heads * (2 * *problem.relative_reach + 1);
  }
  return gradients;
}

/// Each chunk goes to the thread that is free first, and starts once its queue is free too.
double end_of(const cpu::Schedule& schedule, double& total_cost) {
  std::vector<double> threads(schedule.threads);
  std::vector<double> queues(schedule.queues);
  for (int64_t chunk = 0; chunk < schedule.chunks(); ++chunk) {
    double& time = *std::ranges::min_element(threads);
    time = queues.empty() ? time : std::max(time, queues[schedule.queue_of(chunk)]);
    for (int64_t task = schedule.chunk_bounds[chunk]; task < schedule.chunk_bounds[chunk + 1];
         ++task) {
      time += schedule.tasks[task].cost;
      total_cost += schedule.tasks[task].cost;
    }
    if (!queues.empty()) {
      queues[schedule.queue_of(chunk)] = time;
    }
  }
  return std::ranges::max(threads);
}

}  // namespace

double busiest_over_mean(const Problem& problem, bool backward) {
  if (problem.op != Operator::Attention && problem.op != Operator::Packed) {
    throw std::invalid_argument("--scaling covers attention and attention_packed alone");
  }
  const core::Problem part = scheduled_part(problem);
  const cpu::Tiling tiling = cpu::choose_tiling(part, backward);
  const std::vector<cpu::Schedule> waves =
      backward ? cpu::schedule_backward(part, learned_gradients(problem), tiling).waves
               : std::vector{cpu::schedule_forward(part, tiling.block_rows)};
  double end = 0;
  double total_cost = 0;
  for (const cpu::Schedule& wave : waves) {
    end += end_of(wave, total_cost);
  }
  return end * static_cast<double>(cpu::available_threads()) / total_cost;
}

}  // namespace attnops::bench
