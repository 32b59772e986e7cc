#pragma once

#include "core/softmax_state.h"
#include "cuda/arguments.h"
#include "cuda/basics.h"

// The end of a row's softmax. The states' maxima are in the logits' unit: see Constants.
namespace attnops::cuda {

/// Whether results have a row for this query: padded batches get zeros beyond their lengths.
ATTNOPS_DEVICE bool has_row(const core::Problem& problem, int64_t index, int64_t real_rows,
                            int64_t padded_rows) {
  return index < (problem.packed() ? real_rows : padded_rows);
}

template <class T>
ATTNOPS_DEVICE void write_state(const Arguments& arguments, int64_t batch, int64_t head,
                                int64_t row, const core::SoftmaxState<T>& state) {
  const auto address = [&](const core::View& view) {
    return view.slice(arguments.problem.batch_shape, batch, head).from(row).data;
  };
  store_global(address(arguments.results.softmax), state);
  if (arguments.results.lse) {
    const core::SoftmaxState<T> scaled{state.max * arguments.constants<T>().logit_unit, state.sum};
    store_global(address(arguments.results.lse), scaled.lse());
  }
}

}  // namespace attnops::cuda
