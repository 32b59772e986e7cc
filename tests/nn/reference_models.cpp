#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "reference.h"

namespace attnops::nn::reference {
namespace {

at::Tensor normalise(const Weights& weights, const LayerOptions& options, const at::Tensor& x) {
  const bool centres = options.norm() == Normalization::kLayerNorm;
  const at::Tensor y = centres ? x - x.mean(1, /*keepdim=*/true) : x;
  const at::Tensor scaled =
      y / (y.square().mean(1, /*keepdim=*/true) + options.norm_eps()).sqrt() * weights["weight"];
  return centres && options.bias() ? scaled + weights["bias"] : scaled;
}

at::Tensor activate(const at::Tensor& x, Activation activation) {
  if (activation == Activation::kGelu) {
    return x * (1 + (x / std::numbers::sqrt2).erf()) / 2;
  }
  if (activation == Activation::kGeluTanh) {
    return x * (1 + (std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x.pow(3))).tanh()) / 2;
  }
  return activation == Activation::kSilu ? x / (1 + (-x).exp()) : x.clamp_min(0);
}

at::Tensor feed_forward(const Weights& weights, const LayerOptions& options, const at::Tensor& x) {
  const int64_t width = options.dim_feedforward();
  const at::Tensor hidden = weights.child("linear1").affine(x);
  const at::Tensor active = activate(hidden.slice(1, 0, width), options.activation());
  return weights.child("linear2").affine(options.gated() ? active * hidden.slice(1, width)
                                                         : active);
}

at::Tensor block(const Weights& norm, const LayerOptions& options, const at::Tensor& x,
                 const std::function<at::Tensor(const at::Tensor&)>& body) {
  return options.norm_first() ? x + body(normalise(norm, options, x))
                              : normalise(norm, options, x + body(x));
}

MultiheadAttentionOptions on_memory(const LayerOptions& options) {
  return MultiheadAttentionOptions(options.embed_dim(), options.num_heads())
      .num_kv_heads(options.num_kv_heads())
      .head_dim(options.head_dim())
      .bias(options.bias())
      .score(options.score())
      .scale(options.scale());
}

at::Tensor self_attention_block(const Weights& weights, const LayerOptions& options,
                                const at::Tensor& input, bool is_causal,
                                const at::Tensor& added = {}) {
  auto own = on_memory(options)
                 .window_left(options.window_left())
                 .window_right(options.window_right())
                 .positions(options.positions());
  own.positions().bidirectional(!is_causal && options.positions().bidirectional());
  return block(weights.child("norm1"), options, input, [&](const at::Tensor& x) {
    return multihead_attention(weights.child("self_attn"), own, x, x, x, is_causal, added).output;
  });
}

at::Tensor sinusoids(int64_t length, int64_t width) {
  std::vector<double> values;
  for (int64_t row = 0; row < length; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const double exponent = static_cast<double>(column - column % 2) / static_cast<double>(width);
      const double angle = static_cast<double>(row) / std::pow(10000.0, exponent);
      values.push_back(column % 2 == 0 ? std::sin(angle) : std::cos(angle));
    }
  }
  return at::tensor(values).view({length, width});
}

template <typename Options>
at::Tensor embed(const Weights& table, const Weights& positions, const Options& options,
                 const at::Tensor& tokens) {
  const int64_t width = options.layer().embed_dim();
  const at::Tensor x = table["weight"].index_select(0, tokens) *
                       (options.scale_embeddings() ? std::sqrt(width) : 1.0);
  if (options.positions() == AbsolutePositions::kLearned) {
    return x + positions["weight"].narrow(0, 0, tokens.size(0));
  }
  const bool has_waves = options.positions()
                             ? options.positions() == AbsolutePositions::kSinusoidal
                             : options.layer().positions().kind() == RelativePositions::kNone;
  return has_waves ? x + sinusoids(tokens.size(0), width) : x;
}

at::Tensor embed(const Weights& weights, const EncoderDecoderOptions& options,
                 const std::string& side, const at::Tensor& tokens) {
  return embed(weights.child((options.share_embeddings() ? "target" : side) + "_embedding"),
               weights.child(side + "_positions"), options, tokens);
}

/// input (1, width), state (1, hidden) -> the next state.
at::Tensor gru(const Weights& weights, const at::Tensor& input, const at::Tensor& state) {
  const auto from_input = (input.mm(weights["weight_ih"].t()) + weights["bias_ih"]).chunk(3, 1);
  const auto from_state = (state.mm(weights["weight_hh"].t()) + weights["bias_hh"]).chunk(3, 1);
  const at::Tensor reset = (from_input[0] + from_state[0]).sigmoid();
  const at::Tensor keep = (from_input[1] + from_state[1]).sigmoid();
  return keep * state + (1 - keep) * (from_input[2] + reset * from_state[2]).tanh();
}

/// The state after each row of the inputs.
at::Tensor gru_states(const Weights& weights, const at::Tensor& inputs) {
  std::vector<at::Tensor> states{at::zeros({1, weights["weight_hh"].size(1)}, at::kDouble)};
  for (const at::Tensor& input : inputs.split(1)) {
    states.push_back(gru(weights, input, states.back()));
  }
  return at::cat(states).slice(0, 1);
}

}  // namespace

at::Tensor encoder_layer(const Weights& weights, const LayerOptions& options,
                         const at::Tensor& source, bool is_causal, const at::Tensor& added) {
  return block(weights.child("norm2"), options,
               self_attention_block(weights, options, source, is_causal, added),
               [&](const at::Tensor& x) { return feed_forward(weights, options, x); });
}

at::Tensor run(const LanguageModel& model, const at::Tensor& tokens) {
  const Weights weights(*model);
  const LanguageModelOptions& options = model->options;
  at::Tensor x = embed(weights.child("embedding"), weights.child("positions"), options, tokens);
  for (int64_t index = 0; index < options.num_layers(); ++index) {
    x = encoder_layer(weights.child("stack.layers." + std::to_string(index)), options.layer(), x,
                      /*is_causal=*/true);
  }
  x = normalise(weights.child("stack.norm"), options.layer(), x);
  return options.tie_output() ? x.mm(weights["embedding.weight"].t())
                              : weights.child("output").affine(x);
}

Attended decoder_layer(const Weights& weights, const LayerOptions& options,
                       const at::Tensor& target, const at::Tensor& memory) {
  Attended cross;
  const at::Tensor attended = block(
      weights.child("norm2"), options,
      self_attention_block(weights, options, target, /*is_causal=*/true), [&](const at::Tensor& x) {
        cross = multihead_attention(weights.child("multihead_attn"), on_memory(options), x, memory,
                                    memory);
        return cross.output;
      });
  return {block(weights.child("norm3"), options, attended,
                [&](const at::Tensor& x) { return feed_forward(weights, options, x); }),
          cross.weights.mean(0)};
}

Attended run(const EncoderDecoder& model, const at::Tensor& source, const at::Tensor& target) {
  const Weights weights(*model);
  const EncoderDecoderOptions& options = model->options;
  const LayerOptions& layer = options.layer();
  at::Tensor memory = embed(weights, options, "source", source);
  for (int64_t index = 0; index < options.num_encoder_layers(); ++index) {
    memory = encoder_layer(weights.child("encoder.layers." + std::to_string(index)), layer, memory);
  }
  memory = normalise(weights.child("encoder.norm"), layer, memory);

  Attended last{embed(weights, options, "target", target), {}};
  for (int64_t index = 0; index < options.num_decoder_layers(); ++index) {
    last = decoder_layer(weights.child("decoder.layers." + std::to_string(index)), layer,
                         last.output, memory);
  }
  const at::Tensor x = normalise(weights.child("decoder.norm"), layer, last.output);
  if (!options.tie_output()) {
    return {weights.child("output").affine(x), last.weights};
  }
  const double divisor = options.scale_embeddings() ? 1.0 : std::sqrt(layer.embed_dim());
  return {x.mm(weights["target_embedding.weight"].t()) / divisor, last.weights};
}

Attended run(const RecurrentEncoderDecoder& model, const at::Tensor& source,
             const at::Tensor& target) {
  const Weights weights(*model);
  const RecurrentEncoderDecoderOptions& options = model->options;
  const at::Tensor inputs = weights["source_embedding.weight"].index_select(0, source);
  const at::Tensor ahead = gru_states(weights.child("forward_encoder"), inputs);
  const at::Tensor behind = gru_states(weights.child("backward_encoder"), inputs.flip(0));
  const at::Tensor memory = at::cat({ahead, behind.flip(0)}, 1);

  at::Tensor context = at::cat({ahead, behind}, 1).slice(0, -1);
  at::Tensor state = weights.child("bridge").affine(context).tanh();
  std::vector<at::Tensor> features;
  std::vector<at::Tensor> shares;
  for (const at::Tensor& y : weights["target_embedding.weight"].index_select(0, target).split(1)) {
    if (const std::optional<std::string>& score = options.score()) {
      const Attended attended = multihead_attention(
          weights.child("attention"),
          MultiheadAttentionOptions(options.hidden_size(), options.num_heads()).score(*score),
          state, memory, memory);
      context = attended.output;
      shares.push_back(attended.weights.mean(0));
    }
    state = gru(weights.child("decoder"), at::cat({y, context}, 1), state);
    features.push_back(at::cat({state, context, y}, 1));
  }
  return {weights.child("output").affine(weights.child("readout").affine(at::cat(features)).tanh()),
          shares.empty() ? at::Tensor() : at::cat(shares)};
}

}  // namespace attnops::nn::reference
