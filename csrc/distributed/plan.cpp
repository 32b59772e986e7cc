#include "distributed/plan.h"

#include <algorithm>

#include "core/problem.h"

namespace attnops::distributed {

using core::Range;

std::vector<std::vector<Piece>> lay_out(const std::vector<int64_t>& lengths, Layout layout) {
  std::vector<std::vector<Piece>> pieces(lengths.size());
  int64_t position = 0;
  const auto place = [&](size_t rank, Range rows) {
    if (!rows.empty()) {
      pieces[rank].push_back({rows, position - rows.begin});
      position += rows.size();
    }
  };
  const int64_t divisor = layout == Layout::kZigzag ? 2 : 1;
  for (size_t rank = 0; rank < lengths.size(); ++rank) {
    place(rank, {0, lengths[rank] / divisor});
  }
  for (size_t rank = lengths.size(); rank-- > 0;) {
    place(rank, {lengths[rank] / divisor, lengths[rank]});
  }
  return pieces;
}

Plan::Plan(const ops::Call& call, const std::vector<SliceLengths>& slices, Layout layout)
    : window_left_(std::min(call.window_left.value_or(INT64_MAX), core::kUnbounded)),
      window_right_(
          call.is_causal ? 0 : std::min(call.window_right.value_or(INT64_MAX), core::kUnbounded)) {
  std::vector<int64_t> query_lengths;
  std::vector<int64_t> key_lengths;
  int64_t offset = call.query_offset.expect_int();
  for (const auto [queries, keys] : slices) {
    query_lengths.push_back(queries);
    key_lengths.push_back(keys);
    offset += call.align_end ? keys - queries : 0;
  }
  queries_ = lay_out(query_lengths, layout);
  keys_ = lay_out(key_lengths, layout);
  for (std::vector<Piece>& pieces : queries_) {
    for (Piece& piece : pieces) {
      piece.shift += offset;
    }
  }
}

std::vector<Piece> Plan::block(int owner, int reader) const {
  std::vector<Piece> segments;
  for (const Piece& keys : keys_[owner]) {
    Range needed;
    for (const Piece& queries : queries_[reader]) {
      needed = needed.hull(visible_keys(queries.positions()).within(keys.positions()));
    }
    if (!needed.empty()) {
      segments.push_back({needed.shifted(-keys.shift), keys.shift});
    }
  }
  return segments;
}

std::vector<Meeting> Plan::meetings(int owner, int reader) const {
  const std::vector<Piece> segments = block(owner, reader);
  std::vector<Meeting> found;
  for (size_t segment = 0; segment < segments.size(); ++segment) {
    const Range keys = segments[segment].positions();
    for (const Piece& queries : queries_[reader]) {
      const Range seeing = seeing_queries(keys).within(queries.positions());
      if (!seeing.empty()) {
        const Range seen = visible_keys(seeing).within(keys);
        found.push_back({seeing.shifted(-queries.shift), segment, seen.shifted(-keys.begin),
                         seeing.begin - seen.begin, std::ssize(found)});
      }
    }
  }
  return found;
}

Range Plan::visible_keys(Range query_positions) const {
  return {query_positions.begin - window_left_, query_positions.end + window_right_};
}

Range Plan::seeing_queries(Range key_positions) const {
  return {key_positions.begin - window_right_, key_positions.end + window_left_};
}

}  // namespace attnops::distributed
