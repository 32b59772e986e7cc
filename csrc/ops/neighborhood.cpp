#include "ops/neighborhood.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include "ops/check.h"

namespace attnops::ops {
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

/// On one axis, each (queries, keys).
struct AxisPairs {
  at::Tensor is_visible;
  at::Tensor bin;  // of any value in the table where the key is hidden
};

/// core::AxisWindow::seen_by, for sizes that may be symbolic.
AxisPairs pairs_on(const Call& call, int64_t axis) {
  const auto field = [&](AxisField name) { return field_of(call, axis, name); };
  const auto floor_of = [](const at::Tensor& x, int64_t step) { return x.div(step, "floor"); };
  const int64_t kernel = field(AxisField::Kernel);
  const int64_t stride = field(AxisField::Stride);
  const int64_t dilation = field(AxisField::Dilation);
  const bool is_causal = field(AxisField::IsCausal) != 0;
  const auto kind = static_cast<core::WindowKind>(field(AxisField::Window));
  const c10::SymInt size = call.query.sym_size(1 + axis);

  const at::Tensor pixel =
      at::arange(at::Scalar(size), call.query.options().dtype(at::kLong)).unsqueeze(1);
  const at::Tensor query = floor_of(pixel, dilation);
  const at::Tensor residue = pixel - query * dilation;
  const at::Tensor last = floor_of(-residue + at::Scalar(size - 1), dilation);
  const at::Tensor leader = floor_of(query, stride) * stride;
  at::Tensor first;
  if (kind == core::WindowKind::Block) {
    const int64_t shift = field(AxisField::Shift);
    first = floor_of(query + (kernel - shift), kernel) * kernel + (shift - kernel);
  } else if (is_causal) {
    first = (leader + (stride - 1)).minimum(last) - (kernel - 1);
  } else {
    first = (leader + stride / 2).minimum(last) - kernel / 2;
    if (kind == core::WindowKind::Slide) {
      first = first.minimum(last - (kernel - 1)).clamp_min(0);
    }
  }
  const at::Tensor key = query.mT();
  return {(residue == residue.mT())
              .logical_and(key >= first)
              .logical_and(is_causal ? key <= query : key < first + kernel),
          (key - query + (kernel - 1)).clamp(0, 2 * kernel - 2)};
}

}  // namespace

c10::SymDimVector validate_grid(const Call& call) {
  const std::string& op = call.op;
  refuse_options_of_others(call, kGrids);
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

void validate_grid_bias(const Call& call, const Shapes& shapes) {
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

Call as_masked_sequences(const Call& call) {
  const int64_t axes = grid_axes(call);
  // (P, P) and (X, X) give (P X, P X), in row-major order.
  const auto join = [](const at::Tensor& outer, const at::Tensor& inner, const auto& combine) {
    return combine(outer.unsqueeze(1).unsqueeze(3), inner.unsqueeze(1)).flatten(2).flatten(0, 1);
  };
  AxisPairs all = pairs_on(call, 0);
  for (int64_t axis = 1; axis < axes; ++axis) {
    const AxisPairs next = pairs_on(call, axis);
    const int64_t bins = 2 * field_of(call, axis, AxisField::Kernel) - 1;
    all.is_visible =
        join(all.is_visible, next.is_visible,
             [](const at::Tensor& a, const at::Tensor& b) { return a.logical_and(b); });
    if (call.relative_bias.defined()) {
      all.bin = join(all.bin, next.bin,
                     [&](const at::Tensor& a, const at::Tensor& b) { return a * bins + b; });
    }
  }

  Call flat = call;
  flat.op = call.has_lse() ? "attention_with_lse" : "attention";
  flat.neighborhood.clear();
  flat.key_mask = flat.relative_bias = at::Tensor();
  for (at::Tensor* input : {&flat.query, &flat.key, &flat.value}) {
    *input = input->flatten(1, axes).transpose(1, 2);
  }
  flat.attn_mask = all.is_visible;
  if (call.key_mask.defined()) {
    flat.attn_mask = flat.attn_mask.logical_and(call.key_mask.flatten(1).unsqueeze(1).unsqueeze(1));
  }
  if (call.relative_bias.defined()) {
    const at::Tensor table =
        call.relative_bias.to(accumulation_type(call.query.scalar_type())).flatten(1);
    const at::Tensor bias =
        table.index_select(1, all.bin.flatten()).unflatten_symint(1, all.bin.sym_sizes());
    flat.attn_mask = at::where(flat.attn_mask, bias, -std::numeric_limits<double>::infinity());
  }
  return flat;
}

}  // namespace attnops::ops
