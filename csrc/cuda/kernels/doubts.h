#pragma once

#include "core/baseline.h"
#include "cuda/tiles/bias_gradients.h"

// Finds the rows whose query gradients a 16-bit output's rounding may have spoilt, as
// core/baseline.h explains. The plan then corrects their baselines, and computes them again.
namespace attnops::cuda {

/// The element of a view with a row for each query.
template <class Engine>
ATTNOPS_DEVICE std::byte* address_of(const Arguments& arguments, const core::View& view,
                                     const OwnRow& row) {
  return view.slice(arguments.problem.batch_shape, stored_item<Engine>().batch, row.head)
      .from(row.index)
      .data;
}

/// Whether any row of a block of queries is marked. All of its threads call this together.
template <class Engine>
ATTNOPS_DEVICE bool has_doubts(const Arguments& arguments) {
  bool is_sure = true;
  if (thread_index() < Engine::kRows) {
    const OwnRow row = QueryTile<Engine>::own_row(arguments, thread_index());
    is_sure = !row.is_real ||
              load_global<float>(address_of<Engine>(arguments, arguments.doubts, row)) == 0;
  }
  return !sync_block_and(is_sure);
}

/// The sums of the squares of each row's score gradients.
template <class Engine>
class GradientSquares {
 public:
  template <class Gradients>
  ATTNOPS_DEVICE void add(const Gradients& gradients) {
    for_each<Gradients::Lanes::kColumns>([&](int j) {
      for_each<Lanes::kRows>(
          [&](int i) { rows_[i] = std::fma(gradients.at[i][j], gradients.at[i][j], rows_[i]); });
    });
  }

  /// The accuracy rule is relative to the largest gradient, for which the warp's largest stands.
  ATTNOPS_DEVICE void mark_doubts(const Arguments& arguments) const {
    T largest = 0;
    for_each<Lanes::kRows>([&](int i) {
      const T sum = sum_across<Lanes::kLanesPerRow>(rows_[i]);
      if (QueryTile<Engine>::own_row(arguments, Lanes::row(i)).is_real) {
        largest = std::fmax(largest, sum);
      }
    });
    const T limit = core::harmless_residual(arguments.problem.dtype()) *
                    std::sqrt(maximum_across<kWarpSize>(largest));
    for_each<Lanes::kRows>([&](int i) {
      const OwnRow row = QueryTile<Engine>::own_row(arguments, Lanes::row(i));
      if (Lanes::column(0) == 0 && row.is_real) {
        const T error = load_global<T>(address_of<Engine>(arguments, arguments.terms, row) +
                                       offsetof(RowTerms<T>, baseline_error));
        store_global(address_of<Engine>(arguments, arguments.doubts, row),
                     error > limit ? 1.0F : 0.0F);
      }
    });
  }

 private:
  using T = typename Engine::T;
  using Lanes = typename Engine::PairLanes;

  T rows_[Lanes::kRows] = {};
};

}  // namespace attnops::cuda
