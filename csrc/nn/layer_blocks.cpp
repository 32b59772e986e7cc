#include "nn/layer_blocks.h"

namespace attnops::nn::detail {

MultiheadAttention make_attention(const LayerOptions& options) {
  return MultiheadAttention(MultiheadAttentionOptions(options.embed_dim(), options.num_heads())
                                .dropout(options.dropout()));
}

torch::nn::LayerNorm make_norm(const LayerOptions& options) {
  return torch::nn::LayerNorm(torch::nn::LayerNormOptions({options.embed_dim()}));
}

void print_options(std::ostream& stream, const LayerOptions& options) {
  stream << "embed_dim=" << options.embed_dim() << ", num_heads=" << options.num_heads()
         << ", dim_feedforward=" << options.dim_feedforward() << ", dropout=" << options.dropout()
         << ", norm_first=" << (options.norm_first() ? "true" : "false");
}

at::Tensor feed_forward(const at::Tensor& x, torch::nn::Linear& linear1, torch::nn::Linear& linear2,
                        const LayerOptions& options, bool is_training) {
  return linear2(at::dropout(linear1(x).relu(), options.dropout(), is_training));
}

}  // namespace attnops::nn::detail
