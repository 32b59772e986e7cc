#pragma once

#include "support/evaluate.h"

// A call on a grid, held as one on sequences: (B, H, pixels, D). Its bool attn_mask,
// (B, 1, 1, pixels), stands for key_mask, and its relative_bias is the table, flattened.
namespace attnops::test {

struct GridAxis {
  int64_t size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t shift = 0;
  bool is_causal = false;
};

struct GridCase {
  std::string name{};
  std::vector<GridAxis> axes{};
  std::string window = "slide";
  bool has_bias = false;
  bool has_key_mask = false;
  /// Stores the grid's axes in the reverse order.
  bool is_reversed = false;
  /// All else. Its lengths, mask and relative bias follow from the above.
  Case rest{};

  Call make() const;
  /// The neighbourhood operator, on the tested device.
  Outputs run(const Call& call) const;
  /// Plain attention under a mask, which is written pair by pair from the manual's rules.
  Call masked(const Call& call) const;
};

GridCase random_grid_case(uint64_t seed);

std::ostream& operator<<(std::ostream& out, const GridCase& c);

}  // namespace attnops::test
