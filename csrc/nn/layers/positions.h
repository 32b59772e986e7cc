#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "attnops/nn/positions.h"

namespace attnops::nn::detail {

constexpr double kSinusoidBase = 10000.0;

/// positions (...) -> (..., ceil(width / 2)): position / base^(2i / width). In float64, since
/// float32 is off by a thousandth of a radian at position 10,000.
at::Tensor position_angles(const at::Tensor& positions, int64_t width, double base);

/// The same for heads of that width, with the options' base and scaling.
at::Tensor rotary_angles(const at::Tensor& positions, int64_t width,
                         const RelativePositionOptions& options);

/// positions (L) -> (L, width), float64: the sine and then the cosine of each angle.
at::Tensor sinusoids(const at::Tensor& positions, int64_t width);

/// heads (..., H, D), with elements d and d + D/2 turned by their angle. positions is (...).
at::Tensor rotate_by_position(const at::Tensor& heads, const at::Tensor& positions,
                              const RelativePositionOptions& options);

/// For each row of `tokens`, its position in its own sequence.
at::Tensor packed_positions(const at::Tensor& cumulative_lengths, const at::Tensor& tokens);

/// (2 * max_distance + 1), int64: T5's bucket for each key-minus-query distance from -max_distance.
at::Tensor distance_buckets(const RelativePositionOptions& options);

/// (num_heads), float64: 2^(-8h / n) for h = 1 to n, where n is the greatest power of two within
/// num_heads; then, for the other heads, the slopes that fall between those.
at::Tensor alibi_slopes(int64_t num_heads);

}  // namespace attnops::nn::detail
