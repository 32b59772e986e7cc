#include "support/device.h"

#include <torch/csrc/autograd/custom_function.h>

namespace attnops::test {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Hides a tensor from autograd.
struct Untracked {
  at::Tensor tensor;
};

struct StandIn : torch::autograd::Function<StandIn> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& original,
                            const Untracked& copy) {
    context->saved_data["device"] = original.device();
    context->set_materialize_grads(false);
    return copy.tensor.variable_data();
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {copy_to(context->saved_data["device"].toDevice(), gradients[0]), at::Tensor()};
  }
};

}  // namespace

at::Tensor stand_in_for(const at::Tensor& original, const at::Tensor& copy) {
  return StandIn::apply(original, Untracked{copy});
}

at::Tensor copy_to(at::Device device, const at::Tensor& tensor) {
  if (!tensor.defined() || (tensor.device() == device && !always_copies)) {
    return tensor;
  }
  const at::Tensor storage = tensor.new_empty({0}).set_(tensor.storage());
  return stand_in_for(tensor,
                      storage.to(device, storage.dtype(), false, /*copy=*/true)
                          .as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset()));
}

}  // namespace attnops::test
