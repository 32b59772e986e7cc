#pragma once

#include <torch/arg.h>
#include <torch/nn/module.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "attnops/export.h"
#include "attnops/nn/state_dict.h"

// Low-rank adapters: a projection by W becomes one by W + (alpha / rank) B A, and only the small
// matrices A and B are trained.
namespace attnops::nn {

/// The first four are those of an attention module, and the others those of a feed-forward block:
/// kUp is linear1, of which kGate is the first half in a gated layer, and kDown is linear2.
enum class Projection : uint8_t { kQuery, kKey, kValue, kOutput, kGate, kUp, kDown };

struct LoraOptions {
  explicit LoraOptions(int64_t rank = 8) : rank_(rank) {}

  TORCH_ARG(int64_t, rank);
  /// Default: the rank.
  TORCH_ARG(std::optional<double>, alpha);
  TORCH_ARG(std::vector<Projection>, projections) = { Projection::kQuery, Projection::kValue };
};

/// Adds an adapter to each such projection in the module's MultiheadAttention modules and layers,
/// and freezes all its other parameters. Returns the adapters' parameters. B starts at 0, so the
/// results do not change yet.
ATTNOPS_API std::vector<at::Tensor> add_lora(torch::nn::Module& module,
                                             const LoraOptions& options = LoraOptions());

/// Adds each adapter to its weight, and removes it. What add_lora froze can be trained again.
ATTNOPS_API void merge_lora(torch::nn::Module& module);

/// The parameters that the module would have after merge_lora, without changing it. Each is worked
/// out as it is read, from the module's tensors, and may be one of them.
ATTNOPS_API StoredWeights merged_weights(const torch::nn::Module& module);

}  // namespace attnops::nn
