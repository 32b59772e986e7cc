#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attnops/nn/state_dict.h"

// A loader describes each of its network's weights in terms of the stored ones, and reads none. So
// the network can take them one at a time, and ask for them again.
namespace examples {

using Weight = attnops::nn::StoredWeight;

/// Along the first axis.
Weight joined(const std::vector<Weight>& parts);
Weight transposed(const Weight& matrix);
Weight zeros(int64_t count);

/// For a network that only runs, and so needs one copy of its weights.
struct Inference {
  at::Device device = at::kCPU;
  std::string precision = "float32";
};

/// Loads all of the network's weights, and leaves it in eval mode.
void fill(torch::nn::Module& network, const attnops::nn::StoredWeights& weights,
          const std::optional<Inference>& inference);

}  // namespace examples
