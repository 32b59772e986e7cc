#include "nn/layers/layer_blocks.h"
#include "nn/layers/packed_linear.h"
#include "nn/option_names.h"
#include "nn/weights/packed_weights.h"

namespace attnops::nn::detail {

MultiheadAttentionOptions cross_attention_options(const LayerOptions& options) {
  return MultiheadAttentionOptions(options.embed_dim(), options.num_heads())
      .num_kv_heads(options.num_kv_heads())
      .head_dim(options.head_dim())
      .bias(options.bias())
      .dropout(options.dropout())
      .score(options.score())
      .scale(options.scale());
}

MultiheadAttentionOptions self_attention_options(const LayerOptions& options) {
  return cross_attention_options(options)
      .window_left(options.window_left())
      .window_right(options.window_right())
      .positions(options.positions());
}

torch::nn::Linear make_linear1(const LayerOptions& options) {
  const int64_t outputs = options.dim_feedforward() * (options.gated() ? 2 : 1);
  return torch::nn::Linear(
      torch::nn::LinearOptions(options.embed_dim(), outputs).bias(options.bias()));
}

torch::nn::Linear make_linear2(const LayerOptions& options) {
  return torch::nn::Linear(torch::nn::LinearOptions(options.dim_feedforward(), options.embed_dim())
                               .bias(options.bias()));
}

LayerOptions options_in_parts(LayerOptions options, const MultiheadAttentionOptions& attention,
                              const MultiheadAttentionOptions& self_attention, const NormImpl& norm,
                              const torch::nn::Linear& linear1, const torch::nn::Linear& linear2) {
  const int64_t hidden = linear2->weight.size(1);
  return options.embed_dim(attention.embed_dim())
      .num_heads(attention.num_heads())
      .num_kv_heads(attention.num_kv_heads())
      .head_dim(attention.head_dim())
      .bias(attention.bias())
      .dropout(attention.dropout())
      .score(attention.score())
      .scale(attention.scale())
      .window_left(self_attention.window_left())
      .window_right(self_attention.window_right())
      .positions(self_attention.positions())
      .norm(norm.kind())
      .norm_eps(norm.eps())
      .dim_feedforward(hidden)
      .gated(linear1->weight.size(0) == 2 * hidden);
}

at::Tensor feed_forward(const HoldsPackedWeights& layer, const at::Tensor& x,
                        torch::nn::Linear& linear1, torch::nn::Linear& linear2,
                        const LayerOptions& options, bool is_training) {
  const at::Tensor hidden =
      linear(layer, x, linear1,
             FusedLinearOptions().activation(name_of(options.activation())).gated(options.gated()));
  return linear(layer, drop_out(hidden, options.dropout(), is_training), linear2);
}

}  // namespace attnops::nn::detail
