#include "operators/cases/problem.h"

#include <algorithm>
#include <array>

namespace attnops::bench {

std::string name_of(Dtype dtype) {
  return std::array{"float32", "bfloat16", "float16", "float64"}.at(static_cast<size_t>(dtype));
}

std::string name_of(Mode mode) {
  return mode == Mode::Forward ? "forward" : "train";
}

std::string name_of(Layout layout) {
  return std::array{"bhld", "blhd", "lbhd", "bhds", "sliced"}.at(static_cast<size_t>(layout));
}

std::string name_of(Score score) {
  return std::array{"dot", "cosine", "additive"}.at(static_cast<size_t>(score));
}

std::string name_of(Mask mask) {
  return std::array{"none", "padding",         "random", "block-diagonal", "learned",
                    "bias", "transposed-bias", "rows",   "per-sample"}
      .at(static_cast<size_t>(mask));
}

std::vector<int64_t> spread_lengths(int64_t count, int64_t shortest, int64_t longest) {
  std::vector<int64_t> lengths(count, longest);
  for (int64_t sample = 0; sample + 1 < count; ++sample) {
    lengths[sample] = shortest + (longest - shortest) * sample / (count - 1);
  }
  return lengths;
}

double pairs_in_band(const Problem& problem) {
  const auto pairs_of_sample = [&](int64_t queries, int64_t keys) {
    const int64_t left = problem.window.value_or(queries + keys);
    const int64_t right = problem.causal ? 0 : left;
    double pairs = 0;
    for (int64_t query = 0; query < queries; ++query) {
      const int64_t position = query + problem.first_query_position();
      pairs += static_cast<double>(std::clamp<int64_t>(position + right + 1, 0, keys) -
                                   std::clamp<int64_t>(position - left, 0, keys));
    }
    return pairs;
  };
  const Shape& shape = problem.shape;
  if (problem.lengths.empty()) {
    return static_cast<double>(shape.batch) * pairs_of_sample(shape.queries, shape.keys);
  }
  double pairs = 0;
  for (const int64_t length : problem.lengths) {
    pairs += pairs_of_sample(length, length);
  }
  return pairs;
}

double flops_per_pair(const Problem& problem, Mode mode) {
  const bool train = mode == Mode::Train;
  const double flops_per_product = 2 * static_cast<double>(problem.shape.head_size);
  if (problem.returns_weights()) {
    return flops_per_product * (train ? 3 : 1);
  }
  // A backward that stores no L x S matrix has five products: the scores again, dP, dQ, dK and dV.
  return flops_per_product * (train ? 7 : 2);
}

double score_count(const Problem& problem) {
  const Shape& shape = problem.shape;
  return static_cast<double>(shape.batch * shape.heads) *
         static_cast<double>(shape.queries * shape.keys);
}

int element_bytes(Dtype dtype) {
  return std::array{4, 2, 2, 8}.at(static_cast<size_t>(dtype));
}

double tensor_bytes(const Problem& problem, Dtype dtype) {
  const Shape& shape = problem.shape;
  const auto rows = static_cast<double>(shape.heads * shape.queries) +
                    static_cast<double>(problem.key_head_count() * shape.keys);
  const auto pairs = static_cast<double>(shape.queries * shape.keys);
  double elements = 8 * rows * static_cast<double>(shape.batch * shape.head_size);
  if (problem.mask == Mask::Learned) {
    elements += 3 * pairs * static_cast<double>(shape.heads);
  } else if (problem.has_mask_per_sample()) {
    const bool has_all_pairs = problem.is_banded() || problem.mask == Mask::PerSample;
    elements += has_all_pairs ? 3 * pairs * static_cast<double>(shape.batch) : 0;
  } else if (problem.mask != Mask::None) {
    elements += 3 * pairs;
  }
  if (problem.returns_weights()) {
    elements += 3 * score_count(problem);
  }
  return elements * std::max(element_bytes(dtype), 4);
}

}  // namespace attnops::bench
