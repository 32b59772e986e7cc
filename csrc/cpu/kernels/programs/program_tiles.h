#pragma once

#include <optional>

#include "cpu/kernels/programs/interpreter.h"
#include "cpu/kernels/setup.h"

namespace attnops::cpu::ATTNOPS_ISA {

/// What flex_attention adds to a block's logits: which keys its lists show, and its programs.
/// `rows` count from the block's first. `keys` count from key 0, and a matrix's columns from
/// `tile`.
template <class T>
class ProgramTiles {
 public:
  ProgramTiles(const Setup<T>& setup, bool for_backward);

  void start_block(const Block& block);

  /// The first key from `key` on that any row of the block lists, or else one past them all.
  int64_t next_listed(int64_t key) const;
  /// Ends a panel early, so that it does not span two rows of blocks.
  Range panel_within(Range rows) const;
  /// The first stretch of `keys` that any of the rows lists, from whole lanes on.
  Range first_stretch(Range rows, Range keys) const;

  /// Turns scores into logits. Throws core::ProgramFault.
  void apply(Range rows, Range keys, int64_t tile, Matrix<T> scores);
  /// Takes the last panel's logit gradients back to its scores', in place. `sums` is as in
  /// Interpreter::run.
  void differentiate(Range rows, Range keys, int64_t tile, Matrix<T> gradient, double* const* sums);

 private:
  /// Calls visit(place of the first pair, row of the panel, count) for each head's rows. With
  /// `by_lists`, a run also ends with its row of blocks.
  template <class Visit>
  void for_each_run(Range rows, int64_t key, bool by_lists, const Visit& visit) const;
  void hide(core::Place corner, int64_t rows, Range keys, Matrix<T> logits);
  void mask(core::Place corner, int64_t rows, Range keys, int64_t end, Matrix<T> logits);
  void find_faults(const core::Place& corner, int64_t rows, int64_t keys, Matrix<T> logits) const;

  const core::Programs& programs_;
  const core::BlockMap& map_;
  int64_t panel_rows_;
  bool for_backward_;
  std::optional<Interpreter> score_, mask_, derivative_;
  Block block_;
  std::vector<const core::BlockKind*> kinds_;  // for each row of the block
  std::vector<uint8_t> is_listed_;             // for each column, by any of them
  Scratch<T> scores_;                          // for a derivative that reads them
  Scratch<T> ragged_;                          // for a block that does not fill its lanes
};

}  // namespace attnops::cpu::ATTNOPS_ISA
