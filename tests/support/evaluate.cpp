#include "support/evaluate.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <torch/csrc/autograd/autograd.h>

#include <utility>
#include <vector>

#include "attnops/attention.h"
#include "support/device.h"

namespace attnops::test {
namespace {

/// Tensors paired with their cotangents.
using Roots = std::vector<std::pair<at::Tensor, at::Tensor>>;
using Leaves = std::vector<std::pair<std::string, at::Tensor*>>;

/// One gradient for each leaf: zeros where the roots do not depend on it.
std::vector<at::Tensor> backpropagate(const Roots& roots, const Leaves& leaves, bool create_graph) {
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> cotangents;
  for (const auto& [output, cotangent] : roots) {
    if (cotangent.defined() && output.requires_grad()) {
      outputs.push_back(output);
      cotangents.push_back(cotangent);
    }
  }
  std::vector<at::Tensor> inputs;
  inputs.reserve(leaves.size());
  for (const auto& leaf : leaves) {
    inputs.push_back(*leaf.second);
  }
  std::vector<at::Tensor> gradients(inputs.size());
  if (!outputs.empty()) {
    gradients = torch::autograd::grad(outputs, inputs, cotangents, /*retain_graph=*/create_graph,
                                      create_graph, /*allow_unused=*/true);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) {
      gradients[i] = inputs[i].new_zeros(inputs[i].sizes());
    }
  }
  return gradients;
}

/// Irregular multiples of 1/16, which every dtype holds exactly.
at::Tensor projection_for(const at::Tensor& gradient, size_t input_index) {
  const at::Tensor angles = at::arange(gradient.numel(), at::kDouble).square();
  return angles.add(static_cast<double>(input_index))
      .cos()
      .mul(16)
      .round()
      .div(16)
      .view(gradient.sizes())
      .to(gradient.options());
}

void make_leaf(at::Tensor& tensor) {
  tensor = tensor.detach().requires_grad_();
}

Outputs call_operator(const Call& call) {
  switch (call.op) {
    case Operator::attention:
      return {attnops::attention(call.query, call.key, call.value, call.options), {}};
    case Operator::with_lse: {
      auto [output, lse] = attention_with_lse(call.query, call.key, call.value, call.options);
      return {output, lse};
    }
    case Operator::weights:
    case Operator::mean_weights:
      return {
          attention_weights(call.query, call.key, call.options, call.op == Operator::mean_weights),
          {}};
    case Operator::packed:
      break;
  }
  return {attention_packed(call.query, call.key, call.value, call.cu_seqlens_q, call.cu_seqlens_k,
                           call.max_seqlen_q, call.max_seqlen_k, call.options),
          {}};
}

at::Tensor sent(const at::Tensor& tensor) {
  return tensor.is_cpu() ? copy_to(tested_device, tensor) : tensor;
}

Outputs returned(const Outputs& outputs) {
  const auto back = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.is_meta() ? tensor : copy_to(at::kCPU, tensor);
  };
  return {back(outputs.output), back(outputs.lse)};
}

}  // namespace

Outputs run_operator(const Call& call) {
  if (call.options.dropout_p() > 0) {
    at::manual_seed(call.dropout_seed);
  }
  return returned(call_operator(map_tensors(call, sent)));
}

Outputs run_merge(const std::vector<Outputs>& parts) {
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> lses;
  for (const Outputs& part : parts) {
    outputs.push_back(sent(part.output));
    lses.push_back(sent(part.lse));
  }
  auto [output, lse] = merge_attention(outputs, lses);
  return returned({output, lse});
}

Results evaluate(Call call, const Forward& forward, Derivatives derivatives) {
  const bool is_twice = derivatives == Derivatives::second;
  const Leaves inputs = differentiated_inputs(call);
  Leaves second_inputs = inputs;
  if (is_twice && call.grad_output.defined()) {
    second_inputs.emplace_back("grad_output", &call.grad_output);
  }
  if (is_twice && call.grad_lse.defined()) {
    second_inputs.emplace_back("grad_lse", &call.grad_lse);
  }
  for (const auto& leaf : second_inputs) {
    make_leaf(*leaf.second);
  }

  const Outputs outputs = forward(call);
  Results results{{"output", outputs.output.detach()}};
  if (outputs.lse.defined()) {
    results["lse"] = outputs.lse.detach();
  }

  const std::vector<at::Tensor> gradients = backpropagate(
      {{outputs.output, call.grad_output}, {outputs.lse, call.grad_lse}}, inputs, is_twice);
  for (size_t i = 0; i < inputs.size(); ++i) {
    results["grad " + inputs[i].first] = gradients[i].detach();
  }

  if (is_twice) {
    Roots projected;
    for (size_t i = 0; i < inputs.size(); ++i) {
      projected.emplace_back(gradients[i], projection_for(gradients[i], i));
    }
    const std::vector<at::Tensor> seconds = backpropagate(projected, second_inputs, false);
    for (size_t i = 0; i < second_inputs.size(); ++i) {
      results["second " + second_inputs[i].first] = seconds[i];
    }
  }
  return results;
}

ThreadCount::ThreadCount(int threads) : previous_(at::get_num_threads()) {
  at::set_num_threads(threads);
}

ThreadCount::~ThreadCount() {
  at::set_num_threads(previous_);
}

}  // namespace attnops::test
