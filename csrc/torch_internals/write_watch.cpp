#include "torch_internals/write_watch.h"

#include <ATen/ops/_lazy_clone.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>
#include <c10/util/ParallelGuard.h>

#include <map>

namespace attnops::torch_internals {

std::shared_ptr<const WriteWatch> WriteWatch::of(const at::Tensor& tensor) {
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  // What torch::load has read has no allocator, with which to make that copy.
  if (storage.allocator() == nullptr && c10::impl::cow::has_simple_data_ptr(storage)) {
    storage.set_allocator(c10::GetCPUAllocator());
  }
  c10::Storage shared = c10::impl::cow::lazy_clone_storage(storage);
  return shared ? std::make_shared<WriteWatch>(tensor, std::move(shared)) : nullptr;
}

WriteWatch::~WriteWatch() {
  if (!saw_a_write() && !c10::ParallelGuard::is_enabled()) {
    // The memory's last owner takes it over without a copy.
    shared_ = {};
    tensor_.storage().mutable_data();
  }
}

bool WriteWatch::watches(const at::Tensor& tensor) {
  return tensor.has_storage() && c10::impl::cow::is_cow_data_ptr(tensor.storage().data_ptr());
}

at::Tensor WriteWatch::for_reading(const at::Tensor& tensor) {
  if (!watches(tensor)) {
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
