#include <cmath>

#include "nn/layers/head_layout.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/options.h"
#include "nn/parts.h"

namespace attnops::nn::detail {
namespace {

void check_position_options(const Checks& checks, const RelativePositionOptions& options,
                            int64_t head_dim) {
  checks.require(!options.shared() || options.kind() == RelativePositions::kClipped ||
                     options.kind() == RelativePositions::kBuckets,
                 "shared needs positions that have a table, got ", name_of(options.kind()));
  if (options.kind() == RelativePositions::kRotary) {
    checks.require(head_dim % 2 == 0, "rotary positions need an even head_dim, got ", head_dim);
    checks.require(options.rotary_base() >= 1 && std::isfinite(options.rotary_base()),
                   "rotary_base must be finite and at least 1, got ", options.rotary_base());
    checks.require(options.rotary_factor() >= 1 && std::isfinite(options.rotary_factor()),
                   "rotary_factor must be finite and at least 1, got ", options.rotary_factor());
    checks.require(options.rotary_low_turns() > 0 &&
                       options.rotary_low_turns() < options.rotary_high_turns() &&
                       std::isfinite(options.rotary_high_turns()),
                   "rotary_low_turns must be above 0 and below a finite rotary_high_turns (",
                   options.rotary_high_turns(), "), got ", options.rotary_low_turns());
    checks.positive("rotary_context", options.rotary_context());
  } else if (options.kind() == RelativePositions::kClipped) {
    checks.within("max_distance", options.max_distance(), 1, kMaxPositions);
  } else if (options.kind() == RelativePositions::kBuckets) {
    checks.within("num_buckets", options.num_buckets(), 4, kMaxPositions);
    const int64_t exact_distances = options.num_buckets() / (options.bidirectional() ? 4 : 2);
    checks.within("max_distance", options.max_distance(), exact_distances + 1, kMaxPositions);
  }
}

}  // namespace

void check_options(const Checks& checks, const MultiheadAttentionOptions& options) {
  checks.positive("embed_dim", options.embed_dim());
  checks.positive("num_heads", options.num_heads());
  checks.positive("num_kv_heads", options.num_kv_heads());
  checks.positive("head_dim", options.head_dim());
  checks.positive("kdim", options.kdim());
  checks.positive("vdim", options.vdim());
  checks.require(options.head_dim() || options.embed_dim() % options.num_heads() == 0,
                 "num_heads must divide embed_dim (", options.embed_dim(), "), got ",
                 options.num_heads());
  const HeadLayout layout(options);
  checks.require(options.num_heads() % layout.kv_heads == 0, "num_kv_heads must divide num_heads (",
                 options.num_heads(), "), got ", layout.kv_heads);
  checks.probability("dropout", options.dropout());
  const std::string& score = options.score();
  checks.require(score == "dot" || score == "cosine" || score == "additive",
                 R"(score must be "dot", "cosine" or "additive", got ")", score, '"');
  const double scale = options.scale().value_or(1.0);
  checks.require(std::isfinite(scale), "scale must be finite, got ", scale);
  const int64_t left = options.window_left().value_or(0);
  const int64_t right = options.window_right().value_or(0);
  checks.require(left >= 0, "window_left must not be negative, got ", left);
  checks.require(right >= 0, "window_right must not be negative, got ", right);
  check_position_options(checks, options.positions(), layout.head_dim);
  const double eps = options.qk_norm_eps().value_or(1);
  checks.require(eps > 0 && std::isfinite(eps), "qk_norm_eps must be finite and positive, got ",
                 eps);
}

void check_options(const Checks& checks, const LayerOptions& options) {
  checks.probability("dropout", options.dropout());
  checks.probability("attention_dropout", options.attention_dropout().value_or(0));
  checks.probability("activation_dropout", options.activation_dropout().value_or(0));
  check_options(checks, self_attention_options(options));
  checks.positive("dim_feedforward", options.dim_feedforward());
  check_norm_options(checks, options);
}

void check_norm_options(const Checks& checks, const LayerOptions& options) {
  checks.positive("embed_dim", options.embed_dim());
  checks.require(options.norm_eps() > 0 && std::isfinite(options.norm_eps()),
                 "norm_eps must be finite and positive, got ", options.norm_eps());
}

void check_shaping(const Checks& checks, const LayerOptions& now, const LayerOptions& built,
                   const LayerOptions& in_part) {
#define ATTNOPS_EACH(name, field) check_shaping(checks, name, now.field, built.field, in_part.field)
  ATTNOPS_EACH("embed_dim", embed_dim());
  ATTNOPS_EACH("num_heads", num_heads());
  ATTNOPS_EACH("dim_feedforward", dim_feedforward());
  ATTNOPS_EACH("dropout", dropout());
  ATTNOPS_EACH("attention_dropout", attention_dropout());
  ATTNOPS_EACH("activation_dropout", activation_dropout());
  ATTNOPS_EACH("norm_first", norm_first());
  ATTNOPS_EACH("norm", norm());
  ATTNOPS_EACH("norm_eps", norm_eps());
  ATTNOPS_EACH("activation", activation());
  ATTNOPS_EACH("gated", gated());
  ATTNOPS_EACH("bias", bias());
  ATTNOPS_EACH("num_kv_heads", num_kv_heads());
  ATTNOPS_EACH("head_dim", head_dim());
  ATTNOPS_EACH("score", score());
  ATTNOPS_EACH("scale", scale());
  ATTNOPS_EACH("window_left", window_left());
  ATTNOPS_EACH("window_right", window_right());
  ATTNOPS_EACH("positions.kind", positions().kind());
  ATTNOPS_EACH("positions.rotary_base", positions().rotary_base());
  ATTNOPS_EACH("positions.rotary_factor", positions().rotary_factor());
  ATTNOPS_EACH("positions.rotary_low_turns", positions().rotary_low_turns());
  ATTNOPS_EACH("positions.rotary_high_turns", positions().rotary_high_turns());
  ATTNOPS_EACH("positions.rotary_context", positions().rotary_context());
  ATTNOPS_EACH("positions.max_distance", positions().max_distance());
  ATTNOPS_EACH("positions.num_buckets", positions().num_buckets());
  ATTNOPS_EACH("positions.bidirectional", positions().bidirectional());
  ATTNOPS_EACH("positions.shared", positions().shared());
  ATTNOPS_EACH("qk_norm_eps", qk_norm_eps());
#undef ATTNOPS_EACH
}

}  // namespace attnops::nn::detail
