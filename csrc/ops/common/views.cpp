#include "ops/common/views.h"

#include <ATen/ops/empty_strided.h>

#include <numeric>

#include "ops/common/symbolic.h"

namespace attnops::ops {
namespace {

/// Where the strides depend on data, N * D counts as more than D, as it is unless N is 1.
bool is_smaller(const c10::SymInt& stride, const c10::SymInt& other) {
  return TORCH_GUARD_OR_FALSE(stride.sym_lt(other)) ||
         (!TORCH_GUARD_OR_FALSE(stride.sym_ge(other)) && is_known_equal(other % stride, 0));
}

}  // namespace

core::DType core_dtype(at::ScalarType dtype) {
  switch (dtype) {
    case at::kDouble:
      return core::DType::Float64;
    case at::kFloat:
      return core::DType::Float32;
    case at::kBFloat16:
      return core::DType::BFloat16;
    case at::kHalf:
      return core::DType::Float16;
    default:
      TORCH_INTERNAL_ASSERT(dtype == at::kBool);
      return core::DType::Bool;
  }
}

at::Tensor empty_laid_out_like(const at::Tensor& model, c10::SymIntArrayRef sizes) {
  const int64_t rank = std::ssize(sizes);
  // Axes that the model lacks or broadcasts say nothing about its layout, and keep their places.
  c10::DimVector places;
  for (int64_t axis = rank - model.dim(); axis < rank - 1; ++axis) {
    if (!is_known_equal(model.sym_size(axis - rank), 1) &&
        !is_known_equal(model.sym_stride(axis - rank), 0)) {
      places.push_back(axis);
    }
  }
  c10::DimVector outermost_first(rank);
  std::iota(outermost_first.begin(), outermost_first.end(), 0);
  const auto stride_at = [&](int64_t place) {
    return model.sym_stride(outermost_first[place] - rank);
  };
  // An insertion sort: for the usual layouts it asks only what symbolic sizes can answer unguarded.
  for (size_t n = 1; n < places.size(); ++n) {
    for (size_t m = n; m > 0 && is_smaller(stride_at(places[m - 1]), stride_at(places[m])); --m) {
      std::swap(outermost_first[places[m - 1]], outermost_first[places[m]]);
    }
  }
  c10::SymDimVector strides(rank);
  c10::SymInt stride = 1;
  for (int64_t place = rank - 1; place >= 0; --place) {
    strides[outermost_first[place]] = stride;
    stride *= sizes[outermost_first[place]].max(1);
  }
  return at::empty_strided_symint(sizes, strides, model.options());
}

core::Lengths bind_lengths(const at::Tensor& lengths) {
  if (!lengths.defined()) {
    return {};
  }
  return {lengths.const_data_ptr(), lengths.stride(0), lengths.scalar_type() == at::kLong};
}

ViewMaker::ViewMaker(c10::IntArrayRef batch, bool packed)
    : row_from_end_(packed ? 3 : 2), head_from_end_(packed ? 2 : 3) {
  for (int64_t axis = 0; axis < std::ssize(batch); ++axis) {
    if (batch[axis] != 1) {
      axes_from_end_.at(shape_.axes) = std::ssize(batch) - axis + 3;
      shape_.sizes[shape_.axes++] = batch[axis];
      batches_ *= batch[axis];
    }
  }
}

ViewMaker ViewMaker::on_grid(c10::IntArrayRef grid) {
  constexpr int64_t kAbsent = INT64_MAX;
  ViewMaker maker({}, /*packed=*/true);
  maker.row_from_end_ = kAbsent;
  maker.shape_.axes = 1 + core::kGridAxes;
  for (int axis = 0; axis < maker.shape_.axes; ++axis) {
    const int64_t given = axis == 0 ? 0 : axis + std::ssize(grid) - maker.shape_.axes;
    const bool exists = axis == 0 || given > 0;
    maker.axes_from_end_.at(axis) = exists ? std::ssize(grid) - given + 2 : kAbsent;
    maker.batches_ *= maker.shape_.sizes[axis] = exists ? grid[given] : 1;
  }
  return maker;
}

core::View ViewMaker::operator()(const at::Tensor& tensor) const {
  core::View view;
  if (!tensor.defined()) {
    return view;
  }
  view.first.dtype = core_dtype(tensor.scalar_type());
  if (tensor.numel() == 0) {
    return view;
  }
  const auto stride = [&](int64_t from_end) {
    return from_end <= tensor.dim() && tensor.size(-from_end) != 1 ? tensor.stride(-from_end) : 0;
  };
  // One struct serves inputs and outputs; kernels write only to the latter, which are fresh.
  view.first.data = static_cast<std::byte*>(const_cast<void*>(tensor.const_data_ptr()));
  view.first.column_stride = stride(1);
  view.first.row_stride = stride(row_from_end_);
  view.head_stride = stride(head_from_end_);
  for (int axis = 0; axis < shape_.axes; ++axis) {
    view.batch_strides[axis] = stride(axes_from_end_[axis]);
  }
  return view;
}

}  // namespace attnops::ops
