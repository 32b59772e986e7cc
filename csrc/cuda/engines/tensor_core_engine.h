#pragma once

#include "cuda/engines/registers.h"
#include "cuda/tiles/tiles.h"

// An engine gives the kernels their products. A block owns kRows rows of some inputs, and passes
// tiles of kColumns rows of others by them:
//
//   hold(n, rows), fetch(slot, rows)  start to copy own and passing rows; arrive() completes that
//   dots, scores                      pairs[i][j] = own[i] . passing[j], or their score
//   add_weighted                      sums[i] += sum over j of pairs[i][j] * passing[j]
//   add_score_gradient                the same with d score / d own[i] in place of passing[j]
//
// All threads call each of them together.
namespace attnops::cuda {

/// The accumulators of mma.m16n8k16, for Tiles tiles of 16 rows in each warp.
template <int Tiles, int Columns>
struct MmaLanes {
  static constexpr int kRows = 2 * Tiles;
  static constexpr int kColumns = Columns / 4;
  static constexpr int kLanesPerRow = 4;

  ATTNOPS_DEVICE static int row(int i) {
    return 16 * Tiles * warp_index() + lane_index() / 4 + 8 * i;
  }
  ATTNOPS_DEVICE static int column(int j) { return 2 * (thread_index() % 4) + 8 * (j / 2) + j % 2; }
};

struct TensorCoreShape {
  int warps;
  int tiles;    // of 16 rows, in each warp
  int columns;  // passing rows in a tile
  int slice;    // columns of the sums
};

/// Rows lie in shared memory padded with zeros to HeadSize. Chunk c of 16 bytes of row r is at
/// place c ^ r % 8, so that the 8 rows of a matrix fall in different banks.
template <core::DType Element, int HeadSize, TensorCoreShape Shape, int OwnInputs, int Slots>
struct TensorCoreEngine {
  using T = float;
  using PairLanes = MmaLanes<Shape.tiles, Shape.columns>;
  using SumLanes = MmaLanes<Shape.tiles, Shape.slice>;
  struct ScoreWeightSums {};

  static constexpr bool kNeedsAmpere = true;
  static constexpr bool kIsRough = true;
  static constexpr bool kIsAdditive = false;
  static constexpr bool kServesWeights = false;
  static constexpr bool kLendsPairTile = false;
  static constexpr int kTiles = Shape.tiles;
  static constexpr int kThreads = kWarpSize * Shape.warps;
  static constexpr int kRows = 16 * kTiles * Shape.warps;
  static constexpr int kColumns = Shape.columns;
  static constexpr int kSlice = Shape.slice;
  static constexpr uint32_t kPitch = 2 * HeadSize;
  static constexpr uint32_t kSharedBytes = (OwnInputs * kRows + Slots * kColumns) * kPitch;

  template <class Visit>
  ATTNOPS_DEVICE static void with_dtype(core::DType, const Visit& visit) {
    visit(ElementTag<Element>{});
  }

  template <class Rows>
  ATTNOPS_DEVICE static void hold(int input, const Rows& rows) {
    copy_rows<kRows>(own_start(input), rows);
  }

  template <class Passing>
  ATTNOPS_DEVICE static void fetch(int slot, const Passing& rows) {
    copy_rows<kColumns>(slot_start(slot), rows);
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void dots(Held<T, PairLanes>& pairs, int input, const Rows& own, int slot,
                                  const Passing&) {
    if (is_idle(own.count)) {
      return;
    }
    const int lane = lane_index();
    const uint32_t a_start = own_start(input) + 16 * kTiles * warp_index() * kPitch;
    for_each<HeadSize / 16>([&](int step) {
      uint32_t a[kTiles][4];
      for_each<kTiles>([&](int tile) {
        load_matrices<false>(a[tile],
                             a_start + 16 * tile * kPitch + place(lane % 16, lane / 16, step));
      });
      for_each<kColumns / 16>([&](int n) {
        uint32_t b[4];
        load_matrices<false>(b, slot_start(slot) + 16 * n * kPitch +
                                    place(lane % 8 + lane / 16 * 8, lane / 8 % 2, step));
        multiply(pairs, n, a, b);
      });
    });
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void scores(Held<T, PairLanes>& pairs, const Rows& own, int slot,
                                    const Passing& passing, const T*) {
    dots(pairs, 0, own, slot, passing);
  }

  /// The pairs go from the accumulators of one product to the operand of the next in registers.
  template <class Passing>
  ATTNOPS_DEVICE static void add_weighted(Held<T, SumLanes>& sums, const Held<T, PairLanes>& pairs,
                                          int own_count, int slot, const Passing&,
                                          int first_column) {
    if (is_idle(own_count)) {
      return;
    }
    const int lane = lane_index();
    const uint32_t b_start = slot_start(slot) + (kSlice < HeadSize ? 2 * first_column : 0);
    for_each<kColumns / 16>([&](int step) {
      uint32_t a[kTiles][4];
      for_each<kTiles>([&](int tile) {
        for_each<4>([&](int part) {
          const float* pair = &pairs.at[2 * tile + part % 2][4 * step + part / 2 * 2];
          a[tile][part] = pack<Element>(pair[0], pair[1]);
        });
      });
      for_each<kSlice / 16>([&](int n) {
        uint32_t b[4];
        load_matrices<true>(b, b_start + 16 * step * kPitch + place(lane % 16, lane / 16, n));
        multiply(sums, n, a, b);
      });
    });
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void add_score_gradient(Held<T, SumLanes>& sums,
                                                const Held<T, PairLanes>& pairs, const Rows& own,
                                                int slot, const Passing& passing, int first_column,
                                                const T*, ScoreWeightSums&) {
    add_weighted(sums, pairs, own.count, slot, passing, first_column);
  }

 private:
  ATTNOPS_DEVICE static uint32_t own_start(int input) { return input * kRows * kPitch; }
  ATTNOPS_DEVICE static uint32_t slot_start(int slot) {
    return (OwnInputs * kRows + slot * kColumns) * kPitch;
  }

  /// Of chunk 2 * step + half. Steps that are 4 apart differ by a constant, and share a register.
  ATTNOPS_DEVICE static uint32_t place(int row, int half, int step) {
    return ((row * kPitch + 16 * (half ^ row % 8)) ^ 32 * (step % 4)) + 128 * (step / 4);
  }

  /// Whether this warp has no real row, as when decoding.
  ATTNOPS_DEVICE static bool is_idle(int real_rows) {
    return kTiles == 1 && 16 * warp_index() >= real_rows;
  }

  /// Adds to columns [16 n, 16 n + 16).
  template <class Lanes>
  ATTNOPS_DEVICE static void multiply(Held<T, Lanes>& c, int n, const uint32_t (&a)[kTiles][4],
                                      const uint32_t (&b)[4]) {
    for_each<kTiles>([&](int tile) {
      for_each<2>([&](int half) {
        float* upper = &c.at[2 * tile][4 * n + 2 * half];
        float* lower = &c.at[2 * tile + 1][4 * n + 2 * half];
        mma<Element>(upper[0], upper[1], lower[0], lower[1], a[tile], b[2 * half], b[2 * half + 1]);
      });
    });
  }

  template <int Count, class Rows>
  ATTNOPS_DEVICE static void copy_rows(uint32_t start, const Rows& rows) {
    constexpr int kChunks = HeadSize / 8;
    constexpr int kRowsAtOnce = kThreads / kChunks;
    const Operand& operand = rows.operand;
    const int chunk = thread_index() % kChunks;
    const int first_row = thread_index() / kChunks;
    const auto target = [&](int later) {
      return start + (first_row + later) * kPitch + 16 * (chunk ^ (first_row + later % 8) % 8);
    };
    if (operand.is_aligned) {
      const int count = 8 * chunk < operand.width ? rows.count : 0;
      for_each<Count / kRowsAtOnce>([&](int turn) {
        const int row = first_row + turn * kRowsAtOnce;
        copy_async(target(turn * kRowsAtOnce), rows.address(row) + 16 * chunk, row < count);
      });
      return;
    }
    ATTNOPS_ROLLED
    for (int later = 0; later < Count; later += kRowsAtOnce) {
      const std::byte* source = rows.address(first_row + later);
      const int width = first_row + later < rows.count ? operand.width : 0;
      ATTNOPS_ROLLED
      for (int word = 0; word < 4; ++word) {
        const auto element = [&](int column) -> uint32_t {
          return column < width ? load_global<uint16_t>(source + column * operand.column_bytes) : 0;
        };
        const int column = 8 * chunk + 2 * word;
        store_shared(target(later) + 4 * word, element(column) | element(column + 1) << 16);
      }
    }
  }
};

}  // namespace attnops::cuda
