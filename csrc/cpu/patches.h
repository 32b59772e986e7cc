#pragma once

#include <array>
#include <vector>

#include "cpu/schedule.h"

// Cuts a grid into patches, each of which the passes then take as a short sequence.
//
// A patch is a box of queries, long on one axis and a few pixels across, with the box of keys that
// they reach. Both are numbered a cross-section at a time. So a query's keys lie in one range of
// numbers, which rises with the query as a sequence's window does, and one packing of the keys
// serves the whole patch. Within that range, a pattern hides the rest of each cross-section.
namespace attnops::cpu {

/// A patch's extent on one axis, within one class of pixels.
struct Span {
  int64_t residue, length;  // of the class
  core::Range queries, keys;
  /// Two spans of one colour share no key.
  int64_t colour;
};

struct Patch {
  static constexpr int kAlong = 2;

  int64_t sample = 0;
  std::array<Span, core::kGridAxes> spans{};  // two across, and then the one along

  int64_t queries_across() const { return spans[0].queries.size() * spans[1].queries.size(); }
  int64_t keys_across() const { return spans[0].keys.size() * spans[1].keys.size(); }
  int64_t queries() const { return queries_across() * spans[kAlong].queries.size(); }
  int64_t keys() const { return keys_across() * spans[kAlong].keys.size(); }
};

class Patches {
 public:
  explicit Patches(const core::Problem& problem);

  /// Of all samples. A Block's `batch` is a patch's number.
  int64_t count() const;
  Patch at(int64_t number) const;

  /// Patches of one colour share no key.
  int64_t colours() const { return colours_[0] * colours_[1] * colours_[2]; }
  int64_t colour_of(const Patch& patch) const;

  /// The grid's axis for each of a patch's spans.
  std::array<int, core::kGridAxes> axes{0, 1, 2};
  /// A panel is this many cross-sections of queries.
  int64_t panel_length = 1;
  /// A block holds any patch's queries.
  Tiling tiling{};

 private:
  int64_t samples_;
  std::array<std::vector<Span>, core::kGridAxes> spans_;
  std::array<int64_t, core::kGridAxes> colours_{};
};

}  // namespace attnops::cpu
