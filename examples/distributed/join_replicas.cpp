#include <fmt/format.h>

#include <stdexcept>

#include "common/replicas.h"
#include "common/torchrun.h"
#include "distributed/process_group.h"

namespace examples {

Replicas join_replicas(at::Device device, double timeout_seconds) {
  if (!is_under_torchrun()) {
    return {};
  }
  const auto group = join_torchrun_group(
      device, std::chrono::milliseconds(static_cast<int64_t>(1000 * timeout_seconds)));
  return {group->getRank(), group->getSize(), device, [group](const at::Tensor& tensor) {
            std::vector<at::Tensor> tensors{tensor};
            try {
              group->allreduce(tensors)->wait();
            } catch (const std::exception& error) {
              throw std::runtime_error(fmt::format(
                  "rank {} lost another rank, or waited past --timeout for it. c10d said: {}",
                  group->getRank(), error.what()));
            }
          }};
}

}  // namespace examples
