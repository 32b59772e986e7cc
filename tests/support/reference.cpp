#include "support/reference.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace attnops::test {
namespace {

/// Draws the signs of run_without_cancellation. The true formula has none.
using Signs = std::optional<at::Generator>;

/// (B) -> (B, 1, 1, 1)
at::Tensor per_sample(const at::Tensor& lengths) {
  return lengths.to(at::kLong).reshape({lengths.size(0), 1, 1, 1});
}

/// Gives every query head its own copy of the input, with ones in place of the padding.
at::Tensor spread(at::Tensor input, const Sizes& axes, bool enable_gqa, const at::Tensor& lengths) {
  if (enable_gqa && input.size(-3) != axes.back()) {
    input = input.repeat_interleave(axes.back() / input.size(-3), -3);
  }
  Sizes sizes = axes;
  sizes.insert(sizes.end(), {input.size(-2), input.size(-1)});
  input = input.expand(sizes);
  if (!lengths.defined()) {
    return input;
  }
  return input.masked_fill(at::arange(input.size(-2)).unsqueeze(1).ge(per_sample(lengths)), 1);
}

at::Tensor scaled_scores(const at::Tensor& query, const at::Tensor& key,
                         const AttentionOptions& options, const Signs& signs) {
  if (options.score() == "additive") {
    // (D) or (H, D) -> (1, 1, D) or (H, 1, 1, D)
    const at::Tensor weight = options.score_weight().unsqueeze(-2).unsqueeze(-2);
    const at::Tensor terms = query.unsqueeze(-2).add(key.unsqueeze(-3)).tanh().mul(weight);
    return terms.sum(-1).to(query.scalar_type()).mul(options.scale().value_or(1));
  }
  // With D = 0 every product is 0, whatever the scale.
  const double root_dim = std::sqrt(static_cast<double>(std::max<int64_t>(query.size(-1), 1)));
  const at::Tensor products = query.matmul(key.mT());
  if (options.score() == "dot") {
    return products.mul(options.scale().value_or(1 / root_dim));
  }
  const auto norm = [&](const at::Tensor& rows) {
    return (signs ? rows.detach() : rows).norm(2, -1, true).clamp_min(1e-12);
  };
  return products.div(norm(query).mul(norm(key).mT())).mul(options.scale().value_or(root_dim));
}

/// j - p: (L, S), or (B, 1, L, S) where it depends on the lengths.
at::Tensor key_distances(int64_t queries, int64_t keys, const AttentionOptions& options) {
  at::Tensor position = at::arange(queries).unsqueeze(1).add(options.query_offset());
  if (options.align_end()) {
    const at::Tensor& key_lengths = options.key_lengths();
    const at::Tensor& query_lengths = options.query_lengths();
    position = key_lengths.defined() ? position.add(per_sample(key_lengths)) : position.add(keys);
    position =
        query_lengths.defined() ? position.sub(per_sample(query_lengths)) : position.sub(queries);
  }
  return at::arange(keys).sub(position);
}

/// Biases are gathered and summed in float32 or better, and the sum is rounded once, so that the
/// error of this formula, which sets the tolerance, is no larger than it must be.
at::Tensor add_biases(const at::Tensor& scores, const at::Tensor& distance,
                      const AttentionOptions& options) {
  const at::ScalarType wide = c10::promoteTypes(scores.scalar_type(), at::kFloat);
  at::Tensor biased = scores.to(wide);
  if (const at::Tensor& mask = options.attn_mask(); mask.defined() && mask.is_floating_point()) {
    biased = biased.add(mask.to(wide));
  }
  if (const at::Tensor& table = options.relative_bias(); table.defined()) {
    const int64_t reach = table.size(1) / 2;
    const at::Tensor bins = distance.clamp(-reach, reach).add(reach).expand(scores.sizes());
    // A copy of the table for each row: summing a bin's gradient over all pairs in one run would
    // lose more digits than the accuracy rule allows the operators.
    const at::Tensor copies = table.to(wide).unsqueeze(1).expand(
        {scores.size(0), scores.size(1), scores.size(2), table.size(1)});
    biased = biased.add(copies.gather(-1, bins));
  }
  if (const at::Tensor& slopes = options.alibi_slopes(); slopes.defined()) {
    biased = biased.sub(slopes.to(wide).unsqueeze(1).unsqueeze(2).mul(distance.abs()));
  }
  return biased.to(scores.scalar_type());
}

at::Tensor visible_keys(const at::Tensor& distance, const AttentionOptions& options) {
  at::Tensor visible = distance.new_ones(distance.sizes(), at::kBool);
  const auto require = [&](const at::Tensor& rule) { visible = visible.logical_and(rule); };
  if (options.key_lengths().defined()) {
    require(at::arange(distance.size(-1)).lt(per_sample(options.key_lengths())));
  }
  if (options.query_lengths().defined()) {
    require(at::arange(distance.size(-2)).unsqueeze(1).lt(per_sample(options.query_lengths())));
  }
  if (options.is_causal()) {
    require(distance.le(0));
  }
  if (const auto& left = options.window_left()) {
    require(distance.ge(-*left));
  }
  if (const auto& right = options.window_right()) {
    require(distance.le(*right));
  }
  if (const at::Tensor& mask = options.attn_mask(); mask.defined()) {
    require(mask.is_floating_point() ? mask.ne(-kInfinity) : mask);
  }
  return visible;
}

/// The weights, in Outputs::output, and their lse.
Outputs softmax_of(const at::Tensor& query, const at::Tensor& key, const AttentionOptions& options,
                   const Signs& signs) {
  at::Tensor scores = scaled_scores(query, key, options, signs);
  if (const auto& cap = options.softcap()) {
    scores = scores.div(*cap).tanh().mul(*cap);
  }
  const at::Tensor distance = key_distances(query.size(-2), key.size(-2), options);
  const at::Tensor visible = visible_keys(distance, options);
  const at::Tensor sees_no_key = visible.any(-1, true).logical_not();
  // A row of nothing but -inf would give NaN, so it goes through the softmax as zeros.
  scores = add_biases(scores, distance, options)
               .masked_fill(visible.logical_not(), -kInfinity)
               .masked_fill(sees_no_key, 0);
  const at::Tensor lse = scores.to(c10::promoteTypes(scores.scalar_type(), at::kFloat))
                             .logsumexp(-1, true)
                             .masked_fill(sees_no_key, -kInfinity);
  if (signs) {
    const at::Tensor terms = scores.sub(scores.detach().logsumexp(-1, true))
                                 .exp()
                                 .mul(at::randint(2, scores.sizes(), signs).mul(2).sub(1))
                                 .masked_fill(sees_no_key, 0);
    return {terms, terms.sum(-1)};
  }
  at::Tensor weights = scores.softmax(-1);
  if (weights.scalar_type() == at::kDouble) {
    // This divides by 1, but its derivative centres each row's gradient before softmax's does so
    // again. Where the values share a mean, once leaves ten times the kernels' float64 error.
    weights = weights.div(weights.sum(-1, true));
  }
  return {weights.masked_fill(sees_no_key, 0), lse.squeeze(-1)};
}

/// `kept` is the dropout mask with the batch flattened, or undefined without dropout.
Outputs run_padded(const Call& call, const at::Tensor& kept, const Signs& signs) {
  const AttentionOptions& options = call.options;
  const Sizes axes = result_axes(call);
  auto [weights, lse] = softmax_of(
      spread(call.query, axes, false, options.query_lengths()),
      spread(call.key, axes, options.enable_gqa(), options.key_lengths()), options, signs);
  if (!call.value.defined()) {
    return {call.op == Operator::mean_weights ? weights.mean(-3) : weights, {}};
  }
  if (kept.defined()) {
    const double gain = options.dropout_p() < 1 ? 1 / (1 - options.dropout_p()) : 0;
    weights = weights.mul(kept.reshape(weights.sizes())).mul(gain);
  }
  return {weights.matmul(spread(call.value, axes, options.enable_gqa(), options.key_lengths())),
          call.op == Operator::with_lse ? lse : at::Tensor()};
}

at::Tensor dropout_mask_of(const Call& call, at::IntArrayRef sizes) {
  const double dropout_p = call.options.dropout_p();
  return dropout_p > 0 ? recover_dropout_mask(sizes, dropout_p, call.dropout_seed) : at::Tensor();
}

Outputs run_packed(const Call& call, const Signs& signs) {
  const int64_t sequences = call.cu_seqlens_q.size(0) - 1;
  const int64_t heads = call.query.size(1);
  const at::Tensor kept =
      dropout_mask_of(call, {sequences, heads, call.max_seqlen_q, call.max_seqlen_k});
  std::vector<at::Tensor> pieces;
  for (int64_t b = 0; b < sequences; ++b) {
    // (tokens, H, D) -> (1, H, length, D)
    const auto sequence_of = [b](const at::Tensor& tokens, const at::Tensor& starts) {
      return tokens.slice(0, starts[b].item<int64_t>(), starts[b + 1].item<int64_t>())
          .transpose(0, 1)
          .unsqueeze(0);
    };
    Call single = call;
    single.query = sequence_of(call.query, call.cu_seqlens_q);
    single.key = sequence_of(call.key, call.cu_seqlens_k);
    single.value = sequence_of(call.value, call.cu_seqlens_k);
    const at::Tensor own_kept =
        kept.defined() ? kept[b].slice(1, 0, single.query.size(2)).slice(2, 0, single.key.size(2))
                       : kept;
    pieces.push_back(run_padded(single, own_kept, signs).output[0].transpose(0, 1));
  }
  const int64_t spare_tokens = call.query.size(0) - call.cu_seqlens_q[-1].item<int64_t>();
  pieces.push_back(call.query.new_zeros({spare_tokens, heads, call.value.size(2)}));
  return {at::cat(pieces), {}};
}

Outputs run_formula(const Call& call, const Signs& signs) {
  if (call.op == Operator::packed) {
    return run_packed(call, signs);
  }
  Sizes batch = result_axes(call);
  int64_t heads = 1;
  if (!batch.empty()) {
    heads = batch.back();
    batch.pop_back();
  }
  return run_padded(call,
                    dropout_mask_of(call, {c10::multiply_integers(batch), heads,
                                           call.query.size(-2), call.key.size(-2)}),
                    signs);
}

}  // namespace

Outputs run_reference(const Call& call) {
  return run_formula(call, std::nullopt);
}

Outputs run_without_cancellation(const Call& call, uint64_t draw) {
  return run_formula(call, at::detail::createCPUGenerator(draw));
}

// With equal scores, and key j's value being 2^(j % 32) in column j / 32, each output spells out 32
// bits of the mask. An identity matrix would do too, at 32 times the cost.
at::Tensor recover_dropout_mask(at::IntArrayRef sizes, double dropout_p, uint64_t seed) {
  if (dropout_p == 1 || c10::multiply_integers(sizes) == 0) {
    return at::zeros(sizes, at::kBool);
  }
  constexpr int64_t kBits = 32;
  const int64_t keys = sizes[3];
  const at::Tensor column = at::arange(keys).floor_divide(kBits);
  const at::Tensor bit = at::arange(keys).remainder(kBits);

  Call probe;
  probe.query = at::zeros({sizes[0], sizes[1], sizes[2], 1}, at::kDouble);
  probe.key = at::zeros({keys, 1}, at::kDouble);
  probe.value = at::zeros({keys, (keys + kBits - 1) / kBits}, at::kDouble)
                    .scatter_(1, column.unsqueeze(1), bit.to(at::kDouble).exp2().unsqueeze(1));
  probe.options.dropout_p(dropout_p);
  probe.dropout_seed = seed;
  const at::Tensor words =
      run_operator(probe).output.mul(static_cast<double>(keys) * (1 - dropout_p)).round();
  return words.to(at::kLong).index_select(3, column).bitwise_right_shift(bit).bitwise_and(1).ne(0);
}

}  // namespace attnops::test
