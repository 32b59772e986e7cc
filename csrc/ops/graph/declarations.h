#pragma once

#include "core/graph.h"
#include "ops/common/family.h"

// Attention over the edges of a graph.
namespace attnops::ops::graph {

constexpr double kUsualSlope = 0.2;

// clang-format off

/// A call without a value is for the weights. A new row goes last, and its default must change no
/// result.
#define ATTNOPS_GRAPH_CALL(ROW) \
  ROW(at::Tensor,            query,          {},          Input) \
  ROW(at::Tensor,            key,            {},          Input) \
  ROW(at::Tensor,            value,          {},          Input) \
  ROW(at::Tensor,            edge_bias,      {},          Learned) \
  ROW(at::Tensor,            edge_key,       {},          Input) \
  ROW(at::Tensor,            edge_value,     {},          Input) \
  ROW(at::Tensor,            score_weight,   {},          Learned) \
  ROW(at::Tensor,            edge_index,     {},          Integers) \
  ROW(at::Tensor,            seed,           {},          Seed) \
  ROW(double,                dropout_p,      0,           Scalar) \
  ROW(std::optional<double>, scale,          {},          Scalar) \
  ROW(bool,                  enable_gqa,     false,       Scalar) \
  ROW(std::string,           score,          "dot",       Scalar) \
  ROW(std::optional<double>, softcap,        {},          Scalar) \
  ROW(double,                negative_slope, kUsualSlope, Scalar)

/// `weights` are core::GraphProblem's.
#define ATTNOPS_GRAPH_RESULTS(ROW) \
  ROW(at::Tensor, out,     {}, Result) \
  ROW(at::Tensor, weights, {}, Result)

#define ATTNOPS_GRAPH_BACKWARD(ROW) \
  ROW(at::Tensor, weights,      {}, Result) \
  ROW(at::Tensor, out_gradient, {}, ResultGradient) \
  ROW(Wanted,     wanted,       {}, Scalar)

// clang-format on

struct Call {
  ATTNOPS_RECORD(Call, ATTNOPS_GRAPH_CALL)

  std::string_view name() const {
    return is_weights() ? "graph_attention_weights" : "graph_attention";
  }
  size_t result_count() const { return 1; }

  bool is_weights() const { return !value.defined(); }
  c10::SymInt heads() const { return query.sym_size(1); }
  c10::SymInt edges() const { return edge_index.sym_size(1); }
  /// For a validated call.
  core::EdgeScore score_kind() const;
};

struct Results {
  ATTNOPS_RECORD(Results, ATTNOPS_GRAPH_RESULTS)
};

struct Backward {
  Call call;
  ATTNOPS_RECORD(Backward, ATTNOPS_GRAPH_BACKWARD)
};

/// That of `out`.
using Shapes = c10::SymDimVector;

struct Family : FamilyDefaults {
  using Call = graph::Call;
  using Results = graph::Results;
  using Backward = graph::Backward;
  static constexpr const char* kForward = "_graph_attention";
  static constexpr const char* kBackward = "_graph_attention_backward";

  // validate.cpp
  static Shapes validate(const Call& call);
  // kernels.cpp
  static Results allocate_results(const Call& call, const Shapes& shapes, bool keeps_all);
  static Tensors allocate_gradients(const Backward& backward, const Shapes& shapes);
  static void run_forward(const Call& call, const Shapes& shapes, const Results& results,
                          CudaCall* gpu);
  static void run_backward(const Backward& backward, const Shapes& shapes, Tensors& gradients,
                           CudaCall* gpu);
  // formula.cpp
  static Tensors formula(const Call& call);
  static Tensors traceable_formula(Call call);
  // vmap.cpp
  static std::optional<Folding> plan_fold(const Samples& samples, Call& call, const Wanted& wanted);
};

}  // namespace attnops::ops::graph

extern template struct attnops::ops::Dispatch<attnops::ops::graph::Family>;
