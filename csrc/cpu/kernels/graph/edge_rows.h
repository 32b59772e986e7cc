#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "core/graph.h"
#include "cpu/kernels/vectors/shuffle.h"
#include "cpu/kernels/vectors/transfer.h"

// The rows at one end of a batch of edges, and the two products that the passes make of them.
namespace attnops::cpu::ATTNOPS_ISA {

constexpr int64_t kMostBatchEdges = 32;

/// The rows of a batch's edges stay in L1 or L2.
inline int64_t batch_edges(const core::GraphProblem& problem) {
  constexpr int64_t kBatchElements = 1 << 14;
  const int64_t row = problem.heads * (problem.depth + problem.value_depth + 32);
  return core::clamp(kBatchElements / row, 1, kMostBatchEdges);
}

/// How the kernels see a node's row: `heads` runs of `width`, each in whole vectors.
struct RowShape {
  int64_t heads, width;
  /// Heads of size 1, as GAT's are, lie side by side as one run.
  bool is_across = false;

  /// A row for each run.
  Slice of(const core::View& view, int64_t row) const {
    const Slice first = view.first.from(row);
    return {first.data, first.dtype, view.head_stride,
            is_across ? view.head_stride : first.column_stride};
  }
};

/// A slot for each edge of a batch, which points into the tensor where it can, and else to a copy.
template <class T>
class EdgeRows {
 public:
  /// `addends` has a row for each edge, or is absent. `users` heads read the row's heads, in
  /// groups.
  EdgeRows(const core::View& nodes, const core::View& addends, RowShape shape, int64_t users,
           int64_t slots, bool is_unit = false)
      : nodes_(nodes), addends_(addends), shape_(shape), is_unit_(is_unit), offsets_(users) {
    const Slice first = shape.of(nodes, 0);
    is_in_place_ = first.dtype == kDTypeOf<T> && vector_readable<T>(first, shape.width) &&
                   !addends && !is_unit;
    if (!is_in_place_) {
      copies_ = Scratch<T>((slots + 1) * shape.heads, shape.width);
      norms_.resize(is_unit ? slots * shape.heads : 0);
    }
    addend_ = copies_.from(slots * shape.heads);
    for (int64_t head = 0; head < users; ++head) {
      offsets_[head] =
          head / (users / shape.heads) * (is_in_place_ ? first.row_stride : copies_.stride);
    }
  }

  const T* at(int64_t slot, int64_t head) const { return rows_[slot] + offsets_[head]; }
  bool varies_by_edge() const { return static_cast<bool>(addends_); }

  ATTNOPS_INLINE void read(int64_t slot, int64_t node, int64_t edge) {
    rows_[slot] = is_in_place_ ? nodes_.first.as<T>() + node * nodes_.first.row_stride
                               : copy(slot, node, edge);
  }

  /// Gives the first `count` slots the same row.
  ATTNOPS_INLINE void hold(int64_t node, int64_t count) {
    read(0, node, 0);
    std::fill_n(rows_.begin(), count, rows_[0]);
  }

  /// Starts to fetch what `read` will need. The hardware follows a long row by itself.
  ATTNOPS_INLINE void expect(int64_t node, int64_t edge) const {
    fetch(nodes_, node);
    if (addends_) {
      fetch(addends_, edge);
    }
  }

  /// Turns the gradient of a slot's unit vectors into that of the row.
  void unnormalize(int64_t slot, Matrix<T> gradient) const {
    for (int64_t head = 0; is_unit_ && head < shape_.heads; ++head) {
      const T* unit = copies_[slot * shape_.heads + head];
      const T norm = norms_[slot * shape_.heads + head];
      if (norm > kLeastNorm) {
        add_row(gradient[head], unit, shape_.width,
                -reduce(dot_lanes<T>(unit, gradient[head], shape_.width), Add()));
      }
      scale_row(gradient[head], shape_.width, 1 / norm);
    }
  }

 private:
  static constexpr auto kLeastNorm = static_cast<T>(core::kMinCosineNorm);

  ATTNOPS_INLINE void fetch(const core::View& view, int64_t row) const {
    constexpr int64_t kMostBytes = 1024;
    const std::byte* first = view.first.from(row).data;
    const int64_t bytes =
        std::min(kMostBytes, shape_.heads * shape_.width << core::size_shift(view.first.dtype));
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine) {
      __builtin_prefetch(first + offset, 0, 2);
      asm volatile("");  // or GCC takes a function that only fetches for one that does nothing
    }
  }

  [[gnu::noinline]] const T* copy(int64_t slot, int64_t node, int64_t edge) {
    const auto [heads, width, is_across] = shape_;
    const Matrix<T> row = copies_.from(slot * heads);
    read_rows(shape_.of(nodes_, node), heads, width, row);
    if (addends_) {
      read_rows(shape_.of(addends_, edge), heads, width, addend_);
      for (int64_t head = 0; head < heads; ++head) {
        add_row(row[head], addend_[head], width);
      }
    }
    for (int64_t head = 0; is_unit_ && head < heads; ++head) {
      const T norm = std::sqrt(reduce(dot_lanes<T>(row[head], row[head], width), Add()));
      scale_row(row[head], width, 1 / (norms_[slot * heads + head] = std::max(norm, kLeastNorm)));
    }
    return row.data;
  }

  const core::View& nodes_;
  const core::View& addends_;
  RowShape shape_;
  bool is_unit_, is_in_place_;
  std::vector<int64_t> offsets_;
  std::array<const T*, kMostBatchEdges> rows_{};
  Scratch<T> copies_;
  Matrix<T> addend_;
  std::vector<T> norms_;
};

/// sums[slot * heads + head] = the sum over a run of add(sum so far, a, b, head, column). It writes
/// up to a vector past the end.
template <class T, class AddTerm>
void sum_each_run(int64_t slots, RowShape shape, const EdgeRows<T>& a, const EdgeRows<T>& b,
                  T* sums, const AddTerm& add) {
  Vec<T> lanes[kLanes<T>] = {};
  int filled = 0;
  for (int64_t slot = 0; slot < slots; ++slot) {
    for (int64_t head = 0; head < shape.heads; ++head) {
      const T* first = a.at(slot, head);
      const T* second = b.at(slot, head);
      Vec<T> sum{};
      for (int64_t column = 0; column < shape.width; column += kLanes<T>) {
        sum = add(sum, load(first + column), load(second + column), head, column);
        if (shape.is_across) {
          store(sums + slot * shape.width + column, std::exchange(sum, Vec<T>{}));
        }
      }
      lanes[filled] = sum;
      if (!shape.is_across &&
          (++filled == kLanes<T> || (slot + 1 == slots && head + 1 == shape.heads))) {
        Vec<T> folded[kLanes<T>];
        std::copy_n(lanes, kLanes<T>, folded);
        store(sums, reduce_each<T>(folded, Add()));
        sums += std::exchange(filled, 0);
      }
    }
  }
}

template <class T>
void dot_each_run(int64_t slots, RowShape shape, const EdgeRows<T>& a, const EdgeRows<T>& b,
                  T* dots) {
  sum_each_run(slots, shape, a, b, dots, [](Vec<T> sum, Vec<T> x, Vec<T> y, int64_t, int64_t) {
    return multiply_add(x, y, sum);
  });
}

/// sums[head / group] += the sum over the slots of factors[slot][head] * term(slot, head, column).
/// A batch is summed before it is added, which keeps a hub's sum accurate.
template <int Vectors, class T, class Term>
void add_terms(Range slots, RowShape shape, Matrix<T> factors, Matrix<T> sums, int64_t group,
               const Term& term) {
  for (int64_t head = 0, in_group = 0; head < shape.heads; ++head) {
    for_each_row_group<Vectors>(
        {0, padded<T>(shape.width) / kLanes<T>},
        [&](int64_t first, auto vectors) __attribute__((always_inline)) {
          constexpr int kVectors = vectors;
          Vec<T> batch[kVectors] = {};
          for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
            ATTNOPS_UNROLL
            for (int n = 0; n < kVectors; ++n) {
              const int64_t column = (first + n) * kLanes<T>;
              const Vec<T> factor =
                  shape.is_across ? load(factors[slot] + column) : splat(factors[slot][head]);
              batch[n] = multiply_add(factor, term(slot, head, column), batch[n]);
            }
          }
          ATTNOPS_UNROLL
          for (int n = 0; n < kVectors; ++n) {
            T* sum = sums.data + (first + n) * kLanes<T>;
            store(sum, load(sum) + batch[n]);
          }
        });
    if (++in_group == group) {
      sums = sums.from(1);
      in_group = 0;
    }
  }
}

template <class T>
void add_weighted_rows(Range slots, RowShape shape, Matrix<T> factors, const EdgeRows<T>& rows,
                       Matrix<T> sums, int64_t group = 1) {
  add_terms<4>(slots, shape, factors, sums, group, [&](int64_t slot, int64_t head, int64_t column) {
    return load(rows.at(slot, head) + column);
  });
}

}  // namespace attnops::cpu::ATTNOPS_ISA
