#pragma once

#include "ops/sequence/declarations.h"

// Attention on a grid of pixels. Exported programs hold it as a call of _attention, so it has no
// pure operators of its own. The sequence family's functions turn to these for what differs.
namespace attnops::ops::grid {

using sequence::Call;

// clang-format off
#define ATTNOPS_GRID_ARGUMENTS(ROW) \
  ROW(std::vector<int64_t>,                kernel_size, {},      Scalar) \
  ROW(std::string,                         window,      "slide", Scalar) \
  ROW(std::optional<std::vector<int64_t>>, stride,      {},      Scalar) \
  ROW(std::optional<std::vector<int64_t>>, dilation,    {},      Scalar) \
  ROW(std::optional<std::vector<int64_t>>, shift,       {},      Scalar) \
  ROW(std::optional<std::vector<bool>>,    is_causal,   {},      Scalar)
// clang-format on

/// Of the public operators.
struct Arguments {
  Call call;
  ATTNOPS_RECORD(Arguments, ATTNOPS_GRID_ARGUMENTS)

  /// Puts the windows in call.neighborhood.
  void lower();
};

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

/// Whether a call on a grid may set this field of Call.
bool takes(std::string_view name);

/// Checks the windows, the inputs' axes and key_mask. Returns (B, X1, ..., Xn).
c10::SymDimVector validate(const Call& call);
void validate_bias(const Call& call, const sequence::Shapes& shapes);

/// Of a validated call with real sizes.
core::Neighborhood neighborhood_of(const Call& call);

/// The same call as attention between all the pixels, (B, H, pixels, D), under a dense mask.
Call as_masked_sequences(const Call& call);
/// A result of that call, back on the grid.
at::Tensor as_pixels(const Call& call, const at::Tensor& result);

}  // namespace attnops::ops::grid
