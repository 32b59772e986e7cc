#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/positions.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

struct PositionEmbeddingOptions {
  PositionEmbeddingOptions(AbsolutePositions kind, int64_t embed_dim)
      : kind_(kind), embed_dim_(embed_dim) {}

  TORCH_ARG(AbsolutePositions, kind);
  TORCH_ARG(int64_t, embed_dim);
  /// How many positions are learned. The other kinds have no limit.
  TORCH_ARG(int64_t, max_length) = 512;

 public:
  bool operator==(const PositionEmbeddingOptions&) const = default;
};

/// Adds a vector for each position: a row of the learned `weight`, or one whose elements 2i and
/// 2i + 1 are the sine and cosine of position / 10000^(2i / E).
class ATTNOPS_API PositionEmbeddingImpl : public detail::Storable<PositionEmbeddingImpl> {
 public:
  PositionEmbeddingImpl(AbsolutePositions kind, int64_t embed_dim)
      : PositionEmbeddingImpl(PositionEmbeddingOptions(kind, embed_dim)) {}
  explicit PositionEmbeddingImpl(const PositionEmbeddingOptions& module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// input (B, L, E), whose first position is `offset` -> (B, L, E).
  at::Tensor forward(const at::Tensor& input, int64_t offset = 0);

  /// input (N, L, E), whose row i follows what the cache's row i holds -> (N, L, E). Call it before
  /// the step that adds the input to the cache. `lengths` (N) count the real positions.
  at::Tensor step(const at::Tensor& input, const RaggedCache& cache,
                  const at::Tensor& lengths = {});

  PositionEmbeddingOptions options;
  at::Tensor weight;  // (max_length, E), if learned

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(int64_t{0})})

 private:
  void check_parts() const override;
  detail::TensorMembers tensor_members() const override;

  PositionEmbeddingOptions built_with_;
};

TORCH_MODULE(PositionEmbedding);

}  // namespace attnops::nn
