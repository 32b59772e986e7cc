#include "ops/direct.h"

#include <ATen/record_function.h>

namespace attnops::ops {
namespace {

using c10::DispatchKey;

bool has_only_plain_keys(c10::DispatchKeySet keys) {
  constexpr c10::DispatchKeySet kPlain{DispatchKey::CPU, DispatchKey::BackendSelect,
                                       DispatchKey::ADInplaceOrView, DispatchKey::AutogradCPU,
                                       DispatchKey::AutocastCPU};
  return (keys | kPlain) == kPlain;
}

bool is_plain(const at::Tensor& tensor) {
  return !tensor.defined() || has_only_plain_keys(tensor.key_set());
}

bool is_plain_thread() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return has_only_plain_keys(local.included_) && local.excluded_.has(DispatchKey::AutocastCPU) &&
         !at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
}

}  // namespace

bool is_plain_cpu_use(const at::Tensor& tensor) {
  return is_plain(tensor) && is_plain_thread();
}

bool is_plain_cpu_call(const Call& call) {
  bool plain = is_plain_thread();
  for_each_tensor(call, [&](const Declaration&, const at::Tensor& tensor) {
    plain = plain && is_plain(tensor);
  });
  return plain;
}

bool is_plain_cpu_call(const BackwardCall& backward) {
  return is_plain_cpu_call(backward.call) && is_plain(backward.out) && is_plain(backward.softmax) &&
         is_plain(backward.out_gradient) && is_plain(backward.lse_gradient);
}

ForwardOutputs attend(Call& call) {
  refuse_gradients_of_fixed(call);
  draw_seed(call);
  return is_plain_cpu_call(call) ? forward_with_autograd(call, /*keeps_all=*/false)
                                 : call_forward(call);
}

}  // namespace attnops::ops
