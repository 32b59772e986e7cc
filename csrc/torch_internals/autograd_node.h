#pragma once

#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/functions/utils.h>

// Adds an operator's results to autograd's graph. torch::autograd::Function::apply does that too,
// but refuses to under torch.func. This builds the same node, so compiled autograd still takes it.
namespace attnops::torch_internals {

/// A rule has `static variable_list backward(AutogradContext*, const variable_list& given)`, which
/// gets a gradient for each result, and returns one for each input. Any of them may be undefined.
struct BackwardRule {
  static constexpr bool is_traceable = false;  // NOLINT(readability-identifier-naming): PyTorch's
};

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
void add_node(at::TensorList inputs, at::TensorList results, const Save& save) {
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

/// For a context's saved_data: a list of values of any types, which compiled autograd looks into.
inline c10::impl::GenericList mixed_list() {
  return c10::impl::GenericList(c10::AnyType::get());
}

}  // namespace attnops::torch_internals
