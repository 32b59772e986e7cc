#include "operators/ways/native_bias.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <limits>

namespace attnops::bench {
namespace {

/// int64 (L, S): the key's position minus the query's.
at::Tensor distances(const Problem& problem) {
  const at::Tensor positions =
      at::arange(problem.shape.queries).add(problem.first_query_position());
  return at::arange(problem.shape.keys).sub(positions.unsqueeze(1));
}

at::Tensor hiding_bias(const at::Tensor& visible) {
  return at::zeros(visible.sizes())
      .masked_fill_(visible.logical_not(), -std::numeric_limits<float>::infinity());
}

}  // namespace

NativeBias make_native_bias(const Problem& problem, const Inputs& inputs) {
  const Shape& shape = problem.shape;
  NativeBias bias;
  bool learned = false;
  const auto add = [&](const at::Tensor& term) {
    learned = learned || term.requires_grad();
    bias.values = bias.values.defined() ? bias.values.add(term.detach()) : term.detach();
  };

  if (inputs.mask.defined()) {
    add(problem.has_float_mask() ? inputs.mask : hiding_bias(inputs.mask));
  }
  if (problem.is_banded()) {
    add(hiding_bias(band_mask(problem)));
  }
  if (inputs.lengths.defined()) {
    add(hiding_bias(at::arange(shape.keys).lt(inputs.lengths.view({-1, 1, 1, 1}))));
  }
  if (problem.alibi) {
    add(inputs.alibi_slopes.neg().view({-1, 1, 1}).mul(distances(problem).abs_()));
  }
  if (problem.relative_reach) {
    const int64_t reach = *problem.relative_reach;
    const at::Tensor table = inputs.relative_bias;
    const at::Tensor entries =
        distances(problem).clamp_(-reach, reach).add_(reach).flatten().expand({shape.heads, -1});
    add(table.gather(1, entries).view({shape.heads, shape.queries, shape.keys}));
    bias.to_relative_gradient = [=](const at::Tensor& gradient) {
      const at::Tensor per_head = gradient.sum_to_size({shape.heads, shape.queries, shape.keys});
      return table.new_zeros(table.sizes()).scatter_add_(1, entries, per_head.flatten(1));
    };
  }
  if (!bias.values.defined()) {
    return bias;
  }

  // The fused kernel takes no 3-D mask.
  while (bias.values.dim() < 4) {
    bias.values = bias.values.unsqueeze(0);
  }
  bias.hides_a_whole_row = bias.values.amax(-1).isneginf().any().item<bool>();
  bias.values = bias.values.to(inputs.operands[0].scalar_type()).detach().requires_grad_(learned);
  return bias;
}

double native_bias_bytes(const Problem& problem) {
  constexpr double kBytesPerElementWithTemporaries = 24;
  const Shape& shape = problem.shape;
  const bool per_head = problem.mask == Mask::Learned || problem.alibi || problem.relative_reach;
  const bool per_sample = problem.has_mask_per_sample() || !problem.lengths.empty();
  const bool per_query = per_head || problem.is_banded() ||
                         (problem.mask != Mask::None && problem.mask != Mask::Padding);
  return kBytesPerElementWithTemporaries *
         static_cast<double>((per_sample ? shape.batch : 1) * (per_head ? shape.heads : 1)) *
         static_cast<double>((per_query ? shape.queries : 1) * shape.keys);
}

}  // namespace attnops::bench
