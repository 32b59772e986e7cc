#pragma once

#include "cuda/engines/registers.h"
#include "cuda/tiles/tiles.h"

// The engine (see tensor_core_engine.h) for any dtype, head size and score, on plain arithmetic.
// Each product stages pieces of its operands itself, between barriers of its own, so shared memory
// does not grow with the head size.
namespace attnops::cuda {

/// 16 x 16 threads, each with 4 rows and with Run consecutive columns out of every 16 * Run.
template <int Columns, int Run>
struct GridLanes {
  static constexpr int kRows = 4;
  static constexpr int kColumns = Columns / 16;
  static constexpr int kLanesPerRow = 16;

  ATTNOPS_DEVICE static int row(int i) { return thread_index() / 16 + 16 * i; }
  ATTNOPS_DEVICE static int column(int j) {
    return Run * (thread_index() % 16) + 16 * Run * (j / Run) + j % Run;
  }
};

template <class Accumulator, bool Additive, int Slice>
struct GeneralEngine {
  using T = Accumulator;
  using PairLanes = GridLanes<64, 1>;
  using SumLanes = GridLanes<Slice, 4>;
  /// This thread's share of score_weight's gradient, in the columns of SumLanes.
  struct ScoreWeightSums {
    T at[SumLanes::kColumns] = {};
  };

  static constexpr bool kNeedsAmpere = false;
  static constexpr bool kIsRough = false;
  static constexpr bool kIsAdditive = Additive;
  static constexpr bool kServesWeights = true;
  /// Between products, a kernel may use the tile of pairs at the start of shared memory.
  static constexpr bool kLendsPairTile = true;
  static constexpr int kThreads = 256;
  static constexpr int kRows = 64;
  static constexpr int kColumns = 64;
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

  template <class Visit>
  ATTNOPS_DEVICE static void with_dtype(core::DType dtype, const Visit& visit) {
    if constexpr (std::is_same_v<T, double>) {
      visit(ElementTag<core::DType::Float64>{});
    } else if (dtype == core::DType::Float32) {
      visit(ElementTag<core::DType::Float32>{});
    } else if (dtype == core::DType::BFloat16) {
      visit(ElementTag<core::DType::BFloat16>{});
    } else {
      visit(ElementTag<core::DType::Float16>{});
    }
  }

  template <class Rows>
  ATTNOPS_DEVICE static void hold(int, const Rows&) {}
  template <class Passing>
  ATTNOPS_DEVICE static void fetch(int, const Passing&) {}

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void dots(Held<T, PairLanes>& pairs, int, const Rows& own, int,
                                  const Passing& passing) {
    for_each_depth(own, passing, [&](int, int depth) {
      ATTNOPS_ROLLED
      for (int d = 0; d < depth; d += 4) {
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
    });
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void scores(Held<T, PairLanes>& pairs, const Rows& own, int slot,
                                    const Passing& passing, const T* score_weight) {
    if constexpr (!Additive) {
      dots(pairs, 0, own, slot, passing);
    } else {
      for_each_depth(own, passing, [&](int first, int depth) {
        with_tanh(own.operand.dtype, [&](const auto& tanh) {
          ATTNOPS_ROLLED
          for (int d = 0; d < depth; ++d) {
            const T weight = load_global<T>(score_weight + first + d);
            T right[4];
            for_each<4>([&](int j) {
              right[j] = Shared<T>{kPassing}[PairLanes::column(j) * kDepthPitch + d];
            });
            for_each<4>([&](int i) {
              const T left = Shared<T>{kOwn}[PairLanes::row(i) * kDepthPitch + d];
              for_each<4>([&](int j) {
                pairs.at[i][j] = std::fma(weight, tanh(left + right[j]), pairs.at[i][j]);
              });
            });
          }
        });
      });
    }
  }

  template <class Passing>
  ATTNOPS_DEVICE static void add_weighted(Held<T, SumLanes>& sums, const Held<T, PairLanes>& pairs,
                                          int own_count, int, const Passing& passing,
                                          int first_column) {
    for_each_piece(
        pairs, own_count, passing, first_column, [&](int piece, int first_row, int count) {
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
                                                const T* score_weight,
                                                ScoreWeightSums& weight_sums) {
    if constexpr (!Additive) {
      add_weighted(sums, pairs, own.count, slot, passing, first_column);
    } else {
      for_each_piece(
          pairs, own.count, passing, first_column, [&](int piece, int first_row, int count) {
            const int column = first_column + piece * kPieceColumns + SumLanes::column(0);
            T left[4][4];
            for_each<16>([&](int n) {
              left[n / 4][n % 4] = element(own, SumLanes::row(n / 4), column + n % 4);
            });
            T slopes[4][4] = {};
            T tanhs[4] = {};
            with_tanh(own.operand.dtype, [&](const auto& tanh) {
              ATTNOPS_ROLLED
              for (int row = 0; row < count; ++row) {
                const Quad<T> right = piece_quad(row);
                for_each<4>([&](int i) {
                  const T gradient = Shared<T>{0}[SumLanes::row(i) * kPairPitch + first_row + row];
                  for_each<4>([&](int c) {
                    const T t = tanh(left[i][c] + right.at[c]);
                    slopes[i][c] = std::fma(gradient, std::fma(-t, t, T{1}), slopes[i][c]);
                    tanhs[c] = std::fma(gradient, t, tanhs[c]);
                  });
                });
              }
            });
            for_each<4>([&](int c) {
              const T weight =
                  column + c < own.operand.width ? load_global<T>(score_weight + column + c) : 0;
              for_each<4>([&](int i) { slopes[i][c] *= weight; });
            });
            for_each<4>([&](int i) { add_to_piece(sums.at[i], piece, slopes[i]); });
            add_to_piece(weight_sums.at, piece, tanhs);
          });
    }
  }

  /// Adds factor * the block's total to the first `width` entries of `target`.
  ATTNOPS_DEVICE static void add_score_weight_sums(const ScoreWeightSums& sums, T factor, T* target,
                                                   int width) {
    static_assert(16 * Slice <= kRows * kPairPitch && Slice <= kThreads);
    const Shared<T> shares{0};
    sync_block();
    for_each<SumLanes::kColumns>(
        [&](int j) { shares.store(SumLanes::row(0) * Slice + SumLanes::column(j), sums.at[j]); });
    sync_block();
    if (thread_index() < lesser(width, Slice)) {
      T total = 0;
      for_each<16>([&](int row) { total += shares[row * Slice + thread_index()]; });
      add_to_global(target + thread_index(), factor * total);
    }
  }

 private:
  ATTNOPS_DEVICE static Quad<T> quad(uint32_t start, int index) {
    return load_shared<Quad<T>>(Shared<T>{start}.offset(index));
  }
  ATTNOPS_DEVICE static Quad<T> piece_quad(int row) {
    return quad(kOwn, row * kPieceColumns + SumLanes::column(0));
  }

  /// The hardware's tanh is finer than a 16-bit dtype.
  template <class Visit>
  ATTNOPS_DEVICE static void with_tanh(core::DType dtype, const Visit& visit) {
    if constexpr (std::is_same_v<T, float>) {
      if (dtype != core::DType::Float32) {
        visit([](T x) { return hyperbolic_tangent<true>(x); });
        return;
      }
    }
    visit([](T x) { return hyperbolic_tangent<false>(x); });
  }

  template <class Rows>
  ATTNOPS_DEVICE static T element(const Rows& rows, int row, int column) {
    const Operand& operand = rows.operand;
    return row < rows.count && column < operand.width
               ? load_element<T>(rows.address(row) + column * operand.column_bytes, operand.dtype)
               : 0;
  }

  template <int Count, int Width, int Pitch, class Rows>
  ATTNOPS_DEVICE static void stage(uint32_t start, const Rows& rows, int first_row,
                                   int first_column) {
    const int column = thread_index() % Width;
    for_each<Count * Width / kThreads>([&](int turn) {
      const int row = thread_index() / Width + turn * (kThreads / Width);
      Shared<T>{start}.store(row * Pitch + column,
                             element(rows, first_row + row, first_column + column));
    });
  }

  /// Calls visit(first column, columns) with those columns of both sides staged.
  template <class Rows, class Visit, class Passing>
  ATTNOPS_DEVICE static void for_each_depth(const Rows& own, const Passing& passing,
                                            const Visit& visit) {
    const int width = passing.operand.width;
    ATTNOPS_ROLLED
    for (int first = 0; first < width; first += kDepth) {
      sync_block();
      stage<kRows, kDepth, kDepthPitch>(kOwn, own, 0, first);
      stage<kColumns, kDepth, kDepthPitch>(kPassing, passing, 0, first);
      sync_block();
      if (PairLanes::row(0) < own.count && PairLanes::column(0) < passing.count) {
        visit(first, lesser(width - first, int{kDepth}));
      }
    }
  }

  /// Stages the pairs, and calls visit(piece of the slice, first passing row, rows) with that
  /// piece staged.
  template <class Visit, class Passing>
  ATTNOPS_DEVICE static void for_each_piece(const Held<T, PairLanes>& pairs, int own_count,
                                            const Passing& passing, int first_column,
                                            const Visit& visit) {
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
        stage<kPieceRows, kPieceColumns, kPieceColumns>(kOwn, passing, first_row,
                                                        first_column + piece * kPieceColumns);
        sync_block();
        if (SumLanes::row(0) < own_count && piece * kPieceColumns + SumLanes::column(0) < width) {
          visit(piece, first_row, lesser(passing.count - first_row, int{kPieceRows}));
        }
        sync_block();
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
