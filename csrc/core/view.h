#pragma once

#include <cstddef>
#include <cstdint>

#include "core/host_device.h"

namespace attnops::core {

enum class DType : uint8_t { Float64, Float32, BFloat16, Float16, Bool };

/// log2 of an element's size in bytes.
ATTNOPS_HOST_DEVICE constexpr int size_shift(DType dtype) {
  if (dtype == DType::Float64 || dtype == DType::Float32) {
    return dtype == DType::Float64 ? 3 : 2;
  }
  return dtype == DType::Bool ? 0 : 1;
}

constexpr int kMaxBatchAxes = 8;

/// The axes before the head axis that are longer than 1. Kernels number their entries row-major.
struct BatchShape {
  int axes = 0;
  int64_t sizes[kMaxBatchAxes] = {};
};

/// A strided matrix of any dtype. Strides count elements.
struct Slice {
  std::byte* data = nullptr;
  DType dtype = DType::Float32;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  /// The slice whose first element is (row, column) of this one.
  ATTNOPS_HOST_DEVICE Slice from(int64_t row, int64_t column = 0) const {
    const int64_t offset = row * row_stride + column * column_stride;
    return {data + (offset << size_shift(dtype)), dtype, row_stride, column_stride};
  }

  template <class Element>
  ATTNOPS_HOST_DEVICE Element* as() const {
    return reinterpret_cast<Element*>(data);
  }
};

/// A (batch..., head, row, column) tensor. Broadcast axes have stride 0. Absent and empty tensors
/// have no data.
struct View {
  Slice first;
  int64_t head_stride = 0;
  int64_t batch_strides[kMaxBatchAxes] = {};

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return first.data != nullptr; }

  ATTNOPS_HOST_DEVICE int64_t offset(const BatchShape& shape, int64_t batch, int64_t head) const {
    int64_t elements = head * head_stride;
    ATTNOPS_ROLLED
    for (int axis = shape.axes - 1; axis > 0; --axis) {
      elements += batch % shape.sizes[axis] * batch_strides[axis];
      batch /= shape.sizes[axis];
    }
    return elements + batch * batch_strides[0];
  }

  ATTNOPS_HOST_DEVICE Slice slice(const BatchShape& shape, int64_t batch, int64_t head) const {
    Slice result = first;
    result.data += offset(shape, batch, head) << size_shift(first.dtype);
    return result;
  }
};

/// A vector of int32 or int64 lengths.
struct Lengths {
  const void* data = nullptr;
  int64_t stride = 0;
  bool is_int64 = false;

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  ATTNOPS_HOST_DEVICE int64_t operator[](int64_t index) const {
    return is_int64 ? static_cast<const int64_t*>(data)[index * stride]
                    : static_cast<const int32_t*>(data)[index * stride];
  }
};

/// A contiguous row of parameters per head, in the accumulation type. head_stride is 0 where the
/// heads share one row.
struct HeadTable {
  const void* data = nullptr;
  int64_t head_stride = 0;

  ATTNOPS_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  template <class T>
  ATTNOPS_HOST_DEVICE const T* row(int64_t head) const {
    return static_cast<const T*>(data) + head * head_stride;
  }
};

}  // namespace attnops::core
