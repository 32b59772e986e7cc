// merge_attention's device kernels, autograd and vmap.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include "attnops/attention.h"
#include "cpu/paths.h"
#include "ops/binding.h"
#include "ops/check.h"
#include "ops/cuda_call.h"
#include "ops/formulas.h"
#include "ops/placeholders.h"
#include "ops/private_ops.h"
#include "ops/recording.h"
#include "ops/samples.h"

namespace attnops::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

constexpr std::string_view kOp = "merge_attention";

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
    check_has_elements(kOp, "each output", out);
    check_has_elements(kOp, "each lse", lse);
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

std::tuple<Tensor, Tensor> merge_forward(at::TensorList outputs, at::TensorList lses) {
  validate_merge(outputs, lses);
  const Tensor out = empty_out(outputs[0]);
  const Tensor lse = empty_lse(lses[0]);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(out);
  if ((gpu || has_cpu_data(kOp, "outputs", out)) && lse.numel() > 0) {
    const BoundMerge bound(outputs, lses);
    const core::Attended result = bound.bind(out, lse);
    gpu ? gpu->kernels.merge(*gpu, bound.problem, result)
        : cpu::current_path().kernels->merge(bound.problem, result);
  }
  return {out, lse};
}

/// The gradients of the outputs, then those of the lses.
Tensors merge_backward(at::TensorList outputs, at::TensorList lses, const Tensor& out_gradient,
                       const Tensor& lse_gradient) {
  validate_merge(outputs, lses);
  const auto check = [](std::string_view name, const Tensor& gradient, const Tensor& model) {
    check_like(kOp, name, gradient, model.sym_sizes(), model.scalar_type(), model.device());
  };
  check("out_gradient", out_gradient, outputs[0]);
  check("lse_gradient", lse_gradient, lses[0]);
  Tensors gradients;
  std::ranges::transform(outputs, std::back_inserter(gradients), empty_out);
  std::ranges::transform(lses, std::back_inserter(gradients), empty_lse);
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(outputs[0]);
  if ((gpu || has_cpu_data(kOp, "outputs", outputs[0])) && lses[0].numel() > 0) {
    const BoundMerge bound(outputs, lses);
    const at::TensorList all(gradients);
    const core::Attended given = bound.bind(out_gradient, lse_gradient);
    const std::vector<core::Attended> parts =
        bound.bind_all(all.slice(0, outputs.size()), all.slice(outputs.size()));
    gpu ? gpu->kernels.merge_backward(*gpu, bound.problem, given, parts.data())
        : cpu::current_path().kernels->merge_backward(bound.problem, given, parts.data());
  }
  return gradients;
}

Tensors call_merge_backward(at::TensorList outputs, at::TensorList lses, const Tensor& out_gradient,
                            const Tensor& lse_gradient) {
  static const auto op =
      find_operator("attnops::_merge_attention_backward").typed<decltype(merge_backward)>();
  return op.call(outputs, lses, out_gradient, lse_gradient);
}

struct MergeBackward : BackwardRule {
  static Tensors backward(AutogradContext* context, const Tensors& given) {
    const Tensors parts = context->get_saved_variables();
    if (at::GradMode::is_enabled() || needs_formula(parts, given)) {
      return pull_back(merge_formula, parts, wanted_inputs(context, parts), given);
    }
    const auto outputs = at::TensorList(parts).slice(0, parts.size() / 2);
    const auto lses = at::TensorList(parts).slice(parts.size() / 2);
    return call_merge_backward(outputs, lses,
                               given[0].defined() ? given[0] : at::zeros_like(outputs[0]),
                               given[1].defined() ? given[1] : at::zeros_like(lses[0]));
  }
};

std::tuple<Tensor, Tensor> merge_autograd(at::TensorList outputs, at::TensorList lses) {
  Tensors parts = outputs.vec();
  parts.insert(parts.end(), lses.begin(), lses.end());
  const Tracking tracking = tracking_of(parts);
  Tensors results(2);
  if (tracking == Tracking::Forward) {
    validate_merge(outputs, lses);
    results = merge_formula(parts);
  } else {
    const at::AutoDispatchBelowADInplaceOrView guard;
    std::tie(results[0], results[1]) = merge_attention(outputs, lses);
  }
  if (tracking == Tracking::Backward) {
    record<MergeBackward>(parts, results,
                          [&](AutogradContext* context) { context->save_for_backward(parts); });
  }
  return {results[0], results[1]};
}

/// Under vmap, the samples become one more batch axis.
std::tuple<Tensor, Tensor> merge_samples(at::TensorList outputs, at::TensorList lses) {
  validate_merge(outputs, lses);
  const Samples samples;
  if (!samples.any_varies(outputs) && !samples.any_varies(lses)) {
    return merge_attention(outputs, lses);
  }
  const auto [out, lse] = merge_attention(samples.in_front(outputs), samples.in_front(lses));
  return {samples.from_front(out), samples.from_front(lse)};
}

Tensors merge_samples_backward(at::TensorList outputs, at::TensorList lses,
                               const Tensor& out_gradient, const Tensor& lse_gradient) {
  const Samples samples;
  if (!samples.any_varies(outputs) && !samples.any_varies(lses) &&
      !samples.any_varies({out_gradient, lse_gradient})) {
    return call_merge_backward(outputs, lses, out_gradient, lse_gradient);
  }
  Tensors gradients =
      call_merge_backward(samples.in_front(outputs), samples.in_front(lses),
                          samples.in_front(out_gradient), samples.in_front(lse_gradient));
  for (Tensor& gradient : gradients) {
    gradient = samples.from_front(gradient);
  }
  return gradients;
}

void register_kernels(torch::Library& library) {
  library.impl("merge_attention", &merge_forward);
  library.impl("_merge_attention_backward", &merge_backward);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  library.def(
      "_merge_attention_backward(Tensor[] outputs, Tensor[] lses, Tensor out_gradient, "
      "Tensor lse_gradient) -> Tensor[]",
      {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(attnops, CompositeExplicitAutograd, library) {
  register_kernels(library);
}

TORCH_LIBRARY_IMPL(attnops, Meta, library) {
  register_kernels(library);
}

TORCH_LIBRARY_IMPL(attnops, FuncTorchBatched, library) {
  library.impl("merge_attention", &merge_samples);
  library.impl("_merge_attention_backward", &merge_samples_backward);
}

TORCH_LIBRARY_IMPL(attnops, Autograd, library) {
  library.impl("merge_attention", &merge_autograd);
  library.impl("_merge_attention_backward", torch::autograd::autogradNotImplementedFallback());
}

}  // namespace attnops::ops
