#include "attnops/nn/norm.h"

#include "cpu/paths.h"
#include "nn/checks.h"
#include "nn/layers/linear.h"
#include "nn/layers/options.h"
#include "torch_internals/memory.h"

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
  // On the CPU, at::rms_norm is seven operators, which a decoding step would notice.
  if (const int64_t width = layer_.embed_dim();
      input.defined() && detail::is_plain_inference(input) && detail::is_plain_parameter(weight) &&
      detail::is_plain_parameter(bias) && input.size(-1) == width && weight.numel() == width &&
      (!bias.defined() || (bias.numel() == width && kind() == Normalization::kLayerNorm))) {
    const at::Tensor rows = input.contiguous();
    at::Tensor out = torch_internals::unwrapped_empty(rows.sizes(), at::kFloat);
    cpu::current_path().kernels->normalize(
        {rows.const_data_ptr<float>(), rows.numel() / width, width,
         kind() == Normalization::kLayerNorm, static_cast<float>(eps()),
         weight.const_data_ptr<float>(), bias.defined() ? bias.const_data_ptr<float>() : nullptr,
         out.data_ptr<float>()});
    return out;
  }
  // Under autocast the input may be narrower than the weight.
  const at::Tensor x = input.to(weight.scalar_type());
  return kind() == Normalization::kRmsNorm
             ? at::rms_norm(x, {layer_.embed_dim()}, weight, eps())
             : at::layer_norm(x, {layer_.embed_dim()}, weight, bias, eps());
}

detail::TensorMembers NormImpl::tensor_members() const {
  return {{"weight", &weight}, {"bias", &bias}};
}

}  // namespace attnops::nn
