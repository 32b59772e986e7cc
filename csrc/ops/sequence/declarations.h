#pragma once

#include "attnops/options.h"
#include "core/problem.h"
#include "ops/common/family.h"

// Attention over sequences, padded or packed. The operators on grids and the ring use it too.
// docs/internals/operators.md lists the steps that add an option.
namespace attnops::ops::sequence {

// clang-format off

/// `op` is the public operator's name. grid/declarations.h has the layout of `neighborhood`. A new
/// row goes last, and its default must change no result.
#define ATTNOPS_SEQUENCE_CALL(ROW) \
  ROW(std::string,            op,            "attention", Scalar) \
  ROW(at::Tensor,             query,         {},          Input) \
  ROW(at::Tensor,             key,           {},          Input) \
  ROW(at::Tensor,             value,         {},          Input) \
  ROW(at::Tensor,             cu_seqlens_q,  {},          Integers) \
  ROW(at::Tensor,             cu_seqlens_k,  {},          Integers) \
  ROW(c10::SymInt,            max_seqlen_q,  0,           Scalar) \
  ROW(c10::SymInt,            max_seqlen_k,  0,           Scalar) \
  ROW(bool,                   average_heads, false,       Scalar) \
  ROW(at::Tensor,             seed,          {},          Seed) \
  ROW(std::vector<int64_t>,   neighborhood,  {},          Scalar) \
  ROW(at::Tensor,             key_mask,      {},          Bools) \
  ROW(at::Tensor,             attn_mask,     {},          Mask) \
  ROW(double,                 dropout_p,     0,           Scalar) \
  ROW(bool,                   is_causal,     false,       Scalar) \
  ROW(std::optional<double>,  scale,         {},          Scalar) \
  ROW(bool,                   enable_gqa,    false,       Scalar) \
  ROW(std::string,            score,         "dot",       Scalar) \
  ROW(at::Tensor,             score_weight,  {},          Learned) \
  ROW(std::optional<double>,  softcap,       {},          Scalar) \
  ROW(std::optional<int64_t>, window_left,   {},          Scalar) \
  ROW(std::optional<int64_t>, window_right,  {},          Scalar) \
  ROW(bool,                   align_end,     false,       Scalar) \
  ROW(at::Tensor,             relative_bias, {},          Learned) \
  ROW(at::Tensor,             alibi_slopes,  {},          Fixed) \
  ROW(c10::SymInt,            query_offset,  0,           Scalar) \
  ROW(at::Tensor,             query_lengths, {},          Integers) \
  ROW(at::Tensor,             key_lengths,   {},          Integers) \
  ROW(std::optional<std::string>, precision, {},          Scalar)

/// `lse` is empty unless the public operator returns it. `softmax` is (..., L, 2): each row's
/// core::SoftmaxState.
#define ATTNOPS_SEQUENCE_RESULTS(ROW) \
  ROW(at::Tensor, out,     {}, Result) \
  ROW(at::Tensor, lse,     {}, Result) \
  ROW(at::Tensor, softmax, {}, Result)

/// `lse_gradient` is optional. core::Gradients explains `is_part`.
#define ATTNOPS_SEQUENCE_BACKWARD(ROW) \
  ROW(at::Tensor, out,          {},    Result) \
  ROW(at::Tensor, softmax,      {},    Result) \
  ROW(at::Tensor, out_gradient, {},    ResultGradient) \
  ROW(at::Tensor, lse_gradient, {},    ResultGradient) \
  ROW(Wanted,     wanted,       {},    Scalar) \
  ROW(bool,       is_part,      false, Scalar)

// clang-format on

struct Call {
  ATTNOPS_RECORD(Call, ATTNOPS_SEQUENCE_CALL)

  std::string_view name() const { return op; }
  size_t result_count() const { return has_lse() ? 2 : 1; }

  bool is_weights() const { return op == "attention_weights"; }
  bool is_packed() const { return op.starts_with("attention_packed"); }
  bool has_lse() const { return op.ends_with("_with_lse"); }
  bool on_grid() const { return op.starts_with("neighborhood"); }
  /// From the end, in the inputs and the output.
  int64_t head_axis() const { return is_packed() || on_grid() ? -2 : -3; }
};

struct Results {
  ATTNOPS_RECORD(Results, ATTNOPS_SEQUENCE_RESULTS)
};

struct Backward {
  Call call;
  ATTNOPS_RECORD(Backward, ATTNOPS_SEQUENCE_BACKWARD)
};

/// The sizes of a call after broadcasting. They may be symbolic.
struct Shapes {
  c10::SymDimVector batch;  // empty for packed inputs; on a grid, its axes too
  bool has_head_axis = false;
  bool packed = false;
  bool on_grid = false;
  c10::SymInt heads, key_heads, value_heads;
  c10::SymInt groups;         // runs of query heads that share their key and value heads
  c10::SymInt queries, keys;  // for packed inputs, the tokens; on a grid, 1
  c10::SymInt depth, value_depth;

  /// (batch..., heads, rows, columns), or (rows, heads, columns) if packed. A grid has no rows.
  c10::SymDimVector sizes(const c10::SymInt& head_count, const c10::SymInt& rows,
                          const c10::SymInt& columns) const;
};

/// The backward operator's gradient for query has every broadcast axis, and those for key and value
/// have a head per group too. The others are in core::Gradients' types.
struct Family : FamilyDefaults {
  using Call = sequence::Call;
  using Results = sequence::Results;
  using Backward = sequence::Backward;
  static constexpr const char* kForward = "_attention";
  static constexpr const char* kBackward = "_attention_backward";

  // validate.cpp
  static Shapes validate(const Call& call);
  static void check_above_autograd(const Call& call);
  static void check_differentiable(const Call& call);
  // results.cpp
  static Results allocate_results(const Call& call, const Shapes& shapes, bool keeps_all);
  static Tensors allocate_gradients(const Backward& backward, const Shapes& shapes);
  static void fill_absent_gradients(Backward& backward);
  static void fit_gradients(const Call& call, Tensors& gradients);
  static void spread_input(const Call& call, at::Tensor& input, const at::Tensor& gradient);
  // kernels.cpp
  static void run_forward(const Call& call, const Shapes& shapes, const Results& results,
                          CudaCall* gpu);
  static void run_backward(const Backward& backward, const Shapes& shapes, Tensors& gradients,
                           CudaCall* gpu);
  // formula.cpp
  static Tensors formula(const Call& call);
  static Tensors traceable_formula(const Call& call);
  // vmap.cpp
  static std::optional<Folding> plan_fold(const Samples& samples, Call& call, const Wanted& wanted);

  static bool has_derivative(const Backward& backward) { return !backward.is_part; }
};

using Dispatch = ops::Dispatch<Family>;
using TensorMember = at::Tensor Call::*;

Call call_with(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
               const AttentionOptions& options);

/// The shape of a result's `out`, and that of an input's gradient.
c10::SymDimVector out_sizes(const Call& call, const Shapes& shapes);
c10::SymDimVector gradient_sizes(const Call& call, const Shapes& shapes, TensorMember input);

/// Checks the values of lengths and cumulative lengths, on the CPU.
void validate_lengths(const Call& call, const core::Problem& problem);

/// Checks the CUDA kernels' limits, and has the device check the lengths, which takes no wait.
void validate_for_cuda(const Call& call, const core::Problem& problem, CudaCall& gpu);

/// For a validated call.
core::Score score_of(const Call& call);
core::Window window_of(const Call& call);

}  // namespace attnops::ops::sequence

extern template struct attnops::ops::Dispatch<attnops::ops::sequence::Family>;
