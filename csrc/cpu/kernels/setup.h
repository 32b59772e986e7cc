#pragma once

#include "core/dropout.h"
#include "core/problem.h"
#include "cpu/kernels/engines/products.h"
#include "cpu/schedule.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// The choices that all workers of a call share.
template <class T>
struct Setup {
  const core::Problem& problem;
  Products<T> products;
  Tiling tiling;
  const Patches* patches = nullptr;  // for a grid

  ProductShape shape(int64_t width, Lookahead& lookahead) const {
    return {tiling.panel_rows, tiling.tile_keys, width, tiling.block_rows, &lookahead};
  }
};

}  // namespace attnops::cpu::ATTNOPS_ISA
