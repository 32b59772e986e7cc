#include "plain_attention.h"

#include <algorithm>
#include <cmath>

namespace attnops::test {
namespace {

/// One element's term of a score, and its derivatives.
struct Term {
  double value, by_query, by_key;
};

Term term_of(const PlainCall& call, int64_t i, int64_t j, int64_t d) {
  const double q = call.query[i * call.depth + d];
  const double k = call.key[j * call.depth + d];
  if (call.score_weight.empty()) {
    return {q * k, k, q};
  }
  const double tanh = std::tanh(q + k);
  const double slope = call.score_weight[d] * (1 - tanh * tanh);
  return {call.score_weight[d] * tanh, slope, slope};
}

void add_row(const PlainCall& call, int64_t i, PlainResults& results) {
  Numbers weights(call.keys);
  Numbers slopes(call.keys);  // of the logit, by the sum of the terms
  for (int64_t j = 0; j < call.keys; ++j) {
    double score = 0;
    for (int64_t d = 0; d < call.depth; ++d) {
      score += call.scale * term_of(call, i, j, d).value;
    }
    const double tanh = call.softcap > 0 ? std::tanh(score / call.softcap) : 0;
    weights[j] = (call.softcap > 0 ? call.softcap * tanh : score) + call.mask[i * call.keys + j];
    slopes[j] = call.scale * (1 - tanh * tanh);
  }
  const double max = std::ranges::max(weights);
  if (std::isinf(max)) {
    return;
  }
  double sum = 0;
  for (double& weight : weights) {
    sum += weight = std::exp(weight - max);
  }
  Numbers weight_gradients(call.keys);
  double mean = 0;
  for (int64_t j = 0; j < call.keys; ++j) {
    weights[j] /= sum;
    const double kept = call.kept[i * call.keys + j];
    for (int64_t d = 0; d < call.value_depth; ++d) {
      const double value = call.value[j * call.value_depth + d];
      const double given = call.out_gradient[i * call.value_depth + d];
      results.out[i * call.value_depth + d] += weights[j] * kept * value;
      results.value_gradient[j * call.value_depth + d] += weights[j] * kept * given;
      weight_gradients[j] += kept * value * given;
    }
    mean += weights[j] * weight_gradients[j];
  }
  for (int64_t j = 0; j < call.keys; ++j) {
    const double gradient = weights[j] * (weight_gradients[j] - mean) * slopes[j];
    for (int64_t d = 0; d < call.depth; ++d) {
      const Term term = term_of(call, i, j, d);
      results.query_gradient[i * call.depth + d] += gradient * term.by_query;
      results.key_gradient[j * call.depth + d] += gradient * term.by_key;
    }
  }
}

}  // namespace

PlainResults plain_attention(const PlainCall& call) {
  PlainResults results{Numbers(call.out_gradient.size()), Numbers(call.query.size()),
                       Numbers(call.key.size()), Numbers(call.value.size())};
  for (int64_t i = 0; i < call.queries; ++i) {
    add_row(call, i, results);
  }
  return results;
}

}  // namespace attnops::test
