#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>

#include "cpu/paths.h"
#include "ops/common/argument_checks.h"
#include "ops/common/cuda/call.h"
#include "ops/common/views.h"
#include "ops/merge/declarations.h"

namespace attnops::ops::merge {
namespace {

using at::Tensor;

class BoundMerge {
 public:
  BoundMerge(at::TensorList outputs, at::TensorList lses)
      : view_(outputs[0].sizes().slice(0, std::max<int64_t>(0, outputs[0].dim() - 3)), false),
        parts_(bind_all(outputs, lses)),
        problem{.batch_shape = view_.batch_shape(),
                .batches = view_.batches(),
                .heads = outputs[0].dim() >= 3 ? outputs[0].size(-3) : 1,
                .queries = outputs[0].size(-2),
                .value_depth = outputs[0].size(-1),
                .part_count = std::ssize(parts_),
                .parts = parts_.data()} {}

  core::Attended bind(const Tensor& out, const Tensor& lse) const {
    return {view_(out), view_(lse.unsqueeze(-1))};
  }

  std::vector<core::Attended> bind_all(at::TensorList outputs, at::TensorList lses) const {
    std::vector<core::Attended> parts;
    parts.reserve(outputs.size());
    for (size_t n = 0; n < outputs.size(); ++n) {
      parts.push_back(bind(outputs[n], lses[n]));
    }
    return parts;
  }

 private:
  ViewMaker view_;
  std::vector<core::Attended> parts_;

 public:
  const core::MergeProblem problem;
};

Tensor empty_out(const Tensor& model) {
  return empty_laid_out_like(model, model.sym_sizes());
}

Tensor empty_lse(const Tensor& model) {
  return at::empty_symint(model.sym_sizes(), model.options());
}

}  // namespace

Results Family::allocate_results(const Call& call, const Shapes&, bool /*keeps_all*/) {
  return {empty_out(call.outputs[0]), empty_lse(call.lses[0])};
}

Tensors Family::allocate_gradients(const Backward& backward, const Shapes&) {
  const Call& call = backward.call;
  const auto check = [&](std::string_view name, const Tensor& gradient, const Tensor& model) {
    check_like(call.name(), name, gradient, model.sym_sizes(), model.scalar_type(), model.device());
  };
  check("out_gradient", backward.out_gradient, call.outputs[0]);
  check("lse_gradient", backward.lse_gradient, call.lses[0]);
  Tensors gradients;
  std::ranges::transform(call.outputs, std::back_inserter(gradients), empty_out);
  std::ranges::transform(call.lses, std::back_inserter(gradients), empty_lse);
  return gradients;
}

void Family::fill_absent_gradients(Backward& backward) {
  if (!backward.out_gradient.defined()) {
    backward.out_gradient = at::zeros_like(backward.call.outputs[0]);
  }
  if (!backward.lse_gradient.defined()) {
    backward.lse_gradient = at::zeros_like(backward.call.lses[0]);
  }
}

void Family::run_forward(const Call& call, const Shapes&, const Results& results, CudaCall* gpu) {
  if (results.lse.numel() > 0) {
    const BoundMerge bound(call.outputs, call.lses);
    const core::Attended result = bound.bind(results.out, results.lse);
    gpu ? gpu->kernels.merge(*gpu, bound.problem, result)
        : cpu::current_path().kernels->merge(bound.problem, result);
  }
}

void Family::run_backward(const Backward& backward, const Shapes&, Tensors& gradients,
                          CudaCall* gpu) {
  const Call& call = backward.call;
  if (call.lses[0].numel() > 0) {
    const BoundMerge bound(call.outputs, call.lses);
    const at::TensorList all(gradients);
    const core::Attended given = bound.bind(backward.out_gradient, backward.lse_gradient);
    const std::vector<core::Attended> parts =
        bound.bind_all(all.slice(0, call.outputs.size()), all.slice(call.outputs.size()));
    gpu ? gpu->kernels.merge_backward(*gpu, bound.problem, given, parts.data())
        : cpu::current_path().kernels->merge_backward(bound.problem, given, parts.data());
  }
}

}  // namespace attnops::ops::merge
