#pragma once

#include "cuda/basics.h"

// A thread's part of a matrix. A Lanes type gives its shape, kRows x kColumns, and its place:
// row(i) and column(j). kLanesPerRow neighbouring lanes share their rows, and a lane's columns come
// in runs of kRun.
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

template <int Value>
struct Constant {};

/// One head's weights of an additive score, and the scale that follows them.
template <class T>
struct ScoreWeight {
  const T* row;
  T scale;
};

template <core::DType Element>
struct ElementTag {
  static constexpr core::DType kDType = Element;
};

/// Writes factor * row `i` of the sums, or zeros, to the first `width` columns of a dense row.
/// `row` starts at an even column of a tensor that the operator allocated.
template <core::DType Element, class T, class Lanes>
ATTNOPS_DEVICE void write_sums(const Held<T, Lanes>& sums, int i, T factor, bool is_real,
                               std::byte* row, int width) {
  constexpr int kBytes = 1 << core::size_shift(Element);
  const auto value = [&](int j) { return is_real ? sums.at[i][j] * factor : T{0}; };
  if constexpr (kBytes == 2 && Lanes::kRun % 2 == 0) {
    if (width % 2 == 0) {
      for_each<Lanes::kColumns / 2>([&](int pair) {
        const int column = Lanes::column(2 * pair);
        if (column < width) {
          store_global(row + column * kBytes, pack<Element>(value(2 * pair), value(2 * pair + 1)));
        }
      });
      return;
    }
  }
  for_each<Lanes::kColumns>([&](int j) {
    if (Lanes::column(j) < width) {
      store_element(row + Lanes::column(j) * kBytes, Element, value(j));
    }
  });
}

/// The same in the inputs' dtype, from column `first_column` of `row` on.
template <class Engine, class T, class Lanes>
ATTNOPS_DEVICE void write_result(const Held<T, Lanes>& sums, int i, T factor, bool is_real,
                                 const core::Slice& row, int first_column, int width) {
  Engine::with_dtype(row.dtype, [&](auto element) {
    write_sums<decltype(element)::kDType>(sums, i, factor, is_real, row.from(0, first_column).data,
                                          width - first_column);
  });
}

}  // namespace attnops::cuda
