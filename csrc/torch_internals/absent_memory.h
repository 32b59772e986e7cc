#pragma once

#include <ATen/core/Tensor.h>

#include <string>

// A tensor that keeps its shape, dtype and device while its values are elsewhere. A meta tensor
// would not do: operators take it without a word, and give meta tensors.
namespace attnops::torch_internals {

/// Whether no other tensor or handle has a share in its storage, which it fills from the start.
inline bool owns_its_storage(const at::Tensor& tensor) {
  return tensor.storage().use_count() == 1 && tensor.is_contiguous() &&
         tensor.storage_offset() == 0;
}

/// Frees the memory of a tensor that owns its storage. Reading or writing it, or any view of it,
/// then throws `message`.
inline void remove_memory(const at::Tensor& tensor, std::string message) {
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  storage.set_data_ptr_noswap(c10::DataPtr(nullptr, tensor.device()));
  storage.release_data_and_set_meta_custom_data_ptr_error_msg_(std::move(message));
}

/// `values` is a new tensor of the same shape and dtype. Unlike set_data, this works whether or not
/// either was made under InferenceMode.
inline void give_memory(const at::Tensor& tensor, const at::Tensor& values) {
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(values.storage());
}

/// Storage::is_alias_of would throw if the memory of either has been removed.
inline bool has_storage(const at::Tensor& tensor, const c10::Storage& storage) {
  return tensor.storage().unsafeGetStorageImpl() == storage.unsafeGetStorageImpl();
}

/// Null, and no error, if the memory has been removed.
inline const void* address_of(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
}

}  // namespace attnops::torch_internals
