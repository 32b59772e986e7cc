#pragma once

#include "cuda/engines/general_engine.h"

// The general engine, which also has score = sum over d of w[d] * tanh(q[d] + k[d]). Calls with no
// w take dot products in the same kernels, since one branch for each tile costs them nothing.
//
// The factored form, tanh(q + k) = 1 - 1 / h with h = (1 + exp(2 q) exp(2 k)) / 2, takes the
// exponentials out of the inner loop, and two terms share one reciprocal. It serves each staged
// piece in which the product of two h is finite, and an error of about eps a term is harmless.
namespace attnops::cuda {

template <class T, int Slice>
struct AdditiveEngine : GeneralEngine<T, Slice> {
  using Base = GeneralEngine<T, Slice>;
  using typename Base::PairLanes;
  using typename Base::SumLanes;
  /// This thread's share of score_weight's gradient, in the columns of SumLanes.
  struct ScoreWeightSums {
    T at[SumLanes::kColumns] = {};
  };

  static constexpr bool kIsAdditive = true;

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void scores(Held<T, PairLanes>& pairs, const Rows& own, int slot,
                                    const Passing& passing, const ScoreWeight<T>& weight) {
    if (weight.row == nullptr) {
      Base::scores(pairs, own, slot, passing, weight);
      return;
    }
    const int width = passing.operand.width;
    const auto weight_at = [&](int d) { return load_input<T>(weight.row + d, d < width); };
    ATTNOPS_ROLLED
    for (int first = 0; first < width; first += Base::kDepth) {
      typename Base::DepthPiece left(own, 0, first);
      typename Base::DepthPiece right(passing, 0, first);
      const T scaled = weight.scale * weight_at(first + lane_index() % Base::kDepth);
      const bool is_light = sum_across<Base::kDepth>(scaled * scaled) * static_cast<T>(width) <=
                            kMostWeightNorm * kMostWeightNorm * Base::kDepth;
      const bool is_factored = factor(left.at, right.at, is_light);
      left.store(Base::kOwn);
      right.store(Base::kPassing);
      sync_block();
      if (PairLanes::row(0) >= own.count || PairLanes::column(0) >= passing.count) {
        continue;
      }
      const auto add_terms = [&](const auto& add_two) {
        ATTNOPS_ROLLED
        for (int d = 0; d < lesser(width - first, int{Base::kDepth}); d += 2) {
          const Two weights{{weight_at(first + d), weight_at(first + d + 1)}};
          Two keys[4];
          for_each<4>([&](int j) { keys[j] = two(Base::kPassing, PairLanes::column(j), d); });
          for_each<4>([&](int i) {
            const Two query = two(Base::kOwn, PairLanes::row(i), d);
            for_each<4>([&](int j) { pairs.at[i][j] += add_two(weights, query, keys[j]); });
          });
        }
      };
      if (is_factored) {
        // The constant goes in pair by pair, or else the running sum would dwarf the score.
        add_terms([](const Two& w, const Two& x, const Two& y) {
          const T h0 = std::fma(x.at[0], y.at[0], T{0.5});
          const T h1 = std::fma(x.at[1], y.at[1], T{0.5});
          return std::fma(std::fma(w.at[0], h1, w.at[1] * h0), -reciprocal(h0 * h1),
                          w.at[0] + w.at[1]);
        });
      } else {
        add_terms([](const Two& w, const Two& x, const Two& y) {
          const Two tanhs = unfactored_tanhs(x.at[0] + y.at[0], x.at[1] + y.at[1]);
          return std::fma(w.at[0], tanhs.at[0], w.at[1] * tanhs.at[1]);
        });
      }
    }
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void add_score_gradient(Held<T, SumLanes>& sums,
                                                const Held<T, PairLanes>& pairs, const Rows& own,
                                                int slot, const Passing& passing, int first_column,
                                                const ScoreWeight<T>& weight,
                                                ScoreWeightSums& weight_sums) {
    if (weight.row == nullptr) {
      Base::add_weighted(sums, pairs, own.count, slot, passing, first_column);
      return;
    }
    Base::for_each_piece(pairs, passing, first_column, [&](int piece, int first_row, int count) {
      const int start = first_column + piece * Base::kPieceColumns;
      const int column = start + SumLanes::column(0);
      T left[16];
      const std::byte* starts[4];
      find_rows(own, starts, [](int i) { return SumLanes::row(i); });
      load_elements(left, own.operand.dtype, [&](int n) {
        return element_of(own, starts[n / 4], SumLanes::row(n / 4), column + n % 4);
      });
      typename Base::SumPiece right(passing, first_row, start);
      const bool is_factored = factor(left, right.at, true);
      right.store(Base::kOwn);
      sync_block();
      if (SumLanes::row(0) >= own.count || column >= own.operand.width) {
        return;
      }
      T slopes[4][4] = {};
      T tanhs[4] = {};
      const auto add_rows = [&](const auto& tanh_of_two) {
        ATTNOPS_ROLLED
        for (int row = 0; row < count; ++row) {
          const Quad<T> passed = Base::piece_quad(row);
          for_each<8>([&](int n) {
            const int i = n / 2;
            const int c = n % 2 * 2;
            const T gradient = Shared<T>{0}[SumLanes::row(i) * Base::kPairPitch + first_row + row];
            const Tanhs t = tanh_of_two(Two{{left[4 * i + c], left[4 * i + c + 1]}},
                                        Two{{passed.at[c], passed.at[c + 1]}});
            for_each<2>([&](int e) {
              slopes[i][c + e] = std::fma(gradient, t.slopes.at[e], slopes[i][c + e]);
              tanhs[c + e] = std::fma(gradient, t.values.at[e], tanhs[c + e]);
            });
          });
        }
      };
      if (is_factored) {
        add_rows([](const Two& x, const Two& y) {
          const T h0 = std::fma(x.at[0], y.at[0], T{0.5});
          const T h1 = std::fma(x.at[1], y.at[1], T{0.5});
          const T inverse = reciprocal(h0 * h1);
          const T s0 = h1 * inverse;
          const T s1 = h0 * inverse;
          // Near 1 and -1, 1 - tanh^2 would be little but this form's rounding.
          return Tanhs{{{1 - s0, 1 - s1}},
                       {{2 * x.at[0] * y.at[0] * s0 * s0, 2 * x.at[1] * y.at[1] * s1 * s1}}};
        });
      } else {
        add_rows([](const Two& x, const Two& y) {
          return unfactored_tanhs_and_slopes(x.at[0] + y.at[0], x.at[1] + y.at[1]);
        });
      }
      for_each<4>([&](int c) {
        const T w = load_input<T>(weight.row + column + c, column + c < own.operand.width);
        for_each<4>([&](int i) { slopes[i][c] *= w; });
      });
      for_each<4>([&](int i) { Base::add_to_piece(sums.at[i], piece, slopes[i]); });
      Base::add_to_piece(weight_sums.at, piece, tanhs);
    });
  }

  /// Adds scale * the block's total to the first `width` entries of `target`.
  ATTNOPS_DEVICE static void add_score_weight_sums(const ScoreWeightSums& sums, T scale, T* target,
                                                   int width) {
    static_assert(16 * Slice <= Base::kRows * Base::kPairPitch && Slice <= Base::kThreads);
    const Shared<T> shares{0};
    sync_block();
    for_each<SumLanes::kColumns>(
        [&](int j) { shares.store(SumLanes::row(0) * Slice + SumLanes::column(j), sums.at[j]); });
    sync_block();
    if (thread_index() < lesser(width, Slice)) {
      T total = 0;
      for_each<16>([&](int row) { total += shares[row * Slice + thread_index()]; });
      add_to_global(target + thread_index(), scale * total);
    }
  }

 private:
  static constexpr T kMostInput = 10;
  /// Of scale * w. A score's error is about that many eps.
  static constexpr T kMostWeightNorm = 32;

  struct alignas(2 * sizeof(T)) Two {
    T at[2];
  };
  struct Tanhs {
    Two values, slopes;
  };

  // Few inputs need these, so one copy serves a tile's pairs.
  ATTNOPS_CALLED static Two unfactored_tanhs(T a, T b) {
    return {{precise_tanh(a), precise_tanh(b)}};
  }
  ATTNOPS_CALLED static Tanhs unfactored_tanhs_and_slopes(T a, T b) {
    const Two tanhs{{precise_tanh(a), precise_tanh(b)}};
    return {tanhs, {{tanh_slope(a, tanhs.at[0]), tanh_slope(b, tanhs.at[1])}}};
  }

  ATTNOPS_DEVICE static Two two(uint32_t start, int row, int column) {
    return load_shared<Two>(Shared<T>{start}.offset(row * Base::kDepthPitch + column));
  }

  /// A barrier. If every thread agrees, and all its inputs are moderate, which NaN is not, it turns
  /// them into exp(2 x) / 2 and exp(2 y), and gives true.
  template <int Left, int Right>
  ATTNOPS_DEVICE static bool factor(T (&x)[Left], T (&y)[Right], bool agrees) {
    for_each<Left>([&](int n) { agrees = agrees && std::fabs(x[n]) <= kMostInput; });
    for_each<Right>([&](int n) { agrees = agrees && std::fabs(y[n]) <= kMostInput; });
    if (!sync_block_and(agrees)) {
      return false;
    }
    for_each<Left>([&](int n) { x[n] = exponential(2 * x[n]) * T{0.5}; });
    for_each<Right>([&](int n) { y[n] = exponential(2 * y[n]); });
    return true;
  }
};

}  // namespace attnops::cuda
