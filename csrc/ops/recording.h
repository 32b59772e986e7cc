#pragma once

#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <algorithm>

#include "ops/derivatives.h"

// Adds an operator's results to autograd's graph. torch::autograd::Function::apply does that too,
// but refuses to under torch.func. This builds the same node, so compiled autograd still takes it.
namespace attnops::ops {

/// A rule has `static Tensors backward(AutogradContext*, const Tensors& given)`, which gets a
/// gradient for each result, and returns one for each input. Any of them may be undefined.
struct BackwardRule {
  static constexpr bool is_traceable = false;  // NOLINT(readability-identifier-naming): PyTorch's
};

/// What an autograd kernel must do with a call.
enum class Tracking : uint8_t {
  None,
  Backward,  // record a node
  Forward,   // compute by the formula, which carries the tangents
};

inline Tracking tracking_of(const at::Tensor& input) {
  if (!input.defined()) {
    return Tracking::None;
  }
  if (input._fw_grad(0).defined()) {
    return Tracking::Forward;
  }
  return input.requires_grad() && at::GradMode::is_enabled() ? Tracking::Backward : Tracking::None;
}

inline Tracking tracking_of(const Tensors& inputs) {
  Tracking tracking = Tracking::None;
  for (const at::Tensor& input : inputs) {
    tracking = std::max(tracking, tracking_of(input));
  }
  return tracking;
}

/// The kind of pointer that holds a node differs between releases of PyTorch.
template <class Node>
auto make_node() {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>();
  } else {
    return std::shared_ptr<Node>(new Node(), [](Node* node) { deleteNode(node); });
  }
}

/// The results must be new tensors. Inputs may be undefined. save(context) keeps what Rule needs.
template <class Rule, class Save>
void record(const Tensors& inputs, const Tensors& results, const Save& save) {
  const auto node = make_node<torch::autograd::CppNode<Rule>>();
  node->set_ctx_grad_fn(node);
  for (const at::Tensor& input : inputs) {
    node->is_variable_input_.push_back(input.defined());
    if (input.defined()) {
      node->input_info_.emplace_back(input);
      node->add_next_edge(torch::autograd::impl::gradient_edge(input));
    }
  }
  for (const at::Tensor& result : results) {
    torch::autograd::set_history(result, node);
    node->output_info_.emplace_back(result);
  }
  node->ctx_.set_materialize_grads(false);
  save(&node->ctx_);
  node->save_variables_to_ctx();
  if constexpr (requires { fire_node_creation_hooks(node); }) {
    fire_node_creation_hooks(node);
  }
}

/// The same for a backward operator, some of whose gradients are undefined. The context's "inputs"
/// gets the places of the others.
template <class Rule, class Save>
void record_gradients(const Tensors& inputs, at::TensorList gradients, const Save& save) {
  Tensors results;
  std::vector<int64_t> their_inputs;
  for (int64_t n = 0; n < std::ssize(gradients); ++n) {
    if (gradients[n].defined()) {
      results.push_back(gradients[n]);
      their_inputs.push_back(n);
    }
  }
  record<Rule>(inputs, results, [&](torch::autograd::AutogradContext* context) {
    save(context);
    context->saved_data["inputs"] = their_inputs;
  });
}

/// Which of a node's inputs need a gradient. Absent ones have no edge, and shift the later edges.
inline std::vector<bool> wanted_inputs(torch::autograd::AutogradContext* context,
                                       const Tensors& inputs) {
  std::vector<bool> wanted(inputs.size());
  size_t edge = 0;
  for (size_t n = 0; n < inputs.size(); ++n) {
    wanted[n] = inputs[n].defined() && context->needs_input_grad(edge++);
  }
  return wanted;
}

}  // namespace attnops::ops
