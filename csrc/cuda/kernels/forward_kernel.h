#pragma once

#include "cuda/tiles/logits.h"
#include "cuda/tiles/result_rows.h"
#include "cuda/tiles/softmax.h"

namespace attnops::cuda {

/// Attention with an online softmax. A block takes (row tile, split, slice, run of heads, batch).
/// The values arrive during the scores and the softmax, and the next keys during the weighted sum.
template <class Engine>
struct ForwardKernel {
  using T = typename Engine::T;
  using Tile = QueryTile<Engine>;
  using Memory = typename Tile::Memory;
  using Logits = Pairs<Engine, false>;
  using Lanes = typename Engine::PairLanes;
  using State = core::SoftmaxState<T>;
  static constexpr int kKeySlot = 0;
  static constexpr int kValueSlot = 1;

  static int shared_bytes(const Arguments&) { return Memory::kEnd; }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const Tile tile(arguments, item_of(arguments, block), arguments.heads_per_tile,
                    arguments.splits);
    Sums<Engine> out;
    State states[Lanes::kRows];  // each sum is over this lane's keys alone
    if (!tile.keys.walk.empty()) {
      Engine::hold(0, tile.queries());
    }
    const auto fetch_keys = [&](Corner first) {
      if (tile.keys.has(first)) {
        Engine::fetch(kKeySlot, tile.keys_from(first));
      }
      return first;
    };
    ATTNOPS_ROLLED
    for (Corner first = fetch_keys(tile.keys.first()); tile.keys.has(first);) {
      tile.draw_dropout(first);
      arrive();
      Engine::fetch(kValueSlot, tile.values_from(first));
      Logits logits;
      Engine::scores(logits, tile.queries(), kKeySlot, tile.keys_from(first),
                     score_weight_of<T>(arguments, Memory::item().first_head));
      to_logits(arguments, Memory{}.rows(), first, tile.needs_rows(first), logits);
      update_softmax(arguments.constants<T>().exponent_factor, logits, states, out);
      if (arguments.has_dropout) {
        apply_dropout(Memory{}, logits, 1);
      }
      arrive();
      const Corner next = fetch_keys(tile.keys.after(first));
      Engine::add_weighted(out, logits, Memory::item().real_rows, kValueSlot,
                           tile.values_from(first), Memory::item().first_column);
      first = next;
    }
    if constexpr (Engine::kPlainColumns > 0) {
      if (tile.keys.plain_tiles > 0) {
        Engine::with_plain_kind(arguments,
                                [&](auto kind) { add_plain_tiles(kind, tile, states, out); });
      }
    }
    wait_for_copies();  // of the queries, if the mask hid every tile
    for_each<Lanes::kRows>(
        [&](int i) { states[i].sum = sum_across<Lanes::kLanesPerRow>(states[i].sum); });
    ATTNOPS_ROLLED
    for (int i = 0; i < Lanes::kRows; ++i) {
      write_row(arguments, out, i, select(states, i));
    }
  }

 private:
  ATTNOPS_DEVICE static Item item_of(const Arguments& arguments, int64_t block) {
    // Later queries start first, since under causality they cost most.
    const int64_t row_tile = arguments.row_tiles - 1 - take_digit(block, arguments.row_tiles);
    const int64_t split = take_digit(block, arguments.splits);
    const int64_t slice = take_digit(block, arguments.slices);
    const int64_t run = take_digit(block, arguments.problem.heads / arguments.heads_per_tile);
    Item item = make_item(arguments, block, run * arguments.heads_per_tile);
    item.first_row = row_tile * Engine::kRows;
    item.first_column = slice * Engine::kSlice;
    item.split = split;
    return item;
  }

  template <class Kind>
  ATTNOPS_DEVICE static void add_plain_tiles(Kind kind, const Tile& tile,
                                             State (&states)[Lanes::kRows], Sums<Engine>& out) {
    typename Engine::Stream keys(tile.keys_from({tile.keys.plain_begin}));
    typename Engine::Stream values(tile.values_from({tile.keys.plain_begin}));
    keys.fetch(kKeySlot);
    ATTNOPS_ROLLED
    for (int left = tile.keys.plain_tiles; left > 0; --left) {
      arrive();
      values.fetch(kValueSlot);
      Held<T, typename Engine::PlainLanes> logits;
      Engine::plain_dots(kind, logits, 0, kKeySlot);
      update_softmax(tile.arguments.template constants<T>().exponent_factor, logits, states, out);
      arrive();
      if (left > 1) {
        keys.fetch(kKeySlot);
      }
      Engine::add_plain_weighted(kind, out, logits, kValueSlot);
    }
  }

  /// Turns the logits into weights relative to the largest so far, and rescales the sums to that.
  template <class Own>
  ATTNOPS_DEVICE static void update_softmax(T factor, Held<T, Own>& logits,
                                            State (&states)[Lanes::kRows], Sums<Engine>& out) {
    for_each<Lanes::kRows>([&](int i) {
      State& state = states[i];
      const T old_max = state.max;
      for_each<Own::kColumns>([&](int j) { state.max = std::fmax(state.max, logits.at[i][j]); });
      state.max = maximum_across<Lanes::kLanesPerRow>(state.max);
      const T shift = state.shift();
      const T correction = power_of_two((old_max - shift) * factor);
      T sum = 0;
      for_each<Own::kColumns>([&](int j) {
        logits.at[i][j] = power_of_two((logits.at[i][j] - shift) * factor);
        sum += logits.at[i][j];
      });
      state.sum = std::fma(state.sum, correction, sum);
      for_each<Engine::SumLanes::kColumns>([&](int j) { out.at[i][j] *= correction; });
    });
  }

  ATTNOPS_DEVICE static void write_row(const Arguments& arguments, const Sums<Engine>& out, int i,
                                       const State& state) {
    const core::Problem& problem = arguments.problem;
    const Item item = Memory::item();
    const OwnRow row = Tile::own_row(arguments, Lanes::row(i));
    if (!row.exists) {
      return;
    }
    const bool is_real = row.is_real;
    const bool writes_state = item.first_column == 0 && Lanes::column(0) == 0;
    const int64_t index = row.index;
    const int width = arguments.value.width;
    const auto row_of = [&](const core::View& view) {
      return view.slice(problem.batch_shape, item.batch, row.head).from(index);
    };
    const bool is_whole = arguments.splits == 1;
    const T factor = is_whole ? state.inverse_sum() * arguments.constants<T>().dropout_gain : 1;
    const ResultRow result(out, i, factor, is_real);
    if (is_whole) {
      result.template write<Engine>(row_of(arguments.results.out), item.first_column, width);
      if (writes_state) {
        write_state(arguments, item.batch, row.head, index, is_real ? state : State{});
      }
      return;
    }
    result.write_as_they_are(
        row_of(arguments.split_sums).template as<T>() + item.split * width + item.first_column,
        width - item.first_column);
    if (writes_state) {
      store_global(row_of(arguments.split_states).from(0, 2 * item.split).data,
                   is_real ? state : State{});
    }
  }
};

}  // namespace attnops::cuda
