#pragma once

#include <vector>

#include "attnops/distributed.h"
#include "core/band.h"
#include "core/walk.h"

namespace attnops::distributed {

struct SliceLengths {
  int64_t queries;
  int64_t keys;
};

/// Rows of a rank's slice that are consecutive in the whole sequence too.
struct Piece {
  core::Range rows;
  int64_t shift;  // a row's position, minus its number

  core::Range positions() const { return rows.shifted(shift); }
};

/// Every rank's pieces, given the lengths of their slices.
std::vector<std::vector<Piece>> lay_out(const std::vector<int64_t>& lengths, Layout layout);

/// One call of the kernel: some of this rank's queries, against some keys of a block.
struct Meeting {
  core::Range query_rows;
  size_t segment;        // an index into the result of Plan::block
  core::Range key_rows;  // within the segment
  int64_t query_offset;
  int64_t number;  // from 0 to 3, among the meetings with this block
};

/// Who sees what: core's walk over the whole sequence, with the ranks' pieces for its tiles. Every
/// rank works out the same plan.
class Plan {
 public:
  Plan(const core::Window& window, const std::vector<SliceLengths>& slices, Layout layout);

  /// The segments of the owner's keys that the reader's queries can see. There may be none.
  std::vector<Piece> block(int owner, int reader) const;
  std::vector<Meeting> meetings(int owner, int reader) const;

 private:
  std::vector<std::vector<Piece>> queries_;
  std::vector<std::vector<Piece>> keys_;
  core::Band band_{};
};

}  // namespace attnops::distributed
