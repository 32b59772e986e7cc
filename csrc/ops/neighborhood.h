#pragma once

#include "ops/validate.h"

// What is particular to a call on a grid of pixels.
namespace attnops::ops {

/// Call::neighborhood has these for each axis in turn. Exported programs hold that list.
enum class AxisField : uint8_t { Kernel, Stride, Dilation, Shift, IsCausal, Window };
constexpr size_t kAxisFields = 6;

constexpr std::array<std::string_view, 3> kWindowNames = {"slide", "clip", "block"};

inline int64_t grid_axes(const Call& call) {
  return static_cast<int64_t>(call.neighborhood.size() / kAxisFields);
}

inline int64_t field_of(const Call& call, int64_t axis, AxisField field) {
  return call.neighborhood.at(axis * kAxisFields + static_cast<size_t>(field));
}

/// Checks the windows, the inputs' axes and key_mask. Returns (B, X1, ..., Xn).
c10::SymDimVector validate_grid(const Call& call);

void validate_grid_bias(const Call& call, const Shapes& shapes);

/// Of a validated call with real sizes.
core::Neighborhood neighborhood_of(const Call& call);

/// The same call as attention between all the pixels, (B, H, pixels, D), under a dense mask.
Call as_masked_sequences(const Call& call);

}  // namespace attnops::ops
