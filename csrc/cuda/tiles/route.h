#pragma once

#include "core/walk.h"
#include "cuda/tiles/item.h"

namespace attnops::cuda {

using Walk = core::Walk<1, Index>;
using Corner = Walk::Corner;

/// A block's walk, shared out between two loops. The plain loop takes one stretch of tiles that
/// need no option and no masking. The general loop takes the rest, but for what a dense mask hides.
template <class Engine>
class Route {
 public:
  ATTNOPS_DEVICE Route(const Arguments& arguments, const Walk& tiles)
      : walk(tiles), arguments_(arguments) {
    if constexpr (Engine::kPlainColumns > 0) {
      const core::Range whole = arguments.has_plain_tiles ? walk.whole() : core::Range{};
      plain_begin = whole.begin;
      plain_tiles = whole.size() / Engine::kPlainColumns;
    }
  }

  /// The general loop's tiles. A block that passes several heads counts them from its first.
  ATTNOPS_DEVICE Corner first(Index head = 0) const { return from(walk.first(), head); }
  ATTNOPS_DEVICE Corner after(Corner corner, Index head = 0) const {
    return from(walk.after(corner), head);
  }
  ATTNOPS_DEVICE bool has(Corner corner) const { return walk.has(corner); }
  ATTNOPS_DEVICE int size(Corner corner) const { return walk.size(corner); }

  Walk walk;
  Index plain_begin = 0;
  int plain_tiles = 0;

 private:
  ATTNOPS_DEVICE Corner from(Corner corner, Index head) const {
    if (corner == plain_begin) {
      corner.at[0] += plain_tiles * Engine::kPlainColumns;
    }
    if (IsOnGrid<Engine> || !arguments_.shown.regions) {
      return corner;
    }
    const ShownRegions& shown = arguments_.shown;
    const std::byte* regions = stored_item<Engine>().shown + head * shown.regions.head_stride;
    ATTNOPS_ROLLED
    while (has(corner)) {
      const Index region = corner / ShownRegions::kSize;
      const Index in_word = region % ShownRegions::kPerWord;
      const uint64_t flags =
          load_global<uint64_t>(regions + (shown.repeats ? 0 : region - in_word)) >> 8 * in_word;
      if (flags % 256 != 0) {
        break;
      }
      corner.at[0] =
          (region + (flags == 0 ? ShownRegions::kPerWord - in_word : 1)) * ShownRegions::kSize;
    }
    return corner;
  }

  const Arguments& arguments_;
};

}  // namespace attnops::cuda
