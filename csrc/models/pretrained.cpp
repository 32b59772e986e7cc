#include "attnops/models/pretrained.h"

#include <nlohmann/json.hpp>

#include "models/checkpoints/saving.h"
#include "models/families/families.h"

namespace attnops::models {
namespace {

/// transformers loads a model in the dtype that its settings name.
std::string config_with_dtype(const std::string& text, at::ScalarType dtype) {
  auto config = nlohmann::ordered_json::parse(text);
  config["dtype"] = std::string(c10::getDtypeNames(dtype).first);
  if (config.contains("torch_dtype")) {
    config["torch_dtype"] = config["dtype"];
  }
  return config.dump(2) + "\n";
}

}  // namespace

ModelKind kind_of(const std::string& folder) {
  return detail::require_family(detail::Settings(folder + "/config.json"), std::nullopt);
}

Pretrained::Pretrained(const detail::Checkpoint& file)
    : tokenizer(file.folder, file.config.size("vocab_size")),
      family_(file.config.text("model_type")) {}

void Pretrained::finish_loading(detail::Checkpoint& file, torch::nn::Module& network,
                                const LoadOptions& options) {
  try {
    file.config.allow_only("encoder_layerdrop", {"0"});
    file.config.allow_only("decoder_layerdrop", {"0"});
    file.config.allow_only("apply_spec_augment", {"false"});
  } catch (const std::runtime_error&) {
    file.origin.training_fault = std::current_exception();
  }
  file.finish(network, options);
  origin_ = std::make_shared<detail::Origin>(std::move(file.origin));
}

void Pretrained::check_can_train() const {
  if (origin_->training_fault && module().is_training()) {
    std::rethrow_exception(origin_->training_fault);
  }
}

void Pretrained::check_can_save(const std::string& folder, bool overwrite) const {
  if (origin_->fault) {
    std::rethrow_exception(origin_->fault);
  }
  detail::Files files = origin_->files;
  files.insert(tokenizer.files().begin(), tokenizer.files().end());
  detail::check_target(folder, files, overwrite);
}

void Pretrained::save(const std::string& folder, bool overwrite) const {
  check_can_save(folder, overwrite);
  const at::NoGradGuard no_grad;
  const nn::StoredWeights weights = origin_->weights_of(module());
  at::ScalarType dtype = module().parameters().at(0).scalar_type();
  for (const at::Tensor& parameter : module().parameters()) {
    dtype = at::promoteTypes(dtype, parameter.scalar_type());
  }
  detail::Files files = origin_->files;
  files.insert(tokenizer.files().begin(), tokenizer.files().end());
  files["config.json"] = config_with_dtype(files["config.json"], dtype);
  detail::save_folder(folder, files, weights, dtype, overwrite);
}

}  // namespace attnops::models
