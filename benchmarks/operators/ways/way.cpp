#include "operators/ways/way.h"

#include <ATen/ops/constant_pad_nd.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "attnops/attention.h"

namespace attnops::bench {
namespace {

AttentionOptions options_of(const Problem& problem, const Inputs& inputs) {
  return AttentionOptions()
      .attn_mask(inputs.mask)
      .dropout_p(problem.dropout)
      .is_causal(problem.causal)
      .enable_gqa(problem.key_heads.has_value())
      .score(name_of(problem.score))
      .score_weight(inputs.score_weight)
      .softcap(problem.softcap)
      .window_left(problem.window)
      .window_right(problem.window)
      .align_end(problem.align_end)
      .relative_bias(inputs.relative_bias)
      .alibi_slopes(inputs.alibi_slopes);
}

std::function<at::Tensor()> our_forward(const Problem& problem, const Inputs& inputs) {
  AttentionOptions options = options_of(problem, inputs);
  const std::vector<at::Tensor>& operands = inputs.operands;
  if (problem.op == Operator::Merge) {
    return [operands] {
      return std::get<0>(merge_attention({operands[0], operands[1]}, {operands[2], operands[3]}));
    };
  }
  if (problem.op == Operator::Packed) {
    const at::Tensor starts = at::constant_pad_nd(inputs.lengths.cumsum(0), {1, 0});
    const int64_t longest = *std::max_element(problem.lengths.begin(), problem.lengths.end());
    return [=] {
      return attention_packed(operands[0], operands[1], operands[2], starts, starts, longest,
                              longest, options);
    };
  }
  options.query_lengths(inputs.lengths).key_lengths(inputs.lengths);
  if (problem.returns_weights()) {
    const bool average_heads = problem.op == Operator::AveragedWeights;
    return [=] { return attention_weights(operands[0], operands[1], options, average_heads); };
  }
  return [=] { return attention(operands[0], operands[1], operands[2], options); };
}

}  // namespace

std::vector<at::Tensor> Way::run() const {
  const bool train = grad_output.defined();
  const c10::AutoGradMode grad_mode(train);
  const at::Tensor result = forward();
  if (!train) {
    return {result};
  }
  std::vector<at::Tensor> results = torch::autograd::grad({result}, leaves, {grad_output});
  if (finish_last_gradient) {
    results.back() = finish_last_gradient(results.back());
  }
  results.insert(results.begin(), result.detach());
  return results;
}

Way our_way(const Problem& problem, const Inputs& inputs) {
  const bool packed = problem.op == Operator::Packed;
  const Inputs ours = packed ? pack_sequences(problem, inputs) : inputs;
  return {.name = "attnops",
          .forward = our_forward(problem, ours),
          .leaves = leaves_of(ours.operands, {ours.mask, ours.score_weight, ours.relative_bias}),
          .grad_output = ours.grad_output,
          .packed = packed};
}

std::vector<at::Tensor> leaves_of(std::vector<at::Tensor> operands, at::TensorList optional) {
  for (const at::Tensor& tensor : optional) {
    if (tensor.defined() && tensor.requires_grad()) {
      operands.push_back(tensor);
    }
  }
  return operands;
}

}  // namespace attnops::bench
