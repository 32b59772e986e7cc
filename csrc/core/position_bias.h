#pragma once

#include "core/range.h"

// Position biases, as functions of distance = key index - query position.
namespace attnops::core {

template <class Integer>
ATTNOPS_HOST_DEVICE Integer relative_bin(Integer distance, Integer radius) {
  const Integer not_above = distance > radius ? radius : distance;
  return (not_above < -radius ? -radius : not_above) + radius;
}

/// Those of `keys` whose bins are consecutive. Earlier keys take the first bin, later the last.
ATTNOPS_HOST_DEVICE Range unclamped_keys(Range keys, int64_t position, int64_t radius) {
  return Range{position - radius, position + radius + 1}.within(keys);
}

/// T is a scalar or a vector.
template <class T>
ATTNOPS_HOST_DEVICE T alibi_bias(T slope, T distance) {
  return slope * (distance < 0 ? distance : -distance);
}

}  // namespace attnops::core
