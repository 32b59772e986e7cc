#include "ops/common/formulas.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>

#include "core/problem.h"
#include "ops/common/check.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/functorch.h"

namespace attnops::ops {

bool needs_formula(const Tensors& inputs, const Tensors& result_gradients) {
  return std::ranges::any_of(inputs, torch_internals::has_tangent_or_older_vmap) ||
         std::ranges::any_of(result_gradients, torch_internals::has_tangent_or_older_vmap);
}

Tensors pull_back(const Formula& formula, const Tensors& inputs, const Wanted& wanted,
                  const Tensors& result_gradients) {
  const torch_internals::WithoutAutocast no_autocast;
  const bool keeps_graph = at::GradMode::is_enabled();
  const torch_internals::GradientLevel level;
  const at::AutoGradMode records(true);
  Tensors lifted = inputs;
  Tensors variables;
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      lifted[n] = variables.emplace_back(level.lift(inputs[n]).set_requires_grad(true));
    }
  }
  const Tensors results = formula(lifted);
  Tensors roots;
  Tensors root_gradients;
  for (size_t n = 0; n < results.size(); ++n) {
    if (result_gradients.at(n).defined() && results[n].requires_grad()) {
      roots.push_back(results[n]);
      root_gradients.push_back(level.lift(result_gradients[n]));
    }
  }
  const Tensors found = roots.empty()
                            ? Tensors(variables.size())
                            : torch::autograd::grad(roots, variables, root_gradients, keeps_graph,
                                                    keeps_graph, /*allow_unused=*/true);
  Tensors gradients(inputs.size());
  auto next = found.begin();
  for (size_t n = 0; n < inputs.size(); ++n) {
    if (wanted[n]) {
      gradients[n] = level.lower(next->defined() ? *next : at::zeros_like(lifted[n]));
      ++next;
    }
  }
  return gradients;
}

Tensors safe_softmax(const at::Tensor& logits) {
  constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
  const at::Tensor shift = is_known_equal(logits.sym_size(-1), 0)
                               ? logits.detach().sum(-1, true)
                               : logits.detach().amax(-1, true).nan_to_num(NAN, INFINITY, 0);
  const at::Tensor terms = (logits - shift).exp();
  const at::Tensor sum = terms.sum(-1, true);
  const at::Tensor empty = sum == 0;
  const at::Tensor safe_sum = sum.masked_fill(empty, 1);
  return {(terms / safe_sum).masked_fill(logits == kMinusInfinity, 0),
          (shift + safe_sum.log()).masked_fill(empty, kMinusInfinity).squeeze(-1)};
}

at::Tensor unit_vectors(const at::Tensor& x) {
  return x / x.square().sum(-1, true).clamp_min(core::kMinCosineNorm * core::kMinCosineNorm).sqrt();
}

void refuse_varying_seed(std::string_view op, const at::Tensor& seed) {
  ATTNOPS_CHECK(op, !torch_internals::varies_by_sample(seed),
                "with dropout, a second or forward-mode derivative needs vmap's "
                R"(randomness="same", got "different")");
}

}  // namespace attnops::ops
