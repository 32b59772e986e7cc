#include <cmath>

#include "nn/layers/head_layout.h"
#include "nn/layers/layer_blocks.h"
#include "nn/layers/options.h"
#include "nn/parts.h"

namespace attnops::nn::detail {
namespace {

void check_position_options(const Checks& checks, const RelativePositionOptions& options,
                            int64_t head_dim) {
  if (options.kind() == RelativePositions::kRotary) {
    checks.require(head_dim % 2 == 0, "rotary positions need an even head_dim, got ", head_dim);
    checks.require(options.rotary_base() >= 1 && std::isfinite(options.rotary_base()),
                   "rotary_base must be finite and at least 1, got ", options.rotary_base());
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
}

void check_options(const Checks& checks, const LayerOptions& options) {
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
  ATTNOPS_EACH("positions.max_distance", positions().max_distance());
  ATTNOPS_EACH("positions.num_buckets", positions().num_buckets());
  ATTNOPS_EACH("positions.bidirectional", positions().bidirectional());
#undef ATTNOPS_EACH
}

}  // namespace attnops::nn::detail
