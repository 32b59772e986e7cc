#pragma once

#include <torch/nn/options/linear.h>
#include <torch/nn/pimpl.h>

#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/packed_weights.h"

namespace attnops::nn {

using LinearOptions = torch::nn::LinearOptions;

/// torch::nn::Linear on attnops::linear, with the same parameters, first values and checkpoints.
/// pack_weights packs it, in any module of yours.
class ATTNOPS_API LinearImpl : public detail::Packable<LinearImpl> {
 public:
  LinearImpl(int64_t in_features, int64_t out_features)
      : LinearImpl(torch::nn::LinearOptions(in_features, out_features)) {}
  explicit LinearImpl(const torch::nn::LinearOptions& module_options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// input (..., in_features) -> (..., out_features).
  at::Tensor forward(const at::Tensor& input);

  torch::nn::LinearOptions options;
  at::Tensor weight;
  at::Tensor bias;

 private:
  detail::TensorMembers tensor_members() const override;
  std::vector<detail::Matrix> matrices() const override;
};

TORCH_MODULE(Linear);

}  // namespace attnops::nn
