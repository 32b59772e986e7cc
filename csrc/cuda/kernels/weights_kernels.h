#pragma once

#include "cuda/kernels/baseline_kernel.h"

namespace attnops::cuda {

/// attention_weights' result. A block takes (run of keys, row tile, head, batch). For the mean, a
/// run is one tile, which it sums over the heads in registers.
template <class Engine>
struct WeightsKernel {
  using T = typename Engine::T;
  using Tile = QueryTile<Engine>;
  using Lanes = typename Engine::PairLanes;
  using Weights = Pairs<Engine, false>;

  static int shared_bytes(const Arguments&) { return Tile::Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const core::Problem& problem = arguments.problem;
    const int64_t heads = arguments.results.average_heads ? problem.heads : 1;
    const int64_t run = weights_run(arguments.results, Tile::kKeys);
    const Index begin = take_digit(block, core::ceil_div(problem.keys, run)) * run;
    const Index end = lesser(begin + run, problem.keys);
    const int64_t first_row = take_digit(block, arguments.row_tiles) * Engine::kRows;
    const int64_t first_head = take_digit(block, problem.heads / heads);
    const core::Slice out =
        arguments.results.out.slice(problem.batch_shape, block, first_head).from(first_row);
    Weights total;
    bool is_last = false;
    ATTNOPS_ROLLED
    for (int64_t head = first_head; !is_last; ++head) {
      Item item = make_item(arguments, block, head);
      item.first_row = first_row;
      const Tile tile(arguments, item, 1);
      const auto is_seen = [&](Index first) {
        return first < end && tile.keys.walk.meets({first});
      };
      const auto fetch = [&](Index first) {
        if (is_seen(first)) {
          Engine::fetch(slot_of(first), tile.keys_from({first}));
        }
      };
      is_last = head + 1 == first_head + heads || !is_seen(begin);  // for every head alike
      tile.fetch_terms();
      Engine::hold(0, tile.queries());
      fetch(begin);
      ATTNOPS_ROLLED
      for (Index first = begin; first < end; first += Tile::kKeys) {
        arrive();
        fetch(first + Tile::kKeys);
        if (is_seen(first)) {
          add(total, weights_of(tile, {first}, slot_of(first)));
        }
        if (is_last) {
          write(total, 1 / static_cast<T>(heads), out, problem.queries - first_row, first,
                problem.keys);
          total = {};
        }
      }
      sync_block();
    }
  }

 private:
  ATTNOPS_DEVICE static int slot_of(Index first) { return first / Tile::kKeys % 2; }

  ATTNOPS_DEVICE static void add(Weights& total, const Weights& weights) {
    for_each<Lanes::kRows>([&](int i) {
      for_each<Lanes::kColumns>([&](int j) { total.at[i][j] += weights.at[i][j]; });
    });
  }

  ATTNOPS_DEVICE static void write(const Weights& total, T share, const core::Slice& out,
                                   int64_t rows, int first_key, int keys) {
    for_each<Lanes::kRows>([&](int i) {
      if (Lanes::row(i) < rows) {
        ResultRow(total, i, share, true)
            .template write<Engine>(out.from(Lanes::row(i)), first_key, keys);
      }
    });
  }
};

}  // namespace attnops::cuda
