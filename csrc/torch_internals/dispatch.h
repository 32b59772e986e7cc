#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

// The dispatcher's state on this thread, which only c10::impl shows.
namespace attnops::torch_internals {

/// Autocast is off for every device while this lives. The public switch, set_autocast_enabled,
/// takes one device, and would stay off after an exception.
class WithoutAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

inline bool is_autograd_excluded() {
  return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

/// Whether a TorchDispatchMode is active, as one is while a compiler or an exporter traces.
inline bool has_dispatch_mode() {
  return c10::impl::dispatch_mode_enabled();
}

inline bool has_only_plain_keys(c10::DispatchKeySet keys) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain{DispatchKey::CPU, DispatchKey::BackendSelect,
                                       DispatchKey::ADInplaceOrView, DispatchKey::AutogradCPU,
                                       DispatchKey::AutocastCPU};
  return (keys | kPlain) == kPlain;
}

/// Whether it is undefined, or a dense CPU tensor that no subclass or transform has a part in.
inline bool is_plain_cpu_tensor(const at::Tensor& tensor) {
  return !tensor.defined() || has_only_plain_keys(tensor.key_set());
}

/// Whether no mode, transform, tracer or autocast is active.
inline bool is_untransformed_thread() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return has_only_plain_keys(local.included_) && local.excluded_.has(c10::DispatchKey::AutocastCPU);
}

/// Whether no profiler is active either.
inline bool is_plain_thread() {
  return is_untransformed_thread() && !at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
}

}  // namespace attnops::torch_internals
