#pragma once

#include <cstdint>
#include <vector>

namespace attnops::test {

using Numbers = std::vector<double>;

/// One head, in row-major matrices.
struct PlainCall {
  int64_t queries = 0, keys = 0, depth = 0, value_depth = 0;
  Numbers query, key, value, out_gradient;
  Numbers mask;          // (L, S), added to the scores; -inf hides a pair
  Numbers kept;          // (L, S), what dropout multiplies each weight by
  Numbers score_weight;  // (D), which makes the score additive; or none
  double scale = 1;
  double softcap = 0;
};

struct PlainResults {
  Numbers out, query_gradient, key_gradient, value_gradient;
};

/// The formula and its derivatives, in loops over doubles.
PlainResults plain_attention(const PlainCall& call);

}  // namespace attnops::test
