#include "nn/layers/linear.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/constant_pad_nd.h>

#include <bit>

#include "nn/weights/packed_weights.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/dispatch.h"
#include "torch_internals/memory.h"
#include "torch_internals/private_operators.h"
#include "torch_internals/tracing.h"

namespace attnops::nn::detail {
namespace {

/// Below this, oneDNN's greater cost for each call outweighs its speed.
constexpr int64_t kLeastWeights = int64_t{256} * 256;

/// oneDNN keeps about a megabyte of code for each shape that it has seen. So it gets only the few
/// rows of a decoding step, padded to one of 11 counts.
constexpr int64_t kMostRows = 64;

int64_t padded_rows(int64_t rows) {
  return rows <= 8 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(rows)) : (rows + 7) / 8 * 8;
}

bool is_plain_float(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat;
}

}  // namespace

bool is_plain_inference(const at::Tensor& input) {
  return !at::GradMode::is_enabled() && input.numel() > 0 && input.dim() > 0 &&
         !torch_internals::has_tangent(input) && is_plain_float(input) &&
         torch_internals::is_plain_cpu_use(input);
}

bool is_plain_parameter(const at::Tensor& parameter) {
  return !parameter.defined() ||
         (is_plain_float(parameter) && parameter.is_contiguous() &&
          !torch_internals::has_tangent(parameter) && torch_internals::is_plain_cpu_use(parameter));
}

at::Tensor packed_linear(const HoldsPackedWeights& owner, const at::Tensor& input,
                         const at::Tensor& weight, const at::Tensor& bias,
                         cpu::Activation activation, bool is_gated) {
  if (!owner.packed_weights) {
    return {};
  }
  if (!is_plain_inference(input) || !is_plain_parameter(weight) || !is_plain_parameter(bias) ||
      weight.dim() != 2 || input.size(-1) != weight.size(1) ||
      (bias.defined() && bias.numel() != weight.size(0)) || (is_gated && weight.size(0) % 2 != 0)) {
    return {};
  }
  const int64_t outputs = weight.size(0) / (is_gated ? 2 : 1);
  const auto [map, columns] = owner.packed_weights->find(weight, {0, outputs});
  if (!map) {
    return {};
  }
  const float* biases = bias.defined() ? bias.const_data_ptr<float>() : nullptr;
  std::shared_ptr<const PackedRows> second_half;
  cpu::Affine multiplier;
  if (is_gated) {
    core::Range place;
    std::tie(second_half, place) = owner.packed_weights->find(weight, {outputs, 2 * outputs});
    if (!second_half || place.begin != columns.begin) {
      return {};
    }
    multiplier = {&second_half->matrix, bias.defined() ? biases + outputs : nullptr};
  }
  const at::Tensor rows = input.contiguous();
  at::DimVector sizes(input.sizes());
  sizes.back() = outputs;
  at::Tensor out = torch_internals::unwrapped_empty(sizes, at::kFloat);
  map->kernels->linear({rows.const_data_ptr<float>(),
                        rows.numel() / weight.size(1),
                        columns,
                        {&map->matrix, biases},
                        activation,
                        multiplier,
                        out.data_ptr<float>()});
  return out;
}

// A decoding step is mostly products of a few rows with large weights. MKL, which at::linear calls,
// takes up to three times as long over them on AMD's CPUs.
at::Tensor linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  // It would drop the packed copy of a weight that is watched.
  const auto& onednn = torch_internals::onednn_operator();
  const bool suits = onednn && at::hasMKL() && at::globalContext().userEnabledMkldnn() &&
                     !at::GradMode::is_enabled() && !torch_internals::is_tracing() &&
                     !at::autocast::is_autocast_enabled(at::kCPU) && is_plain_float(input) &&
                     is_plain_float(weight) && weight.is_contiguous() &&
                     !torch_internals::WriteWatch::watches(weight) &&
                     weight.numel() >= kLeastWeights && input.numel() > 0 &&
                     input.numel() <= kMostRows * input.size(-1) &&
                     (!bias.defined() || (is_plain_float(bias) && bias.is_contiguous()));
  if (!suits) {
    return at::linear(input, weight, bias);
  }
  const at::Tensor matrix = input.reshape({-1, input.size(-1)});
  const int64_t rows = matrix.size(0);
  const int64_t padding = padded_rows(rows) - rows;
  const at::Tensor result = torch_internals::onednn_linear(
      *onednn, padding > 0 ? at::constant_pad_nd(matrix, {0, 0, 0, padding}) : matrix, weight,
      bias);
  at::DimVector sizes(input.sizes());
  sizes.back() = weight.size(0);
  return (padding > 0 ? result.narrow(0, 0, rows) : result).view(sizes);
}

}  // namespace attnops::nn::detail
