#pragma once

#include <torch/nn/pimpl.h>

#include <ostream>

#include "attnops/export.h"
#include "attnops/nn/layer_options.h"
#include "attnops/nn/storable.h"

namespace attnops::nn {

/// LayerNorm or RMSNorm over the last axis, with the parameter names of Python's.
class ATTNOPS_API NormImpl : public detail::Storable<NormImpl> {
 public:
  /// Takes embed_dim, norm, norm_eps and bias from the layer's options.
  explicit NormImpl(const LayerOptions& layer);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  /// input (..., E) -> (..., E).
  at::Tensor forward(const at::Tensor& input);

  Normalization kind() const { return layer_.norm(); }
  double eps() const { return layer_.norm_eps(); }

  at::Tensor weight;
  at::Tensor bias;  // of a LayerNorm that has one

 private:
  detail::TensorMembers tensor_members() const override;

  LayerOptions layer_;
};

TORCH_MODULE(Norm);

}  // namespace attnops::nn
