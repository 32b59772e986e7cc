#pragma once

#include "core/softmax_state.h"
#include "cpu/kernels/tiles/logit_tiles.h"

// The softmax states that a forward pass leaves for the backward pass.
namespace attnops::cpu::ATTNOPS_ISA {

template <class T>
core::SoftmaxState<T>& state_at(const Slice& softmax, int64_t row) {
  return *softmax.from(row).as<core::SoftmaxState<T>>();
}

/// Writes state_of(row) for the block's rows, and its lse if that is wanted. Padding has seen no
/// key.
template <class T, class StateOf>
void write_states(const LogitTiles<T>& tiles, const core::Results& results,
                  const StateOf& state_of) {
  const auto write_all = [&](const core::View& view, const auto& write) {
    tiles.for_each_run(view, [&](int64_t first, const Slice& rows, int64_t count) {
      for (int64_t row = 0; row < count; ++row) {
        write(rows, row, state_of(first + row));
      }
    });
    tiles.for_each_padding(view, [&](const Slice& rows, int64_t count) {
      for (int64_t row = 0; row < count; ++row) {
        write(rows, row, core::SoftmaxState<T>{});
      }
    });
  };
  if (results.softmax) {
    write_all(results.softmax, [](const Slice& rows, int64_t row, core::SoftmaxState<T> state) {
      state_at<T>(rows, row) = state;
    });
  }
  if (results.lse) {
    write_all(results.lse, [](const Slice& rows, int64_t row, core::SoftmaxState<T> state) {
      *rows.from(row).as<T>() = state.lse();
    });
  }
}

}  // namespace attnops::cpu::ATTNOPS_ISA
