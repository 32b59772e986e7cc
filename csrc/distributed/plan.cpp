#include "distributed/plan.h"

namespace attnops::distributed {

using core::Range;

namespace {

/// The part of `columns` that any of `rows` sees. Both are positions in the whole sequence.
Range met(const core::Band& band, Range rows, Range columns) {
  return core::reach_of(band, core::Box<1>{rows}).by_any.along[0].within(columns);
}

}  // namespace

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

Plan::Plan(const core::Window& window, const std::vector<SliceLengths>& slices, Layout layout) {
  std::vector<int64_t> query_lengths;
  std::vector<int64_t> key_lengths;
  SliceLengths whole{};
  for (const auto [queries, keys] : slices) {
    query_lengths.push_back(queries);
    key_lengths.push_back(keys);
    whole = {whole.queries + queries, whole.keys + keys};
  }
  queries_ = lay_out(query_lengths, layout);
  keys_ = lay_out(key_lengths, layout);
  band_ = {whole.queries, whole.keys, window.first_position(whole.queries, whole.keys), window.left,
           window.right};
}

std::vector<Piece> Plan::block(int owner, int reader) const {
  std::vector<Piece> segments;
  for (const Piece& keys : keys_[owner]) {
    Range needed;
    for (const Piece& queries : queries_[reader]) {
      needed = needed.hull(met(band_, queries.positions(), keys.positions()));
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
      const Range seeing = met(band_.inverse(), keys, queries.positions());
      if (!seeing.empty()) {
        const Range seen = met(band_, seeing, keys);
        found.push_back({seeing.shifted(-queries.shift), segment, seen.shifted(-keys.begin),
                         band_.first_position + seeing.begin - seen.begin, std::ssize(found)});
      }
    }
  }
  return found;
}

}  // namespace attnops::distributed
