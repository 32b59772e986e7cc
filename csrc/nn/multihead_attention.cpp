#include "attnops/nn/multihead_attention.h"

#include <torch/nn/init.h>

#include "attnops/attention.h"
#include "nn/checks.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kAttentionChecks("MultiheadAttention");

/// (B, length, H * D) -> (B, H, length, D), a view.
at::Tensor split_heads(const at::Tensor& features, int64_t num_heads) {
  return features.unflatten(2, {num_heads, features.size(2) / num_heads}).transpose(1, 2);
}

/// (B, H, length, D) -> (B, length, H * D). A view too: attention lays its result out like query.
at::Tensor merge_heads(const at::Tensor& heads) {
  return heads.transpose(1, 2).flatten(2);
}

}  // namespace

MultiheadAttentionImpl::MultiheadAttentionImpl(const MultiheadAttentionOptions& module_options)
    : options(module_options) {
  MultiheadAttentionImpl::reset();
}

void MultiheadAttentionImpl::reset() {
  kAttentionChecks.heads(options.embed_dim(), options.num_heads());
  kAttentionChecks.probability("dropout", options.dropout());

  const int64_t width = options.embed_dim();
  in_proj_weight_ = register_parameter("in_proj_weight", torch::empty({3 * width, width}));
  in_proj_bias_ = register_parameter("in_proj_bias", torch::zeros({3 * width}));
  out_proj_ = register_module("out_proj", torch::nn::Linear(width, width));
  torch::nn::init::xavier_uniform_(in_proj_weight_);
  torch::nn::init::zeros_(out_proj_->bias);
}

void MultiheadAttentionImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::MultiheadAttention(embed_dim=" << options.embed_dim()
         << ", num_heads=" << options.num_heads() << ", dropout=" << options.dropout() << ")";
}

at::Tensor MultiheadAttentionImpl::forward(const at::Tensor& query, const at::Tensor& key,
                                           const at::Tensor& value, const AttentionMasks& masks) {
  kAttentionChecks.features({"query", query}, in_proj_weight_);
  kAttentionChecks.features({"key", key}, in_proj_weight_);
  kAttentionChecks.features({"value", value}, in_proj_weight_);
  kAttentionChecks.same_batch_size({"query", query}, {"key", key});
  kAttentionChecks.same_batch_size({"query", query}, {"value", value});
  kAttentionChecks.same_length({"key", key}, {"value", value});
  kAttentionChecks.lengths({"query_lengths", masks.query_lengths()}, {"query", query});
  kAttentionChecks.lengths({"key_lengths", masks.key_lengths()}, {"key", key});

  const auto [q, k, v] = project(query, key, value);
  const int64_t heads = options.num_heads();
  const at::Tensor attended =
      attention(split_heads(q, heads), split_heads(k, heads), split_heads(v, heads),
                AttentionOptions()
                    .dropout_p(is_training() ? options.dropout() : 0.0)
                    .is_causal(masks.is_causal())
                    .query_lengths(masks.query_lengths())
                    .key_lengths(masks.key_lengths()));
  return out_proj_(merge_heads(attended));
}

std::array<at::Tensor, 3> MultiheadAttentionImpl::project(const at::Tensor& query,
                                                          const at::Tensor& key,
                                                          const at::Tensor& value) const {
  if (query.is_same(key) && key.is_same(value)) {
    const auto qkv = at::linear(query, in_proj_weight_, in_proj_bias_).chunk(3, -1);
    return {qkv[0], qkv[1], qkv[2]};
  }
  if (key.is_same(value)) {
    const int64_t width = options.embed_dim();
    const auto weights = in_proj_weight_.split_with_sizes({width, 2 * width});
    const auto biases = in_proj_bias_.split_with_sizes({width, 2 * width});
    const auto kv = at::linear(key, weights[1], biases[1]).chunk(2, -1);
    return {at::linear(query, weights[0], biases[0]), kv[0], kv[1]};
  }
  const auto weights = in_proj_weight_.chunk(3);
  const auto biases = in_proj_bias_.chunk(3);
  return {at::linear(query, weights[0], biases[0]), at::linear(key, weights[1], biases[1]),
          at::linear(value, weights[2], biases[2])};
}

}  // namespace attnops::nn
