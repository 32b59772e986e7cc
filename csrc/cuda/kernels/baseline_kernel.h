#pragma once

#include "cuda/kernels/query_gradient_kernel.h"

namespace attnops::cuda {

/// Rebuilds a query tile's weights from its rows' terms. The keys must have arrived in `slot`.
template <class Engine>
ATTNOPS_DEVICE Pairs<Engine, false> weights_of(const QueryTile<Engine>& tile, Corner first,
                                               int slot) {
  using Memory = typename QueryTile<Engine>::Memory;
  const Arguments& arguments = tile.arguments;
  Pairs<Engine, false> weights;
  Engine::scores(weights, tile.queries(), slot, tile.keys_from(first),
                 score_weight_of<typename Engine::T>(arguments, Memory::item().first_head));
  to_logits(arguments, Memory{}.rows(), first, true, weights);
  to_weights(arguments, Memory{}, weights);
  return weights;
}

/// Corrects each row's baseline, which carries the output's rounding, by what the row's logit
/// gradients would add up to. They then cancel even where one key has all the weight, or the values
/// share a large mean. That costs two more products, so without `corrects_every_baseline` only
/// tiles that reach few keys or have doubts take it. A block takes (row tile, head, batch).
template <class Engine>
struct BaselineKernel {
  using T = typename Engine::T;
  using Tile = QueryTile<Engine>;
  using Memory = typename Tile::Memory;
  using Lanes = typename Engine::PairLanes;
  static constexpr int kKeySlot = 0;
  static constexpr int kValueSlot = 1;

  static int shared_bytes(const Arguments&) { return Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const int64_t first_row = take_digit(block, arguments.row_tiles) * Engine::kRows;
    const int64_t head = take_digit(block, arguments.problem.heads);
    Item item = make_item(arguments, block, head);
    item.first_row = first_row;
    const Tile tile(arguments, item, 1);
    Corner first = tile.keys.first();
    const bool is_needed =
        arguments.redoes_doubts
            ? has_doubts<Engine>(arguments)
            : arguments.corrects_every_baseline || tile.keys.walk.covered().count() <= kFewKeys;
    if (!is_needed || !tile.keys.has(first)) {
      return;
    }
    tile.fetch_terms();
    Engine::hold(0, tile.queries());
    Engine::hold(1, tile.out_gradients());
    Engine::fetch(kValueSlot, tile.values_from(first));
    T sums[Lanes::kRows] = {};
    ATTNOPS_ROLLED
    while (tile.keys.has(first)) {
      first = add_tile(tile, first, sums);
    }
    for_each<Lanes::kRows>([&](int i) {
      const OwnRow row = Tile::own_row(arguments, Lanes::row(i));
      const T sum = sum_across<Lanes::kLanesPerRow>(sums[i]);
      if (Lanes::column(0) == 0 && row.is_real) {
        const core::View& lse = arguments.gradients.lse;
        const T residual =
            lse ? sum - load_global<T>(address_of<Engine>(arguments, lse, row)) : sum;
        store_global(
            address_of<Engine>(arguments, arguments.terms, row) + offsetof(RowTerms<T>, baseline),
            Memory{}.terms()[Lanes::row(i)].baseline + residual);
      }
    });
  }

 private:
  /// Gives the next tile's corner.
  ATTNOPS_DEVICE static Corner add_tile(const Tile& tile, Corner first, T (&sums)[Lanes::kRows]) {
    const Arguments& arguments = tile.arguments;
    arrive();
    Engine::fetch(kKeySlot, tile.keys_from(first));
    tile.draw_dropout(first);
    Pairs<Engine, false> gradients = weight_gradients_of(tile, first, kValueSlot);
    arrive();
    const Corner next = fetch_values(tile, tile.keys.after(first), kValueSlot);
    if (arguments.has_dropout) {
      apply_dropout(Memory{}, gradients, arguments.constants<T>().dropout_gain);
    }
    const Pairs<Engine, false> weights = weights_of(tile, first, kKeySlot);
    for_each<Lanes::kRows>([&](int i) {
      const T baseline = Memory{}.terms()[Lanes::row(i)].baseline;
      for_each<Lanes::kColumns>([&](int j) {
        sums[i] += weigh<Engine>(weights.at[i][j], gradients.at[i][j] - baseline);
      });
    });
    return next;
  }
};

}  // namespace attnops::cuda
