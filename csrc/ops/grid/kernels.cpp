#include "ops/grid/declarations.h"

namespace attnops::ops::grid {

core::Neighborhood neighborhood_of(const Call& call) {
  core::Neighborhood neighborhood;
  neighborhood.is_set = true;
  const int64_t axes = grid_axes(call);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const auto field = [&](AxisField name) {
      return static_cast<int32_t>(field_of(call, axis, name));
    };
    neighborhood.axes[core::kGridAxes - axes + axis] = {
        static_cast<int32_t>(call.query.size(1 + axis)),
        field(AxisField::Kernel),
        field(AxisField::Stride),
        field(AxisField::Dilation),
        field(AxisField::Shift),
        field(AxisField::IsCausal) != 0,
        static_cast<core::WindowKind>(field(AxisField::Window))};
  }
  return neighborhood;
}

}  // namespace attnops::ops::grid
