// The walk against the visibility of every pair, for sequences and for neighbourhoods of pixels.
#include "core/walk.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <vector>

#include "core/band.h"

namespace attnops::core {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }

  Range part_of(int64_t size) {
    const int64_t begin = between(0, size);
    return {begin, between(begin, size)};
  }

 private:
  std::mt19937_64 engine_;
};

template <int Axes>
using Place = std::array<int64_t, Axes>;

/// In row-major order.
template <int Axes>
std::vector<Place<Axes>> points_of(const Box<Axes>& box) {
  std::vector<Place<Axes>> points(box.count());
  for (int64_t number = 0; number < box.count(); ++number) {
    int64_t rest = number;
    for (int axis = Axes - 1; axis >= 0; --axis) {
      points[number][axis] = box.along[axis].begin + rest % box.along[axis].size();
      rest /= box.along[axis].size();
    }
  }
  return points;
}

/// Every visible column lies in one tile of one part, and a tile goes unmasked just when it is
/// full and wholly visible. `sees(row, column)` is the rule's meaning, stated independently.
template <int Axes, class Rule, class Sees>
void expect_right_walk(Dice& dice, const Rule& rule, const Box<Axes>& rows,
                       const Box<Axes>& columns, const Sees& sees) {
  TileShape<Axes> shape{{}, static_cast<int32_t>(dice.between(1, 3))};
  int64_t full_tile = 1;
  for (int axis = 0; axis < Axes; ++axis) {
    shape.sizes[axis] = dice.between(1, 3) * (axis == Axes - 1 ? shape.alignment : 1);
    full_tile *= shape.sizes[axis];
  }
  const std::vector<Place<Axes>> own = points_of(rows);
  const auto seers = [&](const Place<Axes>& column) {
    return std::ranges::count_if(own, [&](const Place<Axes>& row) { return sees(row, column); });
  };

  const Reach<Axes> reach = reach_of(rule, rows);
  std::map<Place<Axes>, int> visits;
  const auto parts = static_cast<int>(dice.between(1, 3));
  for (int part = 0; part < parts; ++part) {
    const Walk<Axes, uint32_t> walk(reach, shape, part, parts);
    for (auto corner = walk.first(); walk.has(corner); corner = walk.after(corner)) {
      const Box<Axes> tile = walk.tile(corner);
      ASSERT_TRUE(!tile.empty() && columns.contains(tile) && walk.covered().contains(tile));
      EXPECT_TRUE(walk.meets(corner));
      EXPECT_EQ(walk.meets(walk.after(corner)), walk.has(walk.after(corner)));
      EXPECT_EQ(corner.at[Axes - 1] % shape.alignment, 0);
      bool is_seen_by_all = true;
      bool is_seen = false;
      for (const Place<Axes>& column : points_of(tile)) {
        ++visits[column];
        is_seen_by_all &= seers(column) == rows.count();
        is_seen |= seers(column) > 0;
      }
      EXPECT_TRUE(is_seen) << "a tile that no row sees";
      EXPECT_EQ(reach.needs_mask(tile), !is_seen_by_all);
      EXPECT_EQ(walk.needs_mask(corner), !is_seen_by_all || tile.count() < full_tile);
    }
  }
  for (const Place<Axes>& column : points_of(columns)) {
    EXPECT_TRUE(visits[column] == 1 || (visits[column] == 0 && seers(column) == 0));
  }
}

TEST(Walk, FollowsABandAndItsInverse) {
  for (uint64_t seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto bound = [&] { return dice.between(0, 2) == 0 ? kUnbounded : dice.between(0, 9); };
    const Band band{dice.between(0, 20), dice.between(0, 30), dice.between(-12, 12), bound(),
                    bound()};
    const auto sees = [&](const Place<1>& query, const Place<1>& key) {
      const int64_t distance = key[0] - (band.first_position + query[0]);
      return -band.left <= distance && distance <= band.right;
    };
    expect_right_walk<1>(dice, band, {dice.part_of(band.rows)}, {Range{0, band.columns}}, sees);
    expect_right_walk<1>(dice, band.inverse(), {dice.part_of(band.columns)}, {Range{0, band.rows}},
                         [&](const auto& key, const auto& query) { return sees(query, key); });
  }
}

enum class Border : uint8_t { Slide, Clip, Block };

/// One axis of an image or a video.
struct Neighbours {
  int64_t length, kernel, stride, shift;
  Border border;
  bool is_causal;

  bool sees(int64_t query, int64_t key) const {
    if (is_causal && key > query) {
      return false;
    }
    if (border == Border::Block) {
      return (query + kernel - shift) / kernel == (key + kernel - shift) / kernel;
    }
    const int64_t leader = round_down(query, stride) + (is_causal ? stride - 1 : stride / 2);
    int64_t first = std::min(leader, length - 1) - (is_causal ? kernel - 1 : kernel / 2);
    if (border == Border::Slide && !is_causal) {
      first = std::max<int64_t>(0, std::min(first, length - kernel));
    }
    return first <= key && key < first + kernel;
  }
};

/// A rule for the walk, read off the pairs.
template <int Axes>
struct Neighbourhood {
  std::array<Neighbours, Axes> axes;
  bool rows_are_keys;

  bool sees(int axis, int64_t row, int64_t column) const {
    return rows_are_keys ? axes[axis].sees(column, row) : axes[axis].sees(row, column);
  }

  Range seen_by(int axis, int64_t row) const {
    Range seen;
    for (int64_t column = 0; column < axes[axis].length; ++column) {
      seen = sees(axis, row, column) ? seen.hull({column, column + 1}) : seen;
    }
    return seen;
  }
};

template <int Axes>
void expect_right_neighbourhoods() {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    Neighbourhood<Axes> rule{{}, seed % 2 == 1};
    Box<Axes> rows;
    Box<Axes> pixels;
    for (int axis = 0; axis < Axes; ++axis) {
      const int64_t length = dice.between(1, 24 / Axes);
      const int64_t kernel = dice.between(1, 9);
      rule.axes[axis] = {length,
                         kernel,
                         dice.between(1, kernel),
                         dice.between(0, kernel - 1),
                         static_cast<Border>(dice.between(0, 2)),
                         dice.between(0, 3) == 0};
      const int64_t first = dice.between(0, length - 1);
      rows.along[axis] = {first, std::min(length, first + dice.between(1, 4))};
      pixels.along[axis] = {0, length};
    }
    expect_right_walk(dice, rule, rows, pixels, [&](const auto& row, const auto& column) {
      bool visible = true;
      for (int axis = 0; axis < Axes; ++axis) {
        visible &= rule.sees(axis, row[axis], column[axis]);
      }
      return visible;
    });
  }
}

TEST(Walk, FollowsNeighbourhoodsInBoxes) {
  expect_right_neighbourhoods<1>();
  expect_right_neighbourhoods<2>();
  expect_right_neighbourhoods<3>();
}

TEST(Grid, FindsTheRowOfEachPointOfABox) {
  std::vector<float> memory(1000);
  const Slice origin{reinterpret_cast<std::byte*>(memory.data()), DType::Float32, 10, 1};
  const Grid<3> grid{origin, {1, 100, 10}};
  const Box<3> box{{{1, 3}, {4, 7}, {2, 6}}};
  std::vector<int64_t> offsets;
  grid.for_each_run(box, [&](int64_t number, const Slice& rows, int64_t count) {
    EXPECT_EQ(number, std::ssize(offsets));
    for (int64_t row = 0; row < count; ++row) {
      offsets.push_back(rows.from(row).as<float>() - memory.data());
    }
  });
  std::vector<int64_t> expected;
  for (const auto& [frame, line, pixel] : points_of(box)) {
    expected.push_back(frame + 100 * line + 10 * pixel);
  }
  EXPECT_EQ(offsets, expected);
  grid.for_each_run({{{1, 3}, {4, 4}, {2, 6}}}, [](int64_t, const Slice&, int64_t) { FAIL(); });
}

}  // namespace
}  // namespace attnops::core
