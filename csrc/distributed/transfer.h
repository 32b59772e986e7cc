#pragma once

#include <vector>

#include "attnops/distributed.h"

namespace attnops::distributed {

/// Dense tensors on their way to one rank, and others on their way from another.
class Transfer {
 public:
  /// Starts both. Transfers that are under way together need different tags.
  Transfer(c10d::ProcessGroup& group, int tag, std::vector<at::Tensor> sent, int receiver,
           std::vector<at::Tensor> buffers, int sender);

  /// Waits for both, and gives the buffers. It throws if a peer is gone or the group times out.
  std::vector<at::Tensor> finish() &&;

 private:
  std::vector<at::Tensor> sent_;
  std::vector<at::Tensor> buffers_;
  std::vector<c10::intrusive_ptr<c10d::Work>> works_;
};

}  // namespace attnops::distributed
