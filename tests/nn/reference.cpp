#include "reference.h"

#include <cmath>
#include <vector>

namespace attnops::nn::reference {
namespace {

at::Tensor affine(const Weights& weights, const at::Tensor& x) {
  return x.mm(weights["weight"].t()) + weights["bias"];
}

at::Tensor normalise(const Weights& weights, const at::Tensor& x) {
  const at::Tensor centred = x - x.mean(1, /*keepdim=*/true);
  const at::Tensor variance = centred.square().mean(1, /*keepdim=*/true);
  return centred / (variance + 1e-5).sqrt() * weights["weight"] + weights["bias"];
}

at::Tensor feed_forward(const Weights& weights, const at::Tensor& x) {
  return affine(weights.child("linear2"), affine(weights.child("linear1"), x).clamp_min(0));
}

at::Tensor embed(const Weights& weights, const at::Tensor& tokens) {
  const int64_t length = tokens.size(0);
  const int64_t width = weights["weight"].size(1);
  const at::Tensor positions = at::empty({length, width}, at::kDouble);
  for (int64_t row = 0; row < length; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const double exponent = static_cast<double>(column - column % 2) / static_cast<double>(width);
      const double angle = static_cast<double>(row) / std::pow(10000.0, exponent);
      positions[row][column] = column % 2 == 0 ? std::sin(angle) : std::cos(angle);
    }
  }
  return weights["weight"].index_select(0, tokens) * std::sqrt(width) + positions;
}

}  // namespace

Weights Weights::child(const std::string& name) const {
  Weights weights = *this;
  weights.prefix_ += name + ".";
  return weights;
}

at::Tensor multihead_attention(const Weights& weights, int64_t num_heads, const at::Tensor& query,
                               const at::Tensor& key, const at::Tensor& value, bool is_causal) {
  const int64_t head_dim = query.size(1) / num_heads;
  std::vector<at::Tensor> heads;
  for (int64_t head = 0; head < num_heads; ++head) {
    const auto project = [&](const at::Tensor& x, int64_t part) {
      const int64_t first_row = (part * num_heads + head) * head_dim;
      return x.mm(weights["in_proj_weight"].narrow(0, first_row, head_dim).t()) +
             weights["in_proj_bias"].narrow(0, first_row, head_dim);
    };
    at::Tensor odds = (project(query, 0).mm(project(key, 1).t()) / std::sqrt(head_dim)).exp();
    if (is_causal) {
      odds = odds.tril();
    }
    heads.push_back((odds / odds.sum(1, /*keepdim=*/true)).mm(project(value, 2)));
  }
  return affine(weights.child("out_proj"), at::cat(heads, 1));
}

at::Tensor encoder_layer(const Weights& weights, const LayerOptions& options,
                         const at::Tensor& source) {
  const auto attend = [&](const at::Tensor& x) {
    return multihead_attention(weights.child("self_attn"), options.num_heads(), x, x, x, false);
  };
  if (options.norm_first()) {
    const at::Tensor x = source + attend(normalise(weights.child("norm1"), source));
    return x + feed_forward(weights, normalise(weights.child("norm2"), x));
  }
  const at::Tensor x = normalise(weights.child("norm1"), source + attend(source));
  return normalise(weights.child("norm2"), x + feed_forward(weights, x));
}

at::Tensor decoder_layer(const Weights& weights, const LayerOptions& options,
                         const at::Tensor& target, const at::Tensor& memory) {
  const int64_t heads = options.num_heads();
  const auto attend_to_self = [&](const at::Tensor& x) {
    return multihead_attention(weights.child("self_attn"), heads, x, x, x, true);
  };
  const auto attend_to_memory = [&](const at::Tensor& x) {
    return multihead_attention(weights.child("multihead_attn"), heads, x, memory, memory, false);
  };
  if (options.norm_first()) {
    at::Tensor x = target + attend_to_self(normalise(weights.child("norm1"), target));
    x = x + attend_to_memory(normalise(weights.child("norm2"), x));
    return x + feed_forward(weights, normalise(weights.child("norm3"), x));
  }
  at::Tensor x = normalise(weights.child("norm1"), target + attend_to_self(target));
  x = normalise(weights.child("norm2"), x + attend_to_memory(x));
  return normalise(weights.child("norm3"), x + feed_forward(weights, x));
}

at::Tensor encoder_decoder(const Weights& weights, const EncoderDecoderOptions& options,
                           const at::Tensor& source, const at::Tensor& target) {
  at::Tensor memory = embed(weights.child("source_embedding"), source);
  for (int64_t layer = 0; layer < options.num_encoder_layers(); ++layer) {
    memory = encoder_layer(weights.child("encoder.layers." + std::to_string(layer)),
                           options.layer(), memory);
  }
  memory = normalise(weights.child("encoder.norm"), memory);

  at::Tensor x = embed(weights.child("target_embedding"), target);
  for (int64_t layer = 0; layer < options.num_decoder_layers(); ++layer) {
    x = decoder_layer(weights.child("decoder.layers." + std::to_string(layer)), options.layer(), x,
                      memory);
  }
  return affine(weights.child("output"), normalise(weights.child("decoder.norm"), x));
}

}  // namespace attnops::nn::reference
