#pragma once

#include "ops/common/family.h"

// Joins results over disjoint sets of keys. The forward operator is the public one.
namespace attnops::ops::merge {

// clang-format off
#define ATTNOPS_MERGE_CALL(ROW) \
  ROW(Tensors, outputs, {}, Input) \
  ROW(Tensors, lses,    {}, Learned)

#define ATTNOPS_MERGE_RESULTS(ROW) \
  ROW(at::Tensor, out, {}, Result) \
  ROW(at::Tensor, lse, {}, Result)

#define ATTNOPS_MERGE_BACKWARD(ROW) \
  ROW(at::Tensor, out_gradient, {}, ResultGradient) \
  ROW(at::Tensor, lse_gradient, {}, ResultGradient)
// clang-format on

struct Call {
  ATTNOPS_RECORD(Call, ATTNOPS_MERGE_CALL)

  std::string_view name() const { return "merge_attention"; }
  size_t result_count() const { return 2; }
  void cast_for_autocast(c10::DeviceType device);
};

struct Results {
  ATTNOPS_RECORD(Results, ATTNOPS_MERGE_RESULTS)
};

struct Backward {
  Call call;
  ATTNOPS_RECORD(Backward, ATTNOPS_MERGE_BACKWARD)
  Wanted wanted = {};  // no argument: the operator gives every gradient
};

/// Every tensor is shaped as one of the first part's two.
struct Shapes {};

struct Family : FamilyDefaults {
  using Call = merge::Call;
  using Results = merge::Results;
  using Backward = merge::Backward;
  static constexpr const char* kForward = "merge_attention";
  static constexpr const char* kBackward = "_merge_attention_backward";

  // validate.cpp
  static Shapes validate(const Call& call);
  // kernels.cpp
  static Results allocate_results(const Call& call, const Shapes& shapes, bool keeps_all);
  static Tensors allocate_gradients(const Backward& backward, const Shapes& shapes);
  static void fill_absent_gradients(Backward& backward);
  static void run_forward(const Call& call, const Shapes& shapes, const Results& results,
                          CudaCall* gpu);
  static void run_backward(const Backward& backward, const Shapes& shapes, Tensors& gradients,
                           CudaCall* gpu);
  // formula.cpp
  static Tensors formula(const Call& call);
  static Tensors traceable_formula(const Call& call) { return formula(call); }
  // vmap.cpp
  static std::optional<Folding> plan_fold(const Samples& samples, Call& call, const Wanted& wanted);

  /// The formula takes little more memory than the parts do.
  static bool has_derivative(const Backward&) { return false; }
};

}  // namespace attnops::ops::merge

extern template struct attnops::ops::Dispatch<attnops::ops::merge::Family>;
