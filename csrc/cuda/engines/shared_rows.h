#pragma once

#include "cuda/engines/registers.h"
#include "cuda/tiles/tiles.h"

// What the engines on tensor cores share: the layout of rows in shared memory, the copies that
// fill it, and the loads of fragments from it.
namespace attnops::cuda {

/// The accumulators of mma.m16n8, for Tiles tiles of 16 rows in each warp.
template <int Tiles, int Columns>
struct MmaLanes {
  static constexpr int kRows = 2 * Tiles;
  static constexpr int kColumns = Columns / 4;
  static constexpr int kLanesPerRow = 4;
  static constexpr int kRun = 2;
  static constexpr int kRowStep = 8;

  ATTNOPS_DEVICE static int row(int i) {
    return 16 * Tiles * warp_index() + lane_index() / 4 + kRowStep * i;
  }
  ATTNOPS_DEVICE static int step_to(int j) { return 8 * (j / 2) + j % 2; }
  ATTNOPS_DEVICE static int column(int j) { return 2 * (thread_index() % 4) + step_to(j); }
};

struct TensorCoreShape {
  int warps;
  int tiles;              // of 16 rows, in each warp
  int columns;            // passing rows in a tile
  int slice;              // columns of the sums
  int plain_columns = 0;  // passing rows in a tile of the plain loop, if there is one
};

/// Rows are padded with zeros to HeadSize, and lie an odd number of 16-byte packets apart. So the 8
/// rows of a matrix fall in different banks, and every fragment is a constant away from the first.
template <int ElementBytes, int HeadSize, TensorCoreShape Shape, int OwnInputs, int Slots>
struct SharedRows {
  using T = float;
  using PairLanes = MmaLanes<Shape.tiles, Shape.columns>;
  using SumLanes = MmaLanes<Shape.tiles, Shape.slice>;
  struct ScoreWeightSums {};

  static constexpr bool kNeedsAmpere = true;
  static constexpr bool kIsAdditive = false;
  static constexpr bool kServesWeights = true;
  static constexpr bool kLendsPairTile = false;
  static constexpr int kTiles = Shape.tiles;
  static constexpr int kThreads = kWarpSize * Shape.warps;
  static constexpr int kRows = 16 * kTiles * Shape.warps;
  static constexpr int kColumns = Shape.columns;
  static constexpr int kPlainColumns = Shape.plain_columns;
  static constexpr int kSlice = Shape.slice;
  static constexpr uint32_t kPitch = ElementBytes * HeadSize + 16;
  static constexpr int kSlotRows = kPlainColumns > kColumns ? kPlainColumns : kColumns;
  static constexpr uint32_t kSharedBytes = (OwnInputs * kRows + Slots * kSlotRows) * kPitch;
  static_assert(kPlainColumns % kColumns == 0);

  ATTNOPS_DEVICE static bool has_16_bits(core::DType) { return ElementBytes == 2; }

  template <class Rows>
  ATTNOPS_DEVICE static void hold(int input, const Rows& rows) {
    copy_rows<kRows>(own_start(input), rows);
  }

  template <class Passing>
  ATTNOPS_DEVICE static void fetch(int slot, const Passing& rows) {
    copy_rows<kColumns>(slot_start(slot), rows);
  }

  /// Fetches an aligned input's whole tiles in turn, for the plain loop.
  class Stream {
   public:
    ATTNOPS_DEVICE explicit Stream(const InputRows& rows)
        : operand_(rows.operand), source_(rows.address(first_copied_row())) {
      source_ += first_copied_byte();
    }

    ATTNOPS_DEVICE void fetch(int slot) {
      for_each<kPlainColumns / kRowsAtOnce>([&](int turn) {
        copy_packets(slot_start(slot), turn, source_, operand_.width, true);
        source_ += kRowsAtOnce * operand_.row_bytes;
      });
    }

   private:
    const Operand& operand_;
    const std::byte* source_;
  };

 protected:
  ATTNOPS_DEVICE static uint32_t own_start(int input) { return input * kRows * kPitch; }
  ATTNOPS_DEVICE static uint32_t slot_start(int slot) {
    return (OwnInputs * kRows + slot * kSlotRows) * kPitch;
  }

  /// Whether a product can be left out: this warp has no real row, as when decoding, or the input
  /// has no column, and so was not copied.
  ATTNOPS_DEVICE static bool is_idle(int real_rows, const Operand& operand) {
    return operand.width == 0 || (kTiles == 1 && 16 * warp_index() >= real_rows);
  }

  /// A step is 32 bytes of each row. This gives operand A for each of the warp's tiles.
  ATTNOPS_DEVICE static void load_own(uint32_t (&a)[kTiles][4], int input, int step) {
    const int lane = lane_index();
    const uint32_t first = (16 * kTiles * warp_index() + lane % 16) * kPitch + lane / 16 * 16;
    for_each<kTiles>([&](int tile) {
      load_matrices<false>(a[tile], own_start(input) + first + 16 * tile * kPitch + 32 * step);
    });
  }

  /// Operand B twice, for passing rows [16 n, 16 n + 16).
  ATTNOPS_DEVICE static void load_passing(uint32_t (&b)[4], int slot, int n, int step) {
    const int lane = lane_index();
    const uint32_t first = (lane % 8 + lane / 16 * 8) * kPitch + lane / 8 % 2 * 16;
    load_matrices<false>(b, slot_start(slot) + first + 16 * n * kPitch + 32 * step);
  }

 private:
  /// Eight threads copy 128 bytes of a row together.
  static constexpr int kRowsAtOnce = kThreads / 8;
  static_assert(kColumns % kRowsAtOnce == 0);

  ATTNOPS_DEVICE static int first_copied_row() { return thread_index() / 8; }
  ATTNOPS_DEVICE static int first_copied_byte() { return thread_index() % 8 * 16; }

  /// This thread's packets of its row in that turn. `source` is at the first of them.
  ATTNOPS_DEVICE static void copy_packets(uint32_t start, int turn, const std::byte* source,
                                          int width, bool is_real) {
    const uint32_t target =
        start + (first_copied_row() + turn * kRowsAtOnce) * kPitch + first_copied_byte();
    for_each<HeadSize * ElementBytes / 128>([&](int line) {
      copy_async(target + 128 * line, source + 128 * line,
                 is_real && first_copied_byte() + 128 * line < width * ElementBytes);
    });
  }

  template <int Count, class Rows>
  ATTNOPS_DEVICE static void copy_rows(uint32_t start, const Rows& rows) {
    const Operand& operand = rows.operand;
    if (operand.is_aligned) {
      for_each<Count / kRowsAtOnce>([&](int turn) {
        const int row = first_copied_row() + turn * kRowsAtOnce;
        copy_packets(start, turn, rows.address(row) + first_copied_byte(), operand.width,
                     row < rows.count);
      });
      return;
    }
    ATTNOPS_ROLLED
    for (int row = first_copied_row(); row < Count && operand.width > 0; row += kRowsAtOnce) {
      const std::byte* source = rows.address(row);
      const int width = row < rows.count ? operand.width : 0;
      using Bits = std::conditional_t<ElementBytes == 4, uint32_t, uint16_t>;
      const auto element = [&](int column) -> uint32_t {
        return column < width ? load_global<Bits>(source + column * operand.column_bytes) : 0;
      };
      ATTNOPS_ROLLED
      for (int word = thread_index() % 8; word < HeadSize * ElementBytes / 4; word += 8) {
        store_shared(
            start + row * kPitch + 4 * word,
            ElementBytes == 4 ? element(word) : element(2 * word) | element(2 * word + 1) << 16);
      }
    }
  }
};

}  // namespace attnops::cuda
