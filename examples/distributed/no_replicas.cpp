#include <stdexcept>

#include "common/replicas.h"
#include "common/torchrun.h"

namespace examples {

Replicas join_replicas(at::Device, double) {
  if (is_under_torchrun()) {
    throw std::runtime_error("WORLD_SIZE must not be set: this build has no distributed support");
  }
  return {};
}

}  // namespace examples
