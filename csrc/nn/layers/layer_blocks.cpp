#include "nn/layers/layer_blocks.h"
#include "nn/layers/adapters.h"
#include "nn/layers/packed_linear.h"
#include "nn/option_names.h"
#include "nn/weights/packed_weights.h"

namespace attnops::nn::detail {
namespace {

at::Tensor activated(const at::Tensor& x, Activation activation) {
  if (activation == Activation::kRelu) {
    return x.relu();
  }
  return activation == Activation::kSilu
             ? at::silu(x)
             : at::gelu(x, activation == Activation::kGelu ? "none" : "tanh");
}

/// An adapter comes before the activation, which therefore is not fused.
template <typename Layer>
at::Tensor adapted_hidden_layer(const Layer& layer, const at::Tensor& x) {
  const Adapters& adapters = *layer.lora;
  const Activation activation = layer.options.activation();
  if (!layer.options.gated()) {
    return activated(adapters.add(Projection::kUp, x, linear(layer, x, layer.linear1)), activation);
  }
  const auto halves = linear(x, layer.linear1).chunk(2, -1);
  return activated(adapters.add(Projection::kGate, x, halves[0]), activation) *
         adapters.add(Projection::kUp, x, halves[1]);
}

}  // namespace

MultiheadAttentionOptions cross_attention_options(const LayerOptions& options) {
  return MultiheadAttentionOptions(options.embed_dim(), options.num_heads())
      .num_kv_heads(options.num_kv_heads())
      .head_dim(options.head_dim())
      .bias(options.bias())
      .dropout(options.attention_dropout().value_or(options.dropout()))
      .score(options.score())
      .scale(options.scale());
}

MultiheadAttentionOptions self_attention_options(const LayerOptions& options) {
  return cross_attention_options(options)
      .window_left(options.window_left())
      .window_right(options.window_right())
      .positions(options.positions())
      .qk_norm_eps(options.qk_norm_eps());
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
  const bool has_own_dropout = options.attention_dropout().has_value();
  if (has_own_dropout || attention.dropout() != options.dropout()) {
    options.attention_dropout(attention.dropout());
  }
  if (!has_own_dropout) {
    options.dropout(attention.dropout());
  }
  return options.embed_dim(attention.embed_dim())
      .num_heads(attention.num_heads())
      .num_kv_heads(attention.num_kv_heads())
      .head_dim(attention.head_dim())
      .bias(attention.bias())
      .score(attention.score())
      .scale(attention.scale())
      .window_left(self_attention.window_left())
      .window_right(self_attention.window_right())
      .positions(self_attention.positions())
      .qk_norm_eps(self_attention.qk_norm_eps())
      .norm(norm.kind())
      .norm_eps(norm.eps())
      .dim_feedforward(hidden)
      .gated(linear1->weight.size(0) == 2 * hidden);
}

template <typename Layer>
at::Tensor feed_forward(const Layer& layer, const at::Tensor& x) {
  const LayerOptions& options = layer.options;
  const bool is_adapted =
      layer.lora && (layer.lora->has(Projection::kGate) || layer.lora->has(Projection::kUp));
  const at::Tensor hidden =
      drop_out(is_adapted ? adapted_hidden_layer(layer, x)
                          : linear(layer, x, layer.linear1,
                                   FusedLinearOptions()
                                       .activation(name_of(options.activation()))
                                       .gated(options.gated())),
               options.activation_dropout().value_or(options.dropout()), layer.is_training());
  return adapted(layer.lora, Projection::kDown, hidden, linear(layer, hidden, layer.linear2));
}

template at::Tensor feed_forward(const EncoderLayerImpl&, const at::Tensor&);
template at::Tensor feed_forward(const DecoderLayerImpl&, const at::Tensor&);

}  // namespace attnops::nn::detail
