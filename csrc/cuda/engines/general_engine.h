#pragma once

#include "cuda/engines/registers.h"
#include "cuda/tiles/boxes.h"

// The engine (see tensor_core_engine.h) for any dtype and head size, on plain arithmetic.
// Each product stages pieces of its operands itself, between barriers of its own, so shared memory
// does not grow with the head size.
namespace attnops::cuda {

/// 16 x 16 threads, each with 4 rows and with Run consecutive columns out of every 16 * Run.
template <int Columns, int Run>
struct GridLanes {
  static constexpr int kRows = 4;
  static constexpr int kColumns = Columns / 16;
  static constexpr int kLanesPerRow = 16;
  static constexpr int kRun = Run;
  static constexpr int kRowStep = 16;

  ATTNOPS_DEVICE static int row(int i) { return thread_index() / 16 + kRowStep * i; }
  ATTNOPS_DEVICE static int step_to(int j) { return 16 * Run * (j / Run) + j % Run; }
  ATTNOPS_DEVICE static int column(int j) { return Run * (thread_index() % 16) + step_to(j); }
};

/// starts[n] = the address of row row_at(n). Each Count neighbouring lanes must share their rows.
template <class Rows, int Count, class RowAt>
ATTNOPS_DEVICE void find_rows(const Rows& rows, const std::byte* (&starts)[Count],
                              const RowAt& row_at) {
  for_each<Count>([&](int n) { starts[n] = rows.address(row_at(n)); });
}

/// A pixel takes long to find, so each of those lanes finds one. The whole warp must call this.
template <class Engine, int Count, class RowAt>
ATTNOPS_DEVICE void find_rows(const BoxRows<Engine>& rows, const std::byte* (&starts)[Count],
                              const RowAt& row_at) {
  const int own = lane_index() % Count;
  const int64_t offset = rows.address(row_at(own)) - rows.origin;
  for_each<Count>([&](int n) { starts[n] = rows.origin + shuffle_xor(offset, own ^ n); });
}

/// `start` is the row's address. What lies beyond the rows or their width is not wanted.
template <class Rows>
ATTNOPS_DEVICE ElementToLoad element_of(const Rows& rows, const std::byte* start, int row,
                                        int column) {
  const Operand& operand = rows.operand;
  return {start + column * operand.column_bytes, row < rows.count && column < operand.width};
}

/// A thread's share of Count x Width elements of an input, on their way to shared memory.
template <class T, int Threads, int Count, int Width, int Pitch>
struct Piece {
  static constexpr int kTurns = Count * Width / Threads;

  T at[kTurns];

  template <class Rows>
  ATTNOPS_DEVICE Piece(const Rows& rows, int first_row, int first_column) {
    static_assert(Width % kTurns == 0);
    const std::byte* starts[kTurns];
    find_rows(rows, starts, [&](int turn) { return first_row + row(turn); });
    load_elements(at, rows.operand.dtype, [&](int turn) {
      return element_of(rows, starts[turn], first_row + row(turn), first_column + column());
    });
  }

  ATTNOPS_DEVICE void store(uint32_t start) const {
    for_each<kTurns>(
        [&](int turn) { Shared<T>{start}.store(row(turn) * Pitch + column(), at[turn]); });
  }

  ATTNOPS_DEVICE static int row(int turn) { return (thread_index() + turn * Threads) / Width; }
  ATTNOPS_DEVICE static int column() { return thread_index() % Width; }
};

template <class Accumulator, int Slice>
struct GeneralEngine {
  using T = Accumulator;
  using PairLanes = GridLanes<64, 1>;
  using SumLanes = GridLanes<Slice, 4>;
  struct ScoreWeightSums {};

  static constexpr bool kNeedsAmpere = false;
  static constexpr bool kIsRough = false;
  static constexpr bool kIsAdditive = false;
  static constexpr bool kServesWeights = true;
  /// Between products, a kernel may use the tile of pairs at the start of shared memory.
  static constexpr bool kLendsPairTile = true;
  static constexpr int kThreads = 256;
  static constexpr int kRows = 64;
  static constexpr int kColumns = 64;
  static constexpr int kPlainColumns = 0;
  static constexpr int kSlice = Slice;

  static constexpr int kPairPitch = kColumns + 4;
  /// Scores take kDepth columns of both sides at a time, and sums kPieceRows x kPieceColumns.
  static constexpr int kDepth = 128 / sizeof(T);
  static constexpr int kDepthPitch = 144 / sizeof(T);
  static constexpr int kPieceRows = 32;
  static constexpr int kPieceColumns = 64;
  static constexpr uint32_t kOwn = kRows * kPairPitch * sizeof(T);
  static constexpr uint32_t kPassing = kOwn + kRows * kDepthPitch * sizeof(T);
  static constexpr uint32_t kSharedBytes = kPassing + kColumns * kDepthPitch * sizeof(T);
  static_assert(kOwn + kPieceRows * kPieceColumns * sizeof(T) <= kSharedBytes);

  ATTNOPS_DEVICE static bool has_16_bits(core::DType dtype) {
    return dtype != core::DType::Float32;
  }

  template <class Rows>
  ATTNOPS_DEVICE static void hold(int, const Rows&) {}
  template <class Passing>
  ATTNOPS_DEVICE static void fetch(int, const Passing&) {}

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void dots(Held<T, PairLanes>& pairs, int, const Rows& own, int,
                                  const Passing& passing) {
    const int width = passing.operand.width;
    ATTNOPS_ROLLED
    for (int first = 0; first < width; first += kDepth) {
      const DepthPiece own_piece(own, 0, first);
      const DepthPiece passing_piece(passing, 0, first);
      sync_block();
      own_piece.store(kOwn);
      passing_piece.store(kPassing);
      sync_block();
      if (PairLanes::row(0) >= own.count || PairLanes::column(0) >= passing.count) {
        continue;
      }
      ATTNOPS_ROLLED
      for (int d = 0; d < lesser(width - first, int{kDepth}); d += 4) {
        Quad<T> right[4];
        for_each<4>(
            [&](int j) { right[j] = quad(kPassing, PairLanes::column(j) * kDepthPitch + d); });
        for_each<4>([&](int i) {
          const Quad<T> left = quad(kOwn, PairLanes::row(i) * kDepthPitch + d);
          for_each<16>([&](int n) {
            T& sum = pairs.at[i][n % 4];
            sum = std::fma(left.at[n / 4], right[n % 4].at[n / 4], sum);
          });
        });
      }
    }
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void scores(Held<T, PairLanes>& pairs, const Rows& own, int slot,
                                    const Passing& passing, const ScoreWeight<T>&) {
    dots(pairs, 0, own, slot, passing);
  }

  template <class Passing>
  ATTNOPS_DEVICE static void add_weighted(Held<T, SumLanes>& sums, const Held<T, PairLanes>& pairs,
                                          int own_count, int, const Passing& passing,
                                          int first_column) {
    for_each_piece(pairs, passing, first_column, [&](int piece, int first_row, int count) {
      const int start = first_column + piece * kPieceColumns;
      const SumPiece rows(passing, first_row, start);
      sync_block();
      rows.store(kOwn);
      sync_block();
      if (SumLanes::row(0) >= own_count || start + SumLanes::column(0) >= passing.operand.width) {
        return;
      }
      T terms[4][4] = {};
      ATTNOPS_ROLLED
      for (int row = 0; row < count; row += 4) {
        Quad<T> right[4];
        for_each<4>([&](int r) { right[r] = piece_quad(row + r); });
        for_each<4>([&](int i) {
          const Quad<T> left = quad(0, SumLanes::row(i) * kPairPitch + first_row + row);
          for_each<16>([&](int n) {
            terms[i][n % 4] = std::fma(left.at[n / 4], right[n / 4].at[n % 4], terms[i][n % 4]);
          });
        });
      }
      for_each<4>([&](int i) { add_to_piece(sums.at[i], piece, terms[i]); });
    });
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void add_score_gradient(Held<T, SumLanes>& sums,
                                                const Held<T, PairLanes>& pairs, const Rows& own,
                                                int slot, const Passing& passing, int first_column,
                                                const ScoreWeight<T>&, ScoreWeightSums&) {
    add_weighted(sums, pairs, own.count, slot, passing, first_column);
  }

 protected:
  using DepthPiece = Piece<T, kThreads, kRows, kDepth, kDepthPitch>;
  using SumPiece = Piece<T, kThreads, kPieceRows, kPieceColumns, kPieceColumns>;

  ATTNOPS_DEVICE static Quad<T> quad(uint32_t start, int index) {
    return load_shared<Quad<T>>(Shared<T>{start}.offset(index));
  }
  ATTNOPS_DEVICE static Quad<T> piece_quad(int row) {
    return quad(kOwn, row * kPieceColumns + SumLanes::column(0));
  }

  /// Stages the pairs, and calls visit(piece of the slice, first passing row, rows), which stages
  /// that piece between two barriers.
  template <class Visit, class Passing>
  ATTNOPS_DEVICE static void for_each_piece(const Held<T, PairLanes>& pairs, const Passing& passing,
                                            int first_column, const Visit& visit) {
    sync_block();
    for_each<16>([&](int n) {
      Shared<T>{0}.store(PairLanes::row(n / 4) * kPairPitch + PairLanes::column(n % 4),
                         pairs.at[n / 4][n % 4]);
    });
    const int width = lesser(passing.operand.width - first_column, Slice);
    ATTNOPS_ROLLED
    for (int piece = 0; piece * kPieceColumns < width; ++piece) {
      ATTNOPS_ROLLED
      for (int first_row = 0; first_row < passing.count; first_row += kPieceRows) {
        visit(piece, first_row, lesser(passing.count - first_row, int{kPieceRows}));
      }
    }
  }

  /// Registers cannot be indexed at run time, so every piece is tested.
  ATTNOPS_DEVICE static void add_to_piece(T (&sums)[SumLanes::kColumns], int piece,
                                          const T (&terms)[4]) {
    for_each<SumLanes::kColumns>([&](int j) { sums[j] += j / 4 == piece ? terms[j % 4] : 0; });
  }
};

}  // namespace attnops::cuda
