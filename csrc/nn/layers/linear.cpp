#include "attnops/nn/linear.h"

#include <torch/nn/modules/linear.h>

#include "nn/checks.h"
#include "nn/layers/packed_linear.h"

namespace attnops::nn {

LinearImpl::LinearImpl(const torch::nn::LinearOptions& module_options) : options(module_options) {
  LinearImpl::reset();
}

void LinearImpl::reset() {
  const detail::Checks checks("Linear");
  checks.within("in_features", options.in_features(), 0, INT32_MAX);
  checks.within("out_features", options.out_features(), 0, INT32_MAX);
  const torch::nn::LinearImpl stock(options);
  weight = register_parameter("weight", stock.weight);
  bias = register_parameter("bias", stock.bias, stock.bias.defined());
}

void LinearImpl::pretty_print(std::ostream& stream) const {
  stream << std::boolalpha << "attnops::nn::Linear(in_features=" << options.in_features()
         << ", out_features=" << options.out_features() << ", bias=" << options.bias() << ")";
}

at::Tensor LinearImpl::forward(const at::Tensor& input) {
  return detail::linear(*this, input, weight, bias);
}

detail::TensorMembers LinearImpl::tensor_members() const {
  return {{"weight", &weight}, {"bias", &bias}};
}

std::vector<detail::Matrix> LinearImpl::matrices() const {
  return {{weight}};
}

}  // namespace attnops::nn
