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

/// Unlike set_data, this works whether or not either was made under InferenceMode.
inline void replace_storage(const at::Tensor& tensor, c10::Storage storage) {
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
}

/// A storage of the CPU's with no memory. Reading or writing any view of it throws `message`.
inline c10::Storage absent_storage(size_t bytes, std::string message) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, at::kCPU));
  storage.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
      std::move(message));
  return storage;
}

/// Storage::is_alias_of would throw if either is absent.
inline bool has_storage(const at::Tensor& tensor, const c10::Storage& storage) {
  return tensor.storage().unsafeGetStorageImpl() == storage.unsafeGetStorageImpl();
}

/// Null, and no error, if the storage is absent.
inline const void* address_of(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
}

}  // namespace attnops::torch_internals
