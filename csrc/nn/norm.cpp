#include "attnops/nn/norm.h"

#include "nn/checks.h"

namespace attnops::nn {

NormImpl::NormImpl(const LayerOptions& layer) : layer_(layer) {
  NormImpl::reset();
}

void NormImpl::reset() {
  detail::Checks("Norm").norm_options(layer_);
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
  const at::Tensor x = input.to(weight.scalar_type());
  return kind() == Normalization::kRmsNorm
             ? at::rms_norm(x, {layer_.embed_dim()}, weight, eps())
             : at::layer_norm(x, {layer_.embed_dim()}, weight, bias, eps());
}

}  // namespace attnops::nn
