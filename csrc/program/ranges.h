#pragma once

#include <algorithm>
#include <bit>

#include "program/graph.h"

// The range of an integer operation's result, from those of its operands.
namespace attnops::program {

using Wide = __int128;

/// All integers, if one of these would wrap.
inline Interval hull(std::initializer_list<Wide> values) {
  const auto [low, high] = std::minmax(values);
  return low < INT64_MIN || high > INT64_MAX
             ? Interval{}
             : Interval{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

inline Interval range_of(Op op, Interval first, Interval second) {
  const Wide a0 = first.low;
  const Wide a1 = first.high;
  const Wide b0 = second.low;
  const Wide b1 = second.high;
  const auto floor_of = [](Wide a, Wide b) { return a / b - (a % b < 0); };
  switch (op) {
    case Op::Add:
      return hull({a0 + b0, a1 + b1});
    case Op::Subtract:
      return hull({a0 - b1, a1 - b0});
    case Op::Multiply:
      return hull({a0 * b0, a0 * b1, a1 * b0, a1 * b1});
    case Op::Minimum:
      return hull({std::min(a0, b0), std::min(a1, b1)});
    case Op::Maximum:
      return hull({std::max(a0, b0), std::max(a1, b1)});
    case Op::Abs:
      return hull({0, std::max(-a0, a1)});
    case Op::FloorDivide:
      return b0 > 0 ? hull({floor_of(a0, b0), floor_of(a0, b1), floor_of(a1, b0), floor_of(a1, b1)})
                    : hull({a0, a1, -a0, -a1});
    case Op::Remainder:
      return hull({0, std::min<Wide>(b0 + 1, 0), std::max<Wide>(b1 - 1, 0)});
    case Op::ShiftRight:
      return b0 == b1 && b0 >= 0 && b0 < 64 ? hull({a0 >> b0, a1 >> b0}) : hull({a0, a1, 0});
    case Op::And:
    case Op::Or:
    case Op::Xor: {
      if (op == Op::And && (a0 >= 0 || b0 >= 0)) {
        return hull({0, std::min(a0 >= 0 ? a1 : b1, b0 >= 0 ? b1 : a1)});
      }
      const auto largest = static_cast<uint64_t>(std::max({a1, b1, ~a0, ~b0}));
      const Wide limit = Wide{1} << std::bit_width(largest);
      return hull({std::min(a0, b0) < 0 ? -limit : 0, limit - 1});
    }
    default:
      return {};
  }
}

}  // namespace attnops::program
