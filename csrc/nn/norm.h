#pragma once

#include <torch/nn/cloneable.h>

#include <cstdint>
#include <ostream>

#include "attnops/nn/layer_options.h"

namespace attnops::nn::detail {

/// LayerNorm or RMSNorm over the last axis, with the parameter names of Python's.
class Norm : public torch::nn::Cloneable<Norm> {
 public:
  explicit Norm(const LayerOptions& options);

  void reset() override;
  void pretty_print(std::ostream& stream) const override;
  at::Tensor forward(const at::Tensor& input) const;

 private:
  int64_t width_;
  double eps_;
  bool is_rms_;
  bool has_bias_;
  at::Tensor weight_;
  at::Tensor bias_;
};

}  // namespace attnops::nn::detail
