#pragma once

#include "cuda/engines/shared_rows.h"

// An engine gives the kernels their products. A block owns kRows rows of some inputs, and passes
// tiles of kColumns rows of others by them:
//
//   hold(n, rows), fetch(slot, rows)  start to copy own and passing rows; arrive() completes that
//   dots, scores                      pairs[i][j] = own[i] . passing[j], or their score
//   add_weighted                      sums[i] += sum over j of pairs[i][j] * passing[j]
//   add_score_gradient                the same with d score / d own[i] in place of passing[j]
//
// All threads call each of them together. An engine with kPlainColumns above 0 also serves the
// plain loop, by Stream, with_plain_kind, plain_dots and add_plain_weighted.
namespace attnops::cuda {

/// Each kind has its own copy of the plain loop, which so has no branch for them.
template <core::DType Element, int Depth>
struct PlainKind {};

/// For float16 and bfloat16. They differ only in the products, so they share all else of a kernel.
template <int HeadSize, TensorCoreShape Shape, int OwnInputs, int Slots>
struct TensorCoreEngine : SharedRows<2, HeadSize, Shape, OwnInputs, Slots> {
  using Base = SharedRows<2, HeadSize, Shape, OwnInputs, Slots>;
  using Base::kTiles;
  using typename Base::PairLanes;
  using typename Base::SumLanes;
  using PlainLanes = MmaLanes<Shape.tiles, Shape.plain_columns>;

  static constexpr bool kIsRough = true;
  /// Heads of at most this size skip the products of the padding beyond it.
  static constexpr int kNarrow = HeadSize == 64 ? 32 : HeadSize / 4 * 3;

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void dots(Held<float, PairLanes>& pairs, int input, const Rows& own,
                                  int slot, const Passing&) {
    if (!Base::is_idle(own.count, own.operand)) {
      with_dtype(own.operand, [&]<core::DType Element>() {
        add_dots<Element, 0, kNarrow>(pairs, input, slot);
        if (own.operand.width > kNarrow) {
          add_dots<Element, kNarrow, HeadSize>(pairs, input, slot);
        }
      });
    }
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void scores(Held<float, PairLanes>& pairs, const Rows& own, int slot,
                                    const Passing& passing, const ScoreWeight<float>&) {
    dots(pairs, 0, own, slot, passing);
  }

  template <class Passing>
  ATTNOPS_DEVICE static void add_weighted(Held<float, SumLanes>& sums,
                                          const Held<float, PairLanes>& pairs, int own_count,
                                          int slot, const Passing& passing, int first_column) {
    if (Base::is_idle(own_count, passing.operand)) {
      return;
    }
    with_dtype(passing.operand, [&]<core::DType Element>() {
      if constexpr (Shape.slice < HeadSize) {
        add_columns<Element, 0, Shape.slice>(sums, pairs,
                                             Base::slot_start(slot) + 2 * first_column);
      } else {
        add_columns<Element, 0, kNarrow>(sums, pairs, Base::slot_start(slot));
        if (passing.operand.width > kNarrow) {
          add_columns<Element, kNarrow, HeadSize>(sums, pairs, Base::slot_start(slot));
        }
      }
    });
  }

  template <class Rows, class Passing>
  ATTNOPS_DEVICE static void add_score_gradient(Held<float, SumLanes>& sums,
                                                const Held<float, PairLanes>& pairs,
                                                const Rows& own, int slot, const Passing& passing,
                                                int first_column, const ScoreWeight<float>&,
                                                typename Base::ScoreWeightSums&) {
    add_weighted(sums, pairs, own.count, slot, passing, first_column);
  }

  /// Calls visit(the PlainKind of the two products below).
  template <class Visit>
  ATTNOPS_DEVICE static void with_plain_kind(const Arguments& arguments, const Visit& visit) {
    static_assert(Shape.slice == HeadSize);
    with_dtype(arguments.query, [&]<core::DType Element>() {
      if (arguments.query.width <= kNarrow && arguments.value.width <= kNarrow) {
        visit(PlainKind<Element, kNarrow>{});
      } else {
        visit(PlainKind<Element, HeadSize>{});
      }
    });
  }

  template <core::DType Element, int Depth>
  ATTNOPS_DEVICE static void plain_dots(PlainKind<Element, Depth>, Held<float, PlainLanes>& pairs,
                                        int input, int slot) {
    add_dots<Element, 0, Depth>(pairs, input, slot);
  }

  template <core::DType Element, int Depth>
  ATTNOPS_DEVICE static void add_plain_weighted(PlainKind<Element, Depth>,
                                                Held<float, SumLanes>& sums,
                                                const Held<float, PlainLanes>& pairs, int slot) {
    add_columns<Element, 0, Depth>(sums, pairs, Base::slot_start(slot));
  }

 private:
  template <class Visit>
  ATTNOPS_DEVICE static void with_dtype(const Operand& operand, const Visit& visit) {
    if (operand.dtype == core::DType::BFloat16) {
      visit.template operator()<core::DType::BFloat16>();
    } else {
      visit.template operator()<core::DType::Float16>();
    }
  }

  /// Over columns [Begin, End) of the rows.
  template <core::DType Element, int Begin, int End, class Lanes>
  ATTNOPS_DEVICE static void add_dots(Held<float, Lanes>& pairs, int input, int slot) {
    for_each<(End - Begin) / 16>([&](int step) {
      uint32_t a[kTiles][4];
      Base::load_own(a, input, Begin / 16 + step);
      for_each<Lanes::kColumns / 4>([&](int n) {
        uint32_t b[4];
        Base::load_passing(b, slot, n, Begin / 16 + step);
        multiply<Element>(pairs, n, a, b);
      });
    });
  }

  /// To columns [Begin, End) of the sums. The pairs go from the accumulators of one product to the
  /// operand of the next in registers.
  template <core::DType Element, int Begin, int End, class Lanes>
  ATTNOPS_DEVICE static void add_columns(Held<float, SumLanes>& sums,
                                         const Held<float, Lanes>& pairs, uint32_t start) {
    const uint32_t first = start + lane_index() % 16 * Base::kPitch + lane_index() / 16 * 16;
    for_each<Lanes::kColumns / 4>([&](int step) {
      uint32_t a[kTiles][4];
      for_each<kTiles>([&](int tile) {
        for_each<4>([&](int part) {
          const float* pair = &pairs.at[2 * tile + part % 2][4 * step + part / 2 * 2];
          a[tile][part] = pack<Element>(pair[0], pair[1]);
        });
      });
      for_each<(End - Begin) / 16>([&](int n) {
        uint32_t b[4];
        load_matrices<true>(b, first + 16 * step * Base::kPitch + 2 * Begin + 32 * n);
        multiply<Element>(sums, Begin / 16 + n, a, b);
      });
    });
  }

  /// Adds to columns [16 n, 16 n + 16).
  template <core::DType Element, class Lanes>
  ATTNOPS_DEVICE static void multiply(Held<float, Lanes>& c, int n, const uint32_t (&a)[kTiles][4],
                                      const uint32_t (&b)[4]) {
    for_each<kTiles>([&](int tile) {
      for_each<2>([&](int half) {
        float* upper = &c.at[2 * tile][4 * n + 2 * half];
        float* lower = &c.at[2 * tile + 1][4 * n + 2 * half];
        mma<Element>(upper[0], upper[1], lower[0], lower[1], a[tile], b[2 * half], b[2 * half + 1]);
      });
    });
  }
};

}  // namespace attnops::cuda
