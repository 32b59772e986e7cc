#pragma once

#include <optional>
#include <vector>

#include "core/sequence.h"
#include "cpu/kernels/programs/program_tiles.h"
#include "cpu/kernels/scores/scorer.h"
#include "cpu/kernels/tiles/patch_biases.h"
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

/// A block's logits along core's walk: scores, capped, biased and masked. Every pass gets them from
/// here. What no row of a panel sees is not computed, and a tile that no panel sees is not read.
template <class T>
class LogitTiles {
 public:
  LogitTiles(const Setup<T>& setup, bool for_backward);
  LogitTiles(const LogitTiles&) = delete;  // the products point to lookahead_
  LogitTiles& operator=(const LogitTiles&) = delete;

  void start_block(const Block& block);

  /// Starts tiles at multiples of their size, so that all blocks have the same ones.
  void fix_tiles(bool are_fixed) { has_fixed_tiles_ = are_fixed; }

  /// Calls visit(the tile's keys), even where block lists hide them all.
  template <class Visit>
  void for_each_tile(const Visit& visit) {
    // Panels decide on their own masking, so no key counts as seen by all.
    const core::Walk<1> walk({.by_any = {block_.keys}, .by_all = {}}, tile_shape());
    int64_t listed = next_listed(walk.first().at[0]);
    for (auto corner = walk.first(); walk.has(corner); corner = walk.after(corner)) {
      tile_ = walk.tile(corner).along[0];
      lookahead_.clear();
      if (patch_biases_) {
        patch_biases_->start_tile(tile_);
      }
      // The search for the next listed key is not repeated for each tile that it passes over.
      if (listed < tile_.end) {
        listed = next_listed(tile_.end);
        is_listed_ = true;
        expect_keys(block_, std::min(listed, block_.keys.end));
      } else {
        is_listed_ = false;
      }
      visit(tile_);
    }
  }

  /// The keys of the tiles that a block with these keys meets.
  Range covered(Range keys) const { return tile_shape().cover({keys}).along[0]; }

  /// Calls visit(panel), within for_each_tile. Under block lists, the same rows may come again
  /// with later keys.
  template <class Visit>
  void for_each_panel(const Visit& visit) {
    bool is_first = true;
    for (Range rows; is_listed_ && rows.end < block_.rows();) {
      rows = {rows.end, std::min(rows.end + panel_rows_, block_.rows())};
      rows = programs_ ? programs_->panel_within(rows) : rows;
      const core::Reach<1> reach = reach_of(rows);
      const Range seen = seen_by(rows, reach);
      for (Range keys = first_stretch(rows, seen); !keys.empty();
           keys = first_stretch(rows, {keys.end, seen.end})) {
        if (is_first) {
          scorer_->load_keys(
              tile_rows(problem_.key, problem_.heads_per_key_head, problem_.depth, gathered_keys_),
              tile_.size());
        }
        compute(rows, keys, reach);
        visit(Panel<T>{rows, keys, logits_, std::exchange(is_first, false)});
      }
    }
  }

  /// For a view with a row per query, calls visit(row of the block, rows, count) for each run of
  /// these rows of the block that lie evenly spaced in it.
  template <class Visit>
  void for_each_run(const core::View& view, Range rows, const Visit& visit) const {
    while (!rows.empty()) {
      const Row& first = rows_[rows.begin];
      const int64_t count = std::min(rows.size(), block_.queries.end - first.query);
      visit(rows.begin, query_rows(view, first.head).from({first.query}), count);
      rows.begin += count;
    }
  }

  template <class Visit>
  void for_each_run(const core::View& view, const Visit& visit) const {
    if (!patch_) {
      for_each_run(view, {0, block_.rows()}, visit);
      return;
    }
    for (int64_t head = block_.heads.begin; head < block_.heads.end; ++head) {
      const int64_t first_row = (head - block_.heads.begin) * block_.queries.size();
      patch_->for_each_run(view, head, [&](int64_t first, const Slice& rows, int64_t count) {
        visit(first_row + first, rows, count);
      });
    }
  }

  /// Calls visit(rows, count) for the rows of padding that follow this block in each of its heads.
  template <class Visit>
  void for_each_padding(const core::View& view, const Visit& visit) const {
    const int64_t count = problem_.queries - sequence_.queries;
    if (count > 0 && !problem_.packed() && block_.queries.end == sequence_.queries) {
      for (int64_t head = block_.heads.begin; head < block_.heads.end; ++head) {
        visit(query_rows(view, head).from({sequence_.queries}), count);
      }
    }
  }

  Slice tile_values() const {
    return tile_rows(problem_.value, problem_.heads_per_value_head, problem_.value_depth,
                     gathered_values_);
  }

  /// Takes a panel's logit gradients back through the biases and the cap, in place, and on through
  /// the scorer. `mask` and `relative_bias` are added to, if present. `captured` is
  /// Interpreter::run's `sums`.
  void add_gradients(const Panel<T>& panel, Matrix<T> gradient, const core::View& mask,
                     double* relative_bias, double* const* captured,
                     const ScoreGradients<T>& targets);

  /// Completes what add_gradients has added to `relative_bias` for this block.
  void finish_gradients(double* relative_bias) {
    if (patch_biases_) {
      patch_biases_->finish_block(relative_bias);
    }
  }

  /// These name what the products should fetch during the current tile: the inputs that another
  /// block starts with, and a block's rows of a view with a row per query.
  void expect_block(const Block& next);
  void expect_rows(const core::View& view, const Block& block, int64_t width);
  /// The same for some keys, in a view with a row per key.
  void expect_key_rows(const core::View& view, const Block& block, int64_t heads_per_head,
                       Range keys, int64_t width);
  /// The same for the elements of a view shaped like the mask that a panel meets.
  void expect_pairs(const core::View& view, Range rows, Range keys);

  Lookahead& lookahead() { return lookahead_; }
  /// In a block's last tile, unless the block is too short for fetching to repay its cost.
  bool should_expect_next() const {
    return tile_.end == block_.keys.end && block_.rows() * (block_.keys.size() + 16) >= 512;
  }
  const Block& block() const { return block_; }
  /// The block's, as the scorer has left them.
  Matrix<T> queries() const { return queries_; }
  Range tile() const { return tile_; }
  /// False if block lists hide the whole tile from the block.
  bool is_listed() const { return is_listed_; }
  const Row& row(int64_t index) const { return rows_[index]; }
  /// The dense mask and a patch's pattern aside.
  Range visible_keys(const Row& row) const {
    return patch_ ? patch_->seen_by(0, row.query) : band_.seen_by(0, row.query);
  }
  /// The block's, if the problem is on a grid.
  const std::optional<PatchRows>& patch() const { return patch_; }

 private:
  core::TileShape<1> tile_shape() const {
    core::TileShape<1> shape = core::key_tiles(tiling_.tile_keys);
    shape.alignment = has_fixed_tiles_ ? shape.sizes[0] : shape.alignment;
    return shape;
  }

  core::Grid<1> query_rows(const core::View& view, int64_t head) const {
    return sequence_.query_rows(view.slice(problem_.batch_shape, block_.batch, head));
  }

  /// The tile's rows in the block's head of a view with a row per key. A patch's are gathered.
  Slice tile_rows(const core::View& view, int64_t heads_per_head, int64_t width,
                  Matrix<T> gathered) const;

  Slice mask_of(const Row& row) const {
    Slice mask = batch_mask_.from(row.query);
    mask.data += row.head * problem_.mask.head_stride << core::size_shift(mask.dtype);
    return mask;
  }

  int64_t position_in_tile(const Row& row) const {
    return sequence_.first_position + row.query - tile_.begin;
  }

  int64_t next_listed(int64_t key) const { return programs_ ? programs_->next_listed(key) : key; }
  Range first_stretch(Range rows, Range keys) const {
    return programs_
               ? programs_->first_stretch(rows, keys.shifted(tile_.begin)).shifted(-tile_.begin)
               : keys;
  }

  void expect_keys(const Block& block, int64_t first);
  core::Sequence sequence_of(const Block& block) const {
    return block.batch == block_.batch ? sequence_ : core::sequence_of(problem_, block.batch);
  }
  core::Reach<1> reach_of(Range rows) const;
  Range seen_by(Range rows, const core::Reach<1>& reach) const;
  void compute(Range rows, Range keys, const core::Reach<1>& reach);
  void cap(int64_t panel_row, Range keys);
  void add_biases(const Row& row, int64_t panel_row, Range keys);

  const core::Problem& problem_;
  Tiling tiling_;
  bool engine_fetches_;  // dense rows of keys and values
  bool has_fixed_tiles_ = false;
  Lookahead lookahead_;
  std::unique_ptr<Scorer<T>> scorer_;
  Block block_;
  core::Sequence sequence_;
  core::Band band_{};
  Slice batch_mask_;  // head 0 of the block's batch entry
  std::optional<PatchRows> patch_;
  std::optional<PatchRows> expected_patch_;
  std::optional<PatchBiases<T>> patch_biases_;
  std::optional<ProgramTiles<T>> programs_;
  bool is_listed_ = true;
  Scratch<T> gathered_keys_, gathered_values_;
  int64_t panel_rows_;
  Range tile_;
  std::vector<Row> rows_;
  Scratch<T> queries_, logits_;
  Scratch<T> cap_slopes_;  // d(capped score) / d(score), for the backward pass
  bool stages_mask_;       // a panel at a time, as a transposed float mask is
  Scratch<T> staged_mask_;
};

}  // namespace attnops::cpu::ATTNOPS_ISA
