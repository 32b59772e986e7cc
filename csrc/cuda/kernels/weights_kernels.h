#pragma once

#include "cuda/kernels/baseline_kernel.h"

namespace attnops::cuda {

/// attention_weights' result, on the general engine. A block takes (tile of keys, row tile, head,
/// batch); for the mean it sums over the heads in registers.
template <class Engine>
struct WeightsKernel {
  using T = typename Engine::T;
  using Tile = QueryTile<Engine>;
  using Lanes = typename Engine::PairLanes;

  static int shared_bytes(const Arguments&) { return Tile::Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const core::Problem& problem = arguments.problem;
    const int64_t heads = arguments.results.average_heads ? problem.heads : 1;
    const Index first = take_digit(block, core::ceil_div(problem.keys, Tile::kKeys)) * Tile::kKeys;
    const int64_t first_row = take_digit(block, arguments.row_tiles) * Engine::kRows;
    const int64_t first_head = take_digit(block, problem.heads / heads);
    Pairs<Engine, false> total;
    ATTNOPS_ROLLED
    for (int64_t head = first_head; head < first_head + heads; ++head) {
      Item item = make_item(arguments, block, head);
      item.first_row = first_row;
      const Tile tile(arguments, item, 1);
      if (!tile.keys.meets({first})) {
        break;  // for every head alike
      }
      tile.fetch_terms();
      arrive();
      const Pairs<Engine, false> weights = weights_of(tile, {first});
      for_each<Lanes::kRows>([&](int i) {
        for_each<Lanes::kColumns>([&](int j) { total.at[i][j] += weights.at[i][j]; });
      });
      sync_block();
    }
    const core::Slice out = arguments.results.out.slice(problem.batch_shape, block, first_head);
    for_each<Lanes::kRows>([&](int i) {
      for_each<Lanes::kColumns>([&](int j) {
        const int64_t query = first_row + Lanes::row(i);
        const int64_t key = int64_t{first} + Lanes::column(j);
        if (query < problem.queries && key < problem.keys) {
          store_column(out.from(query), key, total.at[i][j] / static_cast<T>(heads));
        }
      });
    });
  }
};

}  // namespace attnops::cuda
