#pragma once

#include "cuda/basics.h"

// A thread's part of a matrix. A Lanes type gives its shape, kRows x kColumns, and its place:
// row(i) and column(j). kLanesPerRow neighbouring lanes share their rows, and a lane's columns come
// in runs of kRun. Its rows are kRowStep apart, and step_to(j) is column(j) - column(0).
namespace attnops::cuda {

template <class T, class LanesOfMatrix>
struct Held {
  using Lanes = LanesOfMatrix;
  T at[Lanes::kRows][Lanes::kColumns] = {};
};

/// An engine whose tiles are boxes of pixels: see grid_tiles.h.
template <class Engine>
concept IsOnGrid = requires { Engine::kBoxes; };

/// An engine whose kernels run flex_attention's plans and read its lists: see programs.h.
template <class Engine>
concept RunsPrograms = requires { Engine::kPrograms; };

/// A number for each (query, key) pair of a tile, whichever of the two are its rows.
template <class Engine, bool KeysAreRows>
struct Pairs : Held<typename Engine::T, typename Engine::PairLanes> {
  using T = typename Engine::T;
  using Lanes = typename Engine::PairLanes;
  using Owner = Engine;
  static constexpr bool kKeysAreRows = KeysAreRows;
  static constexpr bool kIsRough = Engine::kIsRough;
  static constexpr int kQueries = KeysAreRows ? Lanes::kColumns : Lanes::kRows;
  static constexpr int kKeys = KeysAreRows ? Lanes::kRows : Lanes::kColumns;

  /// Places in the tile.
  ATTNOPS_DEVICE static int query(int q) { return KeysAreRows ? Lanes::column(q) : Lanes::row(q); }
  ATTNOPS_DEVICE static int key(int k) { return KeysAreRows ? Lanes::row(k) : Lanes::column(k); }
  ATTNOPS_DEVICE static int step_to_key(int k) {
    return KeysAreRows ? Lanes::kRowStep * k : Lanes::step_to(k);
  }

  ATTNOPS_DEVICE T& operator()(int q, int k) {
    if constexpr (KeysAreRows) {
      return this->at[k][q];
    } else {
      return this->at[q][k];
    }
  }
};

template <class Engine>
using Sums = Held<typename Engine::T, typename Engine::SumLanes>;

/// Calls visit(0) to visit(Count - 1), unrolled so that the index can choose a register.
template <int Count, class Visit>
ATTNOPS_DEVICE void for_each(const Visit& visit) {
  ATTNOPS_UNROLL
  for (int index = 0; index < Count; ++index) {
    visit(index);
  }
}

/// One head's weights of an additive score, and the scale that follows them.
template <class T>
struct ScoreWeight {
  const T* row;
  T scale;
};

struct ElementToLoad {
  const std::byte* address;
  bool is_wanted;
};

/// Loads element_at(n) of an input for each n, with one branch for them all. Unwanted ones are 0.
template <class T, int Count, class ElementAt>
ATTNOPS_DEVICE void load_elements(T (&values)[Count], core::DType dtype,
                                  const ElementAt& element_at) {
  ElementToLoad elements[Count];
  for_each<Count>([&](int n) { elements[n] = element_at(n); });
  if (std::is_same_v<T, double> || dtype == core::DType::Float32) {
    for_each<Count>(
        [&](int n) { values[n] = load_input<T>(elements[n].address, elements[n].is_wanted); });
  } else {
    for_each<Count>([&](int n) {
      values[n] = widen(load_input<uint16_t>(elements[n].address, elements[n].is_wanted), dtype);
    });
  }
}

/// Element `index` of an array in registers, which no instruction can index.
template <class Element, int Count>
ATTNOPS_DEVICE Element select(const Element (&array)[Count], int index) {
  Element chosen = array[0];
  for_each<Count - 1>([&](int n) { chosen = index == n + 1 ? array[n + 1] : chosen; });
  return chosen;
}

}  // namespace attnops::cuda
