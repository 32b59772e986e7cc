#include <optional>

#include "nn/layers/options.h"
#include "nn/option_names.h"

namespace attnops::nn::detail {
namespace {

template <typename Value>
void print_if_set(std::ostream& stream, const char* name, const std::optional<Value>& value) {
  if (value) {
    stream << ", " << name << "=" << *value;
  }
}

/// What LayerOptions and MultiheadAttentionOptions have in common.
template <typename Options>
void print_attention_choices(std::ostream& stream, const Options& options) {
  stream << (options.bias() ? "" : ", bias=false");
  print_if_set(stream, "num_kv_heads", options.num_kv_heads());
  print_if_set(stream, "head_dim", options.head_dim());
  if (options.score() != "dot") {
    stream << ", score=" << options.score();
  }
  print_if_set(stream, "scale", options.scale());
  print_if_set(stream, "window_left", options.window_left());
  print_if_set(stream, "window_right", options.window_right());
  print_if_set(stream, "qk_norm_eps", options.qk_norm_eps());
  if (options.positions().kind() != RelativePositions::kNone) {
    stream << ", positions=" << name_of(options.positions().kind());
  }
}

}  // namespace

void print_options(std::ostream& stream, const MultiheadAttentionOptions& options) {
  stream << "embed_dim=" << options.embed_dim() << ", num_heads=" << options.num_heads()
         << ", dropout=" << options.dropout();
  print_if_set(stream, "kdim", options.kdim());
  print_if_set(stream, "vdim", options.vdim());
  print_attention_choices(stream, options);
}

void print_options(std::ostream& stream, const LayerOptions& options) {
  stream << "embed_dim=" << options.embed_dim() << ", num_heads=" << options.num_heads()
         << ", dim_feedforward=" << options.dim_feedforward() << ", dropout=" << options.dropout()
         << ", norm_first=" << (options.norm_first() ? "true" : "false");
  print_if_set(stream, "attention_dropout", options.attention_dropout());
  print_if_set(stream, "activation_dropout", options.activation_dropout());
  if (options.activation() != Activation::kRelu) {
    stream << ", activation=" << name_of(options.activation());
  }
  stream << (options.gated() ? ", gated=true" : "");
  print_attention_choices(stream, options);
}

}  // namespace attnops::nn::detail
