#include "nn/networks/real_tokens.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include "torch_internals/tracing.h"

namespace attnops::nn::detail {

std::optional<RealTokens> RealTokens::find(const at::Tensor& input, const Padding& padding) {
  if (!input.is_cpu() || input.numel() == 0 || torch_internals::is_tracing()) {
    return std::nullopt;
  }
  const at::Tensor& lengths = padding.lengths.tensor;
  const at::Tensor& mask = padding.mask.tensor;
  RealTokens real;
  real.batch_ = input.size(0);
  real.length_ = input.size(1);
  const int64_t all = real.batch_ * real.length_;
  if (!lengths.defined() && !mask.defined()) {
    real.packing = {at::arange(0, all + 1, real.length_, at::kLong), real.length_};
    return real;
  }
  const at::Tensor positions = at::arange(real.length_, at::kLong);
  at::Tensor is_visible = mask;
  if (lengths.defined()) {
    is_visible = positions < lengths.unsqueeze(1);
    is_visible = mask.defined() ? is_visible & mask : is_visible;
  }
  const at::Tensor ends = (is_visible * (positions + 1)).amax(1);
  const at::Tensor rows = (positions < ends.unsqueeze(1)).flatten().nonzero().squeeze(1);
  real.rows_ = rows.numel() < all ? rows : at::Tensor();
  real.packing = {at::constant_pad_nd(ends.cumsum(0), {1, 0}), real.length_};
  real.has_gaps = is_visible.sum().item<int64_t>() < rows.numel();
  return real;
}

double RealTokens::dropped_share() const {
  return rows_.defined() ? 1 - static_cast<double>(rows_.numel()) / (batch_ * length_) : 0;
}

at::Tensor RealTokens::pack(const at::Tensor& padded) const {
  const at::Tensor all = padded.flatten(0, 1);
  return rows_.defined() ? all.index_select(0, rows_) : all;
}

at::Tensor RealTokens::unpack(const at::Tensor& packed) const {
  const at::Tensor all =
      rows_.defined()
          ? packed.new_zeros({batch_ * length_, packed.size(1)}).index_copy_(0, rows_, packed)
          : packed;
  return all.unflatten(0, {batch_, length_});
}

}  // namespace attnops::nn::detail
