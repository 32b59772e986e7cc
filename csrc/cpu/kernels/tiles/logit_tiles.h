#pragma once

#include <vector>

#include "core/visibility.h"
#include "cpu/kernels/scores/scorer.h"
#include "cpu/schedule.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// Some rows of a block against the part of a tile that any of them sees.
template <class T>
struct Panel {
  Range rows;  // of the block
  Range keys;  // of the tile, from a whole vector on
  /// A row per row of the panel and a column per key of the tile. Hidden keys, and those that fill
  /// up the last vector, are -inf. The visitor may overwrite it.
  Matrix<T> logits;
  bool is_first_of_tile;
};

/// Walks a block's logits: scores, capped, biased and masked. Every pass gets them from here. What
/// no row of a panel sees is not computed, and a tile that no panel sees is not read.
template <class T>
class LogitTiles {
 public:
  LogitTiles(const Setup<T>& setup, bool for_backward);
  LogitTiles(const LogitTiles&) = delete;  // the products point to lookahead_
  LogitTiles& operator=(const LogitTiles&) = delete;

  void start_block(const Block& block);

  /// Calls visit(the tile's keys). Tiles start at whole dropout runs.
  template <class Visit>
  void for_each_tile(const Visit& visit) {
    if (block_.keys.empty()) {
      return;
    }
    for (int64_t first = core::round_down(block_.keys.begin, core::kDropoutRun);
         first < block_.keys.end; first += tiling_.tile_keys) {
      tile_ = {first, std::min(first + tiling_.tile_keys, block_.keys.end)};
      lookahead_.clear();
      expect_keys(block_, sequence_, tile_.end);
      visit(tile_);
    }
  }

  /// Calls visit(panel), within for_each_tile.
  template <class Visit>
  void for_each_panel(const Visit& visit) {
    bool is_first = true;
    for (int64_t first = 0; first < block_.rows(); first += tiling_.panel_rows) {
      const Range rows{first, std::min(first + tiling_.panel_rows, block_.rows())};
      const Range keys = seen_by(rows);
      if (keys.empty()) {
        continue;
      }
      if (is_first) {
        scorer_->load_keys(key_rows(problem_.key, problem_.heads_per_key_head, tile_.begin),
                           tile_.size());
      }
      compute(rows, keys);
      visit(Panel<T>{rows, keys, logits_, std::exchange(is_first, false)});
    }
  }

  /// Calls visit(row of the block, slice of `view`) at the first row of each head.
  template <class Visit>
  void for_each_head(const core::View& view, const Visit& visit) const {
    for (int64_t head = block_.heads.begin; head < block_.heads.end; ++head) {
      visit((head - block_.heads.begin) * block_.queries.size(),
            view.slice(problem_.batch_shape, block_.batch, head)
                .from(sequence_.first_query_row + block_.queries.begin));
    }
  }

  /// The block's head of a view with a row per key, from key `first` on.
  Slice key_rows(const core::View& view, int64_t heads_per_head, int64_t first) const {
    return view.slice(problem_.batch_shape, block_.batch, block_.heads.begin / heads_per_head)
        .from(sequence_.first_key_row + first);
  }

  Slice tile_values() const {
    return key_rows(problem_.value, problem_.heads_per_value_head, tile_.begin);
  }

  /// How many rows of padding follow this block in each of its heads.
  int64_t padding_rows() const {
    return problem_.packed() || block_.queries.end < sequence_.queries
               ? 0
               : problem_.queries - sequence_.queries;
  }

  /// Takes a panel's logit gradients back through the biases and the cap, in place, and on through
  /// the scorer. `mask` and `relative_bias` are added to, if present.
  void add_gradients(const Panel<T>& panel, Matrix<T> gradient, const core::View& mask,
                     double* relative_bias, const ScoreGradients<T>& targets);

  /// These name what the products should fetch during the current tile: the inputs that another
  /// block starts with, and a block's rows of a view with a row per query.
  void expect_block(const Block& next);
  void expect_rows(const core::View& view, const Block& block, int64_t width);
  /// The same for the elements of a view shaped like the mask that a panel meets.
  void expect_pairs(const core::View& view, Range rows, Range keys);

  Lookahead& lookahead() { return lookahead_; }
  /// In a block's last tile, unless the block is too short for fetching to repay its cost.
  bool should_expect_next() const {
    return tile_.end == block_.keys.end && block_.rows() * block_.keys.size() >= 512;
  }
  const Block& block() const { return block_; }
  Range tile() const { return tile_; }
  const Row& row(int64_t index) const { return rows_[index]; }

 private:
  void expect_keys(const Block& block, const core::Sequence& sequence, int64_t first);
  Range seen_by(Range rows) const;
  void compute(Range rows, Range keys);
  void cap(int64_t panel_row, Range keys);
  void add_biases(const Row& row, Range keys, T* logits);

  const core::Problem& problem_;
  Tiling tiling_;
  Lookahead lookahead_;
  std::unique_ptr<Scorer<T>> scorer_;
  Block block_;
  core::Sequence sequence_;
  Range tile_;
  std::vector<Row> rows_;
  Scratch<T> queries_, logits_;
  Scratch<T> cap_slopes_;  // d(capped score) / d(score), for the backward pass
  Scratch<T> mask_row_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
