#pragma once

#include "cpu/kernels/vectors/simd.h"

// Moves across lanes. They work inside 128-bit groups first and then on whole groups, because
// those are the shuffles that take one instruction.
namespace attnops::cpu::ATTNOPS_ISA {

template <class T>
constexpr int kGroupLanes = 16 / sizeof(T);

/// Picks lanes, numbered through a and on through b.
template <int... Source, class V>
ATTNOPS_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Source...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){Source...});
#endif
}

/// Within each span of Span lanes, alternates runs of Run lanes from a and b, taken from the low
/// (Half = 0) or high (Half = 1) half of their spans.
template <int Run, int Span, int Half, class V, int... Lane>
ATTNOPS_INLINE V zip(V a, V b, std::integer_sequence<int, Lane...>) {
  constexpr auto source = [](int lane) {
    const int run = lane % Span / Run;
    return run % 2 * static_cast<int>(sizeof...(Lane)) + lane / Span * Span + Half * Span / 2 +
           run / 2 * Run + lane % Run;
  };
  return shuffle<source(Lane)...>(a, b);
}

template <int Run, int Span, int Half, class V>
ATTNOPS_INLINE V zip(V a, V b) {
  return zip<Run, Span, Half>(a, b, std::make_integer_sequence<int, kLanes<LaneOf<V>>>());
}

/// Transposes, in each span, the square of runs held by rows[0], rows[Run], rows[2 * Run], ...
template <int Run, int Span, class V>
ATTNOPS_INLINE void transpose_runs(V* rows) {
  constexpr int kCount = Span / Run;
  ATTNOPS_UNROLL
  for (int stage = 1; stage < kCount; stage *= 2) {
    V zipped[kCount];
    ATTNOPS_UNROLL
    for (int i = 0; i < kCount / 2; ++i) {
      zipped[2 * i] = zip<Run, Span, 0>(rows[i * Run], rows[(i + kCount / 2) * Run]);
      zipped[2 * i + 1] = zip<Run, Span, 1>(rows[i * Run], rows[(i + kCount / 2) * Run]);
    }
    ATTNOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      rows[i * Run] = zipped[i];
    }
  }
}

template <class T>
ATTNOPS_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  ATTNOPS_UNROLL
  for (int first = 0; first < kLanes<T>; first += kGroupLanes<T>) {
    transpose_runs<1, kGroupLanes<T>>(rows + first);
  }
  ATTNOPS_UNROLL
  for (int first = 0; first < kGroupLanes<T>; ++first) {
    transpose_runs<kGroupLanes<T>, kLanes<T>>(rows + first);
  }
}

/// transpose_runs, combining the rows of the result into rows[0] on the way.
template <int Run, int Span, class V, class Combine>
ATTNOPS_INLINE void fold_runs(V* rows, Combine combine) {
  ATTNOPS_UNROLL
  for (int half = Span / Run / 2; half > 0; half /= 2) {
    ATTNOPS_UNROLL
    for (int i = 0; i < half; ++i) {
      const V a = rows[i * Run];
      const V b = rows[(i + half) * Run];
      rows[i * Run] = combine(zip<Run, Span, 0>(a, b), zip<Run, Span, 1>(a, b));
    }
  }
}

/// Lane i of the result combines the lanes of rows[i], in an order that does not depend on i.
template <class T, class Combine>
ATTNOPS_INLINE Vec<T> reduce_each(Vec<T> (&rows)[kLanes<T>], Combine combine) {
  ATTNOPS_UNROLL
  for (int first = 0; first < kLanes<T>; first += kGroupLanes<T>) {
    fold_runs<1, kGroupLanes<T>>(rows + first, combine);
  }
  fold_runs<kGroupLanes<T>, kLanes<T>>(rows, combine);
  return rows[0];
}

/// The sum of the vectors, in the order in which reduce_each adds up one vector's lanes.
template <class T>
ATTNOPS_INLINE Vec<T> add_as_reduce_does(Vec<T> (&terms)[kLanes<T>]) {
  const auto fold = [](Vec<T>* first, int count, int step) __attribute__((always_inline)) {
    ATTNOPS_UNROLL
    for (int half = count / 2; half > 0; half /= 2) {
      ATTNOPS_UNROLL
      for (int i = 0; i < half; ++i) {
        first[i * step] += first[(i + half) * step];
      }
    }
  };
  ATTNOPS_UNROLL
  for (int first = 0; first < kLanes<T>; first += kGroupLanes<T>) {
    fold(terms + first, kGroupLanes<T>, 1);
  }
  fold(terms, kLanes<T> / kGroupLanes<T>, kGroupLanes<T>);
  return terms[0];
}

struct Add {
  template <class V>
  ATTNOPS_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

struct Maximum {
  template <class V>
  ATTNOPS_INLINE V operator()(V a, V b) const {
    return maximum(a, b);
  }
};

/// Folds the halves of each span together until every run holds the combination of all.
template <int Run, int Span, class V, class Combine>
ATTNOPS_INLINE V fold_span(V value, Combine combine) {
  ATTNOPS_UNROLL
  for (int runs = Span / Run; runs > 1; runs /= 2) {
    value = combine(zip<Run, Span, 0>(value, value), zip<Run, Span, 1>(value, value));
  }
  return value;
}

template <class V, class Combine>
ATTNOPS_INLINE LaneOf<V> reduce(V value, Combine combine) {
  using T = LaneOf<V>;
  value = fold_span<kGroupLanes<T>, kLanes<T>>(value, combine);
  return fold_span<1, kGroupLanes<T>>(value, combine)[0];
}

}  // namespace attnops::cpu::ATTNOPS_ISA
