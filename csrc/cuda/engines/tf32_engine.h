#pragma once

#include "cuda/engines/shared_rows.h"

// The engine (see tensor_core_engine.h) for float32 on tensor cores. Each operand is split into two
// TF32 parts, and a product is that of the high parts plus the two mixed ones.
namespace attnops::cuda {

template <int Count>
struct Tf32Parts {
  uint32_t high[Count], low[Count];

  /// The high part is the nearest TF32 number. The tensor core cuts the last bits off the rest, so
  /// that first grows by half a step, in a product that keeps a NaN. Only cutting either part would
  /// break the accuracy rule.
  ATTNOPS_DEVICE void set(int index, float value) {
    high[index] = (bits_of(value) + 0x1000) & 0xFFFFE000U;
    low[index] = bits_of((value - float_of(high[index])) * (1 + 0x1p-11F));
  }
};

template <int HeadSize, TensorCoreShape Shape, int OwnInputs, int Slots>
struct Tf32Engine : SharedRows<4, HeadSize, Shape, OwnInputs, Slots> {
  using Base = SharedRows<4, HeadSize, Shape, OwnInputs, Slots>;
  using typename Base::PairLanes;
  using typename Base::SumLanes;

  static constexpr bool kIsRough = false;
  static_assert(Shape.tiles == 1 && Shape.slice == HeadSize && Shape.plain_columns == 0);

  template <class Values, class Rows, class Passing>
  ATTNOPS_DEVICE static void dots(Values& pairs, int input, const Rows& own, int slot,
                                  const Passing&) {
    const int steps = Base::is_idle(own.count, own.operand) ? 0 : (own.operand.width + 7) / 8;
    ATTNOPS_ROLLED
    for (int first = 0; first < steps; first += 2) {
      for_each<2>([&](int later) {
        uint32_t own_bits[1][4];
        Base::load_own(own_bits, input, first + later);
        Tf32Parts<4> a;
        for_each<4>([&](int part) { a.set(part, float_of(own_bits[0][part])); });
        for_each<Shape.columns / 16>([&](int n) {
          uint32_t bits[4];
          Base::load_passing(bits, slot, n, first + later);
          for_each<2>([&](int half) {
            multiply<Values::kKeysAreRows>(pairs, 2 * n + half, a, float_of(bits[2 * half]),
                                           float_of(bits[2 * half + 1]));
          });
        });
      });
    }
  }

  template <class Values, class Rows, class Passing>
  ATTNOPS_DEVICE static void scores(Values& pairs, const Rows& own, int slot,
                                    const Passing& passing, const ScoreWeight<float>&) {
    dots(pairs, 0, own, slot, passing);
  }

  /// A lane holds the pairs of passing rows 2 c and 2 c + 1, and the instruction takes depths c and
  /// c + 4 from it. The order of a sum's terms is free, so operand B is read in the pairs' order.
  template <class Passing>
  ATTNOPS_DEVICE static void add_weighted(Held<float, SumLanes>& sums,
                                          const Held<float, PairLanes>& pairs, int own_count,
                                          int slot, const Passing& passing, int) {
    if (Base::is_idle(own_count, passing.operand)) {
      return;
    }
    constexpr int kSteps = Shape.columns / 8;
    Tf32Parts<4> a[kSteps];
    for_each<4 * kSteps>([&](int n) { a[n / 4].set(n % 4, pairs.at[n % 2][n / 2]); });
    const Shared<float> rows{Base::slot_start(slot) + lane_index() % 4 * 2 * Base::kPitch +
                             lane_index() / 4 * 4};
    constexpr int kRowFloats = Base::kPitch / 4;
    for_each<HeadSize / 32>([&](int quarter) {
      if (32 * quarter < passing.operand.width) {
        for_each<4 * kSteps>([&](int turn) {
          const int n = 4 * quarter + turn % 4;
          const int index = turn / 4 * 8 * kRowFloats + 8 * n;
          multiply<false>(sums, n, a[turn / 4], rows[index], rows[index + kRowFloats]);
        });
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

 private:
  /// Adds to columns [8 n, 8 n + 8). Tensor cores may round their sums towards zero, so each starts
  /// from 0, and the long sum is kept outside. With Swapped, the mixed terms change places, so that
  /// a product and its transpose have the same bits.
  template <bool Swapped, class Lanes>
  ATTNOPS_DEVICE static void multiply(Held<float, Lanes>& c, int n, const Tf32Parts<4>& a, float b0,
                                      float b1) {
    Tf32Parts<2> b;
    b.set(0, b0);
    b.set(1, b1);
    float terms[4] = {};
    const auto add = [&](const uint32_t (&left)[4], const uint32_t (&right)[2]) {
      mma<core::DType::Float32>(terms[0], terms[1], terms[2], terms[3], left, right[0], right[1]);
    };
    add(Swapped ? a.high : a.low, Swapped ? b.low : b.high);
    add(Swapped ? a.low : a.high, Swapped ? b.high : b.low);
    add(a.high, b.high);
    for_each<4>([&](int part) { c.at[part / 2][2 * n + part % 2] += terms[part]; });
  }
};

}  // namespace attnops::cuda
