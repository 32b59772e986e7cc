#include "nn/networks/real_tokens.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "torch_internals/tracing.h"

namespace attnops::nn::detail {

std::optional<RealTokens> RealTokens::find(const at::Tensor& source, const SequenceMasks& masks) {
  const at::Tensor& lengths = masks.source_lengths();
  const at::Tensor& mask = masks.source_mask();
  if ((!lengths.defined() && !mask.defined()) || !source.is_cpu() || source.numel() == 0 ||
      torch_internals::is_tracing()) {
    return std::nullopt;
  }
  RealTokens real;
  real.batch_ = source.size(0);
  real.length_ = source.size(1);
  const at::Tensor positions = at::arange(real.length_, at::kLong);
  at::Tensor is_visible = mask;
  if (lengths.defined()) {
    // The operator refuses these.
    if (lengths.min().item<int64_t>() < 0 || lengths.max().item<int64_t>() > real.length_) {
      return std::nullopt;
    }
    is_visible = positions < lengths.unsqueeze(1);
    is_visible = mask.defined() ? is_visible & mask : is_visible;
  }
  const at::Tensor ends = (is_visible * (positions + 1)).amax(1);
  real.rows_ = (positions < ends.unsqueeze(1)).flatten().nonzero().squeeze(1);
  if (real.rows_.numel() == real.batch_ * real.length_) {
    return std::nullopt;
  }
  real.packing = {at::constant_pad_nd(ends.cumsum(0), {1, 0}), real.length_};
  real.has_gaps = is_visible.sum().item<int64_t>() < real.rows_.numel();
  return real;
}

at::Tensor RealTokens::pack(const at::Tensor& padded) const {
  return padded.flatten(0, 1).index_select(0, rows_);
}

at::Tensor RealTokens::unpack(const at::Tensor& packed) const {
  return packed.new_zeros({batch_ * length_, packed.size(1)})
      .index_copy_(0, rows_, packed)
      .unflatten(0, {batch_, length_});
}

}  // namespace attnops::nn::detail
