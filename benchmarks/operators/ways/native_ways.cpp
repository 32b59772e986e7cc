// Sequences of unequal lengths are given to native as models give them: one padded batch with a
// key mask. Two other ways were considered. Nested tensors are a prototype, whose jagged layout
// exists only in Python. A loop that calls the operator once per sequence does skip the padding,
// and beats the padded call when sequences are long; it is a candidate where the problem says
// native_may_loop, so the report shows both comparisons.

#include "operators/ways/native_ways.h"

#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <algorithm>
#include <cmath>

#include "operators/ways/native_bias.h"

namespace attnops::bench {
namespace {

double scale_of(const Problem& problem) {
  const double root = std::sqrt(problem.shape.head_size);
  return problem.score == Score::Cosine ? root : 1 / root;
}

/// The rows whose dot products are the scores: unit vectors for the cosine score.
at::Tensor score_rows(const Problem& problem, const at::Tensor& rows) {
  if (problem.score != Score::Cosine) {
    return rows;
  }
  return rows.div(at::linalg_vector_norm(rows, 2, -1, /*keepdim=*/true).clamp_min(1e-12));
}

/// (B, H, L, n) -> (B, Hk, H / Hk * L, n). A group's query heads become rows of one matrix, so
/// that its keys and values are read once and never repeated.
at::Tensor fold_groups(const Problem& problem, const at::Tensor& rows) {
  return problem.key_heads ? rows.reshape({rows.size(0), *problem.key_heads, -1, rows.size(3)})
                           : rows;
}

at::Tensor unfold_groups(const Problem& problem, const at::Tensor& rows) {
  return problem.key_heads ? rows.reshape({rows.size(0), problem.shape.heads, -1, rows.size(3)})
                           : rows;
}

/// (B, H, L, S), scaled.
at::Tensor plain_scores(const Problem& problem, const Inputs& inputs) {
  const Shape& shape = problem.shape;
  const at::Tensor query = fold_groups(problem, score_rows(problem, inputs.operands[0]));
  const at::Tensor key = score_rows(problem, inputs.operands[1]);
  if (problem.score == Score::Additive) {
    const at::Tensor features = query.unsqueeze(3).add(key.unsqueeze(2)).tanh_();
    // A matrix-vector product is much faster than a batch of one-column matrix products.
    const at::Tensor weight =
        shape.heads == 1 ? inputs.score_weight.squeeze(0) : inputs.score_weight.unsqueeze(2);
    return features.reshape({shape.batch, shape.heads, -1, shape.head_size})
        .matmul(weight)
        .view({shape.batch, shape.heads, shape.queries, shape.keys});
  }
  // The scale goes on the smaller of the queries and the scores.
  const at::Tensor scores = shape.head_size < shape.keys
                                ? query.mul(scale_of(problem)).matmul(key.mT())
                                : query.matmul(key.mT()).mul_(scale_of(problem));
  return unfold_groups(problem, scores);
}

at::Tensor plain_attention(const Problem& problem, const Inputs& inputs, const NativeBias& bias) {
  at::Tensor scores = plain_scores(problem, inputs);
  if (problem.softcap) {
    scores.div_(*problem.softcap).tanh_();
    // tanh's backward needs its result intact.
    scores = scores.requires_grad() ? scores.mul(*problem.softcap) : scores.mul_(*problem.softcap);
  }
  if (bias.values.defined()) {
    scores.add_(bias.values);
  }
  at::Tensor weights = bias.hides_a_whole_row ? at::_safe_softmax(scores, -1) : scores.softmax(-1);
  scores.reset();
  if (problem.returns_weights()) {
    return problem.op == Operator::AveragedWeights ? weights.mean(1) : weights;
  }
  weights = at::dropout(weights, problem.dropout, /*train=*/true);
  return unfold_groups(problem, fold_groups(problem, weights).matmul(inputs.operands[2]));
}

at::Tensor plain_merge(const std::vector<at::Tensor>& operands) {
  const at::Tensor lse = operands[2].logaddexp(operands[3]);
  const at::Tensor second_share = operands[3].sub(lse).exp().unsqueeze(-1);
  return operands[0].lerp(operands[1], second_share.to(operands[0].scalar_type()));
}

at::Tensor sdpa(const Problem& problem, at::TensorList operands, const at::Tensor& mask,
                bool is_causal) {
  return at::scaled_dot_product_attention(
      score_rows(problem, operands[0]), score_rows(problem, operands[1]), operands[2],
      mask.defined() ? std::optional(mask) : std::nullopt, problem.dropout, is_causal,
      scale_of(problem), /*enable_gqa=*/operands[0].size(1) != operands[1].size(1));
}

Way way_with_bias(std::string name, const Inputs& inputs, const NativeBias& bias,
                  std::function<at::Tensor()> forward) {
  return {.name = std::move(name),
          .forward = std::move(forward),
          .leaves = leaves_of(inputs.operands, {inputs.score_weight, bias.values}),
          .grad_output = inputs.grad_output,
          .finish_last_gradient = bias.to_relative_gradient};
}

/// Whether is_causal says it all, which lets the fused kernel skip blocks and take no mask.
bool is_only_causal(const Problem& problem) {
  // Padding comes after every real query, so causality hides it too.
  return problem.causal && problem.first_query_position() == 0 && !problem.window &&
         problem.mask == Mask::None && !problem.alibi && !problem.relative_reach;
}

/// Works on the packed tensors, whose gradients need no padding either.
Way sdpa_per_sequence(const Problem& problem, const Inputs& inputs) {
  const Inputs packed = pack_sequences(problem, inputs);
  const auto forward = [=] {
    const auto queries = packed.operands[0].split_with_sizes(problem.lengths);
    const auto keys = packed.operands[1].split_with_sizes(problem.lengths);
    const auto values = packed.operands[2].split_with_sizes(problem.lengths);
    const auto batch_of_one = [](const at::Tensor& tokens) {
      return tokens.transpose(0, 1).unsqueeze(0);
    };
    std::vector<at::Tensor> results(queries.size());
    for (size_t sample = 0; sample < results.size(); ++sample) {
      const std::vector<at::Tensor> operands{
          batch_of_one(queries[sample]), batch_of_one(keys[sample]), batch_of_one(values[sample])};
      results[sample] = sdpa(problem, operands, {}, problem.causal).squeeze(0).transpose(0, 1);
    }
    return at::cat(results);
  };
  Way way = way_with_bias("sdpa-loop", packed, {}, forward);
  way.packed = true;
  return way;
}

std::vector<Way> sdpa_ways(const Problem& problem, const Inputs& inputs) {
  const bool is_causal = is_only_causal(problem);
  const NativeBias bias = is_causal ? NativeBias{} : make_native_bias(problem, inputs);
  const std::vector<at::Tensor>& operands = inputs.operands;
  const std::string name = problem.key_heads ? "sdpa-gqa" : "sdpa";
  std::vector<Way> ways{
      way_with_bias(bias.values.defined() ? name + "+mask" : name, inputs, bias,
                    [=] { return sdpa(problem, operands, bias.values, is_causal); })};

  const bool rows_share_the_mask =
      !is_causal && (!bias.values.defined() || bias.values.size(1) * bias.values.size(2) == 1);
  if (problem.key_heads && rows_share_the_mask) {
    ways.push_back(way_with_bias("sdpa-folded", inputs, bias, [=] {
      const at::Tensor query = fold_groups(problem, operands[0]);
      return unfold_groups(problem,
                           sdpa(problem, {query, operands[1], operands[2]}, bias.values, false));
    }));
  }
  if (problem.native_may_loop) {
    ways.push_back(sdpa_per_sequence(problem, inputs));
  }
  return ways;
}

/// The fused CPU kernel has no dropout, and gives no gradient to a mask.
bool sdpa_is_fused(const Problem& problem, const Inputs& inputs) {
  const bool learns_bias =
      inputs.grad_output.defined() && (problem.mask == Mask::Learned || problem.relative_reach);
  return problem.dropout == 0 && !learns_bias;
}

/// Long sequences whose scores outgrow every cache: plain operators then take several times as long
/// as the fused kernel, and their trial would take longer than the rest of the row.
bool plain_is_hopeless(const Problem& problem) {
  const Shape& shape = problem.shape;
  return score_count(problem) >= 1 << 25 &&
         std::min(shape.queries, shape.keys) >= 8 * shape.head_size;
}

double sdpa_bytes(const Problem& problem, const Inputs& inputs, int64_t element_size) {
  if (!sdpa_is_fused(problem, inputs)) {
    // The fallback builds the scores, and repeats grouped keys.
    const Shape& shape = problem.shape;
    const double repeated_keys = static_cast<double>(shape.batch * shape.heads) *
                                 static_cast<double>(shape.keys * shape.head_size);
    return plain_way_bytes(problem, element_size) +
           5 * repeated_keys * static_cast<double>(element_size);
  }
  return is_only_causal(problem) ? 0 : native_bias_bytes(problem);
}

}  // namespace

std::vector<Way> native_ways(const Problem& problem, const Inputs& inputs, double budget_bytes) {
  // Some 16-bit operators work on float32 copies.
  const int64_t element_size = std::max<int64_t>(inputs.operands[0].element_size(), 4);
  const bool sdpa_applies = (problem.op == Operator::Attention || problem.op == Operator::Packed) &&
                            problem.score != Score::Additive && !problem.softcap;
  std::vector<Way> ways;
  if (sdpa_applies && sdpa_bytes(problem, inputs, element_size) <= budget_bytes) {
    ways = sdpa_ways(problem, inputs);
    if (sdpa_is_fused(problem, inputs) && plain_is_hopeless(problem)) {
      return ways;
    }
  }
  if (plain_way_bytes(problem, element_size) <= budget_bytes) {
    ways.push_back(plain_way(problem, inputs));
  }
  return ways;
}

Way plain_way(const Problem& problem, const Inputs& inputs) {
  if (problem.op == Operator::Merge) {
    return way_with_bias("plain", inputs, {}, [=] { return plain_merge(inputs.operands); });
  }
  const NativeBias bias = make_native_bias(problem, inputs);
  return way_with_bias("plain", inputs, bias,
                       [=] { return plain_attention(problem, inputs, bias); });
}

double plain_way_bytes(const Problem& problem, int64_t element_size) {
  if (problem.op == Operator::Merge) {
    return 0;
  }
  // The (B, H, L, S) tensors alive at the worst moment of the backward pass.
  const int64_t copies = 6 + (problem.score == Score::Additive ? 3 * problem.shape.head_size : 0);
  return score_count(problem) * static_cast<double>(copies * element_size) +
         native_bias_bytes(problem);
}

}  // namespace attnops::bench
