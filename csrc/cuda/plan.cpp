// The launch plan: the grids on which a call's kernels run, and their scratch memory.
#include "cuda/plan.h"

#include <algorithm>
#include <numbers>

#include "core/baseline.h"
#include "core/dropout.h"
#include "core/range.h"
#include "cuda/grid_plan.h"
#include "cuda/kernels/plan_kernels.h"
#include "cuda/kernels/row_kernels.h"
#include "cuda/kernels/shown_regions.h"
#include "cuda/waves.h"

namespace attnops::cuda {
namespace {

using core::ceil_div;
using core::DType;
using core::Problem;
using core::View;

DType sum_type(const Problem& problem) {
  return problem.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// A dense tensor with a row for each query or key of each head.
View allocate_rows(Device& device, const Problem& problem, bool are_keys, int64_t heads,
                   int64_t columns, DType dtype) {
  const int64_t padded = are_keys ? problem.keys : problem.queries;
  const int64_t tokens = are_keys ? problem.key_tokens : problem.query_tokens;
  View view{{nullptr, dtype, columns, 1}, (problem.packed() ? tokens : padded) * columns};
  int64_t elements = heads * view.head_stride;
  for (int axis = problem.batch_shape.axes - 1; axis >= 0; --axis) {
    view.batch_strides[axis] = elements;
    elements *= problem.batch_shape.sizes[axis];
  }
  view.first.data = device.allocate(elements << core::size_shift(dtype));
  return view;
}

Operand operand_of(const View& view, int64_t width) {
  const int64_t size = int64_t{1} << core::size_shift(view.first.dtype);
  int64_t offsets = view.head_stride | view.first.row_stride | width;
  for (const int64_t stride : view.batch_strides) {
    offsets |= stride;
  }
  const bool is_aligned = width > 0 && view.first.column_stride == 1 && offsets * size % 16 == 0 &&
                          reinterpret_cast<uintptr_t>(view.first.data) % 16 == 0;
  return {
      view.head_stride * size,
      view.first.row_stride * size,
      view.first.column_stride * size,
      static_cast<int32_t>(width),
      view.first.dtype,
      is_aligned,
      {view.batch_strides[1] * size, view.batch_strides[2] * size, view.batch_strides[3] * size}};
}

template <class T>
Constants<T> constants_of(const Problem& problem, bool scales_scores) {
  const double unit = scales_scores ? 1 : problem.scale;
  return {static_cast<T>(problem.scale),
          static_cast<T>(unit),
          static_cast<T>(unit * std::numbers::log2e),
          static_cast<T>(problem.softcap),
          static_cast<T>(problem.softcap > 0 ? 1 / problem.softcap : 0),
          static_cast<T>(core::dropout_gain(problem.dropout_p))};
}

/// A cosine is the dot product of unit vectors.
Problem with_unit_vectors(Device& device, const Problem& problem) {
  const auto units = [&](bool are_keys, int64_t heads) {
    const View result =
        allocate_rows(device, problem, are_keys, heads, problem.depth, problem.dtype());
    normalize(device, {problem, are_keys, result, heads});
    return result;
  };
  Problem dots = problem;
  dots.query = units(false, problem.heads);
  dots.key = units(true, problem.heads / problem.heads_per_key_head);
  return dots;
}

Arguments arguments_of(Device& device, const Problem& given, const core::Results& results) {
  Arguments arguments;
  const Problem& problem = arguments.problem =
      given.score == core::Score::Cosine ? with_unit_vectors(device, given) : given;
  core::Programs& programs = arguments.problem.programs;
  for (core::Plan* plan : {&programs.score, &programs.mask, &programs.derivative}) {
    *plan = upload(device, *plan);
  }
  arguments.results = results;
  arguments.query = operand_of(problem.query, problem.depth);
  arguments.key = operand_of(problem.key, problem.depth);
  arguments.value = operand_of(problem.value, problem.value_depth);

  const bool has_biases = problem.relative_bias || problem.alibi_slopes || problem.programs ||
                          (problem.mask && problem.mask.first.dtype != DType::Bool);
  arguments.has_softcap = problem.softcap > 0;
  // Only a positive scale keeps the order of the scores, and -inf as it is.
  const bool is_ordinary_scale = problem.scale > 1e-20 && problem.scale < 1e20;
  arguments.scales_scores = has_biases || arguments.has_softcap || !is_ordinary_scale;
  // The zeros that fill up a tile are harmless only in a dot product with no bias.
  arguments.checks_every_tile = has_biases || problem.mask || problem.on_grid() ||
                                results.is_weights || problem.score == core::Score::Additive;
  arguments.float_constants = constants_of<float>(problem, arguments.scales_scores);
  arguments.double_constants = constants_of<double>(problem, arguments.scales_scores);
  arguments.has_dropout = problem.dropout_p > 0;
  arguments.dropout_threshold = core::dropout_threshold(problem.dropout_p);
  arguments.has_plain_tiles = !arguments.checks_every_tile && !arguments.scales_scores &&
                              !arguments.has_dropout && arguments.query.is_aligned &&
                              arguments.key.is_aligned && arguments.value.is_aligned;
  return arguments;
}

int32_t slices_of(int64_t width, const TiledKernel& kernel) {
  return std::max<int64_t>(1, ceil_div(width, kernel.slice));
}

/// Splits the keys where the blocks would leave multiprocessors idle.
int32_t splits_for(const Limits& limits, const Problem& problem, int64_t blocks) {
  constexpr int64_t kBlocksPerMultiprocessor = 4;  // two rounds of the two that fit
  constexpr int64_t kLeastKeys = 256;
  const int64_t reach = problem.queries + problem.window.left + problem.window.right;
  return std::max<int64_t>(1, std::min(kBlocksPerMultiprocessor * limits.multiprocessors / blocks,
                                       std::min(problem.keys, reach) / kLeastKeys));
}

void attend(Device& device, const KernelSet& kernels, const Arguments& given) {
  // A grid has one forward kernel.
  Arguments arguments = in_tiles(given, kernels.forward);
  const Problem& problem = arguments.problem;
  // An additive score's weights may differ between heads, and so may block lists.
  arguments.heads_per_tile =
      problem.score == core::Score::Additive || problem.on_grid() || problem.programs.blocks
          ? 1
          : problem.group;
  const int64_t rows = problem.queries * arguments.heads_per_tile;
  const int64_t runs = problem.batches * (problem.heads / arguments.heads_per_tile);
  const bool has_few_rows =
      rows <= kernels.forward_of_few_rows.rows ||
      runs * ceil_div(rows, kernels.forward.rows) < device.limits.multiprocessors;
  const TiledKernel& kernel = has_few_rows ? kernels.forward_of_few_rows : kernels.forward;
  arguments.row_tiles = ceil_div(rows, kernel.rows);
  arguments.slices = slices_of(problem.value_depth, kernel);
  const int64_t blocks = runs * arguments.row_tiles * arguments.slices;
  arguments.splits = problem.on_grid() ? 1 : splits_for(device.limits, problem, blocks);
  if (arguments.splits > 1) {
    const auto for_each_split = [&](int64_t columns) {
      return allocate_rows(device, problem, false, problem.heads, arguments.splits * columns,
                           sum_type(problem));
    };
    arguments.split_sums = for_each_split(problem.value_depth);
    arguments.split_states = for_each_split(2);
  }
  arguments.shown = find_shown_regions(device, arguments, Owner::Queries, kernel.rows);
  kernel.launch(device, blocks * arguments.splits, arguments);
  if (arguments.splits > 1) {
    join_splits(device, arguments);
  }
}

void add_terms(Device& device, Arguments& arguments) {
  const Problem& problem = arguments.problem;
  arguments.terms = allocate_rows(device, problem, false, problem.heads, 4, sum_type(problem));
  prepare_terms(device, arguments);
}

}  // namespace

void run_forward(Device& device, const KernelSet& kernels, const Problem& problem,
                 const core::Results& results) {
  Arguments arguments = arguments_of(device, problem, results);
  attend(device, kernels, arguments);
  if (results.is_weights) {
    add_terms(device, arguments);
    const TiledKernel& kernel = kernels.weights;
    arguments.row_tiles = ceil_div(problem.queries, kernel.rows);
    const int64_t matrices = problem.batches * (results.average_heads ? 1 : problem.heads);
    const int64_t runs = ceil_div(problem.keys, weights_run(results, kernel.columns));
    kernel.launch(device, matrices * arguments.row_tiles * runs, arguments);
  }
}

void run_backward(Device& device, const KernelSet& kernels, const Problem& problem,
                  const core::Results& results, const core::Gradients& gradients) {
  Arguments arguments = arguments_of(device, problem, results);
  arguments.gradients = gradients;
  arguments.out_gradient = operand_of(gradients.out, problem.value_depth);
  arguments.has_plain_tiles &= arguments.out_gradient.is_aligned;
  const auto for_kernel = [&](const TiledKernel& kernel, Owner owner) {
    Arguments tiled = in_tiles(arguments, kernel);
    tiled.owns_keys = owner == Owner::Keys;
    tiled.shown = find_shown_regions(device, tiled, owner, kernel.rows);
    return tiled;
  };

  add_terms(device, arguments);
  arguments.corrects_every_baseline =
      results.is_weights || gradients.has_parameters() ||
      (kernels.is_precise && problem.on_grid() && window_keys(problem.neighborhood) <= kFewKeys);
  const auto correct_baselines = [&] {
    Arguments tiled = for_kernel(kernels.baselines, Owner::Queries);
    tiled.row_tiles = ceil_div(tiled.problem.queries, kernels.baselines.rows);
    kernels.baselines.launch(device, tiled.problem.batches * problem.heads * tiled.row_tiles,
                             tiled);
  };
  // A part of a ring lacks the other keys of its rows.
  if (!gradients.is_part && (arguments.corrects_every_baseline || kernels.is_precise)) {
    correct_baselines();
  }
  if (!gradients.is_part && !arguments.corrects_every_baseline && gradients.query &&
      core::rounds_output(problem.dtype())) {
    arguments.doubts = allocate_rows(device, problem, false, problem.heads, 1, DType::Float32);
  }
  if (gradients.query || gradients.has_parameters()) {
    const bool needs_columns = gradients.query || gradients.score_weight != nullptr;
    arguments.slices = needs_columns ? slices_of(problem.depth, kernels.query_gradient) : 1;
    Arguments tiled = for_kernel(kernels.query_gradient, Owner::Queries);
    run_in_waves(device, kernels.query_gradient, tiled);
    if (arguments.doubts) {
      arguments.redoes_doubts = tiled.redoes_doubts = true;
      correct_baselines();
      run_in_waves(device, kernels.query_gradient, tiled);
    }
  }
  if (gradients.key || gradients.value) {
    const TiledKernel& kernel = kernels.key_gradient;
    Arguments tiled = for_kernel(kernel, Owner::Keys);
    tiled.row_tiles = ceil_div(tiled.problem.keys, kernel.rows);
    tiled.slices = slices_of(
        std::max(gradients.key ? problem.depth : 0, gradients.value ? problem.value_depth : 0),
        kernel);
    kernel.launch(device, tiled.problem.batches * problem.groups() * tiled.slices * tiled.row_tiles,
                  tiled);
  }
  if (problem.score == core::Score::Cosine && gradients.query) {
    unnormalize_gradient(device, {problem, false, gradients.query, problem.heads});
  }
  if (problem.score == core::Score::Cosine && gradients.key) {
    unnormalize_gradient(device, {problem, true, gradients.key, problem.groups()});
  }
}

}  // namespace attnops::cuda
