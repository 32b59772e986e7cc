#include "distributed/transfer.h"

#include <utility>

namespace attnops::distributed {

Transfer::Transfer(c10d::ProcessGroup& group, int tag, std::vector<at::Tensor> sent, int receiver,
                   std::vector<at::Tensor> buffers, int sender)
    : sent_(std::move(sent)), buffers_(std::move(buffers)) {
  if (sent_.empty() && buffers_.empty()) {
    return;
  }
  // NCCL runs a rank's operations in order, so a ring of receives deadlocks unless each is one
  // batch with its send.
  const c10::DeviceType device = (sent_.empty() ? buffers_ : sent_)[0].device().type();
  const bool is_batched = group.getBackend(device)->supportsCoalescing();
  if (is_batched) {
    group.startCoalescing(device);
  }
  for (const bool receives : {true, false}) {
    for (const at::Tensor& tensor : receives ? buffers_ : sent_) {
      if (std::vector<at::Tensor> one{tensor}; tensor.numel() > 0) {
        works_.push_back(receives ? group.recv(one, sender, tag) : group.send(one, receiver, tag));
      }
    }
  }
  if (is_batched) {
    works_ = {group.endCoalescing(device)};
  }
}

std::vector<at::Tensor> Transfer::finish() && {
  for (const auto& work : works_) {
    if (work) {  // An empty batch has none.
      work->wait();
    }
  }
  works_.clear();
  sent_.clear();
  return std::move(buffers_);
}

}  // namespace attnops::distributed
