#include "nn/norm.h"

namespace attnops::nn::detail {

Norm::Norm(const LayerOptions& options)
    : width_(options.embed_dim()),
      eps_(options.norm_eps()),
      is_rms_(options.norm() == Normalization::kRmsNorm),
      has_bias_(options.bias() && !is_rms_) {
  Norm::reset();
}

void Norm::reset() {
  weight_ = register_parameter("weight", torch::ones({width_}));
  if (has_bias_) {
    bias_ = register_parameter("bias", torch::zeros({width_}));
  }
}

void Norm::pretty_print(std::ostream& stream) const {
  stream << (is_rms_ ? "RMSNorm(" : "LayerNorm(") << width_ << ", eps=" << eps_ << ")";
}

at::Tensor Norm::forward(const at::Tensor& input) const {
  // Under autocast the input may be narrower than the weight.
  const at::Tensor x = input.to(weight_.scalar_type());
  return is_rms_ ? at::rms_norm(x, {width_}, weight_, eps_)
                 : at::layer_norm(x, {width_}, weight_, bias_, eps_);
}

}  // namespace attnops::nn::detail
