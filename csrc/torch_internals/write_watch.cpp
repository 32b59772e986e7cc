#include "torch_internals/write_watch.h"

#include <ATen/ops/_lazy_clone.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>
#include <c10/util/ParallelGuard.h>

#include <map>
#include <mutex>

namespace attnops::torch_internals {
namespace {

/// Adds to the number of watches on the memory at `address`, and gives the new number.
int64_t count_watches(const void* address, int64_t change) {
  // Never destroyed, since a static module may outlive them.
  static auto* const mutex = new std::mutex();
  static auto* const counts = new std::map<const void*, int64_t>();
  const std::scoped_lock lock(*mutex);
  const int64_t count = (*counts)[address] += change;
  if (count == 0) {
    counts->erase(address);
  }
  return count;
}

bool can_watch(const at::Tensor& tensor) {
  const c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  const bool is_owned = c10::impl::cow::has_simple_data_ptr(storage) ||
                        c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
  // Python's numpy() makes a storage fixed in size. One with no allocator is so from the start.
  return is_owned && (storage.resizable() || storage.allocator() == nullptr);
}

}  // namespace

std::shared_ptr<const WriteWatch> WriteWatch::of(const at::Tensor& tensor) {
  if (!can_watch(tensor)) {
    return nullptr;
  }
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  // What torch::load has read has no allocator, with which to make that copy.
  if (storage.allocator() == nullptr) {
    storage.set_allocator(c10::GetCPUAllocator());
    storage.set_resizable(true);
  }
  c10::Storage shared = c10::impl::cow::lazy_clone_storage(storage);
  return shared ? std::make_shared<WriteWatch>(tensor, std::move(shared)) : nullptr;
}

WriteWatch::WriteWatch(at::Tensor tensor, c10::Storage shared)
    : tensor_(std::move(tensor)), shared_(std::move(shared)) {
  count_watches(shared_.data(), 1);
}

WriteWatch::~WriteWatch() {
  if (count_watches(shared_.data(), -1) == 0 && !saw_a_write() &&
      !c10::ParallelGuard::is_enabled()) {
    // The memory's last owner takes it over without a copy.
    shared_ = {};
    tensor_.storage().mutable_data();
  }
}

bool WriteWatch::is_copied_on_write(const at::Tensor& tensor) {
  return tensor.has_storage() && c10::impl::cow::is_cow_data_ptr(tensor.storage().data_ptr());
}

at::Tensor WriteWatch::for_reading(const at::Tensor& tensor) {
  if (!is_copied_on_write(tensor)) {
    return tensor;
  }
  // By the original, for as long as the reader holds them.
  thread_local std::map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> clones;
  std::erase_if(clones, [](const auto& entry) { return entry.second.expired(); });
  const at::Tensor clone = at::_lazy_clone(tensor.detach());
  const auto own = clone.storage().getWeakStorageImpl();
  auto& first = clones.try_emplace(tensor.storage().unsafeGetStorageImpl(), own).first->second;
  if (c10::Storage shared = first.lock(); shared && shared.data() == tensor.storage().data()) {
    clone.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(shared));
  } else {
    first = own;
  }
  return clone.requires_grad_(tensor.requires_grad());
}

}  // namespace attnops::torch_internals
