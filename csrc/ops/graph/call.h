#pragma once

#include <ATen/core/stack.h>

#include <array>

#include "core/graph.h"
#include "ops/call.h"
#include "ops/derivatives.h"

// A call of either public operator on graphs, and the two private operators that serve both.
namespace attnops::ops::graph {

/// The tensors, in the private operators' order. Those before kEdgeIndex have gradients.
enum Input : uint8_t {
  kQuery,
  kKey,
  kValue,
  kEdgeBias,
  kEdgeKey,
  kEdgeValue,
  kScoreWeight,
  kEdgeIndex,
  kSeed,
  kInputs
};
constexpr size_t kLearnedInputs = kEdgeIndex;
constexpr double kUsualSlope = 0.2;

constexpr std::array<std::string_view, kInputs> kInputNames = {
    "query",      "key",          "value",      "edge_bias", "edge_key",
    "edge_value", "score_weight", "edge_index", "seed"};
constexpr std::array<Role, kInputs> kInputRoles = {Role::Input,   Role::Input,    Role::Input,
                                                   Role::Learned, Role::Input,    Role::Input,
                                                   Role::Learned, Role::Integers, Role::Seed};

struct GraphCall {
  Tensors tensors = Tensors(kInputs);
  double dropout_p = 0;
  std::optional<double> scale;
  bool enable_gqa = false;
  std::string score = "dot";
  std::optional<double> softcap;
  double negative_slope = kUsualSlope;

  const at::Tensor& operator[](Input input) const { return tensors[input]; }
  bool is_weights() const { return !tensors[kValue].defined(); }
  const char* op() const { return is_weights() ? "graph_attention_weights" : "graph_attention"; }
  c10::SymInt heads() const { return tensors[kQuery].sym_size(1); }
  c10::SymInt edges() const { return tensors[kEdgeIndex].sym_size(1); }
  /// For a validated call.
  core::EdgeScore score_kind() const;
  double scale_value() const;

  void push_to(torch::jit::Stack& stack) const;
  static GraphCall pop_from(torch::jit::Stack& stack);
};

using Wanted = std::array<bool, kLearnedInputs>;

struct GraphBackwardCall {
  at::Tensor out_gradient, weights;
  Wanted wanted{};
  GraphCall call;

  static GraphBackwardCall pop_from(torch::jit::Stack& stack);
};

/// {out, weights}. The weights are core::GraphProblem's.
Tensors dispatch_forward(const GraphCall& call);
/// One for each of `wanted`, shaped as its input or undefined.
Tensors dispatch_backward(const GraphBackwardCall& backward);
void push_defined(torch::jit::Stack& stack, const Tensors& gradients);

/// Checks all that can be checked without reading a tensor, and gives the result's shape.
c10::SymDimVector validate_call(const GraphCall& call);

/// The result in plain operators, with a copy for each edge. Without a seed, dropout draws a mask
/// of its own.
at::Tensor edge_formula(const GraphCall& call);

}  // namespace attnops::ops::graph
