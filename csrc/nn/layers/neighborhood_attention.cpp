#include "attnops/nn/neighborhood_attention.h"

#include <cmath>

#include "attnops/neighborhood.h"
#include "nn/checks.h"
#include "nn/layers/options.h"
#include "nn/layers/packed_linear.h"
#include "nn/parts.h"

namespace attnops::nn {
namespace {

constexpr detail::Checks kNeighborhoodChecks("NeighborhoodAttention");

NeighborhoodOptions windows_of(const NeighborhoodAttentionOptions& options) {
  return NeighborhoodOptions(options.kernel_size())
      .window(options.window())
      .stride(options.stride())
      .dilation(options.dilation())
      .shift(options.shift())
      .is_causal(options.is_causal())
      .enable_gqa(true)
      .score(options.score())
      .scale(options.scale())
      .softcap(options.softcap());
}

}  // namespace

NeighborhoodAttentionImpl::NeighborhoodAttentionImpl(NeighborhoodAttentionOptions module_options)
    : options(std::move(module_options)), built_with_(options) {
  NeighborhoodAttentionImpl::reset();
}

void NeighborhoodAttentionImpl::reset() {
  const int64_t width = options.embed_dim();
  const int64_t heads = options.num_heads();
  detail::check_options(kNeighborhoodChecks, MultiheadAttentionOptions(width, heads)
                                                 .num_kv_heads(options.num_kv_heads())
                                                 .dropout(options.dropout()));
  const int64_t head_dim = width / heads;
  const bool is_additive = options.score() == "additive";
  // The operator checks the windows, on an empty batch.
  const at::Tensor none =
      at::empty(std::vector<int64_t>(options.kernel_size().size() + 3, 1), at::kMeta)
          .slice(0, 0, 0);
  neighborhood_attention(
      none, none, none,
      windows_of(options).score_weight(is_additive ? none.new_empty({1}) : at::Tensor()));

  if (is_additive) {
    score_weight =
        register_parameter("score_weight", torch::randn({heads, head_dim}) / std::sqrt(head_dim));
  }
  if (options.relative_bias()) {
    std::vector bins{heads};
    for (const int64_t kernel : options.kernel_size()) {
      bins.push_back(2 * kernel - 1);
    }
    relative_bias = register_parameter("relative_bias", torch::zeros(bins));
  }
  const auto add_linear = [&](const char* name, int64_t outputs) {
    return register_module(
        name, torch::nn::Linear(torch::nn::LinearOptions(width, outputs).bias(options.bias())));
  };
  qkv = add_linear("qkv", width + 2 * options.num_kv_heads().value_or(heads) * head_dim);
  proj = add_linear("proj", width);
}

void NeighborhoodAttentionImpl::pretty_print(std::ostream& stream) const {
  stream << "attnops::nn::NeighborhoodAttention(embed_dim=" << options.embed_dim()
         << ", num_heads=" << options.num_heads()
         << ", kernel_size=" << at::IntArrayRef(options.kernel_size())
         << ", window=" << options.window() << ")";
}

at::Tensor NeighborhoodAttentionImpl::forward(const at::Tensor& x, const at::Tensor& key_mask) {
  check_parts();
  const int64_t axes = std::ssize(options.kernel_size());
  kNeighborhoodChecks.rank({"x", x}, axes + 2,
                           "(batch, an axis for each of kernel_size, embed_dim)");
  kNeighborhoodChecks.multipliable({"x", x}, qkv->weight, "embed_dim");
  const int64_t heads = options.num_heads();
  const int64_t kv_heads = options.num_kv_heads().value_or(heads);
  const std::vector<at::Tensor> parts =
      detail::linear(x, qkv)
          .unflatten(-1, {heads + 2 * kv_heads, options.embed_dim() / heads})
          .split_with_sizes({heads, kv_heads, kv_heads}, -2);
  const at::Tensor attended =
      neighborhood_attention(parts[0], parts[1], parts[2],
                             windows_of(options)
                                 .relative_bias(relative_bias)
                                 .score_weight(score_weight)
                                 .key_mask(key_mask)
                                 .dropout_p(is_training() ? options.dropout() : 0.0));
  return detail::linear(attended.flatten(-2), proj);
}

// Every call reads the other options, and the operator holds them against the tables' shapes.
void NeighborhoodAttentionImpl::check_parts() const {
  detail::check_members(kNeighborhoodChecks, *this, {{"qkv", qkv}, {"proj", proj}});
  ATTNOPS_CHECK_SHAPING(kNeighborhoodChecks, embed_dim);
  ATTNOPS_CHECK_SHAPING(kNeighborhoodChecks, num_heads);
  ATTNOPS_CHECK_SHAPING(kNeighborhoodChecks, bias);
  ATTNOPS_CHECK_SHAPING(kNeighborhoodChecks, relative_bias);
  detail::check_shaping(kNeighborhoodChecks, "num_kv_heads",
                        options.num_kv_heads().value_or(options.num_heads()),
                        built_with_.num_kv_heads().value_or(options.num_heads()));
}

detail::TensorMembers NeighborhoodAttentionImpl::tensor_members() const {
  return {{"score_weight", &score_weight}, {"relative_bias", &relative_bias}};
}

}  // namespace attnops::nn
