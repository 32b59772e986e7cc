#pragma once

#include <cmath>

#include "core/host_device.h"

namespace attnops::core {

/// A row's softmax over the keys seen so far: weight = exp(logit - shift()) / sum.
///
/// The two numbers are saved apart because max + log(sum) rounds to max when the logits are huge,
/// and weights rebuilt from that would each be 1.
template <class T>
struct SoftmaxState {
  T max = -INFINITY;
  T sum = 0;

  /// A row that has seen no key subtracts 0, since -inf - -inf is NaN.
  ATTNOPS_HOST_DEVICE T shift() const { return max == -INFINITY ? T{0} : max; }
  ATTNOPS_HOST_DEVICE T inverse_sum() const { return sum == 0 ? T{0} : 1 / sum; }
  ATTNOPS_HOST_DEVICE T lse() const { return shift() + std::log(sum); }

  /// What turns this state's sums into terms of `whole`, which includes it.
  ATTNOPS_HOST_DEVICE T factor_to(const SoftmaxState& whole) const {
    return std::exp(max - whole.shift());
  }

  ATTNOPS_HOST_DEVICE SoftmaxState merged(const SoftmaxState& other) const {
    SoftmaxState whole{max > other.max ? max : other.max, 0};
    whole.sum = sum * factor_to(whole) + other.sum * other.factor_to(whole);
    return whole;
  }
};

}  // namespace attnops::core
