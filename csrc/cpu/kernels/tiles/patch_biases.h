#pragma once

#include "cpu/kernels/scores/scorer.h"
#include "cpu/kernels/tiles/dense_mask.h"
#include "cpu/kernels/tiles/patch_rows.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// What a patch adds to the logits of the keys in a query's range: the relative bias, or -inf for
/// those that the query does not see across the patch or that key_mask hides.
///
/// The first two depend on the distance along the patch, and not on the place there. So the queries
/// of one line share a pattern, and each reads it from an offset.
template <class T>
class PatchBiases {
 public:
  PatchBiases(const Setup<T>& setup, const PatchRows& rows) : problem_(setup.problem), rows_(rows) {
    if (problem_.key_mask) {
      key_biases_.resize(setup.tiling.tile_keys);
    }
  }

  void start_block(Range heads) {
    const Patch& patch = rows_.patch();
    const core::HeadTable& table = problem_.relative_bias;
    heads_ = table.head_stride == 0 ? Range{heads.begin, heads.begin + 1} : heads;
    reach_ =
        std::min<int64_t>(rows_.window(Patch::kAlong).kernel, patch.spans[Patch::kAlong].length) -
        1;
    pitch_ = (2 * reach_ + 1) * patch.keys_across() + 2 * kLanes<T>;
    patterns_.assign(heads_.size() * patch.queries_across() * pitch_, -kInfinity<T>);
    gradients_.clear();
    is_plain_ = !table;
    for_each_run([&](int64_t head, int64_t entry, int64_t bin, int64_t bin_step, int64_t count) {
      for (int64_t n = 0; n < count; ++n) {
        patterns_[entry + n] = table ? table.row<T>(head)[bin + n * bin_step] : 0;
      }
    });
  }

  void start_tile(Range tile) {
    tile_ = tile;
    if (!problem_.key_mask) {
      return;
    }
    const int64_t step = rows_.patch().keys_across();
    rows_.for_each_line(
        problem_.key_mask, 0, tile, [&](int64_t first, const Slice& line, int64_t count) {
          for (int64_t n = 0; n < count; ++n) {
            key_biases_[first - tile.begin + n * step] =
                line.as<const uint8_t>()[n * line.row_stride] != 0 ? 0 : -kInfinity<T>;
          }
        });
  }

  /// `logits` has a column for each key of the tile. This may spoil those outside the row's range.
  ATTNOPS_INLINE void add(const Row& row, T* logits) const {
    const Range keys = vectors_of(row);
    if (!is_plain_) {
      const T* pattern = patterns_.data();
      const int64_t first = first_entry(row);
      for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
        add_mask_vector(logits + key, load(pattern + (first + key)));
      }
    }
    for (int64_t key = keys.begin; !key_biases_.empty() && key < keys.end; key += kLanes<T>) {
      add_mask_vector(logits + key, load(key_biases_.data() + key));
    }
  }

  /// The gradients of hidden logits are 0.
  void add_gradient(const Row& row, const T* logit_gradient) {
    gradients_.resize(patterns_.size());
    const Range keys = vectors_of(row);
    const int64_t first = first_entry(row);
    for (int64_t key = keys.begin; key < keys.end; key += kLanes<T>) {
      T* sums = gradients_.data() + (first + key);
      store(sums, load(sums) + load(logit_gradient + key));
    }
  }

  /// Adds the block's sums to the table's gradient.
  void finish_block(double* table) {
    if (gradients_.empty()) {
      return;
    }
    const int64_t head_stride = problem_.relative_bias.head_stride;
    for_each_run([&](int64_t head, int64_t entry, int64_t bin, int64_t bin_step, int64_t count) {
      for (int64_t n = 0; n < count; ++n) {
        table[head * head_stride + bin + n * bin_step] += gradients_[entry + n];
      }
    });
  }

 private:
  /// The row's keys in the tile, from a whole vector on.
  ATTNOPS_INLINE Range vectors_of(const Row& row) const {
    const Range keys = rows_.query(row.query).keys.within(tile_).shifted(-tile_.begin);
    return keys.empty() ? Range{} : Range{keys.begin & -int64_t{kLanes<T>}, keys.end};
  }

  /// Of the tile's first key, which may lie outside the pattern.
  ATTNOPS_INLINE int64_t first_entry(const Row& row) const {
    const Patch& patch = rows_.patch();
    const PatchRows::Query& query = rows_.query(row.query);
    const int64_t head = heads_.size() == 1 ? 0 : row.head - heads_.begin;
    return (head * patch.queries_across() + query.place) * pitch_ + kLanes<T> + tile_.begin +
           (patch.spans[Patch::kAlong].keys.begin - query.along + reach_) * patch.keys_across();
  }

  /// Calls visit(head, entry, bin, step between bins, count) for each run of visible entries.
  template <class Visit>
  void for_each_run(const Visit& visit) {
    const Patch& patch = rows_.patch();
    const auto& [outer, inner, along] = patch.spans;
    const auto bin_step = [&](int span) {
      // Without a table, huge kernels would overflow this.
      return problem_.relative_bias ? problem_.neighborhood.bin_stride(rows_.axis_of(span)) : 0;
    };
    const std::array steps{bin_step(0), bin_step(1), bin_step(2)};
    const auto bin_of = [&](int span, int64_t distance) {
      return (distance + rows_.window(span).kernel - 1) * steps[span];
    };
    int64_t first = kLanes<T>;
    for (int64_t head = heads_.begin; head < heads_.end; ++head) {
      for (int64_t place = 0; place < patch.queries_across(); ++place, first += pitch_) {
        const core::Point<core::kGridAxes> query = rows_.point_of(place, 0);
        const core::Box<2> seen = rows_.section_seen_by(query);
        is_plain_ = is_plain_ && seen.count() == patch.keys_across();
        const int64_t y = seen.along[1].begin;
        for (int64_t distance = -reach_; distance <= reach_; ++distance) {
          for (int64_t z = seen.along[0].begin; z < seen.along[0].end; ++z) {
            visit(head,
                  first + (distance + reach_) * patch.keys_across() +
                      (z - outer.keys.begin) * inner.keys.size() + y - inner.keys.begin,
                  bin_of(0, z - query.at[0]) + bin_of(1, y - query.at[1]) + bin_of(2, distance),
                  steps[1], seen.along[1].size());
          }
        }
      }
    }
  }

  const core::Problem& problem_;
  const PatchRows& rows_;
  Range heads_;  // those with patterns of their own
  Range tile_;
  int64_t reach_ = 0;      // the farthest distance along the patch
  int64_t pitch_ = 0;      // a pattern, with a spare vector at each end
  bool is_plain_ = false;  // whether the patterns are all zeros
  std::vector<T> patterns_, gradients_;
  std::vector<T> key_biases_;  // of the tile
};

}  // namespace attnops::cpu::ATTNOPS_ISA
