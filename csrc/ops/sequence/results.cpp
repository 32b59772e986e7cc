// The shapes of the results and the gradients, for real and for symbolic sizes alike. On a grid
// they are contiguous, so that the CUDA kernels can find a row by its pixel's number.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "ops/common/argument_checks.h"
#include "ops/common/views.h"
#include "ops/sequence/declarations.h"

namespace attnops::ops::sequence {
namespace {

void check_saved(const Backward& backward, const Shapes& shapes) {
  const Call& call = backward.call;
  const at::ScalarType dtype = call.query.scalar_type();
  const c10::SymDimVector out = out_sizes(call, shapes);
  const c10::SymDimVector softmax = shapes.sizes(shapes.heads, shapes.queries, 2);
  check_like(call.op, "out", backward.out, out, dtype, call.query.device());
  check_like(call.op, "out_gradient", backward.out_gradient, out, dtype, call.query.device());
  check_like(call.op, "softmax", backward.softmax, softmax, accumulation_type(dtype),
             call.query.device());
  if (backward.lse_gradient.defined()) {
    check_like(call.op, "lse_gradient", backward.lse_gradient, {softmax.data(), softmax.size() - 1},
               accumulation_type(dtype), call.query.device());
  }
}

/// From a head per group to the input's heads. Autograd itself sums over broadcast axes, a single
/// head among them, and casts to the input's dtype.
at::Tensor fold_groups(const at::Tensor& gradient, const at::Tensor& input, int64_t head_axis) {
  if (!gradient.defined() || input.dim() < 3) {
    return gradient;
  }
  const c10::SymInt heads = input.sym_size(head_axis);
  const c10::SymInt groups = gradient.sym_size(head_axis);
  if (is_known_equal(heads, 1) || is_known_equal(heads, groups)) {
    return gradient;
  }
  return gradient.unflatten_symint(head_axis, {heads, groups / heads}).sum(head_axis);
}

}  // namespace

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

Results Family::allocate_results(const Call& call, const Shapes& shapes, bool keeps_all) {
  const c10::SymDimVector sizes = out_sizes(call, shapes);
  Results results;
  results.out = call.is_weights() || shapes.on_grid ? at::empty_symint(sizes, call.query.options())
                                                    : empty_laid_out_like(call.query, sizes);
  if (keeps_all || call.has_lse()) {
    const at::TensorOptions sums =
        call.query.options().dtype(accumulation_type(call.query.scalar_type()));
    const c10::SymDimVector softmax = shapes.sizes(shapes.heads, shapes.queries, 2);
    results.lse = call.has_lse() ? at::empty_symint({softmax.data(), softmax.size() - 1}, sums)
                                 : at::empty({0}, sums);
    results.softmax = at::empty_symint(softmax, sums);
  }
  return results;
}

Tensors Family::allocate_gradients(const Backward& backward, const Shapes& shapes) {
  check_saved(backward, shapes);
  const Call& call = backward.call;
  Tensors gradients(kInputs<Call>.size());
  for (size_t n = 0; n < gradients.size(); ++n) {
    if (!backward.wanted.at(n)) {
      continue;
    }
    const TensorMember field = kInputs<Call>[n];
    const at::Tensor& input = call.*field;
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

void Family::fill_absent_gradients(Backward& backward) {
  if (!backward.out_gradient.defined()) {
    backward.out_gradient = backward.out.new_zeros({}).expand_symint(backward.out.sym_sizes());
  }
}

void Family::fit_gradients(const Call& call, Tensors& gradients) {
  for (const TensorMember input : {&Call::key, &Call::value}) {
    at::Tensor& gradient = gradients[gradient_index(input)];
    gradient = fold_groups(gradient, call.*input, call.head_axis());
  }
}

void Family::spread_input(const Call& call, at::Tensor& input, const at::Tensor& gradient) {
  const int64_t head_axis = call.head_axis();
  if (input.dim() >= 3 && !is_known_equal(input.sym_size(head_axis), 1) &&
      !is_known_equal(input.sym_size(head_axis), gradient.sym_size(head_axis))) {
    input = input.repeat_interleave_symint(gradient.sym_size(head_axis) / input.sym_size(head_axis),
                                           head_axis);
  }
  input = input.expand_symint(gradient.sym_sizes());
}

}  // namespace attnops::ops::sequence
