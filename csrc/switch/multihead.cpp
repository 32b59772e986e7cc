// Stands in for the operator that torch.nn's attention and encoder layers call in evaluation.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linear.h>

#include "attnops/attention.h"
#include "switch/routing.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/native_attention.h"

namespace attnops::switching {
namespace {

using at::Tensor;

struct Projections {
  /// Whether they suit inputs like this one.
  bool fit(const Tensor& input) const {
    const auto is = [&](const Tensor& tensor, at::IntArrayRef sizes) {
      return !tensor.is_nested() && tensor.is_cpu() && tensor.sizes() == sizes &&
             tensor.scalar_type() == input.scalar_type();
    };
    return input.is_floating_point() && input.itemsize() > 1 && heads > 0 && width % heads == 0 &&
           is(in_weight, {3 * width, width}) && is(in_bias, {3 * width}) &&
           is(out_weight, {width, width}) && is(out_bias, {width});
  }

  /// Three of (..., E) -> three of (..., H, D).
  std::vector<Tensor> split(const Tensor& query, const Tensor& key, const Tensor& value) const {
    if (query.is_same(key) && key.is_same(value)) {
      return at::linear(query, in_weight, in_bias).unflatten(-1, {3, heads, -1}).unbind(-3);
    }
    std::vector parts{query, key, value};
    for (int64_t n = 0; n < 3; ++n) {
      parts[n] = at::linear(parts[n], in_weight.narrow(0, n * width, width),
                            in_bias.narrow(0, n * width, width))
                     .unflatten(-1, {heads, -1});
    }
    return parts;
  }

  /// (..., H, D) -> (..., E)
  Tensor join(const Tensor& attended) const {
    return at::linear(attended.flatten(-2), out_weight, out_bias);
  }

  int64_t width, heads;
  Tensor in_weight, in_bias, out_weight, out_bias;
};

/// PyTorch's mask hides a key wherever it is not 0. Its type says which axes it has.
std::optional<Tensor> visible_keys(Tensor mask, std::optional<int64_t> type, int64_t batch,
                                   int64_t heads, int64_t length) {
  const std::array<at::DimVector, 3> shapes{
      {{length, length}, {batch, length}, {batch, heads, length, length}}};
  if (!type || *type < 0 || *type > 2 || !mask.is_cpu() || !mask.sizes().equals(shapes.at(*type))) {
    return std::nullopt;
  }
  mask = without_repeats(mask);
  return (*type == 1 ? mask.unsqueeze(1).unsqueeze(1) : mask).logical_not();
}

/// Of a contiguous nested tensor, which an encoder makes of a padded batch.
Tensor attend_nested(const Tensor& input, const Projections& projections) {
  const Tensor sizes = torch_internals::nested_sizes(input);
  const Tensor starts = at::constant_pad_nd(sizes.select(1, 0).cumsum(0), {1, 0});
  const Tensor tokens = input.values().view({-1, projections.width});
  const std::vector<Tensor> heads = projections.split(tokens, tokens, tokens);
  const Tensor out = projections.join(attention_packed(heads[0], heads[1], heads[2], starts, starts,
                                                       tokens.size(0), tokens.size(0)));
  return torch_internals::nested_like(out.view(-1), input);
}

std::optional<std::tuple<Tensor, Tensor>> attend_if_covered(
    const Tensor& query, const Tensor& key, const Tensor& value, const Projections& projections,
    const Tensor& mask, std::optional<int64_t> mask_type, bool need_weights, bool average_weights) {
  if (query.dim() != 3 || query.numel() == 0 || !projections.fit(query)) {
    return std::nullopt;
  }
  if (query.is_nested()) {
    const bool is_covered =
        query.is_same(key) && key.is_same(value) && !mask.defined() && !need_weights &&
        query.is_contiguous() && query.values().numel() == query.numel() &&
        torch_internals::nested_sizes(query).select(1, 1).eq(projections.width).all().item<bool>();
    return is_covered ? std::optional(std::tuple(attend_nested(query, projections), Tensor()))
                      : std::nullopt;
  }
  const auto is_like_query = [&](const Tensor& other) {
    return !other.is_nested() && other.sizes() == query.sizes() &&
           other.scalar_type() == query.scalar_type();
  };
  const std::optional<Tensor> visible =
      mask.defined()
          ? visible_keys(mask, mask_type, query.size(0), projections.heads, query.size(1))
          : Tensor();
  if (query.size(2) != projections.width || !is_like_query(key) || !is_like_query(value) ||
      !visible) {
    return std::nullopt;
  }
  std::vector<Tensor> heads = projections.split(query, key, value);
  for (Tensor& part : heads) {
    part = part.transpose(1, 2);
  }
  const auto options = AttentionOptions().attn_mask(*visible);
  return std::tuple(
      projections.join(attention(heads[0], heads[1], heads[2], options).transpose(1, 2)),
      need_weights ? attention_weights(heads[0], heads[1], options, average_weights) : Tensor());
}

std::tuple<Tensor, Tensor> multihead(const Tensor& query, const Tensor& key, const Tensor& value,
                                     int64_t width, int64_t heads, const Tensor& in_weight,
                                     const Tensor& in_bias, const Tensor& out_weight,
                                     const Tensor& out_bias, const std::optional<Tensor>& mask,
                                     bool need_weights, bool average_weights,
                                     std::optional<int64_t> mask_type) {
  const bool pinned = is_pinned(/*is_cuda=*/false);
  if (!pinned) {
    const torch_internals::WithoutAutocast no_autocast;
    if (auto results = attend_if_covered(
            query, key, value, {width, heads, in_weight, in_bias, out_weight, out_bias},
            mask.value_or(Tensor()), mask_type, need_weights, average_weights)) {
      count(Route::Taken);
      return *std::move(results);
    }
  }
  count(pinned ? Route::Pinned : Route::Unsupported);
  return torch_internals::native_multihead(query, key, value, width, heads, in_weight, in_bias,
                                           out_weight, out_bias, mask, need_weights,
                                           average_weights, mask_type);
}

}  // namespace

void register_multihead(torch::Library& library) {
  for (const c10::DispatchKey key : {c10::DispatchKey::CPU, c10::DispatchKey::NestedTensorCPU}) {
    library.impl(torch_internals::kMultiheadOperator, torch::dispatch(key, TORCH_FN(multihead)));
  }
}

}  // namespace attnops::switching
