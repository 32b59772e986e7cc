#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include "ops/grid/declarations.h"

namespace attnops::ops::grid {
namespace {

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

at::Tensor as_pixels(const Call& call, const at::Tensor& result) {
  return result.transpose(1, 2).unflatten_symint(1,
                                                 call.query.sym_sizes().slice(1, grid_axes(call)));
}

}  // namespace attnops::ops::grid
