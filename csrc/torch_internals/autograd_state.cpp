#include "torch_internals/autograd_state.h"

#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

namespace attnops::torch_internals {

// Only that and inference mode turn forward mode off.
bool is_in_custom_function() {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  return !state.get_fw_grad_mode() && !state.get_inference_mode();
}

bool has_saved_tensor_hooks() {
  return !at::SavedTensorDefaultHooks::get_tls_state().stack.empty();
}

bool is_in_backward_pass() {
  return torch::autograd::get_current_graph_task_id() != -1;
}

bool is_in_compiled_backward() {
  const auto node = torch::autograd::get_current_node();
  return node && node->name().starts_with("Compiled");
}

}  // namespace attnops::torch_internals
