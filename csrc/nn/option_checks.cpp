#include <cmath>

#include "nn/checks.h"
#include "nn/layers/head_layout.h"
#include "nn/layers/layer_blocks.h"

namespace attnops::nn::detail {
namespace {

constexpr int64_t kMaxPositions = int64_t{1} << 20;
constexpr int64_t kMaxBeams = int64_t{1} << 16;

}  // namespace

void Checks::positive(std::string_view name, std::optional<int64_t> value) const {
  if (value) {
    require(*value > 0, name, " must be positive, got ", *value);
  }
}

void Checks::within(std::string_view name, std::optional<int64_t> value, int64_t low,
                    int64_t high) const {
  if (value) {
    require(*value >= low && *value <= high, name, " must be from ", low, " to ", high, ", got ",
            *value);
  }
}

void Checks::probability(std::string_view name, double value) const {
  require(value >= 0 && value <= 1, name, " must be from 0 to 1, got ", value);
}

void Checks::attention_options(const MultiheadAttentionOptions& options) const {
  positive("embed_dim", options.embed_dim());
  positive("num_heads", options.num_heads());
  positive("num_kv_heads", options.num_kv_heads());
  positive("head_dim", options.head_dim());
  positive("kdim", options.kdim());
  positive("vdim", options.vdim());
  require(options.head_dim() || options.embed_dim() % options.num_heads() == 0,
          "num_heads must divide embed_dim (", options.embed_dim(), "), got ", options.num_heads());
  const HeadLayout layout(options);
  require(options.num_heads() % layout.kv_heads == 0, "num_kv_heads must divide num_heads (",
          options.num_heads(), "), got ", layout.kv_heads);
  probability("dropout", options.dropout());
  const std::string& score = options.score();
  require(score == "dot" || score == "cosine" || score == "additive",
          R"(score must be "dot", "cosine" or "additive", got ")", score, '"');
  const double scale = options.scale().value_or(1.0);
  require(std::isfinite(scale), "scale must be finite, got ", scale);
  const int64_t left = options.window_left().value_or(0);
  const int64_t right = options.window_right().value_or(0);
  require(left >= 0, "window_left must not be negative, got ", left);
  require(right >= 0, "window_right must not be negative, got ", right);
  position_options(options.positions(), layout.head_dim);
}

void Checks::position_options(const RelativePositionOptions& options, int64_t head_dim) const {
  if (options.kind() == RelativePositions::kRotary) {
    require(head_dim % 2 == 0, "rotary positions need an even head_dim, got ", head_dim);
    require(options.rotary_base() >= 1 && std::isfinite(options.rotary_base()),
            "rotary_base must be finite and at least 1, got ", options.rotary_base());
  } else if (options.kind() == RelativePositions::kClipped) {
    within("max_distance", options.max_distance(), 1, kMaxPositions);
  } else if (options.kind() == RelativePositions::kBuckets) {
    within("num_buckets", options.num_buckets(), 4, kMaxPositions);
    const int64_t exact_distances = options.num_buckets() / (options.bidirectional() ? 4 : 2);
    within("max_distance", options.max_distance(), exact_distances + 1, kMaxPositions);
  }
}

void Checks::layer_options(const LayerOptions& options) const {
  attention_options(self_attention_options(options));
  positive("dim_feedforward", options.dim_feedforward());
  norm_options(options);
}

void Checks::norm_options(const LayerOptions& options) const {
  positive("embed_dim", options.embed_dim());
  require(options.norm_eps() > 0 && std::isfinite(options.norm_eps()),
          "norm_eps must be finite and positive, got ", options.norm_eps());
}

void Checks::search_options(const SearchOptions& options, int64_t vocab_size,
                            bool drops_out) const {
  may_search(drops_out);
  within("start_token", options.start_token(), 0, vocab_size - 1);
  within("end_token", options.end_token(), 0, vocab_size - 1);
  within("max_length", options.max_length(), 1, kMaxPositions);
  within("beam_size", options.beam_size(), 1, kMaxBeams);
  length_penalty(options.length_penalty());
}

void Checks::may_search(bool drops_out) const {
  untraced("generate");
  require(!drops_out, "generate needs dropout to be off, got training mode: call eval() first");
}

void Checks::generation_options(const GenerationOptions& options) const {
  within("max_tokens", options.max_tokens(), 1, kMaxPositions);
  within("beam_size", options.beam_size(), 1, kMaxBeams);
  within("num_outputs", options.num_outputs(), 1, kMaxBeams);
  length_penalty(options.length_penalty());
  const TokenRules& rules = options.rules();
  require(rules.repetition_penalty() > 0 && std::isfinite(rules.repetition_penalty()),
          "repetition_penalty must be finite and above 0, got ", rules.repetition_penalty());
  within("no_repeat_ngram_size", rules.no_repeat_ngram_size(), 0, kMaxPositions);
  within("min_length", rules.min_length(), 0, kMaxPositions);
  within("min_new_tokens", rules.min_new_tokens(), 0, kMaxPositions);
  for (const auto& [position, token] : rules.forced_tokens()) {
    within("each position of forced_tokens", position, 0, kMaxPositions);
  }
  const std::optional<SamplingOptions>& sampling = options.sampling();
  if (!sampling) {
    require(options.num_outputs() <= options.beam_size(), "num_outputs must be at most beam_size (",
            options.beam_size(), ") unless they are sampled, got ", options.num_outputs());
    return;
  }
  require(options.beam_size() == 1, "beam_size must be 1 with sampling, got ", options.beam_size());
  require(sampling->temperature() > 0 && std::isfinite(sampling->temperature()),
          "temperature must be finite and above 0, got ", sampling->temperature());
  positive("top_k", sampling->top_k());
  require(sampling->top_p() > 0 && sampling->top_p() <= 1,
          "top_p must be above 0 and at most 1, got ", sampling->top_p());
  const std::optional<at::Generator>& generator = sampling->generator();
  require(!generator || generator->defined(), "generator must be defined, got an empty one");
  require(std::ranges::all_of(sampling->generators(), &at::Generator::defined),
          "each of generators must be defined, got an empty one");
  require(!generator || sampling->generators().empty(),
          "generator and generators exclude each other, got both");
}

void Checks::length_penalty(double power) const {
  // The greatest length to this power is still finite in float32.
  require(power >= 0 && power <= 6, "length_penalty must be from 0 to 6, got ", power);
}

void Checks::cache_size(int64_t beams, int64_t capacity) const {
  within("beams", beams, 1, kMaxBeams);
  within("capacity", capacity, 0, kMaxPositions);
}

}  // namespace attnops::nn::detail
