#pragma once

#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_module_holder.h>
#include <torch/nn/modules/linear.h>

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

#include "attnops/export.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

struct GraphAttentionOptions {
  GraphAttentionOptions(int64_t input_dim, int64_t head_dim, int64_t num_heads = 1)
      : input_dim_(input_dim), head_dim_(head_dim), num_heads_(num_heads) {}

  /// The features of a node.
  TORCH_ARG(int64_t, input_dim);
  /// D and H. The result has the heads side by side.
  TORCH_ARG(int64_t, head_dim);
  TORCH_ARG(int64_t, num_heads);
  /// "gat", "gatv2" or "transformer".
  TORCH_ARG(std::string, kind) = "gatv2";
  /// The features of an edge, if edges have any.
  TORCH_ARG(std::optional<int64_t>, edge_dim);
  /// For a bipartite graph: the features of the nodes that the edges leave.
  TORCH_ARG(std::optional<int64_t>, source_dim);
  /// Gives each node one edge from itself, in the place of any that it has. That edge's features
  /// are the mean of those of the node's other incoming edges.
  TORCH_ARG(bool, self_loops) = false;
  TORCH_ARG(bool, bias) = true;
  /// On the attention weights, in training.
  TORCH_ARG(double, dropout) = 0.0;
  /// Of "gat" and "gatv2".
  TORCH_ARG(double, negative_slope) = 0.2;
};

/// Attention over a graph's edges, with its projections. The parameters have the names and shapes
/// of those of Python's attnops.nn.GraphAttention.
class ATTNOPS_API GraphAttentionImpl : public detail::Storable<GraphAttentionImpl> {
 public:
  explicit GraphAttentionImpl(GraphAttentionOptions module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// x (N, input_dim), dense or sparse, and edge_index (2, E) -> (N, H D). edge_features are
  /// (E, edge_dim), and sources (M, source_dim). Each is given exactly if its option is set.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& edge_index,
                     const at::Tensor& edge_features = {}, const at::Tensor& sources = {});

  /// The weights before dropout, (E, H). With self_loops, N rows for the added loops follow, and a
  /// given loop has 0.
  at::Tensor weights(const at::Tensor& x, const at::Tensor& edge_index,
                     const at::Tensor& edge_features = {}, const at::Tensor& sources = {});

  GraphAttentionOptions options;
  torch::nn::Linear query{nullptr};  // "gat" takes `value` in its place, unless it is bipartite
  torch::nn::Linear key{nullptr};    // of "transformer"; the others take `value`
  torch::nn::Linear value{nullptr};
  torch::nn::Linear edge{nullptr};
  at::Tensor score_weight;  // "gatv2": (H, D). "gat": (2, H, D), for the query and the key
  at::Tensor bias;          // (H D), of "gat" and "gatv2"

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, torch::nn::AnyValue(at::Tensor())},
                           {3, torch::nn::AnyValue(at::Tensor())})

 private:
  void check_parts() const override;
  detail::TensorMembers tensor_members() const override;

  at::Tensor attend(const at::Tensor& x, const at::Tensor& edge_index,
                    const at::Tensor& edge_features, const at::Tensor& sources, bool gives_weights);

  GraphAttentionOptions built_with_;
};

TORCH_MODULE(GraphAttention);

}  // namespace attnops::nn
