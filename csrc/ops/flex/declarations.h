#pragma once

#include "ops/common/samples.h"
#include "ops/sequence/declarations.h"
#include "program/source.h"

// Attention under a user's functions. It is a call on sequences with programs and block lists
// beside it, and leaves to that family all that the two share.
namespace attnops::ops::flex {

constexpr std::string_view kName = "flex_attention";

// clang-format off

/// The functions are programs' texts, or empty. The rows from kv_num_blocks to mask_keys are a
/// BlockMask's, whose seq_lengths are the last two.
#define ATTNOPS_FLEX_CALL(ROW) \
  ROW(at::Tensor,            query,              {},    Input) \
  ROW(at::Tensor,            key,                {},    Input) \
  ROW(at::Tensor,            value,              {},    Input) \
  ROW(std::string,           score_mod,          {},    Scalar) \
  ROW(Tensors,               score_tensors,      {},    Captured) \
  ROW(std::string,           mask_mod,           {},    Scalar) \
  ROW(Tensors,               mask_tensors,       {},    Consulted) \
  ROW(at::Tensor,            kv_num_blocks,      {},    Integers) \
  ROW(at::Tensor,            kv_indices,         {},    Integers) \
  ROW(at::Tensor,            full_kv_num_blocks, {},    Integers) \
  ROW(at::Tensor,            full_kv_indices,    {},    Integers) \
  ROW(std::vector<int64_t>,  block_size,         {},    Scalar) \
  ROW(c10::SymInt,           mask_queries,       0,     Scalar) \
  ROW(c10::SymInt,           mask_keys,          0,     Scalar) \
  ROW(at::Tensor,            seed,               {},    Seed) \
  ROW(double,                dropout_p,          0,     Scalar) \
  ROW(std::optional<double>, scale,              {},    Scalar) \
  ROW(bool,                  enable_gqa,         false, Scalar)

#define ATTNOPS_FLEX_RESULTS(ROW) \
  ROW(at::Tensor, out,        {}, Result) \
  ROW(at::Tensor, lse,        {}, Result) \
  ROW(at::Tensor, max_scores, {}, Result) \
  ROW(at::Tensor, softmax,    {}, Result)

#define ATTNOPS_FLEX_BACKWARD(ROW) \
  ROW(at::Tensor, out,          {}, Result) \
  ROW(at::Tensor, softmax,      {}, Result) \
  ROW(at::Tensor, out_gradient, {}, ResultGradient) \
  ROW(at::Tensor, lse_gradient, {}, ResultGradient) \
  ROW(Wanted,     wanted,       {}, Scalar)

// clang-format on

struct Call {
  ATTNOPS_RECORD(Call, ATTNOPS_FLEX_CALL)

  std::string_view name() const { return kName; }
  size_t result_count() const { return 2; }
  /// Captured tensors keep their dtypes, which are part of a function's meaning.
  void cast_for_autocast(c10::DeviceType device);

  /// The call without its functions and its lists.
  sequence::Call plain() const;
};

/// Query, key and value. The captured tensors follow them among the inputs.
constexpr size_t kPlainInputs = 3;

struct Results {
  ATTNOPS_RECORD(Results, ATTNOPS_FLEX_RESULTS)
};

struct Backward {
  Call call;
  ATTNOPS_RECORD(Backward, ATTNOPS_FLEX_BACKWARD)
};

struct Shapes : sequence::Shapes {
  program::Source score, mask;
};

/// The gradients of query, key and value are shaped as in sequence::Family.
struct Family : FamilyDefaults {
  using Call = flex::Call;
  using Results = flex::Results;
  using Backward = flex::Backward;
  static constexpr const char* kForward = "_flex_attention";
  static constexpr const char* kBackward = "_flex_attention_backward";

  // validate.cpp
  static Shapes validate(const Call& call);
  // kernels.cpp
  static Results allocate_results(const Call& call, const Shapes& shapes, bool keeps_all);
  static Tensors allocate_gradients(const Backward& backward, const Shapes& shapes);
  static void fill_absent_gradients(Backward& backward);
  static void fit_gradients(const Call& call, Tensors& gradients);
  static void spread_input(const Call& call, at::Tensor& input, const at::Tensor& gradient);
  static void run_forward(const Call& call, const Shapes& shapes, const Results& results,
                          CudaCall* gpu);
  static void run_backward(const Backward& backward, const Shapes& shapes, Tensors& gradients,
                           CudaCall* gpu);
  // formula.cpp
  static Tensors formula(const Call& call);
  static Tensors traceable_formula(const Call& call);

  /// A function may read the number of the sample, so each of a vmap's gets a call of its own.
  static std::optional<Folding> plan_fold(const Samples&, Call&, const Wanted&) { return {}; }
};

void check_block_size(std::string_view op, at::IntArrayRef block_size);

}  // namespace attnops::ops::flex

extern template struct attnops::ops::Dispatch<attnops::ops::flex::Family>;
