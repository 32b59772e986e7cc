#pragma once

#include "cuda/kernels/query_gradient_kernel.h"

// Kernels that rebuild the weights from the rows' terms, for the general engine.
namespace attnops::cuda {

template <class Engine>
ATTNOPS_DEVICE Pairs<Engine, false> weights_of(const QueryTile<Engine>& tile, Corner first) {
  using Memory = typename QueryTile<Engine>::Memory;
  const Arguments& arguments = tile.arguments;
  Pairs<Engine, false> weights;
  Engine::scores(weights, tile.queries(), 0, tile.keys_from(first),
                 arguments.problem.score_weight.row<typename Engine::T>(Memory::item().first_head));
  to_logits(arguments, Memory{}.rows(), first, true, weights);
  to_weights(arguments, Memory{}, weights);
  return weights;
}

/// attention_weights' result. A block takes (tile of keys, row tile, head, batch); for the mean it
/// sums over the heads in registers.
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

/// Sums each row's baseline from the very terms that it is taken from, so that the two cancel
/// exactly where one key has all the weight. That costs two more products: attention_weights has
/// no other way, and attention takes it for tiles that reach few keys. A block takes (row tile,
/// head, batch).
template <class Engine>
struct BaselineKernel {
  using T = typename Engine::T;
  using Tile = QueryTile<Engine>;
  using Memory = typename Tile::Memory;
  using Lanes = typename Engine::PairLanes;

  static int shared_bytes(const Arguments&) { return Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const int64_t first_row = take_digit(block, arguments.row_tiles) * Engine::kRows;
    const int64_t head = take_digit(block, arguments.problem.heads);
    Item item = make_item(arguments, block, head);
    item.first_row = first_row;
    const Tile tile(arguments, item, 1);
    constexpr Index kFewKeys = 128;
    if (!arguments.results.is_weights && tile.keys.covered().count() > kFewKeys) {
      return;
    }
    tile.fetch_terms();
    T sums[Lanes::kRows] = {};
    arrive();
    ATTNOPS_ROLLED
    for (Corner first = tile.keys.first(); tile.keys.has(first); first = tile.keys.after(first)) {
      tile.draw_dropout(first);
      sync_block();
      Pairs<Engine, false> gradients = weight_gradients_of(tile, first, 0);
      if (arguments.has_dropout) {
        apply_dropout(Memory{}, gradients, arguments.constants<T>().dropout_gain);
      }
      const Pairs<Engine, false> weights = weights_of(tile, first);
      for_each<Lanes::kRows>([&](int i) {
        for_each<Lanes::kColumns>(
            [&](int j) { sums[i] += weigh<Engine>(weights.at[i][j], gradients.at[i][j]); });
      });
      sync_block();
    }
    for_each<Lanes::kRows>([&](int i) {
      const auto row_of = [&](const core::View& view) {
        return view.slice(arguments.problem.batch_shape, block, head)
            .from(item.sequence.first_query_row + first_row + Lanes::row(i));
      };
      const T sum = sum_across<Lanes::kLanesPerRow>(sums[i]);
      if (Lanes::column(0) == 0 && Lanes::row(i) < Memory::item().real_rows) {
        const core::View& lse = arguments.gradients.lse;
        store_global(row_of(arguments.terms).data + offsetof(RowTerms<T>, baseline),
                     lse ? sum - load_global<T>(row_of(lse).data) : sum);
      }
    });
  }
};

}  // namespace attnops::cuda
