#pragma once

#include "cuda/engines/registers.h"
#include "cuda/tiles/tiles.h"

// On a grid, a block owns a box of pixels of one class, and passes the boxes of their reach by it.
// Those are numbered in turn, as if they were a sequence, so the kernels walk them as they do one.
// A box may stick out of the grid. Its pixels there read the nearest real row, and are hidden.
namespace attnops::cuda {

constexpr int kAxes = core::kGridAxes;

/// Places count the pixels of the class.
struct alignas(16) Boxes {
  int32_t residue[kAxes], length[kAxes];
  int32_t own[kAxes];      // the corner
  int32_t passing[kAxes];  // the first corner
  int32_t tiles[kAxes];    // passing ones
};

template <class Engine>
struct OnGrid : Engine {
  static constexpr bool kServesWeights = false;
  static constexpr uint32_t kBoxes = Engine::kSharedBytes;
  static constexpr uint32_t kSharedBytes = kBoxes + sizeof(Boxes);
};

struct Pixel {
  int32_t at[kAxes];
};

/// One box of a block.
template <class Engine>
struct PixelBox {
  const Arguments& arguments;
  const BoxShape& shape;
  Pixel corner;

  ATTNOPS_DEVICE static Boxes boxes() { return load_shared<Boxes>(Engine::kBoxes); }

  ATTNOPS_DEVICE static PixelBox own(const Arguments& arguments) {
    const Boxes all = boxes();
    return {arguments, arguments.own_box, {{all.own[0], all.own[1], all.own[2]}}};
  }

  /// The one that starts at row `first` of the walk.
  ATTNOPS_DEVICE static PixelBox passing(const Arguments& arguments, Index first) {
    const Boxes all = boxes();
    Index tile = first / Engine::kColumns;
    Pixel corner;
    for_each<kAxes>([&](int from_end) {
      const int axis = kAxes - 1 - from_end;
      const Index tiles = all.tiles[axis];
      corner.at[axis] = all.passing[axis] + (tile % tiles << arguments.passing_box.bits[axis]);
      tile /= tiles;
    });
    return {arguments, arguments.passing_box, corner};
  }

  ATTNOPS_DEVICE Pixel pixel(int row) const {
    Pixel found;
    for_each<kAxes>([&](int from_end) {
      const int axis = kAxes - 1 - from_end;
      found.at[axis] = corner.at[axis] + (row & ((1 << shape.bits[axis]) - 1));
      row >>= shape.bits[axis];
    });
    return found;
  }

  ATTNOPS_DEVICE static bool is_real(const Pixel& pixel) {
    const Boxes all = boxes();
    return pixel.at[0] < all.length[0] && pixel.at[1] < all.length[1] &&
           pixel.at[2] < all.length[2];
  }

  /// The sum of the nearest real pixel's places in the whole grid, times stride_of(axis).
  template <class StrideOf>
  ATTNOPS_DEVICE int64_t offset(const Pixel& pixel, const StrideOf& stride_of) const {
    const Boxes all = boxes();
    int64_t sum = 0;
    for_each<kAxes>([&](int axis) {
      const int32_t place = lesser(pixel.at[axis], all.length[axis] - 1);
      sum += (all.residue[axis] + place * arguments.problem.neighborhood.axes[axis].dilation) *
             stride_of(axis);
    });
    return sum;
  }

  /// In row-major order.
  ATTNOPS_DEVICE int64_t number(const Pixel& pixel) const {
    return offset(pixel,
                  [&](int axis) { return arguments.problem.neighborhood.pixel_stride(axis); });
  }

  /// A bin of relative_bias is the key's share minus the query's, plus the middle. It may wrap.
  ATTNOPS_DEVICE uint32_t share_of_bin(const Pixel& pixel) const {
    const core::Neighborhood& grid = arguments.problem.neighborhood;
    uint32_t bin = 0;
    for_each<kAxes>([&](int axis) {
      bin = bin * static_cast<uint32_t>(grid.axes[axis].bins()) + pixel.at[axis];
    });
    return bin;
  }
};

/// A box's rows of an input.
template <class Engine>
struct BoxRows {
  const Operand& operand;
  const std::byte* origin;
  PixelBox<Engine> box;
  int count;

  ATTNOPS_DEVICE const std::byte* address(int row) const {
    return origin + box.offset(box.pixel(row), [&](int axis) { return operand.axis_bytes[axis]; });
  }
};

/// Fills in one axis of the Boxes of own tile number `tile`.
template <class Engine>
ATTNOPS_DEVICE void find_boxes_along(const Arguments& arguments, int axis, int64_t tile,
                                     bool owns_keys) {
  const core::Neighborhood& grid = arguments.problem.neighborhood;
  int64_t side = 0;
  int64_t first = 0;
  int64_t residue = 0;
  ATTNOPS_ROLLED
  for (int later = kAxes - 1; later >= axis; --later) {
    side = int64_t{1} << arguments.own_box.bits[later];
    first = side * take_digit(tile, core::ceil_div(grid.axes[later].length(0), side));
    residue = take_digit(tile, grid.axes[later].classes());
  }
  const core::AxisRule rule{grid.axes[axis], grid.axes[axis].length(residue), owns_keys};
  const core::Box<1> own{core::Range{first, first + side}.within({0, rule.length})};
  const core::Range reached = core::reach_of(rule, own).by_any.along[0];
  const auto store = [&](uint32_t member, int64_t value) {
    Shared<int32_t>{Engine::kBoxes + member}.store(axis, static_cast<int32_t>(value));
  };
  store(offsetof(Boxes, residue), residue);
  store(offsetof(Boxes, length), rule.length);
  store(offsetof(Boxes, own), first);
  store(offsetof(Boxes, passing), reached.begin);
  store(offsetof(Boxes, tiles),
        core::ceil_div(reached.size(), 1 << arguments.passing_box.bits[axis]));
}

/// Finds the boxes of tile number item.first_row / kRows, and gives the walk over the passing ones.
/// Stores the item too, and ends with a barrier.
template <class Engine, class Memory>
ATTNOPS_DEVICE Walk start_boxes(const Arguments& arguments, Item item, bool owns_keys) {
  item.real_rows = Engine::kRows;
  Memory::set_item(arguments, item);
  if (const int axis = thread_index(); axis < kAxes) {
    find_boxes_along<Engine>(arguments, axis, item.first_row / Engine::kRows, owns_keys);
  }
  sync_block();
  const Boxes boxes = PixelBox<Engine>::boxes();
  const int64_t rows = int64_t{Engine::kColumns} * boxes.tiles[0] * boxes.tiles[1] * boxes.tiles[2];
  return {{.by_any = {core::Range{0, rows}}, .by_all = {}}, {{Engine::kColumns}}};
}

}  // namespace attnops::cuda
