#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <array>
#include <optional>
#include <string>

#include "attnops/options.h"

namespace attnops::ops {

/// The arguments of any of the four attention operators. It is also the argument list of the
/// private operators behind them, so no layer spells that list out. Undefined tensors are None.
struct Call {
  std::string op;  // the public operator's name
  at::Tensor query, key, value, attn_mask, score_weight, relative_bias;
  at::Tensor alibi_slopes, query_lengths, key_lengths, cu_seqlens_q, cu_seqlens_k, seed;
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale;
  bool enable_gqa = false;
  std::string score = "dot";
  std::optional<double> softcap;
  std::optional<int64_t> window_left, window_right;
  bool align_end = false;
  c10::SymInt query_offset = 0;
  c10::SymInt max_seqlen_q = 0;
  c10::SymInt max_seqlen_k = 0;
  bool average_heads = false;

  bool is_weights() const { return op == "attention_weights"; }
  bool is_packed() const { return op == "attention_packed"; }
  bool has_lse() const { return op == "attention_with_lse"; }
};

/// The inputs that can receive a gradient. Lists of gradients follow this order.
constexpr std::array kDifferentiable = {&Call::query,        &Call::key,
                                        &Call::value,        &Call::attn_mask,
                                        &Call::score_weight, &Call::relative_bias};
using WantedGradients = std::array<bool, kDifferentiable.size()>;

/// Calls visit(name, field) for each field of a Call or a const Call.
template <class Self, class Visit>
void for_each_field(Self& call, const Visit& visit) {
#define ATTNOPS_FIELD(name) visit(std::string_view(#name), call.name)
  ATTNOPS_FIELD(op);
  ATTNOPS_FIELD(query);
  ATTNOPS_FIELD(key);
  ATTNOPS_FIELD(value);
  ATTNOPS_FIELD(attn_mask);
  ATTNOPS_FIELD(score_weight);
  ATTNOPS_FIELD(relative_bias);
  ATTNOPS_FIELD(alibi_slopes);
  ATTNOPS_FIELD(query_lengths);
  ATTNOPS_FIELD(key_lengths);
  ATTNOPS_FIELD(cu_seqlens_q);
  ATTNOPS_FIELD(cu_seqlens_k);
  ATTNOPS_FIELD(seed);
  ATTNOPS_FIELD(dropout_p);
  ATTNOPS_FIELD(is_causal);
  ATTNOPS_FIELD(scale);
  ATTNOPS_FIELD(enable_gqa);
  ATTNOPS_FIELD(score);
  ATTNOPS_FIELD(softcap);
  ATTNOPS_FIELD(window_left);
  ATTNOPS_FIELD(window_right);
  ATTNOPS_FIELD(align_end);
  ATTNOPS_FIELD(query_offset);
  ATTNOPS_FIELD(max_seqlen_q);
  ATTNOPS_FIELD(max_seqlen_k);
  ATTNOPS_FIELD(average_heads);
#undef ATTNOPS_FIELD
}

/// Calls visit(name, tensor) for each tensor field, defined or not.
template <class Self, class Visit>
void for_each_tensor(Self& call, const Visit& visit) {
  for_each_field(call, [&]<class Field>(std::string_view name, Field& field) {
    if constexpr (std::is_same_v<std::remove_const_t<Field>, at::Tensor>) {
      visit(name, field);
    }
  });
}

Call call_with(const char* op, const at::Tensor& query, const at::Tensor& key,
               const at::Tensor& value, const AttentionOptions& options);

/// The public `attention`'s arguments, as its schema spells them.
std::string attention_arguments();

/// "str op, Tensor? query, ...": all the fields, for a private operator's schema.
std::string call_schema();

/// All the fields, in order.
void push_call(torch::jit::Stack& stack, const Call& call);
Call pop_call(torch::jit::Stack& stack);

/// The fields that a public operator's schema names. Any other that is set is an error.
void push_public_call(torch::jit::Stack& stack, const c10::FunctionSchema& schema,
                      const Call& call);
Call pop_public_call(torch::jit::Stack& stack, const c10::FunctionSchema& schema);

}  // namespace attnops::ops
