#include "pretrained/weights.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <stdexcept>

namespace examples {

Weight joined(const std::vector<Weight>& parts) {
  std::vector<int64_t> shape = parts.at(0).shape;
  for (size_t part = 1; part < parts.size(); ++part) {
    shape[0] += parts[part].shape[0];
  }
  const auto read = [parts] {
    std::vector<at::Tensor> values;
    values.reserve(parts.size());
    for (const Weight& part : parts) {
      values.push_back(part.read());
    }
    return at::cat(values);
  };
  return parts.size() == 1 ? parts[0] : Weight{shape, read};
}

Weight transposed(const Weight& matrix) {
  return {{matrix.shape.at(1), matrix.shape.at(0)}, [read = matrix.read] { return read().t(); }};
}

Weight zeros(int64_t count) {
  return {{count}, [count] { return at::zeros({count}); }};
}

void fill(torch::nn::Module& network, const attnops::nn::StoredWeights& weights,
          const std::optional<Inference>& inference) {
  if (!inference) {
    attnops::nn::StateDict values;
    for (const auto& [name, weight] : weights) {
      values[name] = weight.read();
    }
    attnops::nn::load_state_dict(network, values);
    network.eval();
    return;
  }
  if (!inference->device.is_cpu() && inference->precision != "float32") {
    throw std::invalid_argument(fmt::format("--precision {} needs --device cpu, got {}",
                                            inference->precision, inference->device.str()));
  }
  network.to(inference->device);
  attnops::nn::load_for_inference(network, weights, inference->precision);
}

}  // namespace examples
