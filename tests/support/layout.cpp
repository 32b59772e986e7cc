#include "support/layout.h"

#include <limits>

namespace attnops::test {
namespace {

at::Tensor poisoned_storage(const at::Tensor& like, at::IntArrayRef sizes) {
  if (like.is_floating_point()) {
    return like.new_full(sizes, std::numeric_limits<double>::quiet_NaN());
  }
  return like.scalar_type() == at::kBool ? like.new_ones(sizes) : like.new_full(sizes, -1);
}

at::Tensor with_axes_swapped(const at::Tensor& tensor, int64_t axis) {
  if (tensor.dim() < -axis) {
    return tensor;
  }
  return tensor.transpose(axis, axis + 1).contiguous().transpose(axis, axis + 1);
}

at::Tensor with_gaps(const at::Tensor& tensor, int64_t step) {
  Sizes sizes = tensor.sizes().vec();
  const int64_t span = sizes.back() * step;
  sizes.back() = span + 3;
  return poisoned_storage(tensor, sizes).slice(-1, 1, span + 1, step).copy_(tensor);
}

}  // namespace

at::Tensor with_layout(const at::Tensor& tensor, Layout layout) {
  if (!tensor.defined() || tensor.dim() == 0 || tensor.numel() == 0) {
    return tensor;
  }
  switch (layout) {
    case Layout::contiguous:
      break;
    case Layout::heads_inside:
      return with_axes_swapped(tensor, -3);
    case Layout::transposed:
      return with_axes_swapped(tensor, -2);
    case Layout::padded_rows:
      return with_gaps(tensor, 1);
    case Layout::strided:
      return with_gaps(tensor, 2);
    case Layout::unaligned:
      return poisoned_storage(tensor, {tensor.numel() + 1})
          .slice(0, 1)
          .view(tensor.sizes())
          .copy_(tensor);
    case Layout::expanded:
      return tensor.slice(0, 0, 1).clone().expand(tensor.sizes());
    case Layout::constant:
      return tensor.flatten()[0].clone().expand(tensor.sizes());
  }
  return tensor.contiguous();
}

}  // namespace attnops::test
