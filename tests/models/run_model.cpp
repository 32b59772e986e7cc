// Loads a folder and takes the steps that standard input gives in JSON. Writes a result for each.
#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "attnops/models/conversation.h"
#include "attnops/models/speech_to_text.h"
#include "attnops/models/text_encoder.h"
#include "attnops/models/text_to_text.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/lora.h"
#if ATTNOPS_HAS_EXPORT
#include "attnops/torchscript.h"
#endif

namespace {

namespace models = attnops::models;
namespace nn = attnops::nn;
using Json = nlohmann::json;
using Texts = std::vector<std::string>;

Json as_json(const at::Tensor& tensor) {
  const at::Tensor values = tensor.detach().to(at::kDouble).contiguous();
  const auto* first = values.const_data_ptr<double>();
  return {{"shape", tensor.sizes().vec()}, {"values", std::vector(first, first + values.numel())}};
}

at::Tensor row_of(const Json& tokens) {
  return at::tensor(tokens.get<models::Tokens>(), at::kLong).unsqueeze(0);
}

std::vector<at::Tensor> sounds_of(const Json& step) {
  std::vector<at::Tensor> sounds;
  for (const Json& samples : step.at("inputs")) {
    sounds.push_back(at::tensor(samples.get<std::vector<float>>(), at::kFloat));
  }
  return sounds;
}

template <typename Model>
at::Tensor logits_of(Model& model, const Json& step) {
  if constexpr (std::is_same_v<Model, models::SpeechToText>) {
    return model.network(model.features_of(sounds_of(step)), row_of(step.at("tokens")));
  } else if constexpr (std::is_same_v<Model, models::TextToText>) {
    return model.network(row_of(step.at("source")), row_of(step.at("tokens")));
  } else {
    return model.network(row_of(step.at("tokens")));
  }
}

/// An encoder's is the sum of its vectors' first elements.
template <typename Model>
at::Tensor loss_of(Model& model, const Json& step) {
  if constexpr (std::is_same_v<Model, models::SpeechToText>) {
    return model.loss(sounds_of(step), step.at("outputs").get<Texts>());
  } else if constexpr (std::is_same_v<Model, models::TextEncoder>) {
    return model.embed(step.at("inputs").get<Texts>()).select(1, 0).sum();
  } else {
    std::vector<models::Example> examples;
    examples.reserve(step.at("inputs").size());
    for (size_t n = 0; n < step.at("inputs").size(); ++n) {
      examples.push_back(model.example(step.at("inputs").at(n).get<std::string>(),
                                       step.at("outputs").at(n).get<std::string>()));
    }
    return model.loss(examples);
  }
}

template <typename Model>
Json train(Model& model, const Json& step) {
  torch::optim::SGD optimizer(model.network->parameters(), step.at("rate").get<double>());
  model.network->train();
  Json losses;
  for (int count = 0; count < step.at("steps").get<int>(); ++count) {
    optimizer.zero_grad();
    const at::Tensor loss = loss_of(model, step);
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<double>());
  }
  model.network->eval();
  return losses;
}

template <typename Model>
Json outputs_of(Model& model, const Json& step) {
  if constexpr (std::is_same_v<Model, models::SpeechToText>) {
    return model.generate(sounds_of(step));
  } else if constexpr (std::is_same_v<Model, models::TextEncoder>) {
    return as_json(model.embed(step.at("inputs").get<Texts>()));
  } else {
    return model.generate(step.at("inputs").get<Texts>());
  }
}

/// As a model of an earlier release stored them, with a table for each layer.
void store_own_tables(const torch::nn::Module& network, const std::string& path) {
  const std::shared_ptr<torch::nn::Module> copy = network.clone();
  nn::StateDict weights;
  for (const auto& parameter : copy->named_parameters()) {
    const bool is_table = parameter.key().ends_with("relative_bias");
    weights[parameter.key()] = is_table ? at::randn_like(*parameter) : parameter->detach().clone();
  }
  nn::load_state_dict(*copy, weights);
  torch::save(copy, path);
}

template <typename Model>
Json take(Model& model, const Json& step) {
  const auto action = step.at("do").get<std::string>();
  const auto path = step.value<std::string>("path", "");
  if (action == "logits") {
    const at::NoGradGuard no_grad;
    return as_json(logits_of(model, step));
  }
  if (action == "outputs") {
    return outputs_of(model, step);
  }
  if (action == "train") {
    return train(model, step);
  }
  using enum nn::Projection;
  if (action == "add_lora") {
    nn::add_lora(*model.network, nn::LoraOptions(2).alpha(3.0).projections(
                                     {kQuery, kKey, kValue, kOutput, kUp, kDown}));
  } else if (action == "save") {
    model.save(path, step.value("overwrite", false));
#if ATTNOPS_HAS_EXPORT
  } else if (action == "export") {
    attnops::to_torchscript(model.network).save(path);
#endif
  } else if (action == "store_own_tables") {
    store_own_tables(*model.network, path);
  } else if (action == "load") {
    torch::load(model.network, path);
  } else if (action == "to_half") {
    model.network->to(at::kHalf);
  } else if (action == "add") {
    model.network->named_parameters()[path].data().add_(
        std::stod(step.at("number").get<std::string>()));
  } else {
    TORCH_CHECK(action == "set_window", "no such step: ", action);
    model.network->named_modules()[path]
        ->template as<nn::MultiheadAttention>()
        ->options.window_left(1);
  }
  return nullptr;
}

template <typename Model>
Json take_all(Model model, const Json& steps) {
  Json results = Json::array();
  for (const Json& step : steps) {
    try {
      results.push_back(take(model, step));
    } catch (const c10::Error& error) {
      results.push_back({{"error", error.msg()}});
    } catch (const std::exception& error) {
      results.push_back({{"error", error.what()}});
    }
  }
  return results;
}

Json run(const Json& job) {
  const auto folder = job.at("folder").get<std::string>();
  const auto options = models::LoadOptions().for_inference(job.value("for_inference", false));
  const Json& steps = job.at("steps");
  switch (models::kind_of(folder)) {
    case models::ModelKind::kTextToText:
      return take_all(models::TextToText(folder, options), steps);
    case models::ModelKind::kSpeechToText:
      return take_all(models::SpeechToText(folder, options, job.value("language", "")), steps);
    case models::ModelKind::kTextGenerator:
      return take_all(models::TextGenerator(folder, options), steps);
    default:
      return take_all(models::TextEncoder(folder, options), steps);
  }
}

}  // namespace

int main() try {
  at::manual_seed(0);
  std::cout << run(Json::parse(std::cin)) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
