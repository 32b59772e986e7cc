#include "support/call.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/layout.h"

namespace attnops::test {
namespace {

class RandomTensors {
 public:
  explicit RandomTensors(uint64_t seed) : generator_(at::detail::createCPUGenerator(seed)) {}

  /// float64 is drawn as such: values that fit float32 would hide a kernel that rounds to it.
  at::Tensor normal(at::IntArrayRef sizes, at::ScalarType dtype, double deviation = 1) {
    const at::ScalarType drawn = dtype == at::kDouble ? at::kDouble : at::kFloat;
    return at::randn(sizes, generator_, drawn).mul_(deviation).to(dtype);
  }

  at::Tensor chance(at::IntArrayRef sizes, double probability) {
    return at::rand(sizes, generator_).lt(probability);
  }

 private:
  at::Generator generator_;
};

Sizes joined(Sizes axes, at::IntArrayRef more) {
  axes.insert(axes.end(), more.begin(), more.end());
  return axes;
}

at::Tensor hidden_keys(const Mask& mask, RandomTensors& random) {
  const at::Tensor nothing = at::zeros(mask.sizes, at::kBool);
  if (mask.sizes.empty()) {
    return nothing.clone();
  }
  const int64_t keys = mask.sizes.back();
  switch (mask.hidden) {
    case Hidden::nothing:
      break;
    case Hidden::scattered:
      return random.chance(mask.sizes, 0.3);
    case Hidden::whole_rows: {
      Sizes row_sizes = mask.sizes;
      row_sizes.back() = 1;
      const at::Tensor rows = random.chance(row_sizes, 0.25);
      return random.chance(mask.sizes, 0.3).logical_or(rows);
    }
    case Hidden::leading_keys:
      return nothing.logical_or(at::arange(keys).lt(keys * 7 / 8));
    case Hidden::off_diagonal: {
      const auto block_of = [](int64_t count) {
        return at::arange(count).mul(3).floor_divide(std::max<int64_t>(count, 1));
      };
      const at::Tensor row_block =
          nothing.dim() == 1 ? block_of(1) : block_of(nothing.size(-2)).unsqueeze(1);
      return nothing.logical_or(block_of(keys).ne(row_block));
    }
  }
  return nothing.clone();
}

at::Tensor make_mask(const Case& c, RandomTensors& random) {
  if (c.mask.type == MaskType::none) {
    return {};
  }
  const at::Tensor hidden = hidden_keys(c.mask, random);
  if (c.mask.type == MaskType::boolean) {
    return hidden.logical_not();
  }
  return random.normal(c.mask.sizes, c.float32_mask ? at::kFloat : c.dtype)
      .masked_fill(hidden, -kInfinity);
}

/// Fills rows of (..., D) with NaN, inf and -inf in turn.
void poison(const at::Tensor& rows) {
  rows.fill_(std::numeric_limits<double>::quiet_NaN());
  rows.slice(-1, 1, std::nullopt, 3).fill_(kInfinity);
  rows.slice(-1, 2, std::nullopt, 3).fill_(-kInfinity);
}

/// Samples that share their memory are left alone: one's padding is another's data.
void poison_padding(const at::Tensor& padded, const std::optional<Sizes>& lengths) {
  if (!lengths || padded.size(0) != std::ssize(*lengths) || padded.stride(0) == 0) {
    return;
  }
  for (int64_t sample = 0; sample < padded.size(0); ++sample) {
    poison(padded[sample].slice(1, (*lengths)[sample]));
  }
}

at::Tensor length_tensor(const Case& c, const std::optional<Sizes>& lengths) {
  if (!lengths) {
    return {};
  }
  return with_layout(at::tensor(*lengths, at::kLong).to(c.length_dtype), c.layouts.lengths);
}

void add_padded_inputs(const Case& c, RandomTensors& random, Call& call) {
  const auto draw = [&](const Sizes& sizes, double deviation, Layout layout,
                        const std::optional<Sizes>& lengths) {
    at::Tensor tensor = with_layout(random.normal(sizes, c.dtype, deviation), layout);
    poison_padding(tensor, lengths);
    return tensor;
  };
  const Sizes key_axes = c.key_axes.value_or(c.query_axes);
  call.query =
      draw(joined(c.query_axes, {c.queries, c.dim}), c.magnitude, c.layouts.query, c.query_lengths);
  call.key = draw(joined(key_axes, {c.keys, c.dim}), c.magnitude, c.layouts.key, c.key_lengths);
  if (c.op != Operator::weights && c.op != Operator::mean_weights) {
    call.value =
        draw(joined(c.value_axes.value_or(key_axes), {c.keys, c.value_dim.value_or(c.dim)}), 1,
             c.layouts.value, c.key_lengths);
  }
  call.options.attn_mask(with_layout(make_mask(c, random), c.layouts.mask))
      .query_offset(c.query_offset)
      .query_lengths(length_tensor(c, c.query_lengths))
      .key_lengths(length_tensor(c, c.key_lengths));
}

void add_packed_inputs(const Case& c, RandomTensors& random, Call& call) {
  const auto draw = [&](const Sizes& lengths, const Sizes& heads, int64_t dim, double deviation,
                        Layout layout) {
    const int64_t used = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
    at::Tensor tensor = with_layout(
        random.normal({used + c.spare_tokens, heads.at(0), dim}, c.dtype, deviation), layout);
    if (tensor.stride(0) != 0) {
      poison(tensor.slice(0, used));
    }
    return tensor;
  };
  const auto cumulative = [&](const Sizes& lengths) {
    Sizes sums(lengths.size() + 1, 0);
    std::partial_sum(lengths.begin(), lengths.end(), sums.begin() + 1);
    return length_tensor(c, sums);
  };
  const auto max_seqlen = [&](const Sizes& lengths) {
    return (lengths.empty() ? 0 : std::ranges::max(lengths)) + c.spare_tokens;
  };
  const Sizes query_lengths = c.query_lengths.value_or(Sizes{c.queries});
  const Sizes key_lengths = c.key_lengths.value_or(Sizes{c.keys});
  const Sizes key_heads = c.key_axes.value_or(c.query_axes);
  call.query = draw(query_lengths, c.query_axes, c.dim, c.magnitude, c.layouts.query);
  call.key = draw(key_lengths, key_heads, c.dim, c.magnitude, c.layouts.key);
  call.value = draw(key_lengths, c.value_axes.value_or(key_heads), c.value_dim.value_or(c.dim), 1,
                    c.layouts.value);
  call.cu_seqlens_q = cumulative(query_lengths);
  call.cu_seqlens_k = cumulative(key_lengths);
  call.max_seqlen_q = max_seqlen(query_lengths);
  call.max_seqlen_k = max_seqlen(key_lengths);
}

void add_parameters(const Case& c, RandomTensors& random, AttentionOptions& options) {
  const at::ScalarType dtype = c.float32_parameters ? at::kFloat : c.dtype;
  const int64_t heads = c.query_axes.empty() ? 1 : c.query_axes.back();
  if (c.score == "additive") {
    const Sizes sizes = c.score_weight_per_head ? Sizes{heads, c.dim} : Sizes{c.dim};
    const double deviation = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(c.dim, 1)));
    options.score_weight(with_layout(random.normal(sizes, dtype, deviation), c.layouts.parameters));
  }
  if (c.relative_bias) {
    options.relative_bias(
        with_layout(random.normal(*c.relative_bias, dtype), c.layouts.parameters));
  }
  if (c.alibi_slope) {
    const at::Tensor slopes =
        at::arange(heads, at::kDouble).add(1).reciprocal().mul(*c.alibi_slope);
    options.alibi_slopes(with_layout(slopes.to(dtype), c.layouts.parameters));
  }
}

Sizes output_sizes(const Case& c, const Call& call) {
  if (c.op == Operator::packed) {
    return {call.query.size(0), call.query.size(1), call.value.size(2)};
  }
  Sizes axes = result_axes(call);
  if (c.op == Operator::mean_weights && !axes.empty()) {
    axes.pop_back();
  }
  return joined(axes, {c.queries, call.value.defined() ? call.value.size(-1) : c.keys});
}

void add_cotangents(const Case& c, RandomTensors& random, Call& call) {
  const bool has_lse = c.op == Operator::with_lse;
  Sizes sizes = output_sizes(c, call);
  if (!has_lse || c.loss != Loss::lse) {
    call.grad_output = with_layout(random.normal(sizes, c.dtype), c.layouts.cotangents);
  }
  if (has_lse && c.loss != Loss::output) {
    sizes.pop_back();
    call.grad_lse = with_layout(random.normal(sizes, c10::promoteTypes(c.dtype, at::kFloat)),
                                c.layouts.cotangents);
  }
}

}  // namespace

Call make_call(const Case& c) {
  RandomTensors random(c.seed);
  Call call;
  call.op = c.op;
  call.dropout_seed = c.seed + 1;
  call.gradients = c.gradients;
  call.options.dropout_p(c.op == Operator::weights || c.op == Operator::mean_weights ? 0
                                                                                     : c.dropout_p);
  call.options.is_causal(c.is_causal)
      .scale(c.scale)
      .enable_gqa(c.enable_gqa)
      .score(c.score)
      .softcap(c.softcap)
      .window_left(c.window_left)
      .window_right(c.window_right)
      .align_end(c.align_end);
  if (c.op == Operator::packed) {
    add_packed_inputs(c, random, call);
  } else {
    add_padded_inputs(c, random, call);
  }
  add_parameters(c, random, call.options);
  add_cotangents(c, random, call);
  return call;
}

Call map_tensors(Call call, const std::function<at::Tensor(const at::Tensor&)>& replace) {
  AttentionOptions& options = call.options;
  for (at::Tensor* tensor :
       {&call.query, &call.key, &call.value, &options.attn_mask(), &options.score_weight(),
        &options.relative_bias(), &options.alibi_slopes(), &options.query_lengths(),
        &options.key_lengths(), &call.cu_seqlens_q, &call.cu_seqlens_k, &call.grad_output,
        &call.grad_lse}) {
    if (tensor->defined()) {
      *tensor = replace(*tensor);
    }
  }
  return call;
}

std::vector<std::pair<std::string, at::Tensor*>> differentiated_inputs(Call& call) {
  std::vector<std::pair<std::string, at::Tensor*>> inputs;
  const auto add = [&](const char* name, bool is_wanted, at::Tensor& tensor) {
    if (is_wanted && tensor.defined() && tensor.is_floating_point()) {
      inputs.emplace_back(name, &tensor);
    }
  };
  add("query", call.gradients.query, call.query);
  add("key", call.gradients.key, call.key);
  add("value", call.gradients.value, call.value);
  add("attn_mask", call.gradients.attn_mask, call.options.attn_mask());
  add("score_weight", call.gradients.score_weight, call.options.score_weight());
  add("relative_bias", call.gradients.relative_bias, call.options.relative_bias());
  return inputs;
}

Sizes result_axes(const Call& call) {
  Sizes axes;
  for (const at::Tensor& input : {call.query, call.key, call.value}) {
    if (!input.defined()) {
      continue;
    }
    Sizes own = input.sizes().slice(0, input.dim() - 2).vec();
    if (call.options.enable_gqa()) {
      own.back() = call.query.size(-3);
    }
    axes = at::infer_size(axes, own);
  }
  return axes;
}

}  // namespace attnops::test
