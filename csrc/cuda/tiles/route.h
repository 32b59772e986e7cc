#pragma once

#include "core/walk.h"
#include "cuda/tiles/item.h"

namespace attnops::cuda {

using Walk = core::Walk<1, Index>;
using Corner = Walk::Corner;

/// A block's walk, shared out between two loops. The plain loop takes one stretch of tiles that
/// need no option and no masking. The general loop takes the rest, but for what a dense mask or
/// block lists hide.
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
    if constexpr (RunsPrograms<Engine>) {
      ATTNOPS_ROLLED
      while (has(corner) && !is_listed(corner, head)) {
        corner = walk.after(corner);
      }
    }
    if (IsOnGrid<Engine> || RunsPrograms<Engine> || !arguments_.shown.regions) {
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

  /// Whether block lists show any pair of the block's own rows and a tile.
  ATTNOPS_DEVICE bool is_listed(Corner corner, Index head) const {
    const core::BlockMap& map = arguments_.problem.programs.blocks;
    if (!map) {
      return true;
    }
    const Item item = stored_item<Engine>();
    const auto own = core::Range{0, item.real_rows}.shifted(item.first_row);
    const core::Range passing = walk.tile(corner).along[0];
    const core::Range rows = map.rows_of(arguments_.owns_keys ? passing : own);
    const core::Range columns = map.columns_of(arguments_.owns_keys ? own : passing);
    ATTNOPS_ROLLED
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const core::BlockKind* kinds = map.row(item.batch, item.first_head + head, row);
      ATTNOPS_ROLLED
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        if (load_global<core::BlockKind>(kinds + column) != core::BlockKind::Hidden) {
          return true;
        }
      }
    }
    return false;
  }

  const Arguments& arguments_;
};

}  // namespace attnops::cuda
