#include <ATen/core/ivalue.h>

#include "ops/common/argument_checks.h"
#include "ops/grid/declarations.h"

namespace attnops::ops::grid {
namespace {

void check_window(const Call& call, int64_t axis) {
  const auto field = [&](AxisField name) { return field_of(call, axis, name); };
  const auto within = [&](std::string_view name, AxisField which, int64_t low, int64_t high) {
    ATTNOPS_CHECK(call.op, low <= field(which) && field(which) <= high,
                  "{}[{}] must be from {} to {}, got {}", name, axis, low, high, field(which));
  };
  within("window", AxisField::Window, 0, std::ssize(kWindowNames) - 1);
  within("kernel_size", AxisField::Kernel, 1, core::kMaxKernelSize);
  within("stride", AxisField::Stride, 1, field(AxisField::Kernel));
  within("dilation", AxisField::Dilation, 1, core::kMaxKernelSize);
  within("shift", AxisField::Shift, 0, field(AxisField::Kernel) - 1);
  const std::string_view window = kWindowNames.at(field(AxisField::Window));
  ATTNOPS_CHECK(call.op, window != "block" || field(AxisField::Stride) == 1,
                R"(stride[{}] must be 1 with window "block", got {})", axis,
                field(AxisField::Stride));
  ATTNOPS_CHECK(call.op, window == "block" || field(AxisField::Shift) == 0,
                R"(shift[{}] must be 0 with window "{}", got {})", axis, window,
                field(AxisField::Shift));
}

}  // namespace

void Arguments::lower() {
  const auto* const kind = std::ranges::find(kWindowNames, window);
  ATTNOPS_CHECK(call.op, kind != kWindowNames.end(),
                R"(window must be "slide", "clip" or "block", got "{}")", window);
  const size_t axes = kernel_size.size();
  for (size_t axis = 0; axis < axes; ++axis) {
    const auto entry = [&](std::string_view name, const auto& list, int64_t usual) {
      ATTNOPS_CHECK(call.op, !list || list->size() == axes,
                    "{} must have as many entries as kernel_size, {}, got {}", name, axes,
                    text(c10::IValue(list)));
      return list ? static_cast<int64_t>((*list)[axis]) : usual;
    };
    call.neighborhood.insert(
        call.neighborhood.end(),
        {kernel_size[axis], entry("stride", stride, 1), entry("dilation", dilation, 1),
         entry("shift", shift, 0), entry("is_causal", is_causal, 0), kind - kWindowNames.begin()});
  }
}

c10::SymDimVector validate(const Call& call) {
  const std::string& op = call.op;
  refuse_options_of_others(op, call, takes);
  const int64_t axes = grid_axes(call);
  ATTNOPS_CHECK(op,
                1 <= axes && axes <= core::kGridAxes && call.neighborhood.size() % kAxisFields == 0,
                "kernel_size must have 1 to {} entries, got {}", core::kGridAxes, axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    check_window(call, axis);
  }
  ATTNOPS_CHECK(op, call.query.dim() == axes + 3,
                "query must have {} axes: the batch, {} as in kernel_size, heads and depth, got {}",
                axes + 3, axes, shape_text(call.query));
  const c10::SymIntArrayRef grid = call.query.sym_sizes().slice(0, axes + 1);
  const auto check_axes = [&](std::string_view name, const at::Tensor& input) {
    ATTNOPS_CHECK(
        op,
        input.dim() == axes + 3 && holds_equal_sizes(input.sym_sizes().slice(0, axes + 1), grid),
        "{} must have query's batch and grid, {}, and then heads and depth, got {}", name,
        text(grid), shape_text(input));
  };
  check_axes("key", call.key);
  check_axes("value", call.value);
  ATTNOPS_CHECK(op, !call.key_mask.defined() || holds_equal_sizes(call.key_mask.sym_sizes(), grid),
                "key_mask must have shape {}, got {}", text(grid), shape_text(call.key_mask));
  // Limits on symbolic sizes are left to the real call.
  double pixels = 1;
  for (const c10::SymInt& size : grid.slice(1)) {
    pixels *= static_cast<double>(size.maybe_as_int().value_or(0));
  }
  ATTNOPS_CHECK(
      op, pixels <= core::kMaxAxisSize && grid[0].maybe_as_int().value_or(0) <= core::kMaxAxisSize,
      "query must have at most {} samples, and as many pixels in each, got {}", core::kMaxAxisSize,
      shape_text(call.query));
  return c10::SymDimVector(grid);
}

void validate_bias(const Call& call, const sequence::Shapes& shapes) {
  const at::Tensor& bias = call.relative_bias;
  c10::SymDimVector bins;
  for (int64_t axis = 0; axis < grid_axes(call); ++axis) {
    bins.emplace_back(2 * field_of(call, axis, AxisField::Kernel) - 1);
  }
  ATTNOPS_CHECK(call.op,
                bias.dim() > 0 && broadcasts_to(bias.sym_size(0), shapes.heads) &&
                    holds_equal_sizes(bias.sym_sizes().slice(1), bins),
                "relative_bias must have shape [{} or 1, {}, got {}", text(shapes.heads),
                text(c10::SymIntArrayRef(bins)).substr(1), shape_text(bias));
}

}  // namespace attnops::ops::grid
