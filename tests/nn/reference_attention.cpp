#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "reference.h"

namespace attnops::nn::reference {
namespace {

/// Treats elements d and d + D/2 of each row as a complex number, and turns it.
at::Tensor rotated(const at::Tensor& rows, double base) {
  const int64_t half = rows.size(1) / 2;
  std::vector<double> angles;
  for (int64_t position = 0; position < rows.size(0); ++position) {
    for (int64_t pair = 0; pair < half; ++pair) {
      angles.push_back(position * std::pow(base, -static_cast<double>(pair) / half));
    }
  }
  const at::Tensor angle = at::tensor(angles).view({-1, half});
  const at::Tensor turned = at::complex(rows.slice(1, 0, half), rows.slice(1, half)) *
                            at::polar(at::ones_like(angle), angle);
  return at::cat({at::real(turned), at::imag(turned)}, 1);
}

/// A power of two of heads has the slopes 2^(-8h / heads). Further heads take every other slope of
/// the next power of two.
double alibi_slope(int64_t head, int64_t heads) {
  double whole = 1;
  while (2 * whole <= heads) {
    whole *= 2;
  }
  return head < whole ? std::pow(2.0, -8 * (head + 1) / whole)
                      : std::pow(2.0, -8 * (2 * (head - whole) + 1) / (2 * whole));
}

at::Tensor scores_of(const Weights& weights, const MultiheadAttentionOptions& options, int64_t head,
                     const at::Tensor& q, const at::Tensor& k) {
  const double root = std::sqrt(q.size(1));
  if (options.score() == "additive") {
    return (q.unsqueeze(1) + k).tanh().matmul(weights["score_weight"][head]) *
           options.scale().value_or(1.0);
  }
  if (options.score() == "cosine") {
    return q.mm(k.t()) / at::outer(q.square().sum(1), k.square().sum(1)).sqrt() *
           options.scale().value_or(root);
  }
  return q.mm(k.t()) * options.scale().value_or(1 / root);
}

/// All that depends on the distance from a query to a key: (L, S).
at::Tensor distance_term(const Weights& weights, const MultiheadAttentionOptions& options,
                         int64_t head, int64_t queries, int64_t keys, bool is_causal) {
  const RelativePositionOptions& positions = options.positions();
  const int64_t reach = positions.max_distance();
  std::vector<double> fixed;
  std::vector<int64_t> columns;
  for (int64_t i = 0; i < queries; ++i) {
    for (int64_t j = 0; j < keys; ++j) {
      const bool is_hidden = (is_causal && j > i) || i - j > options.window_left().value_or(i) ||
                             j - i > options.window_right().value_or(j);
      const bool is_alibi = positions.kind() == RelativePositions::kAlibi;
      const double slope = is_alibi ? alibi_slope(head, options.num_heads()) : 0;
      fixed.push_back(is_hidden ? -std::numeric_limits<double>::infinity()
                                : -slope * std::abs(j - i));
      columns.push_back(positions.kind() == RelativePositions::kBuckets
                            ? bucket(j - i, positions)
                            : std::clamp(j - i, -reach, reach) + reach);
    }
  }
  at::Tensor term = at::tensor(fixed);
  if (positions.kind() == RelativePositions::kBuckets ||
      positions.kind() == RelativePositions::kClipped) {
    term = term + weights["relative_bias"][head].index_select(0, at::tensor(columns));
  }
  return term.view({queries, keys});
}

}  // namespace

Weights Weights::child(const std::string& name) const {
  Weights weights = *this;
  weights.prefix_ += name + ".";
  return weights;
}

at::Tensor Weights::affine(const at::Tensor& x) const {
  const at::Tensor product = x.mm((*this)["weight"].t());
  return has("bias") ? product + (*this)["bias"] : product;
}

int64_t bucket(int64_t distance, const RelativePositionOptions& options) {
  if (distance > 0 && !options.bidirectional()) {
    return 0;
  }
  const int64_t count = options.bidirectional() ? options.num_buckets() / 2 : options.num_buckets();
  const int64_t near = count / 2;
  // The far buckets' lower edges rise geometrically from `near` towards max_distance.
  const auto lower_edge = [&](int64_t index) {
    const double growth = static_cast<double>(options.max_distance()) / near;
    return index <= near
               ? index
               : near * std::pow(growth, static_cast<double>(index - near) / (count - near)) - 1e-6;
  };
  int64_t index = 0;
  while (index + 1 < count && lower_edge(index + 1) <= std::abs(distance)) {
    ++index;
  }
  return distance > 0 ? count + index : index;
}

Attended multihead_attention(const Weights& weights, const MultiheadAttentionOptions& options,
                             const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, bool is_causal, const at::Tensor& added) {
  const int64_t heads = options.num_heads();
  const int64_t kv_heads = options.num_kv_heads().value_or(heads);
  const int64_t head_dim = options.head_dim().value_or(options.embed_dim() / heads);
  const auto project = [&](const at::Tensor& x, const char* own, int64_t heads_before,
                           int64_t head) {
    const int64_t row = (heads_before + head) * head_dim;
    const at::Tensor matrix = weights.has(own) ? weights[own].narrow(0, head * head_dim, head_dim)
                                               : weights["in_proj_weight"].narrow(0, row, head_dim);
    const at::Tensor product = x.mm(matrix.t());
    return options.bias() ? product + weights["in_proj_bias"].narrow(0, row, head_dim) : product;
  };

  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> shares;
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t group = head / (heads / kv_heads);
    at::Tensor q = project(query, "q_proj_weight", 0, head);
    at::Tensor k = project(key, "k_proj_weight", heads, group);
    if (options.positions().kind() == RelativePositions::kRotary) {
      q = rotated(q, options.positions().rotary_base());
      k = rotated(k, options.positions().rotary_base());
    }
    at::Tensor scores = scores_of(weights, options, head, q, k) +
                        distance_term(weights, options, head, q.size(0), k.size(0), is_causal);
    if (added.defined()) {
      scores = scores + added.expand({heads, q.size(0), k.size(0)})[head];
    }
    const at::Tensor odds = scores.exp();
    shares.push_back(odds / odds.sum(1, /*keepdim=*/true).clamp_min(1e-100));
    outputs.push_back(shares.back().mm(project(value, "v_proj_weight", heads + kv_heads, group)));
  }
  return {weights.child("out_proj").affine(at::cat(outputs, 1)), at::stack(shares)};
}

}  // namespace attnops::nn::reference
