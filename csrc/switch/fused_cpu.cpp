// Stands in for the fused CPU operator to which PyTorch decomposes scaled_dot_product_attention.
// Compiled and exported graphs hold that operator, so they follow the switch as they run. Its
// results are PyTorch's in shape, layout and meaning, so either side's backward pass can follow.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/nan_to_num.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/stack.h>

#include "attnops/attention.h"
#include "ops/sequence/declarations.h"
#include "switch/routing.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/native_attention.h"

namespace attnops::switching {
namespace {

using at::Tensor;

AttentionOptions fused_options(const std::optional<Tensor>& attn_mask, bool is_causal,
                               std::optional<double> scale) {
  return AttentionOptions()
      .attn_mask(attn_mask.value_or(Tensor()))
      .is_causal(is_causal)
      .scale(scale)
      .enable_gqa(true);
}

/// The operator has no broadcasting, dropout or bool mask.
bool is_covered_fused(const sequence::Call& call, double dropout_p) {
  const Tensor& mask = call.attn_mask;
  return dropout_p == 0 && call.query.dim() == 4 && call.key.dim() == 4 &&
         call.key.sizes() == call.value.sizes() && call.key.size(0) == call.query.size(0) &&
         (!mask.defined() || (mask.is_floating_point() && (mask.dim() == 2 || mask.dim() == 4))) &&
         is_covered(call);
}

/// (B, H, L), stored as (B, L, H). A spare element marks it as ours for the backward pass, so that
/// a call which went to PyTorch stays there. A wrong guess would cost only time.
Tensor as_native_lse(const Tensor& lse) {
  const int64_t heads = lse.size(1);
  Tensor native =
      lse.new_empty({lse.numel() + 1}).as_strided(lse.sizes(), {lse.size(2) * heads, 1, heads});
  // PyTorch has 0 for a query that sees no key.
  return at::nan_to_num_out(native, lse, NAN, INFINITY, 0);
}

/// A compiled graph may copy the lse, and holds no pinned call that we could know of.
bool follows_our_forward(const Tensor& lse) {
  return lse.storage().nbytes() == lse.nbytes() + lse.itemsize() ||
         (torch_internals::is_in_compiled_backward() && !is_pinned(/*is_cuda=*/false));
}

std::tuple<Tensor, Tensor> fused_forward(const Tensor& query, const Tensor& key,
                                         const Tensor& value, double dropout_p, bool is_causal,
                                         const std::optional<Tensor>& attn_mask,
                                         std::optional<double> scale) {
  const AttentionOptions options = fused_options(attn_mask, is_causal, scale);
  const bool pinned = is_pinned(/*is_cuda=*/false);
  if (pinned || !is_covered_fused(sequence::call_with(query, key, value, options), dropout_p)) {
    count(pinned ? Route::Pinned : Route::Unsupported);
    return torch_internals::native_fused_cpu(query, key, value, dropout_p, is_causal, attn_mask,
                                             scale);
  }
  const torch_internals::WithoutAutocast no_autocast;
  auto [out, lse] = attention_with_lse(query, key, value, options);
  count(Route::Taken);
  if (out.strides() != query.strides()) {
    const Tensor native = at::empty_like(query);
    out = native.strides() == out.strides() ? out : native.copy_(out);
  }
  return {out, as_native_lse(lse)};
}

std::tuple<Tensor, Tensor, Tensor> fused_backward(const Tensor& out_gradient, const Tensor& query,
                                                  const Tensor& key, const Tensor& value,
                                                  const Tensor& out, const Tensor& lse,
                                                  double dropout_p, bool is_causal,
                                                  const std::optional<Tensor>& attn_mask,
                                                  std::optional<double> scale) {
  const sequence::Call call =
      sequence::call_with(query, key, value, fused_options(attn_mask, is_causal, scale));
  if (!out_gradient.defined() || !follows_our_forward(lse) || !is_covered_fused(call, dropout_p)) {
    return torch_internals::native_fused_cpu_backward(out_gradient, query, key, value, out, lse,
                                                      dropout_p, is_causal, attn_mask, scale);
  }
  // As a part, since context parallelism passes the results over all of its ranks' keys.
  const ops::Tensors gradients =
      sequence::Dispatch::backward({.call = call,
                                    .out = out,
                                    .softmax = at::stack({lse, at::ones_like(lse)}, -1),
                                    .out_gradient = out_gradient,
                                    .lse_gradient = {},
                                    .wanted = {true, true, true},
                                    .is_part = true});
  const auto heads_inside = [](const Tensor& gradient) {
    return gradient.transpose(1, 2).contiguous().transpose(1, 2);
  };
  return {heads_inside(gradients[0]), heads_inside(gradients[1]), heads_inside(gradients[2])};
}

}  // namespace

void register_fused_cpu(torch::Library& library) {
  library.impl(torch_internals::kFusedCpuOperator,
               torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(fused_forward)));
  library.impl(torch_internals::kFusedCpuBackwardOperator,
               torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(fused_backward)));
}

}  // namespace attnops::switching
