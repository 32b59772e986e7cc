#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

namespace attnops::torch_internals {

/// A tensor whose elements we can write. at::empty goes through the dispatcher, where a mode or a
/// transform would return a wrapper that has none.
inline at::Tensor unwrapped_empty(c10::IntArrayRef sizes, at::ScalarType dtype) {
  return at::detail::empty_cpu(sizes, dtype);
}

/// The size of the smallest storage that holds the tensor's elements, computed without overflow.
inline size_t storage_bytes_needed(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                          tensor.storage_offset());
}

/// Equal for two tensors exactly if Tensor::is_same says so, and fit to be a map's key.
inline const void* identity_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl();
}

}  // namespace attnops::torch_internals
