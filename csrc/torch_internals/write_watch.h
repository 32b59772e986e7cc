#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "torch_internals/absent_memory.h"

namespace attnops::torch_internals {

/// Sees every write to a CPU tensor. Its version does not: LibTorch's optimizers, data() and
/// data_ptr() raise none.
///
/// It shares the tensor's memory by LibTorch's copy-on-write. Whoever asks for a pointer to write
/// through first gets the tensor moved to a copy, and its address then differs from this one's.
class WriteWatch {
 public:
  /// Null for memory that others could write unseen: what LibTorch does not own, or has lent to
  /// NumPy.
  static std::shared_ptr<const WriteWatch> of(const at::Tensor& tensor);

  WriteWatch(at::Tensor tensor, c10::Storage shared);
  WriteWatch(const WriteWatch&) = delete;
  WriteWatch& operator=(const WriteWatch&) = delete;
  /// The last leaves an ordinary tensor, for which several threads may ask for a pointer at once.
  ~WriteWatch();

  /// True of every tensor that is watched.
  static bool is_copied_on_write(const at::Tensor& tensor);

  /// For a reader that asks for a pointer to write through, as torch::save does. Views of one
  /// storage stay views of one.
  static at::Tensor for_reading(const at::Tensor& tensor);

  bool saw_a_write() const { return !is_watching(tensor_); }
  /// Whether `view` lies in the watched memory, and so still has its values.
  bool is_watching(const at::Tensor& view) const {
    return address_of(view.storage()) == shared_.data();
  }

 private:
  at::Tensor tensor_;
  c10::Storage shared_;
};

}  // namespace attnops::torch_internals
