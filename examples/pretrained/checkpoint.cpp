#include "pretrained/checkpoint.h"

#include <cmath>
#include <filesystem>

namespace examples {
namespace {

std::string weights_file(const std::string& folder) {
  const std::string whole = folder + "/model.safetensors";
  const std::string index = whole + ".index.json";
  return !std::filesystem::exists(whole) && std::filesystem::exists(index) ? index : whole;
}

}  // namespace

Checkpoint::Checkpoint(const std::string& folder)
    : path(weights_file(folder)), theirs_(attnops::nn::read_state_dict(path)) {}

at::Tensor Checkpoint::take(const std::string& name, at::IntArrayRef shape) {
  const auto entry = theirs_.extract(name);
  TORCH_CHECK(entry, path, " has no ", name);
  const at::Tensor& weight = entry.mapped();
  TORCH_CHECK(weight.sizes() == shape, path, ": by config.json, ", name, " must have shape ", shape,
              ", got ", weight.sizes());
  TORCH_CHECK(weight.is_floating_point(), path, ": ", name, " must be floating point, got ",
              weight.scalar_type());
  const auto [least, greatest] = weight.aminmax();
  TORCH_CHECK(std::isfinite(greatest.item<double>() - least.item<double>()), path, ": ", name,
              " must be finite, got NaN or inf");
  return weight;
}

at::Tensor Checkpoint::take_output(const std::string& name, const at::Tensor& embeddings,
                                   bool is_tied) {
  if (is_tied && !has(name)) {
    return {};
  }
  // Where the two differ, transformers does not tie them either.
  const at::Tensor output = take(name, embeddings.sizes());
  return output.dtype() == embeddings.dtype() && output.equal(embeddings) ? at::Tensor() : output;
}

void Checkpoint::rename(const std::string& theirs, const std::string& ours, at::IntArrayRef shape,
                        bool with_bias) {
  converted[ours + ".weight"] = take(theirs + ".weight", shape);
  if (with_bias) {
    converted[ours + ".bias"] = take(theirs + ".bias", {shape[0]});
  }
}

void Checkpoint::finish() const {
  TORCH_CHECK(theirs_.empty(), path, ": by config.json, the model has no place for ",
              theirs_.begin()->first);
}

attnops::nn::Activation activation_in(const Settings& config, const std::string& name,
                                      const std::string& otherwise) {
  using enum attnops::nn::Activation;
  static const std::map<std::string, attnops::nn::Activation> kByName = {
      {"relu", kRelu}, {"gelu", kGelu}, {"gelu_new", kGeluTanh}, {"gelu_pytorch_tanh", kGeluTanh},
      {"silu", kSilu}, {"swish", kSilu}};
  const auto found = kByName.find(config.text(name, otherwise));
  if (found == kByName.end()) {
    config.refuse(name, "be relu, gelu, gelu_new, gelu_pytorch_tanh, silu or swish");
  }
  return found->second;
}

}  // namespace examples
