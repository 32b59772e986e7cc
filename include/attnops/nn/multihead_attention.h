#pragma once

#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/linear.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <string>

#include "attnops/export.h"
#include "attnops/nn/cache.h"
#include "attnops/nn/masks.h"
#include "attnops/nn/packed_weights.h"
#include "attnops/nn/positions.h"
#include "attnops/options.h"

namespace attnops::nn {
namespace detail {
class Adapters;
struct CachedAttention;
}  // namespace detail

struct MultiheadAttentionOptions {
  MultiheadAttentionOptions(int64_t embed_dim, int64_t num_heads)
      : embed_dim_(embed_dim), num_heads_(num_heads) {}

  /// E, the width of the query and of the output.
  TORCH_ARG(int64_t, embed_dim);
  /// H. Must divide embed_dim, unless head_dim is given.
  TORCH_ARG(int64_t, num_heads);
  /// How many heads the keys and values have. Must divide num_heads. Default: num_heads.
  TORCH_ARG(std::optional<int64_t>, num_kv_heads);
  /// D. Default: embed_dim / num_heads.
  TORCH_ARG(std::optional<int64_t>, head_dim);
  /// The width of the key. Default: embed_dim.
  TORCH_ARG(std::optional<int64_t>, kdim);
  /// The width of the value. Default: embed_dim.
  TORCH_ARG(std::optional<int64_t>, vdim);
  /// Whether the projections add a bias.
  TORCH_ARG(bool, bias) = true;
  /// Probability of dropping each attention weight in training.
  TORCH_ARG(double, dropout) = 0.0;
  /// "dot", "cosine" or "additive", which learns a `score_weight` of (H, D).
  TORCH_ARG(std::string, score) = "dot";
  /// These three are as in AttentionOptions.
  TORCH_ARG(std::optional<double>, scale);
  TORCH_ARG(std::optional<int64_t>, window_left);
  TORCH_ARG(std::optional<int64_t>, window_right);
  TORCH_ARG(RelativePositionOptions, positions);
  /// Each head of the query and of the key passes through an RMSNorm with this epsilon, before any
  /// rotary positions, as in Qwen3.
  TORCH_ARG(std::optional<double>, qk_norm_eps);

 public:
  bool operator==(const MultiheadAttentionOptions&) const = default;
};

/// Self- or cross-attention with learned projections. The parameters have the names and shapes of
/// those of Python's torch.nn.MultiheadAttention.
class ATTNOPS_API MultiheadAttentionImpl : public detail::Packable<MultiheadAttentionImpl> {
 public:
  MultiheadAttentionImpl(int64_t embed_dim, int64_t num_heads)
      : MultiheadAttentionImpl(MultiheadAttentionOptions(embed_dim, num_heads)) {}
  explicit MultiheadAttentionImpl(MultiheadAttentionOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// query (B, L, E), key (B, S, kdim), value (B, S, vdim) -> (B, L, E). Arguments that are the
  /// same tensor share one projection.
  at::Tensor forward(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionMasks& masks = {});

  /// Also the weights before dropout: (B, L, S), or (B, H, L, S) if not averaged.
  Attended forward_with_weights(const at::Tensor& query, const at::Tensor& key,
                                const at::Tensor& value, const AttentionMasks& masks = {},
                                bool average_heads = true);

  /// For sequences stored end to end: each tensor is (tokens, width).
  at::Tensor forward_packed(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const Packing& queries, const Packing& keys, bool is_causal = false);

  /// Empty rows for `extend`: RaggedCache(rows, capacity).
  RaggedCache make_cache(int64_t rows, int64_t capacity = 0) const;

  /// Causal self-attention for the next positions, (N, L, E), which it adds to the cache. `lengths`
  /// (N) count the real ones. Records no gradient.
  at::Tensor extend(const at::Tensor& input, RaggedCache& cache, const at::Tensor& lengths = {});

  /// Projects keys and values for many calls of `attend`. The module must have no window and no
  /// positions. key_lengths and key_mask are those of AttentionMasks.
  ProjectedMemory project_memory(const at::Tensor& key, const at::Tensor& value,
                                 const at::Tensor& key_lengths = {},
                                 const at::Tensor& key_mask = {});

  /// query (B * beams, L, E) -> the same shape and, on request, the mean weights (B * beams, L, S).
  Attended attend(const at::Tensor& query, const ProjectedMemory& memory,
                  bool with_weights = false);

  MultiheadAttentionOptions options;
  at::Tensor in_proj_weight;  // the query's rows, then the key's, then the value's
  at::Tensor q_proj_weight, k_proj_weight, v_proj_weight;  // in its place, if kdim or vdim is not E
  at::Tensor in_proj_bias;
  at::Tensor score_weight;                  // (H, D), for the additive score
  at::Tensor relative_bias;                 // (H, 2 * max_distance + 1) or (H, num_buckets)
  at::Tensor q_norm_weight, k_norm_weight;  // (D), with qk_norm_eps
  torch::nn::Linear out_proj{nullptr};
  std::shared_ptr<detail::Adapters> lora;  // after add_lora

 protected:
  FORWARD_HAS_DEFAULT_ARGS({3, torch::nn::AnyValue(AttentionMasks())})

 private:
  friend struct detail::CachedAttention;

  void check_parts() const override;
  detail::TensorMembers tensor_members() const override;
  std::vector<detail::Matrix> matrices() const override;

  /// The query, the key and the value, in that order.
  using Parts = std::array<at::Tensor, 3>;
  struct Prepared;

  const at::Tensor& separate_weight(size_t part) const;
  void check_input(size_t part, const at::Tensor& input, bool is_packed) const;
  void check_inputs(const Parts& inputs, bool are_packed) const;
  Prepared prepare(const Parts& inputs, const AttentionMasks& masks) const;
  /// Each defined input (..., width) -> (..., heads, D).
  Parts project(const Parts& inputs) const;
  /// What follows the matrix of one part: its adapter and its norm. (..., rows) -> (..., heads, D).
  at::Tensor as_heads(size_t part, const at::Tensor& input, const at::Tensor& projected) const;
  /// (..., heads * D) -> (..., E).
  at::Tensor project_output(const at::Tensor& attended) const;
  /// Each defined input (B, length, width) -> (B, heads, length, D), turned by its positions.
  Parts project_sequences(const Parts& inputs) const;
  /// All that the options and the parameters decide, but for dropout.
  AttentionOptions operator_options(const at::Tensor& query) const;
  double dropout_p() const { return is_training() ? options.dropout() : 0.0; }

  /// The buckets or ALiBi's slopes. They stay on the device of their first use, so that later calls
  /// copy nothing from the host. A buffer would be saved, and rounded by `to`.
  at::Tensor position_table(at::Device device, at::ScalarType dtype) const;

  mutable at::Tensor position_table_;
  MultiheadAttentionOptions built_with_;
};

TORCH_MODULE(MultiheadAttention);

}  // namespace attnops::nn
