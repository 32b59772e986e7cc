#pragma once

#include "core/dropout.h"
#include "core/problem.h"
#include "cpu/kernels/engines/products.h"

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

  ProductShape shape(int64_t width, Lookahead& lookahead) const {
    return {tiling.panel_rows, tiling.tile_keys, width, &lookahead};
  }
};

}  // namespace attnops::cpu::ATTNOPS_ISA
