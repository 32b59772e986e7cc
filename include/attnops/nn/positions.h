#pragma once

#include <torch/arg.h>

#include <cstdint>

namespace attnops::nn {

/// Vectors that are added to the inputs: see PositionEmbedding.
enum class AbsolutePositions : uint8_t { kNone, kSinusoidal, kLearned };

/// How the distance from a query to a key enters their score.
enum class RelativePositions : uint8_t {
  kNone,
  /// Turns elements d and d + D/2 of each query and key by position / rotary_base^(2d / D).
  kRotary,
  /// A learned bias for each head and each distance up to max_distance either way.
  kClipped,
  /// T5's learned bias: near distances have a bucket each, and far ones share ever wider buckets.
  kBuckets,
  /// A fixed penalty on distance, with a slope for each head.
  kAlibi,
};

struct RelativePositionOptions {
  /// Implicit, so that `.positions(RelativePositions::kRotary)` reads well.
  RelativePositionOptions(RelativePositions kind = RelativePositions::kNone) : kind_(kind) {}

  TORCH_ARG(RelativePositions, kind);
  /// kRotary.
  TORCH_ARG(double, rotary_base) = 10000.0;
  /// kRotary, with Llama 3's scaling for a longer context. A pair that turns fewer than
  /// rotary_low_turns times within rotary_context positions is slowed by rotary_factor. One that
  /// turns more than rotary_high_turns times is not, and those between are blended.
  TORCH_ARG(double, rotary_factor) = 1.0;
  TORCH_ARG(double, rotary_low_turns) = 1.0;
  TORCH_ARG(double, rotary_high_turns) = 4.0;
  TORCH_ARG(int64_t, rotary_context) = 8192;
  /// kClipped and kBuckets: greater distances get the bias of this one.
  TORCH_ARG(int64_t, max_distance) = 128;
  /// kBuckets.
  TORCH_ARG(int64_t, num_buckets) = 32;
  /// kBuckets: whether half of the buckets go to later keys. Decoders turn it off.
  TORCH_ARG(bool, bidirectional) = true;
  /// kClipped and kBuckets: the layers of a stack share one table, as T5's do.
  TORCH_ARG(bool, shared) = false;

 public:
  bool operator==(const RelativePositionOptions&) const = default;
};

}  // namespace attnops::nn
