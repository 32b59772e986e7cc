#include "distributed/precision.h"

#include <ATen/TensorOperators.h>

#include "ops/common/formulas.h"

namespace attnops::distributed {
namespace {

void widen(sequence::Call& call) {
  ops::for_each_tensor(call, [](const ops::Declaration&, at::Tensor& tensor) {
    if (tensor.defined() && at::isReducedFloatingType(tensor.scalar_type())) {
      tensor = tensor.to(at::kFloat);
    }
  });
}

/// (B, H, ...) -> the largest magnitude in each head, (B, H). A rank may have no rows.
at::Tensor largest_by_head(const at::Tensor& tensor) {
  const at::Tensor heads = tensor.flatten(2);
  return heads.size(2) == 0 ? heads.new_zeros({heads.size(0), heads.size(1)}, at::kFloat)
                            : at::linalg_vector_norm(heads, INFINITY, 2).to(at::kFloat);
}

at::Tensor norms_of(const at::Tensor& rows) {
  return at::linalg_vector_norm(rows, 2, 3, /*keepdim=*/true, at::kFloat)
      .clamp_min(core::kMinCosineNorm);
}

/// A query's gradient errs by its baseline's error times a mean of the score's slopes.
bool may_be_spoilt(c10d::ProcessGroup& group, const sequence::Backward& whole,
                   const at::Tensor& query_gradient) {
  const sequence::Call& call = whole.call;
  const double eps = call.query.scalar_type() == at::kBFloat16 ? 0x1p-7 : 0x1p-10;
  // Rounding errs by about a fifth of eps. Three times that allows for chance.
  at::Tensor errors = norms_of(whole.out.to(at::kFloat) * whole.out_gradient) *
                      (0.6 * eps * std::abs(ops::scale_of(call, call.query.size(3))));
  const bool is_cosine = call.score == "cosine";
  errors = is_cosine ? errors / norms_of(call.query) : errors;
  const at::Tensor slopes = largest_by_head(is_cosine ? call.key / norms_of(call.key) : call.key)
                                .repeat_interleave(call.query.size(1) / call.key.size(1), 1);
  if (call.score == "additive") {
    slopes.copy_(call.score_weight.abs().amax(-1));
  }
  std::vector<at::Tensor> largest{at::stack(
      {largest_by_head(errors), slopes,
       query_gradient.defined() ? largest_by_head(query_gradient) : at::zeros_like(slopes)})};
  c10d::AllreduceOptions maximum;
  maximum.reduceOp = c10d::ReduceOp::MAX;
  group.allreduce(largest, maximum)->wait();
  const at::Tensor all = largest[0].cpu();
  // Half of the accuracy rule's floor.
  return (all[0] * all[1] > 2 * eps * all[2].max()).any().item<bool>() && all[2].any().item<bool>();
}

}  // namespace

void widen_for_parameters(sequence::Call& call) {
  bool learns = false;
  ops::for_each_tensor(call, [&](const ops::Declaration& declared, const at::Tensor& tensor) {
    learns |= declared.role == ops::Role::Learned && tensor.defined() && tensor.requires_grad();
  });
  if (learns && at::GradMode::is_enabled()) {
    widen(call);
  }
}

ops::Tensors accurate_ring_backward(const Ring& ring, const sequence::Backward& whole) {
  ops::Tensors gradients = ring_backward(ring, whole);
  // The ranks have agreed on all of this.
  const at::Tensor& query = whole.call.query;
  if (!at::isReducedFloatingType(query.scalar_type()) || !query.requires_grad() ||
      query.size(0) * query.size(1) * query.size(3) == 0 ||
      !may_be_spoilt(*ring.group, whole, gradients[0])) {
    return gradients;
  }
  sequence::Backward wide = whole;
  widen(wide.call);
  const sequence::Results outputs = ring_forward(ring, wide.call);
  wide.out = outputs.out;
  wide.softmax = outputs.softmax;
  wide.out_gradient = whole.out_gradient.to(at::kFloat);
  return ring_backward(ring, wide);
}

}  // namespace attnops::distributed
