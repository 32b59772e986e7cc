#include "operators/measure/accuracy.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <numeric>

#include "operators/ways/native_ways.h"

namespace attnops::bench {
namespace {

at::Tensor float64_leaf(const at::Tensor& values, bool requires_grad) {
  return values.detach().to(at::kDouble).requires_grad_(requires_grad);
}

}  // namespace

Reference::Reference(const Problem& problem)
    : problem_(problem),
      sample_(problem.shape.batch / 2),
      key_heads_(problem.op == Operator::AveragedWeights ? problem.key_head_count() : 1) {}

std::optional<Reference> Reference::compute(const Problem& problem, const Inputs& inputs,
                                            double budget_bytes) {
  // A larger slice would take longer than the timing does.
  constexpr double kLargestBytes = 2.0 * (1 << 30);
  Reference reference(problem);
  const Problem sliced = reference.sliced_problem();
  if (problem.dropout > 0 ||
      plain_way_bytes(sliced, sizeof(double)) > std::min(budget_bytes, kLargestBytes)) {
    return std::nullopt;
  }
  reference.expected_ = plain_way(sliced, reference.sliced_inputs(inputs)).run();
  // The learned tensors' gradients are sums over the whole batch, which a slice cannot give.
  reference.expected_.resize(std::min(reference.expected_.size(), 1 + inputs.operands.size()));
  return reference;
}

double Reference::error_of(const Way& way) const {
  const std::vector<at::Tensor> actual = way.run();
  std::vector<at::Tensor> errors(expected_.size());
  for (size_t index = 0; index < expected_.size(); ++index) {
    const at::Tensor difference = slice(actual[index], way.packed).sub(expected_[index]);
    // A result that cancels to 0, as a lone key's gradient does, takes its inputs' size of 1.
    const at::Tensor largest = expected_[index].abs().max();
    errors[index] = difference.abs().max().div(largest.masked_fill(largest.lt(1e-12), 1));
  }
  return at::stack(errors).max().item<double>();
}

at::Tensor Reference::slice(const at::Tensor& tensor, bool packed) const {
  const std::vector<int64_t>& lengths = problem_.lengths;
  at::Tensor rows;
  if (packed) {
    const int64_t start = std::accumulate(lengths.begin(), lengths.begin() + sample_, int64_t{0});
    rows = tensor.narrow(0, start, lengths[sample_]).transpose(0, 1).unsqueeze(0);
  } else {
    rows = tensor.narrow(0, sample_, 1);
    if (!lengths.empty()) {
      rows = rows.narrow(2, 0, lengths[sample_]);
    }
  }
  // Axis 1 is whole when the heads are averaged, so it may then be the result's queries too.
  return rows.narrow(1, 0, rows.size(1) * key_heads_ / problem_.key_head_count());
}

Problem Reference::sliced_problem() const {
  Problem sliced = problem_;
  sliced.shape.batch = 1;
  sliced.shape.heads = problem_.shape.heads * key_heads_ / problem_.key_head_count();
  if (problem_.key_heads) {
    sliced.key_heads = key_heads_;
  }
  if (!problem_.lengths.empty()) {
    sliced.shape.queries = sliced.shape.keys = problem_.lengths[sample_];
    sliced.lengths.clear();
  }
  return sliced;
}

Inputs Reference::sliced_inputs(const Inputs& inputs) const {
  const int64_t heads = sliced_problem().shape.heads;
  const auto first_heads = [&](const at::Tensor& tensor, int64_t axis) {
    return tensor.defined() ? float64_leaf(tensor.narrow(axis, 0, heads), tensor.requires_grad())
                            : tensor;
  };
  Inputs sliced;
  for (const at::Tensor& operand : inputs.operands) {
    sliced.operands.push_back(float64_leaf(slice(operand, false), operand.requires_grad()));
  }
  if (inputs.grad_output.defined()) {
    sliced.grad_output = slice(inputs.grad_output, false).to(at::kDouble);
  }
  if (problem_.mask == Mask::Learned) {
    sliced.mask = first_heads(inputs.mask, 1);
  } else {
    sliced.mask = problem_.has_mask_per_sample() ? inputs.mask.narrow(0, sample_, 1) : inputs.mask;
  }
  sliced.score_weight = first_heads(inputs.score_weight, 0);
  sliced.relative_bias = first_heads(inputs.relative_bias, 0);
  sliced.alibi_slopes = first_heads(inputs.alibi_slopes, 0);
  return sliced;
}

}  // namespace attnops::bench
