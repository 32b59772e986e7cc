#pragma once

#include "cuda/tiles/logits.h"

namespace attnops::cuda {

/// Adds a query tile's logit gradients to the block's copies of the gradients of the mask and the
/// relative bias. They pass through shared memory, so that each entry has one thread, which sums
/// in a fixed order.
template <class Engine>
class BiasGradients {
  using T = typename Engine::T;
  using Memory = typename QueryTile<Engine>::Memory;
  static constexpr int kRows = Engine::kRows;
  static constexpr int kKeys = Engine::kColumns;
  static constexpr int kThreads = Engine::kThreads;
  static constexpr int kPitch = kKeys + 4;
  /// Each thread's running sums for the first and the last bin, which many diagonals share.
  static constexpr uint32_t kEndBins = Memory::kEnd;
  static constexpr uint32_t kAfterEndBins = kEndBins + 2 * kThreads * sizeof(T);
  static constexpr uint32_t kTile = Engine::kLendsPairTile ? 0 : kAfterEndBins;

 public:
  static constexpr uint32_t kEnd =
      kAfterEndBins + (Engine::kLendsPairTile ? 0 : kRows * kPitch * sizeof(T));

  ATTNOPS_DEVICE explicit BiasGradients(const Arguments& arguments) : arguments_(arguments) {
    if (is_active()) {
      Shared<T>{kEndBins}.store(thread_index(), 0);
      Shared<T>{kEndBins}.store(kThreads + thread_index(), 0);
    }
  }

  template <class Values>
  ATTNOPS_DEVICE void start(Values& gradients) const {
    for_each_pair(gradients,
                  [](int index, T gradient) { Shared<T>{kTile}.store(index, gradient); });
  }

  template <class Values>
  ATTNOPS_DEVICE void weigh_by(Values& weights) const {
    for_each_pair(weights, [](int index, T weight) {
      Shared<T>{kTile}.store(index, weigh<Engine>(weight, Shared<T>{kTile}[index]));
    });
  }

  /// A barrier must come between this and the next tile's start().
  ATTNOPS_DEVICE void add_tile(Index first_key, int keys) const {
    if (!is_active()) {
      return;
    }
    sync_block();
    if constexpr (IsOnGrid<Engine>) {
      add_to_grid_bins(first_key);
    } else {
      if (arguments_.wave.mask_copies != nullptr) {
        add_to_mask(first_key, keys);
      }
      if (arguments_.wave.relative_bias_copies != nullptr) {
        add_to_bins(first_key, keys);
      }
    }
  }

  ATTNOPS_DEVICE void finish() const {
    if (!is_active() || arguments_.wave.relative_bias_copies == nullptr) {
      return;
    }
    sync_block();
    if (warp_index() == 0) {
      for_each<2>([&](int end) {
        T total = 0;
        for_each<kThreads / kWarpSize>([&](int warp) {
          total += Shared<T>{kEndBins}[end * kThreads + warp * kWarpSize + lane_index()];
        });
        total = sum_across<kWarpSize>(total);
        if (lane_index() == 0) {
          add_to_global(bins() + end * 2 * arguments_.problem.relative_radius, total);
        }
      });
    }
  }

 private:
  /// Every slice has the same logit gradients, and the first one counts them.
  ATTNOPS_DEVICE bool is_active() const {
    return arguments_.wave.has_bias_gradients() && Memory::item().first_column == 0;
  }

  template <class Values, class Visit>
  ATTNOPS_DEVICE void for_each_pair(Values& values, const Visit& visit) const {
    if (is_active()) {
      for_each<Values::kQueries>([&](int q) {
        for_each<Values::kKeys>(
            [&](int k) { visit(Values::query(q) * kPitch + Values::key(k), values(q, k)); });
      });
    }
  }

  ATTNOPS_DEVICE T* bins() const {
    const core::Problem& problem = arguments_.problem;
    const Item item = Memory::item();
    return static_cast<T*>(arguments_.wave.relative_bias_copies) +
           (item.table_copy * problem.heads + item.first_head) * (2 * problem.relative_radius + 1);
  }

  ATTNOPS_DEVICE void add_to_mask(Index first_key, int keys) const {
    const Item item = Memory::item();
    const core::Slice& mask = arguments_.gradients.mask.first;
    T* first = static_cast<T*>(arguments_.wave.mask_copies) + item.mask_offset +
               first_key * mask.column_stride;
    // Along a broadcast axis, the thread of index 0 sums all.
    const bool sums_rows = mask.row_stride == 0;
    const bool sums_keys = mask.column_stride == 0;
    const int key = thread_index() % kKeys;
    if (key >= (sums_keys ? 1 : keys)) {
      return;
    }
    constexpr int kRowStep = kThreads / kKeys;
    if (!sums_rows && !sums_keys) {
      // A few rows at a time, so that their loads overlap.
      constexpr int kRowsAtOnce = 8;
      ATTNOPS_ROLLED
      for (int row = thread_index() / kKeys; row < item.real_rows; row += kRowsAtOnce * kRowStep) {
        T totals[kRowsAtOnce];
        T* entry = first + row * mask.row_stride + key;
        const auto is_real = [&](int n) { return row + n * kRowStep < item.real_rows; };
        for_each<kRowsAtOnce>([&](int n) {
          totals[n] = is_real(n) ? load_global<T>(entry + n * kRowStep * mask.row_stride) : 0;
        });
        for_each<kRowsAtOnce>([&](int n) {
          if (is_real(n)) {
            store_global(entry + n * kRowStep * mask.row_stride,
                         totals[n] + Shared<T>{kTile}[(row + n * kRowStep) * kPitch + key]);
          }
        });
      }
      return;
    }
    ATTNOPS_ROLLED
    for (int row = thread_index() / kKeys; row < (sums_rows ? 1 : item.real_rows);
         row += kRowStep) {
      T total = 0;
      ATTNOPS_ROLLED
      for (int r = row; r < (sums_rows ? item.real_rows : row + 1); ++r) {
        ATTNOPS_ROLLED
        for (int k = key; k < (sums_keys ? keys : key + 1); ++k) {
          total += Shared<T>{kTile}[r * kPitch + k];
        }
      }
      add_to_global(first + row * mask.row_stride + key, total);
    }
  }

  /// A diagonal of the tile is one distance.
  ATTNOPS_DEVICE void add_to_bins(Index first_key, int keys) const {
    const auto radius = static_cast<int>(arguments_.problem.relative_radius);
    const int rows = Memory::item().real_rows;
    const int distance = near_distance(arguments_.problem, Memory{}.rows()[0].position, first_key);
    ATTNOPS_ROLLED
    for (int diagonal = thread_index() + 1 - rows; diagonal < keys; diagonal += kThreads) {
      T total = 0;
      for (int row = diagonal < 0 ? -diagonal : 0; row < lesser(rows, keys - diagonal); ++row) {
        total += Shared<T>{kTile}[row * (kPitch + 1) + diagonal];
      }
      const int bin = core::relative_bin(distance + diagonal, radius);
      if (bin == 0 || bin == 2 * radius) {
        const int index = (bin == 0 ? 0 : kThreads) + thread_index();
        Shared<T>{kEndBins}.store(index, Shared<T>{kEndBins}[index] + total);
      } else {
        add_to_global(bins() + bin, total);
      }
    }
  }

  /// A thread takes a step from a place in the queries' box to one in the keys', which is one bin.
  ATTNOPS_DEVICE void add_to_grid_bins(Index first_key) const {
    const auto queries = PixelBox<Engine>::own(arguments_);
    const auto keys = PixelBox<Engine>::passing(arguments_, first_key);
    const auto steps_on = [&](int axis) {
      return (1 << queries.shape.bits[axis]) + (1 << keys.shape.bits[axis]) - 1;
    };
    ATTNOPS_ROLLED
    for (int number = thread_index(); number < steps_on(0) * steps_on(1) * steps_on(2);
         number += kThreads) {
      Pixel distance;
      bool has_bin = true;
      int rest = number;
      for_each<kAxes>([&](int axis) {
        const int step = rest % steps_on(axis) + 1 - (1 << queries.shape.bits[axis]);
        rest /= steps_on(axis);
        distance.at[axis] = keys.corner.at[axis] - queries.corner.at[axis] + step;
        const int kernel = arguments_.problem.neighborhood.axes[axis].kernel;
        has_bin = has_bin && -kernel < distance.at[axis] && distance.at[axis] < kernel;
      });
      if (!has_bin) {
        continue;
      }
      T total = 0;
      ATTNOPS_ROLLED
      for (int row = 0; row < kRows; ++row) {
        const Pixel query = queries.pixel(row);
        int key = 0;
        bool is_inside = true;
        for_each<kAxes>([&](int axis) {
          const int place = query.at[axis] + distance.at[axis] - keys.corner.at[axis];
          is_inside = is_inside && 0 <= place && place < 1 << keys.shape.bits[axis];
          key = is_inside ? (key << keys.shape.bits[axis]) + place : 0;
        });
        total += is_inside ? Shared<T>{kTile}[row * kPitch + key] : 0;
      }
      const auto middle = static_cast<uint32_t>(arguments_.problem.relative_radius);
      add_to_global(bins() + (middle + keys.share_of_bin(distance)), total);
    }
  }

  const Arguments& arguments_;
};

}  // namespace attnops::cuda
