#pragma once

#include <string_view>

#include "core/graph.h"
#include "core/merge_problem.h"
#include "core/problem.h"
#include "cpu/dropout_problem.h"
#include "cpu/linear_problem.h"

namespace attnops::cpu {

/// The entry points of one instruction set's build of cpu/kernels.
struct Kernels {
  void (*forward)(const core::Problem&, const core::Results&);
  void (*backward)(const core::Problem&, const core::Results&, const core::Gradients&);
  void (*merge)(const core::MergeProblem&, const core::Attended& result);
  void (*merge_backward)(const core::MergeProblem&, const core::Attended& result_gradient,
                         const core::Attended* part_gradients);
  /// These two throw EdgeOutOfRange.
  void (*graph_forward)(const core::GraphProblem&);
  void (*graph_backward)(const core::GraphProblem&, const core::GraphGradients&);
  /// Needs at least one element.
  void (*drop_out)(const DropoutProblem&);
  PackedMatrix (*pack_matrix)(const float* weight, int64_t outputs, int64_t inputs, Precision);
  /// Needs at least one row, and matrices that this same path has packed.
  void (*linear)(const LinearProblem&);
  void (*normalize)(const NormProblem&);
  /// It throws core::ProgramFault, as `forward` does.
  void (*survey_blocks)(const core::BlockSurvey&);
};

struct Path {
  std::string_view name;
  const Kernels* kernels;
};

/// The widest path that both this CPU and ATen's choice (ATEN_CPU_CAPABILITY) allow.
const Path& current_path();

bool is_made_by_intel();

/// Whether the CPU has a dot product of unsigned and signed bytes, in vectors of this size.
bool multiplies_bytes(int vector_bytes);

/// For tests: switches to a path, such as "portable" or "avx2". False if the CPU lacks it.
bool use_path(std::string_view name);

}  // namespace attnops::cpu
