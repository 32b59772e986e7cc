#include "attnops/nn/norm.h"

#include "attnops/layers.h"
#include "nn/checks.h"
#include "nn/layers/options.h"

namespace attnops::nn {

NormImpl::NormImpl(const LayerOptions& layer) : layer_(layer) {
  NormImpl::reset();
}

void NormImpl::reset() {
  detail::check_norm_options(detail::Checks("Norm"), layer_);
  weight = register_parameter("weight", torch::ones({layer_.embed_dim()}));
  if (layer_.bias() && kind() == Normalization::kLayerNorm) {
    bias = register_parameter("bias", torch::zeros({layer_.embed_dim()}));
  }
}

void NormImpl::pretty_print(std::ostream& stream) const {
  stream << (kind() == Normalization::kRmsNorm ? "RMSNorm(" : "LayerNorm(") << layer_.embed_dim()
         << ", eps=" << eps() << ")";
}

at::Tensor NormImpl::forward(const at::Tensor& input) {
  // Under autocast the input may be narrower than the weight.
  const at::Tensor x = input.defined() ? input.to(weight.scalar_type()) : input;
  return kind() == Normalization::kRmsNorm ? attnops::rms_norm(x, weight, eps())
                                           : attnops::layer_norm(x, weight, bias, eps());
}

detail::TensorMembers NormImpl::tensor_members() const {
  return {{"weight", &weight}, {"bias", &bias}};
}

}  // namespace attnops::nn
