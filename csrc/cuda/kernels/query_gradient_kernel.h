#pragma once

#include "cuda/kernels/doubts.h"
#include "cuda/tiles/bias_gradients.h"
#include "cuda/tiles/result_rows.h"

namespace attnops::cuda {

/// Starts to copy the values of the tile at `first`, if there is one, and gives that corner back.
template <class Engine>
ATTNOPS_DEVICE Corner fetch_values(const QueryTile<Engine>& tile, Corner first, int slot) {
  if (tile.keys.has(first)) {
    Engine::fetch(slot, tile.values_from(first));
  }
  return first;
}

/// The gradients of a query tile's weights after dropout. The values must have arrived in `slot`.
template <class Engine>
ATTNOPS_DEVICE Pairs<Engine, false> weight_gradients_of(const QueryTile<Engine>& tile, Corner first,
                                                        int slot) {
  Pairs<Engine, false> gradients;
  if (Engine::kServesWeights && tile.arguments.results.is_weights) {
    read_weight_gradients(tile.arguments, typename QueryTile<Engine>::Memory{}, first, gradients);
  } else {
    Engine::dots(gradients, 1, tile.out_gradients(), slot, tile.values_from(first));
  }
  return gradients;
}

/// The gradients of the queries, the biases and score_weight. A block owns a tile of one head's
/// queries, so no sum needs an atomic. The keys arrive during the weights' gradients, and the next
/// values during the rest.
template <class Engine>
struct QueryGradientKernel {
  using T = typename Engine::T;
  using Tile = QueryTile<Engine>;
  using Memory = typename Tile::Memory;
  static constexpr int kKeySlot = 0;
  static constexpr int kValueSlot = 1;
  /// No 16-bit dtype has sums in double.
  static constexpr bool kMayDoubt = std::is_same_v<T, float>;

  static int shared_bytes(const Arguments& arguments) {
    return arguments.wave.has_bias_gradients() ? BiasGradients<Engine>::kEnd : Memory::kEnd;
  }

  ATTNOPS_DEVICE static void run(const Arguments& arguments, int64_t block) {
    const core::Problem& problem = arguments.problem;
    const Tile tile(arguments, item_of(arguments, block), 1);
    if (kMayDoubt && arguments.redoes_doubts && !has_doubts<Engine>(arguments)) {
      return;
    }
    const BiasGradients<Engine> biases(arguments);
    Sums<Engine> sums;
    GradientSquares<Engine> squares;
    typename Engine::ScoreWeightSums weight_sums;
    if (!tile.keys.walk.empty()) {
      tile.fetch_terms();
      Engine::hold(0, tile.queries());
      Engine::hold(1, tile.out_gradients());
    }
    if constexpr (Engine::kPlainColumns > 0) {
      if (tile.keys.plain_tiles > 0) {
        Engine::with_plain_kind(arguments,
                                [&](auto kind) { add_plain_tiles(kind, tile, sums, squares); });
      }
    }
    ATTNOPS_ROLLED
    for (Corner first = fetch_values(tile, tile.keys.first(), kValueSlot); tile.keys.has(first);) {
      arrive();
      Engine::fetch(kKeySlot, tile.keys_from(first));
      tile.draw_dropout(first);
      Pairs<Engine, false> gradients = weight_gradients_of(tile, first, kValueSlot);
      arrive();
      const Corner next = fetch_values(tile, tile.keys.after(first), kValueSlot);
      const auto score_weight = score_weight_of<T>(arguments, Memory::item().first_head);
      Pairs<Engine, false> scores;
      Engine::scores(scores, tile.queries(), kKeySlot, tile.keys_from(first), score_weight);
      to_score_gradients<Engine>(arguments, Memory{}, first, tile.needs_rows(first), scores,
                                 gradients, biases);
      squares.add(gradients);
      biases.add_tile(first, tile.keys.size(first));
      Engine::add_score_gradient(sums, gradients, tile.queries(), kKeySlot, tile.keys_from(first),
                                 Memory::item().first_column, score_weight, weight_sums);
      first = next;
    }
    wait_for_copies();  // of the own rows, if the mask hid every tile
    biases.finish();

    const Item item = Memory::item();
    if (kMayDoubt && arguments.doubts && !arguments.redoes_doubts && item.first_column == 0) {
      squares.mark_doubts(arguments);
    }
    const T scale = arguments.constants<T>().scale;
    if constexpr (Engine::kIsAdditive) {
      if (T* copies = static_cast<T*>(arguments.wave.score_weight_copies)) {
        const int64_t row = item.table_copy * problem.heads + item.first_head;
        Engine::add_score_weight_sums(weight_sums, scale,
                                      copies + row * problem.depth + item.first_column,
                                      arguments.query.width - item.first_column);
      }
    }
    write_gradient<Engine, Tile>(arguments, sums, scale, arguments.gradients.query, item.first_head,
                                 arguments.query.width);
  }

 private:
  template <class Kind>
  ATTNOPS_DEVICE static void add_plain_tiles(Kind kind, const Tile& tile, Sums<Engine>& sums,
                                             GradientSquares<Engine>& squares) {
    typename Engine::Stream keys(tile.keys_from({tile.keys.plain_begin}));
    typename Engine::Stream values(tile.values_from({tile.keys.plain_begin}));
    values.fetch(kValueSlot);
    ATTNOPS_ROLLED
    for (int left = tile.keys.plain_tiles; left > 0; --left) {
      arrive();
      keys.fetch(kKeySlot);
      Pairs<Engine, false> gradients;
      Engine::plain_dots(kind, gradients, 1, kValueSlot);
      arrive();
      if (left > 1) {
        values.fetch(kValueSlot);
      }
      Pairs<Engine, false> scores;
      Engine::plain_dots(kind, scores, 0, kKeySlot);
      to_plain_score_gradients(tile.arguments, Memory{}, scores, gradients);
      squares.add(gradients);
      Engine::add_plain_weighted(kind, sums, gradients, kKeySlot);
    }
  }

  /// A block is (owner, sharer in the wave, slice): see Wave.
  ATTNOPS_DEVICE static Item item_of(const Arguments& arguments, int64_t block) {
    const Wave& wave = arguments.wave;
    int64_t owner = take_digit(block, wave.owners);
    const int64_t copy = take_digit(block, wave.sharers);
    int64_t sharer = wave.first_sharer + copy;
    int64_t table_copy = copy;
    int64_t row_tile = 0;
    int64_t head = 0;
    int64_t batch = 0;
    int64_t batch_step = 1;
    ATTNOPS_ROLLED
    for (int axis = 0; axis < wave.axes; ++axis) {
      const int64_t size = wave.sizes[axis];
      int64_t rest = wave.is_shared[axis] ? sharer : owner;
      const int64_t index = take_digit(rest, size);
      if (wave.is_shared[axis]) {
        sharer = rest;
      } else {
        owner = rest;
        table_copy = axis == Wave::kHeadAxis ? table_copy : table_copy * size + index;
      }
      if (axis == Wave::kRowTileAxis) {
        row_tile = size - 1 - index;
      } else if (axis == Wave::kHeadAxis) {
        head = index;
      } else {
        batch += index * batch_step;
        batch_step *= size;
      }
    }
    const core::View& mask = arguments.gradients.mask;
    Item item = make_item(arguments, batch, head);
    item.first_row = row_tile * Engine::kRows;
    item.first_column = block * Engine::kSlice;
    item.mask_offset = copy * arguments.gradients.mask_elements +
                       mask.offset(arguments.problem.batch_shape, batch, head) +
                       item.first_row * mask.first.row_stride;
    // Captured tensors have a whole copy for each sharer, which its owners divide.
    item.table_copy = RunsPrograms<Engine> ? copy : table_copy;
    return item;
  }
};

}  // namespace attnops::cuda
