#include "ops/outputs.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "ops/symbolic.h"

namespace attnops::ops {
namespace {

/// Where the strides depend on data, N * D counts as more than D, as it is unless N is 1.
bool is_smaller(const c10::SymInt& stride, const c10::SymInt& other) {
  return TORCH_GUARD_OR_FALSE(stride.sym_lt(other)) ||
         (!TORCH_GUARD_OR_FALSE(stride.sym_ge(other)) && is_known_equal(other % stride, 0));
}

}  // namespace

at::Tensor empty_laid_out_like(const at::Tensor& model, c10::SymIntArrayRef sizes) {
  const int64_t rank = std::ssize(sizes);
  // Axes that the model lacks or broadcasts say nothing about its layout, and keep their places.
  c10::DimVector places;
  for (int64_t axis = rank - model.dim(); axis < rank - 1; ++axis) {
    if (!is_known_equal(model.sym_size(axis - rank), 1) &&
        !is_known_equal(model.sym_stride(axis - rank), 0)) {
      places.push_back(axis);
    }
  }
  c10::DimVector outermost_first(rank);
  std::iota(outermost_first.begin(), outermost_first.end(), 0);
  const auto stride_at = [&](int64_t place) {
    return model.sym_stride(outermost_first[place] - rank);
  };
  // An insertion sort: for the usual layouts it asks only what symbolic sizes can answer unguarded.
  for (size_t n = 1; n < places.size(); ++n) {
    for (size_t m = n; m > 0 && is_smaller(stride_at(places[m - 1]), stride_at(places[m])); --m) {
      std::swap(outermost_first[places[m - 1]], outermost_first[places[m]]);
    }
  }
  c10::SymDimVector strides(rank);
  c10::SymInt stride = 1;
  for (int64_t place = rank - 1; place >= 0; --place) {
    strides[outermost_first[place]] = stride;
    stride *= sizes[outermost_first[place]].max(1);
  }
  return at::empty_strided_symint(sizes, strides, model.options());
}

c10::SymDimVector out_sizes(const Call& call, const Shapes& shapes) {
  c10::SymDimVector sizes = shapes.sizes(shapes.heads, shapes.queries,
                                         call.is_weights() ? shapes.keys : shapes.value_depth);
  if (call.average_heads) {
    sizes.erase(sizes.end() - 3);
  }
  return sizes;
}

c10::SymDimVector gradient_sizes(const Call& call, const Shapes& shapes, TensorMember input) {
  if (input == &Call::query) {
    return shapes.sizes(shapes.heads, shapes.queries, shapes.depth);
  }
  if (input == &Call::key || input == &Call::value) {
    return shapes.sizes(shapes.groups, shapes.keys, (call.*input).sym_size(-1));
  }
  return c10::SymDimVector((call.*input).sym_sizes());
}

ForwardOutputs allocate_outputs(const Call& call, const Shapes& shapes, bool keeps_all) {
  const c10::SymDimVector sizes = out_sizes(call, shapes);
  ForwardOutputs outputs;
  outputs.out = call.is_weights() || shapes.on_grid ? at::empty_symint(sizes, call.query.options())
                                                    : empty_laid_out_like(call.query, sizes);
  if (keeps_all || call.has_lse()) {
    const at::TensorOptions sums =
        call.query.options().dtype(accumulation_type(call.query.scalar_type()));
    const c10::SymDimVector softmax = shapes.sizes(shapes.heads, shapes.queries, 2);
    outputs.lse = call.has_lse() ? at::empty_symint({softmax.data(), softmax.size() - 1}, sums)
                                 : at::empty({0}, sums);
    outputs.softmax = at::empty_symint(softmax, sums);
  }
  return outputs;
}

InputGradients allocate_gradients(const Call& call, const Shapes& shapes,
                                  const WantedGradients& wanted) {
  InputGradients gradients;
  for (size_t n = 0; n < wanted.size(); ++n) {
    const auto field = kDifferentiable[n];
    const at::Tensor& input = call.*field;
    if (!wanted[n] || !input.defined()) {
      continue;
    }
    if (field == &Call::query || field == &Call::key || field == &Call::value) {
      const c10::SymDimVector sizes = gradient_sizes(call, shapes, field);
      gradients[n] = shapes.on_grid ? at::empty_symint(sizes, input.options())
                                    : empty_laid_out_like(input, sizes);
    } else {
      const at::ScalarType dtype =
          field == &Call::attn_mask ? accumulation_type(call.query.scalar_type()) : at::kDouble;
      gradients[n] = at::zeros_symint(input.sym_sizes(), input.options().dtype(dtype));
    }
  }
  return gradients;
}

}  // namespace attnops::ops
