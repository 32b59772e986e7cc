#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/_lazy_clone.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>

#include <optional>

namespace attnops::nn::detail {

/// Sees every write to a CPU tensor. Its version does not: LibTorch's optimizers, data() and
/// data_ptr() raise none.
///
/// It shares the tensor's memory by LibTorch's copy-on-write. Whoever asks for a pointer to write
/// through first gets the tensor moved to a copy, and its address then differs from this one's.
class WriteWatch {
 public:
  /// None for memory that LibTorch does not own, where others could write unseen.
  static std::optional<WriteWatch> of(const at::Tensor& tensor) {
    c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
    // What torch::load has read has no allocator, with which to make that copy.
    if (storage.allocator() == nullptr && c10::impl::cow::has_simple_data_ptr(storage)) {
      storage.set_allocator(c10::GetCPUAllocator());
    }
    c10::Storage shared = c10::impl::cow::lazy_clone_storage(storage);
    return shared ? std::optional(WriteWatch(tensor, std::move(shared))) : std::nullopt;
  }

  /// Whether there is a watch on it, or has been since its last write.
  static bool watches(const at::Tensor& tensor) {
    return tensor.has_storage() && c10::impl::cow::is_cow_data_ptr(tensor.storage().data_ptr());
  }

  /// For a reader that asks for such a pointer, as torch::save does.
  static at::Tensor for_reading(const at::Tensor& tensor) {
    return watches(tensor) ? at::_lazy_clone(tensor.detach()).requires_grad_(tensor.requires_grad())
                           : tensor;
  }

  bool saw_a_write() const { return !is_watching(tensor_); }
  /// Whether `view` lies in the watched memory, and so still has its values.
  bool is_watching(const at::Tensor& view) const { return view.storage().data() == shared_.data(); }

 private:
  WriteWatch(at::Tensor tensor, c10::Storage shared)
      : tensor_(std::move(tensor)), shared_(std::move(shared)) {}

  at::Tensor tensor_;
  c10::Storage shared_;
};

}  // namespace attnops::nn::detail
