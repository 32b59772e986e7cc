#pragma once

#include "core/dropout.h"
#include "core/problem.h"
#include "cpu/kernels/products.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// A block of rows stays in L2 while tiles of keys pass by. Each tile is packed once per block and
/// then meets the block a panel at a time; a panel's logits stay in L1.
struct Tiling {
  int64_t block_rows;
  int64_t panel_rows;
  int64_t tile_keys;  // whole dropout runs
};

/// The choices that all workers of a call share.
template <class T>
struct Setup {
  const core::Problem& problem;
  Products<T> products;
  Tiling tiling;

  ProductShape shape(int64_t width) const { return {tiling.panel_rows, tiling.tile_keys, width}; }
};

/// No larger than the problem needs, so that small problems touch little memory.
inline Tiling fitted(const Tiling& tiling, const core::Problem& problem) {
  const int64_t rows = std::max<int64_t>(1, problem.group * problem.queries);
  const int64_t keys = core::round_up(std::max<int64_t>(1, problem.keys), core::kDropoutRun);
  return {std::min(tiling.block_rows, rows), std::min({tiling.panel_rows, tiling.block_rows, rows}),
          std::min(tiling.tile_keys, keys)};
}

}  // namespace attnops::cpu::ATTNOPS_ISA
