#include "nn/layers/positions.h"

#include <ATen/Functions.h>
#include <ATen/TensorOperators.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "torch_internals/tracing.h"

namespace attnops::nn::detail {

at::Tensor position_angles(const at::Tensor& positions, int64_t width, double base) {
  const at::TensorOptions wide = positions.options().dtype(at::kDouble);
  return positions.unsqueeze(-1) * at::pow(base, at::arange(0, width, 2, wide) / -width);
}

at::Tensor rotary_angles(const at::Tensor& positions, int64_t width,
                         const RelativePositionOptions& options) {
  at::Tensor angles = position_angles(positions, width, options.rotary_base());
  if (options.rotary_factor() == 1) {
    return angles;
  }
  const at::Tensor turns =
      position_angles(positions.new_full({}, options.rotary_context(), at::kLong), width,
                      options.rotary_base()) /
      (2 * std::numbers::pi);
  const double low = options.rotary_low_turns();
  const at::Tensor kept = ((turns - low) / (options.rotary_high_turns() - low)).clamp(0, 1);
  return angles * (kept + (1 - kept) / options.rotary_factor());
}

at::Tensor sinusoids(const at::Tensor& positions, int64_t width) {
  const at::Tensor angles = position_angles(positions, width, kSinusoidBase);
  return at::stack({angles.sin(), angles.cos()}, 2).flatten(1).narrow(1, 0, width);
}

at::Tensor rotate_by_position(const at::Tensor& heads, const at::Tensor& positions,
                              const RelativePositionOptions& options) {
  const at::Tensor angles = rotary_angles(positions, heads.size(-1), options).unsqueeze(-2);
  const at::Tensor cos = angles.cos().to(heads.scalar_type());
  const at::Tensor sin = angles.sin().to(heads.scalar_type());
  const auto halves = heads.chunk(2, -1);
  return at::cat({halves[0] * cos - halves[1] * sin, halves[0] * sin + halves[1] * cos}, -1);
}

at::Tensor packed_positions(const at::Tensor& cumulative_lengths, const at::Tensor& tokens) {
  const at::Tensor starts = cumulative_lengths.to(at::kLong).contiguous();
  const at::Tensor indices = torch_internals::indices_along(tokens, 0);
  const at::Tensor sequences =
      at::searchsorted(starts, indices, /*out_int32=*/false, /*right=*/true) - 1;
  return indices - starts.index_select(0, sequences.clamp_min(0));
}

at::Tensor distance_buckets(const RelativePositionOptions& options) {
  const int64_t reach = options.max_distance();
  const int64_t per_side = options.num_buckets() / (options.bidirectional() ? 2 : 1);
  const int64_t exact = per_side / 2;
  const auto log_ratio = [&](int64_t distance) {
    return std::log(static_cast<double>(distance) / static_cast<double>(exact));
  };
  // Distances such as 16 and 64 lie exactly on a bucket's lower edge, and must not round below it.
  constexpr double kEdge = 1e-9;
  const auto bucket_of = [&](int64_t distance) {
    if (distance < exact) {
      return distance;
    }
    const double steps = log_ratio(distance) / log_ratio(reach) * (per_side - exact);
    return std::min(exact + static_cast<int64_t>(steps + kEdge), per_side - 1);
  };
  std::vector<int64_t> buckets;
  for (int64_t distance = -reach; distance <= reach; ++distance) {
    if (distance <= 0) {
      buckets.push_back(bucket_of(-distance));
    } else {
      buckets.push_back(options.bidirectional() ? per_side + bucket_of(distance) : 0);
    }
  }
  return at::tensor(buckets, at::kLong);
}

at::Tensor alibi_slopes(int64_t num_heads) {
  const auto whole = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(num_heads)));
  const at::Tensor steps = at::cat(
      {at::arange(whole, at::kDouble) + 1, at::arange(num_heads - whole, at::kDouble) + 0.5});
  return at::exp2(steps * -8 / whole);
}

}  // namespace attnops::nn::detail
