#include "models/checkpoints/origin.h"

#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_decoder.h"
#include "attnops/nn/encoder_layer.h"
#include "attnops/nn/language_model.h"
#include "attnops/nn/lora.h"
#include "attnops/nn/token_encoder.h"

namespace attnops::models::detail {
namespace {

/// A part's options, but for those that only training reads.
template <typename Part>
auto result_options(const Part& part) {
  if constexpr (std::is_same_v<Part, nn::NormImpl>) {
    return std::pair(part.kind(), part.eps());
  } else if constexpr (std::is_same_v<Part, torch::nn::EmbeddingImpl>) {
    return part.options.max_norm();
  } else if constexpr (std::is_same_v<Part, nn::PositionEmbeddingImpl>) {
    return part.options;
  } else {
    auto options = part.options;
    if constexpr (requires { options.layer(); }) {
      options.layer({0, 0});  // The layers speak for themselves.
    } else if constexpr (requires { options.attention_dropout(); }) {
      options.dropout(0).attention_dropout(std::nullopt).activation_dropout(std::nullopt);
    } else {
      options.dropout(0);
    }
    return options;
  }
}

template <typename... Parts>
std::function<bool(const torch::nn::Module&)> comparison_with(const torch::nn::Module& module) {
  std::function<bool(const torch::nn::Module&)> is_same;
  const auto try_as = [&]<typename Part>(const Part* part) {
    if (part != nullptr) {
      is_same = [options = result_options(*part)](const torch::nn::Module& other) {
        const auto* now = dynamic_cast<const Part*>(&other);
        return now != nullptr && result_options(*now) == options;
      };
    }
  };
  (try_as(dynamic_cast<const Parts*>(&module)), ...);
  return is_same;
}

void for_each_part(const torch::nn::Module& network, const auto& visit) {
  visit("the network", network);
  for (const auto& part : network.named_modules("", /*include_self=*/false)) {
    visit(part.key(), *part.value());
  }
}

}  // namespace

void Origin::describe(const torch::nn::Module& network) {
  for (const auto& parameter : network.named_parameters()) {
    shapes_[parameter.key()] = parameter->sizes().vec();
  }
  for_each_part(network, [&](const std::string& path, const torch::nn::Module& part) {
    if (auto is_same =
            comparison_with<nn::EncoderDecoderImpl, nn::LanguageModelImpl, nn::TokenEncoderImpl,
                            nn::EncoderLayerImpl, nn::DecoderLayerImpl, nn::MultiheadAttentionImpl,
                            nn::PositionEmbeddingImpl, nn::NormImpl, torch::nn::EmbeddingImpl>(
                part)) {
      is_as_loaded_[path] = std::move(is_same);
    }
  });
}

nn::StoredWeights Origin::weights_of(const torch::nn::Module& network) const {
  const nn::StoredWeights ours = nn::merged_weights(network);
  for (const auto& [name, weight] : ours) {
    const auto loaded = shapes_.find(name);
    TORCH_CHECK(loaded != shapes_.end(),
                "to be saved for transformers, the network must have only ",
                "the parameters that it was loaded with, got ", name);
    TORCH_CHECK(weight.shape == loaded->second, "to be saved for transformers, ", name,
                " must keep its shape ", at::IntArrayRef(loaded->second), ", got ",
                at::IntArrayRef(weight.shape));
  }
  for (const auto& [name, shape] : shapes_) {
    TORCH_CHECK(ours.contains(name), "to be saved for transformers, the network must still have ",
                name, ", got none");
  }
  for_each_part(network, [&](const std::string& path, const torch::nn::Module& part) {
    const auto loaded = is_as_loaded_.find(path);
    TORCH_CHECK(loaded == is_as_loaded_.end() || loaded->second(part),
                "to be saved for transformers, ", path, " must keep the options that config.json ",
                "gave it, but for dropout, got others");
  });
  nn::StoredWeights theirs;
  for (const WayBack& way_back : ways_back) {
    way_back(ours, theirs);
  }
  return theirs;
}

}  // namespace attnops::models::detail
