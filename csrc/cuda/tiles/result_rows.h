#pragma once

#include "cuda/tiles/tiles.h"

// Writes sums from registers to a tensor that the operator allocated, whose rows are dense. Kernels
// do that once, in a rolled loop over a thread's rows, since a copy for each row is slow to
// compile.
namespace attnops::cuda {

/// A thread's part of one row of a result.
template <class T, class Lanes>
class ResultRow {
 public:
  /// factor * row `i` of the sums, or zeros.
  ATTNOPS_DEVICE ResultRow(const Held<T, Lanes>& sums, int i, T factor, bool is_real) {
    for_each<Lanes::kColumns>([&](int j) {
      T column[Lanes::kRows];
      for_each<Lanes::kRows>([&](int n) { column[n] = sums.at[n][j]; });
      at_[j] = is_real ? select(column, i) * factor : T{0};
    });
  }

  /// To columns [first_column, width) of `row`, which has the dtype of the engine's queries.
  /// first_column is even.
  template <class Engine>
  ATTNOPS_DEVICE void write(const core::Slice& row, int first_column, int width) const {
    if constexpr (std::is_same_v<T, float>) {
      if (Engine::has_16_bits(row.dtype)) {
        write_in_16_bits(row.as<uint16_t>() + first_column, row.dtype, width - first_column);
        return;
      }
    }
    write_as_they_are(row.as<T>() + first_column, width - first_column);
  }

  ATTNOPS_DEVICE void write_as_they_are(T* row, int width) const {
    for_each_place<1>(row, width, [&](T* place, int j) { store_global(place, at_[j]); });
  }

 private:
  /// Calls visit(address, j) for every Step-th of this thread's columns that is below `width`.
  template <int Step, class Element, class Visit>
  ATTNOPS_DEVICE static void for_each_place(Element* row, int width, const Visit& visit) {
    Element* first = row + Lanes::column(0);
    const int left = width - Lanes::column(0);
    for_each<Lanes::kColumns / Step>([&](int n) {
      if (Lanes::step_to(Step * n) < left) {
        visit(first + Lanes::step_to(Step * n), Step * n);
      }
    });
  }

  ATTNOPS_DEVICE void write_in_16_bits(uint16_t* row, core::DType dtype, int width) const {
    uint32_t pairs[Lanes::kColumns / 2];
    for_each<Lanes::kColumns / 2>(
        [&](int n) { pairs[n] = pack_as(dtype, at_[2 * n], at_[2 * n + 1]); });
    if (Lanes::kRun % 2 == 0 && width % 2 == 0) {
      for_each_place<2>(row, width,
                        [&](uint16_t* place, int j) { store_global(place, pairs[j / 2]); });
    } else {
      for_each_place<1>(row, width, [&](uint16_t* place, int j) {
        store_global(place, static_cast<uint16_t>(pairs[j / 2] >> 16 * (j % 2)));
      });
    }
  }

  T at_[Lanes::kColumns];
};

/// Writes factor * the sums to the block's own rows of one head of a gradient, if that is wanted.
template <class Engine, class Tile>
ATTNOPS_DEVICE void write_gradient(const Arguments& arguments, const Sums<Engine>& sums,
                                   typename Engine::T factor, const core::View& gradient,
                                   int64_t head, int width) {
  if (!gradient) {
    return;
  }
  using Lanes = typename Engine::SumLanes;
  const Item item = stored_item<Engine>();
  const core::Slice rows = gradient.slice(arguments.problem.batch_shape, item.batch, head);
  ATTNOPS_ROLLED
  for (int i = 0; i < Lanes::kRows; ++i) {
    if (const OwnRow row = Tile::own_row(arguments, Lanes::row(i)); row.exists) {
      ResultRow(sums, i, factor, row.is_real)
          .template write<Engine>(rows.from(row.index), item.first_column, width);
    }
  }
}

}  // namespace attnops::cuda
