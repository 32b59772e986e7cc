// Stands in for scaled_dot_product_attention, above autograd.
#include "attnops/attention.h"
#include "cuda/device.h"
#include "switch/routing.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/native_attention.h"

namespace attnops::switching {
namespace {

/// The kernel that this replaces serves every device and layout.
bool is_ordinary(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_cpu() || tensor.is_cuda()) && !tensor.is_nested() &&
         tensor.layout() == at::kStrided && !tensor.is_quantized();
}

/// A compiler, an exporter or a tensor subclass must see PyTorch's operators. Ours would stay in
/// its graph, and in its cache on disk, after the switch is off.
bool is_traced(const sequence::Call& call) {
  bool found = torch_internals::has_dispatch_mode();
  ops::for_each_tensor(call, [&](const ops::Declaration&, const at::Tensor& tensor) {
    found |= tensor.defined() && tensor.key_set().has(c10::DispatchKey::Python);
  });
  return found;
}

/// Activation checkpointing runs a call again, perhaps after the switch has moved. Both runs must
/// save the same tensors and draw the same dropout mask, so both take PyTorch's route.
bool may_be_checkpointed() {
  return torch_internals::is_in_custom_function() || torch_internals::has_saved_tensor_hooks() ||
         torch_internals::is_in_backward_pass();
}

std::optional<at::Tensor> mask_of(const sequence::Call& call) {
  return call.attn_mask.defined() ? std::optional(call.attn_mask) : std::nullopt;
}

/// Whether PyTorch gives this call, which it accepts, to its fused CPU operator.
bool is_fused_on_cpu(const sequence::Call& call) {
  const auto is_empty = [](const at::Tensor& tensor) {
    return TORCH_GUARD_OR_FALSE(tensor.sym_numel().sym_eq(0));
  };
  return call.query.is_cpu() && !is_empty(call.query) && !is_empty(call.key) &&
         !is_empty(call.value) &&
         torch_internals::native_sdpa_fuses(call.query, call.key, call.value, mask_of(call),
                                            call.dropout_p, call.is_causal, call.scale,
                                            call.enable_gqa);
}

Route route_of(const sequence::Call& call) {
  const bool is_cuda = call.query.is_cuda();
  if (is_cuda && !takes_cuda()) {
    return Route::Cuda;
  }
  if (is_pinned(is_cuda)) {
    return Route::Pinned;
  }
  if (is_traced(call)) {
    return Route::Traced;
  }
  if (may_be_checkpointed()) {
    return Route::Checkpointed;
  }
  // Whether a mask may come with is_causal depends on PyTorch's release and back end.
  const bool is_supported =
      is_covered(call) && !(call.is_causal && call.attn_mask.defined()) &&
      (!is_cuda || std::max(call.query.size(-1), call.value.size(-1)) <= cuda::kMaxHeadSize);
  return is_supported ? Route::Taken : Route::Unsupported;
}

at::Tensor sdpa(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                const std::optional<at::Tensor>& attn_mask, double dropout_p, bool is_causal,
                std::optional<double> scale, bool enable_gqa) {
  const auto native = [&] {
    return torch_internals::native_sdpa(query, key, value, attn_mask, dropout_p, is_causal, scale,
                                        enable_gqa);
  };
  if (!is_ordinary(query) || !is_ordinary(key) || !is_ordinary(value) ||
      (attn_mask && attn_mask->defined() && !is_ordinary(*attn_mask))) {
    return native();
  }
  auto options = AttentionOptions()
                     .attn_mask(attn_mask.value_or(at::Tensor()))
                     .dropout_p(dropout_p)
                     .is_causal(is_causal)
                     .scale(scale)
                     .enable_gqa(enable_gqa);
  const sequence::Call call = sequence::call_with(query, key, value, options);
  const Route route = route_of(call);
  if (route != Route::Taken) {
    at::Tensor out = native();
    // Otherwise fused_cpu.cpp has had its turn, and has counted the call.
    if (!is_fused_on_cpu(call)) {
      count(route);
    }
    return out;
  }
  count(route);
  // PyTorch's unfused route saves neither the mask nor the output, and its fused one saves a copy
  // of a bool mask. So the caller may change those before the backward pass.
  const bool saves = at::GradMode::is_enabled() && !query.is_cuda() &&
                     (query.requires_grad() || key.requires_grad() || value.requires_grad() ||
                      (call.attn_mask.defined() && call.attn_mask.requires_grad()));
  const bool is_unfused = saves && !is_fused_on_cpu(call);
  if (const at::Tensor& mask = call.attn_mask; saves && mask.defined() && !mask.requires_grad() &&
                                               (is_unfused || !mask.is_floating_point())) {
    options.attn_mask(without_repeats(mask).clone());
  }
  at::Tensor out = attention(query, key, value, options);
  if (is_unfused) {
    return out.clone(at::MemoryFormat::Contiguous);
  }
  // The caller may count on PyTorch's layout: the query's where it fuses, and else contiguous.
  return out.is_contiguous() || query.is_cuda() || is_fused_on_cpu(call) ? out : out.contiguous();
}

}  // namespace

void register_sdpa(torch::Library& library) {
  library.impl("scaled_dot_product_attention",
               torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(sdpa)));
}

}  // namespace attnops::switching
