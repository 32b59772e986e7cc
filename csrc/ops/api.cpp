// The functions of attnops/attention.h.
#include <torch/version.h>

#include "attnops/attention.h"
#include "cpu/paths.h"
#include "ops/check.h"
#include "ops/cuda_call.h"
#include "ops/direct.h"

namespace attnops {
namespace {

ops::ForwardOutputs dispatch(const ops::Operator& op, ops::Takers taker, ops::Call call) {
  ops::refuse_options_of_others(call, taker);
  if (ops::is_plain_cpu_call(call)) {
    return ops::attend(call);
  }
  torch::jit::Stack stack;
  op.signature.push(stack, call);
  for (size_t n = 0; n < stack.size(); ++n) {
    const c10::Argument& argument = op.handle.schema().arguments()[n];
    ATTNOPS_CHECK(call.op, !stack[n].isNone() || argument.default_value(),
                  "{} must be a tensor, got an undefined one", argument.name());
  }
  op.handle.callBoxed(stack);
  return {stack[0].toTensor(), call.has_lse() ? stack[1].toTensor() : at::Tensor(), {}};
}

}  // namespace

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionOptions& options) {
  static const ops::Operator op("attnops::attention");
  return dispatch(op, ops::kAttention, ops::call_with("attention", query, key, value, options)).out;
}

std::tuple<at::Tensor, at::Tensor> attention_with_lse(const at::Tensor& query,
                                                      const at::Tensor& key,
                                                      const at::Tensor& value,
                                                      const AttentionOptions& options) {
  static const ops::Operator op("attnops::attention_with_lse");
  const ops::ForwardOutputs results = dispatch(
      op, ops::kAttention, ops::call_with("attention_with_lse", query, key, value, options));
  return {results.out, results.lse};
}

at::Tensor attention_weights(const at::Tensor& query, const at::Tensor& key,
                             const AttentionOptions& options, bool average_heads) {
  static const ops::Operator op("attnops::attention_weights");
  ops::Call call = ops::call_with("attention_weights", query, key, {}, options);
  call.average_heads = average_heads;
  return dispatch(op, ops::kWeights, std::move(call)).out;
}

at::Tensor attention_packed(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const at::Tensor& cu_seqlens_q, const at::Tensor& cu_seqlens_k,
                            int64_t max_seqlen_q, int64_t max_seqlen_k,
                            const AttentionOptions& options) {
  static const ops::Operator op("attnops::attention_packed");
  ops::Call call = ops::call_with("attention_packed", query, key, value, options);
  call.cu_seqlens_q = cu_seqlens_q;
  call.cu_seqlens_k = cu_seqlens_k;
  call.max_seqlen_q = max_seqlen_q;
  call.max_seqlen_k = max_seqlen_k;
  return dispatch(op, ops::kPacked, std::move(call)).out;
}

std::tuple<at::Tensor, at::Tensor> merge_attention(at::TensorList outputs, at::TensorList lses) {
  static const auto op =
      ops::find_operator("attnops::merge_attention").typed<decltype(merge_attention)>();
  return op.call(outputs, lses);
}

std::string build_info() {
  return fmt::format("attnops {}\nLibTorch {}\nCPU path: {}\nCUDA architectures: {}",
                     ATTNOPS_VERSION, TORCH_VERSION, cpu::current_path().name,
                     ops::cuda_architectures());
}

}  // namespace attnops
