#include "nn/layers/flex_options.h"

#include <ATen/ops/arange.h>

#include <cmath>

namespace attnops::nn::detail {

at::Tensor with_zero_padding(const at::Tensor& heads, const at::Tensor& lengths) {
  if (!lengths.defined()) {
    return heads;
  }
  const at::Tensor positions = at::arange(heads.size(2), lengths.options()).unsqueeze(1);
  return heads.masked_fill(positions.ge(lengths.view({-1, 1, 1, 1})), 0);
}

FlexOptions flex_options(const AttentionOptions& plain, const AttentionMasks& masks) {
  using flex::Value;
  const auto score_mod = [&](Value score, const Value& b, const Value& h, const Value& i,
                             const Value& j) {
    if (masks.score_mod()) {
      score = masks.score_mod()(score, b, h, i, j);
    }
    if (const at::Tensor& table = plain.relative_bias(); table.defined()) {
      const int64_t radius = table.size(1) / 2;
      score = score + flex::element(table, {h, clamp(j - i, -radius, radius) + radius});
    }
    if (plain.alibi_slopes().defined()) {
      score = score - flex::element(plain.alibi_slopes(), {h}) * abs(j - i);
    }
    std::optional<Value> is_visible;
    const auto require = [&](const Value& condition) {
      is_visible = is_visible ? *is_visible & condition : condition;
    };
    if (const at::Tensor& mask = plain.attn_mask(); mask.defined()) {
      std::vector<Value> indices = {b, h, i, j};
      indices.erase(indices.begin(), indices.end() - mask.dim());
      for (int64_t axis = 0; axis < mask.dim(); ++axis) {
        indices[axis] = mask.size(axis) == 1 ? 0 : indices[axis];
      }
      const Value entry = flex::element(mask, indices);
      score = mask.is_floating_point() ? score + entry : score;
      require(mask.is_floating_point() ? entry != -INFINITY : entry);
    }
    if (const std::optional<int64_t>& left = plain.window_left()) {
      require(i - j <= *left);
    }
    if (plain.is_causal() || plain.window_right()) {
      require(j - i <= (plain.is_causal() ? 0 : plain.window_right().value_or(0)));
    }
    if (plain.query_lengths().defined()) {
      require(i < flex::element(plain.query_lengths(), {b}));
    }
    if (plain.key_lengths().defined()) {
      require(j < flex::element(plain.key_lengths(), {b}));
    }
    return is_visible ? where(*is_visible, score, -INFINITY) : score;
  };
  return FlexOptions()
      .score_mod(score_mod)
      .block_mask(masks.block_mask())
      .dropout_p(plain.dropout_p())
      .scale(plain.scale())
      .enable_gqa(true);
}

}  // namespace attnops::nn::detail
