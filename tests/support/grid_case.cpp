#include "support/grid_case.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "attnops/neighborhood.h"
#include "support/device.h"

namespace attnops::test {
namespace {

int64_t floor_quotient(int64_t n, int64_t divisor) {
  return (n - ((n % divisor) + divisor) % divisor) / divisor;
}

bool sees_on_axis(const GridAxis& axis, const std::string& window, int64_t i, int64_t j) {
  const auto [size, k, s, d, shift, is_causal] = axis;
  const int64_t p = i / d;
  const int64_t t = j / d;
  const int64_t m = (size - i % d + d - 1) / d;
  const int64_t b = p / s * s;
  if (i % d != j % d || (is_causal && t > p)) {
    return false;
  }
  if (window == "block") {
    return floor_quotient(p - shift, k) == floor_quotient(t - shift, k);
  }
  if (is_causal) {
    return std::min(b + s - 1, m - 1) - k < t;
  }
  int64_t a = std::min(b + s / 2, m - 1) - k / 2;
  a = window == "slide" ? std::max<int64_t>(0, std::min(a, m - k)) : a;
  return a <= t && t < a + k;
}

template <class Field>
auto on_each_axis(const GridCase& c, const Field& field) {
  std::vector<std::decay_t<std::invoke_result_t<Field, GridAxis>>> values;
  values.reserve(c.axes.size());
  for (const GridAxis& axis : c.axes) {
    values.push_back(std::invoke(field, axis));
  }
  return values;
}

Sizes bins_of(const GridCase& c) {
  return on_each_axis(c, [](const GridAxis& axis) { return 2 * axis.kernel - 1; });
}

}  // namespace

Call GridCase::make() const {
  Case flat = rest;
  flat.queries = flat.keys = c10::multiply_integers(on_each_axis(*this, &GridAxis::size));
  if (has_key_mask) {
    flat.mask = {MaskType::boolean, {flat.query_axes[0], 1, 1, flat.keys}};
  }
  if (has_bias) {
    flat.relative_bias =
        Sizes{rest.seed % 3 == 0 ? 1 : flat.query_axes[1], c10::multiply_integers(bins_of(*this))};
  }
  return make_call(flat);
}

Outputs GridCase::run(const Call& given) const {
  const Call call =
      map_tensors(given, [](const at::Tensor& x) { return copy_to(tested_device, x); });
  const Sizes sizes = on_each_axis(*this, &GridAxis::size);
  const auto on_grid = [&](const at::Tensor& heads) {
    const at::Tensor pixels = heads.transpose(1, 2).unflatten(1, sizes);
    Sizes order(pixels.dim());
    std::iota(order.begin(), order.end(), 0);
    std::reverse(order.begin() + 1, order.end() - 2);
    return is_reversed ? pixels.permute(order).contiguous().permute(order) : pixels;
  };
  const AttentionOptions& shared = call.options;
  auto options = NeighborhoodOptions(on_each_axis(*this, &GridAxis::kernel))
                     .window(window)
                     .stride(on_each_axis(*this, &GridAxis::stride))
                     .dilation(on_each_axis(*this, &GridAxis::dilation))
                     .shift(on_each_axis(*this, &GridAxis::shift))
                     .is_causal(on_each_axis(*this, &GridAxis::is_causal))
                     .dropout_p(shared.dropout_p())
                     .scale(shared.scale())
                     .enable_gqa(shared.enable_gqa())
                     .score(shared.score())
                     .score_weight(shared.score_weight())
                     .softcap(shared.softcap());
  if (has_bias) {
    options.relative_bias(shared.relative_bias().unflatten(1, bins_of(*this)));
  }
  if (has_key_mask) {
    options.key_mask(shared.attn_mask().flatten(1).unflatten(1, sizes));
  }
  const auto as_heads = [&](const at::Tensor& result) {
    return copy_to(at::kCPU, result.flatten(1, std::ssize(axes)).transpose(1, 2));
  };
  at::manual_seed(call.dropout_seed);
  const std::array inputs{on_grid(call.query), on_grid(call.key), on_grid(call.value)};
  if (call.op == Operator::attention) {
    return {as_heads(neighborhood_attention(inputs[0], inputs[1], inputs[2], options)), {}};
  }
  const auto [out, lse] = neighborhood_attention_with_lse(inputs[0], inputs[1], inputs[2], options);
  return {as_heads(out), as_heads(lse)};
}

Call GridCase::masked(const Call& call) const {
  const int64_t pixels = call.query.size(2);
  const at::Tensor bins = at::empty({pixels, pixels}, at::kLong);  // -1 for a hidden key
  auto* bin = bins.mutable_data_ptr<int64_t>();
  for (int64_t pair = 0; pair < pixels * pixels; ++pair) {
    int64_t later_pixels = pixels;
    bin[pair] = 0;
    for (size_t n = 0; n < axes.size() && bin[pair] >= 0; ++n) {
      const GridAxis& axis = axes[n];
      later_pixels /= axis.size;
      const int64_t i = pair / pixels / later_pixels % axis.size;
      const int64_t j = pair % pixels / later_pixels % axis.size;
      bin[pair] = sees_on_axis(axis, window, i, j)
                      ? bin[pair] * (2 * axis.kernel - 1) + j / axis.dilation - i / axis.dilation +
                            axis.kernel - 1
                      : -1;
    }
  }
  at::Tensor mask = has_key_mask ? bins.ge(0).logical_and(call.options.attn_mask()) : bins.ge(0);
  if (has_bias) {
    const at::Tensor bias =
        call.options.relative_bias().index_select(1, bins.clamp_min(0).flatten());
    mask = at::where(mask, bias.unflatten(1, bins.sizes()), -kInfinity);
  }
  Call plain = call;
  plain.options.attn_mask(mask).relative_bias(at::Tensor());
  return plain;
}

GridCase random_grid_case(uint64_t seed) {
  std::mt19937_64 engine(seed);
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(engine() % most); };
  const auto one_in = [&](int64_t count) { return up_to(count) == 1; };
  const auto pick = [&](const auto& choices) { return choices[engine() % choices.size()]; };

  GridCase c{.name = "seed_" + std::to_string(seed)};
  c.window = pick(std::array{"slide", "clip", "block"});
  c.axes.resize(up_to(3));
  const int64_t longest = std::array{150, 19, 7}.at(c.axes.size() - 1);
  for (GridAxis& axis : c.axes) {
    axis.size = one_in(8) ? 1 : up_to(longest);
    axis.kernel = up_to(one_in(5) ? longest + 3 : 6);
    axis.dilation = one_in(3) ? up_to(one_in(6) ? longest + 2 : 3) : 1;
    (c.window == "block" ? axis.shift : axis.stride) =
        (one_in(2) ? up_to(axis.kernel) : 1) - (c.window == "block" ? 1 : 0);
    axis.is_causal = one_in(4);
  }
  c.has_bias = one_in(2);
  c.has_key_mask = one_in(3);
  c.is_reversed = one_in(4);

  Case& rest = c.rest;
  rest.seed = seed;
  rest.op = one_in(3) ? Operator::with_lse : Operator::attention;
  rest.dtype = pick(kAllDtypes);
  const int64_t batch = up_to(2);
  const int64_t key_heads = up_to(2);
  rest.enable_gqa = one_in(3);
  rest.query_axes = {batch, key_heads * (rest.enable_gqa ? up_to(2) : 1)};
  rest.key_axes = Sizes{batch, one_in(6) ? 1 : key_heads};
  rest.value_axes = Sizes{batch, one_in(6) ? 1 : key_heads};
  rest.dim = pick(std::array{1, 3, 8, 16, 32, 33, 70});
  rest.value_dim = one_in(3) ? pick(std::array{1, 5, 16, 80}) : rest.dim;
  rest.score = pick(std::array{"dot", "dot", "dot", "cosine", "additive"});
  rest.score_weight_per_head = one_in(2);
  rest.dropout_p = one_in(4) ? 0.3 : 0;
  rest.softcap = one_in(5) ? std::optional(1.5) : std::nullopt;
  rest.scale = one_in(5) ? std::optional(-0.4) : std::nullopt;
  rest.float32_parameters = one_in(2);
  constexpr std::array kLayouts{Layout::heads_inside, Layout::heads_inside, Layout::contiguous,
                                Layout::transposed,   Layout::strided,      Layout::unaligned};
  rest.layouts = {.query = pick(kLayouts),
                  .key = pick(kLayouts),
                  .value = pick(kLayouts),
                  .cotangents = one_in(6) ? Layout::constant : pick(kLayouts)};
  rest.gradients = {.query = !one_in(6), .key = !one_in(6), .relative_bias = !one_in(6)};
  rest.threads = {static_cast<int>(up_to(3))};
  return c;
}

std::ostream& operator<<(std::ostream& out, const GridCase& c) {
  out << c.name << ": " << c.window
      << " windows of (size, kernel, stride, dilation, shift, causal)";
  for (const auto& [size, kernel, stride, dilation, shift, is_causal] : c.axes) {
    out << ' ' << at::IntArrayRef{size, kernel, stride, dilation, shift, is_causal ? 1 : 0};
  }
  return out << ", bias " << c.has_bias << ", key mask " << c.has_key_mask << ", " << c.rest;
}

}  // namespace attnops::test
